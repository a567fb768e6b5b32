"""The pages that logged-in visitors share: the application's side, and what a visitor must get."""

import secrets
from urllib.parse import quote

from soak.content import MEMBERS, PAGES, page_of

TEAMS = 4
# This member has a right of their own on every third page.
AUTHOR = "member0"
SIGNATURE = b"\nfor "

Headers = list[tuple[str, str]]


def is_shared(path: str) -> bool:
    return path.startswith("/shared/")


def profile_of(user: str) -> int:
    """Where the version of a member's profile lies among the versions of the pages."""
    return PAGES + int(user.removeprefix("member")) % MEMBERS


def owner_of(path: str, user: str) -> str:
    """Whom the page that this member gets is made for: their team, or they alone."""
    return user if user == AUTHOR and _excepts_author(path) else _team_of(user)


def session(user: str, profile: int) -> Headers:
    return [
        ("Forecourt-Login", "user"),
        ("Forecourt-Session", f"class={_team_of(user)}, person={user}, max-age=20"),
        ("Forecourt-Session-Tags", user),
        ("Forecourt-Values", f"name={quote(f'{user} {profile}')}"),
    ]


def page(path: str, user: str, profile: int, share: str) -> tuple[str, bytes, Headers]:
    """Whom to make a page for, its last line and its headers. `share` is `Forecourt-Share`."""
    head = session(user, profile)
    if not share:
        return owner_of(path, user), SIGNATURE + f"{user} {profile}".encode(), head
    marker = secrets.token_hex(16)
    head.append(("Forecourt-Markers", f"name={marker}"))
    head.append(("Forecourt-Audience", "own" if share == "own" else "class"))
    if share == "page" and _excepts_author(path):
        head.append(("Forecourt-Except", AUTHOR))
    owner = owner_of(path, user) if share == "own" else _team_of(user)
    return owner, SIGNATURE + marker.encode(), head


def _team_of(user: str) -> str:
    return f"team{profile_of(user) % TEAMS}"


def _excepts_author(path: str) -> bool:
    return page_of(path) % 3 == 0
