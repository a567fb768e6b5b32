"""What stands for a visitor's name and form token in a shared page.

A template escapes a name in one way for text, in another for an attribute and in a third for JSON.
The stand-in's name holds every character that is ever escaped, so the finished page shows which way
was taken in each place. Each way gets a marker of its own, and each visitor a value for it.
"""

import html
import json
import re
import secrets
from collections.abc import Callable
from urllib.parse import quote

MAX_NAME_BYTES = 100

# A name that has been cut down to its first or last letter still shows by this private character.
_EDGE = "\U0010fffc"
_EDGE_SPELLINGS = (_EDGE, "#1114108", "#x10fffc", "udbff\\udffc", "%f4%8f%bf%bc")
_PLAIN_ID = re.compile(r"[\w.@+-]{1,100}", re.ASCII)


def _as_text(name: str) -> str:
    return html.escape(name, quote=False)


def _as_attribute(name: str) -> str:
    return _as_text(name).replace('"', "&quot;")


_ESCAPES: dict[str, Callable[[str], str]] = {
    "name-text": _as_text,
    "name-attribute": _as_attribute,
    "name-json": lambda name: json.dumps(name)[1:-1],
    # Without a theme, `plone.protect` writes the page in ASCII.
    "name-ascii": lambda name: _as_text(name).encode("ascii", "xmlcharrefreplace").decode(),
}


def can_stand_for(name: str, user_id: str) -> bool:
    """Whether a user's name, or for lack of one the ID, comes out of `values` as out of Plone."""
    if not name:
        return bool(_PLAIN_ID.fullmatch(user_id))
    return isinstance(name, str) and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES


def values(name: str, user_id: str, home: str, token: str) -> dict[str, str]:
    """What Forecourt fills in for one visitor."""
    shown = {key: escape(name) for key, escape in _ESCAPES.items()} if name else {"id": user_id}
    return {"token": token, **shown, **({"home": quote(home)} if home else {})}


class Identity:
    """The made-up ID and name of one render's stand-in. Nobody can guess or quote them."""

    def __init__(self, token_of: Callable[[str], str], *, has_name: bool) -> None:
        self.secret = secrets.token_hex(12)
        self.user_id = f"id{self.secret}"
        self.login = f"login{self.secret}"
        self.home = f"home{self.secret}"
        self.token = token_of(self.login)
        self.name = f"{_EDGE}{self.secret} &<>\"'é\\ {self.secret}{_EDGE}" if has_name else ""

    def mark(self, body: bytes) -> tuple[bytes, dict[str, str]]:
        """Puts markers where the stand-in is named, and returns them by the name of their value."""
        markers = {}
        for key, value in values(self.name, self.user_id, self.home, self.token).items():
            if value.encode() in body:
                markers[key] = secrets.token_hex(12)
                body = body.replace(value.encode(), markers[key].encode())
        return body, markers

    def shows_in(self, text: bytes) -> bool:
        """Whether the text has any trace of the stand-in, such as a part of its name."""
        text, traces = text.lower(), (self.secret[:12], self.token[:12], *_EDGE_SPELLINGS)
        return any(trace.encode() in text for trace in traces)
