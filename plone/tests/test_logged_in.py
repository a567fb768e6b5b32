"""Logged-in visitors of the real Plone, behind the real Forecourt."""

import base64
import gzip
import html
import re

import pytest
from front import is_hit
from intranet import PASSWORD, comparable, serving
from rig import AWKWARD, Home, picture, until, upload

JSON = {"Accept": "application/json"}


@pytest.fixture(scope="module")
def intranet(installation, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("intranet") / AWKWARD).copy_of(installation)
    with serving(home) as intranet:
        add = intranet.worker.add
        intranet.section = add(add(add("", "Folder"), "Folder"), "Folder")
        yield intranet


@pytest.fixture
def group(intranet):
    return intranet.group()


@pytest.fixture
def folder(intranet, group):
    """Only the group may see it."""
    folder = intranet.worker.add(intranet.section, "Folder", publish=False)
    intranet.share(folder, group, "Reader")
    return folder


@pytest.fixture
def page(intranet, folder):
    return intranet.worker.add(folder, "Document", publish=False, text="<p>For the group</p>")


@pytest.fixture
def ann(intranet, group):
    return intranet.person(group, fullname='Ann <b>&"Zoë"')


@pytest.fixture
def bob(intranet, group):
    return intranet.person(group, fullname="Bob O'Neil")


def gets_own_page(person, page):
    got = person.get(page)
    assert comparable(got) == comparable(person.from_zope(page))
    return got


def test_one_render_serves_all_who_have_the_same_rights(intranet, page, ann, bob):
    outsider = intranet.person()
    ann.cached(page)
    got = gets_own_page(bob, page)
    assert is_hit(got)
    assert "Bob O'Neil" in got.text
    assert "private" in got.headers["Cache-Control"]
    assert not [name for name in got.headers if name.lower().startswith("forecourt-")]
    packed = ann.get(page, {"Accept-Encoding": "gzip"})
    assert html.escape('Ann <b>&"Zoë"', quote=False) in gzip.decompress(packed.body).decode()
    assert [outsider.get(page).status, intranet.stranger().get(page).status] == [302, 302]


def test_people_without_a_name_get_their_own_ids(intranet, group, page):
    first, second = (intranet.person(group, fullname="") for _ in range(2))
    first.cached(page)
    got = gets_own_page(second, page)
    assert (is_hit(got), second.name in got.text, first.name in got.text) == (True, True, False)


def test_rest_replies_with_a_token_are_shared(intranet, page, ann, bob):
    def bearer(person):
        fields = {"login": person.name, "password": PASSWORD}
        token = intranet.worker.api("POST", "/@login", fields).json["token"]
        return {**JSON, "Authorization": f"Bearer {token}"}

    client = intranet.stranger()
    first = client.cached(page, bearer(ann))
    second = client.get(page, bearer(bob))
    assert (is_hit(second), second.json) == (True, first.json)
    assert client.get(page, JSON).status == 401
    assert client.get(page, {**JSON, "Authorization": "Bearer forged"}).status == 401


def test_private_files_are_shared_within_the_class_alone(intranet, folder, ann, bob):
    file = intranet.worker.add(folder, "File", file=upload(b"confidential")) + "/@@download/file"
    scale = intranet.worker.add(folder, "Image", image=picture()) + "/@@images/image/mini"
    outsider = intranet.person()
    # The first request makes the scale, and so is that person's own.
    intranet.worker.visit(scale, headers=intranet.worker.login())
    for path in (file, scale):
        body = ann.cached(path).body
        got = bob.get(path)
        assert (is_hit(got), got.body, "private" in got.headers["Cache-Control"]) == (
            True,
            body,
            True,
        )
        assert [outsider.get(path).status, intranet.stranger().get(path).status] == [302, 302]


def test_public_files_are_one_copy_for_strangers_and_for_everybody_else(intranet, ann):
    image = intranet.worker.add(intranet.section, "Image", "a.png", image=picture())
    bundle = re.search(r'src="http://[^/]+(/\+\+webresource[^"]+)', ann.get("/").text)[1]
    ann.cookies["statusmessages"] = "which keeps a page from being shared"
    for path in (bundle, image, f"{image}/@@images/image/mini", "/++resource++protect.js"):
        assert ann.get(path).status == 200
        assert is_hit(intranet.stranger().get(path)), path
        assert is_hit(ann.get(path)), path


def test_leaving_a_group_takes_effect_on_the_next_request(intranet, group, page, ann, bob):
    ann.cached(page)
    intranet.set_member(group, ann.name, False)
    assert ann.get(page).status == 302
    assert gets_own_page(bob, page).status == 200


def test_unsharing_and_a_deleted_account_take_effect_on_the_next_request(
    intranet, group, folder, page, ann, bob
):
    ann.cached(page)
    intranet.worker.api("DELETE", f"/@users/{ann.name}")
    assert ann.get(page).status == 302
    bob.cached(page)
    intranet.share(folder, group, "Reader", is_given=False)
    assert bob.get(page).status == 302


def test_a_new_password_ends_the_sessions_of_the_old_one(intranet, page, ann):
    secret = base64.b64encode(f"{ann.name}:{PASSWORD}".encode()).decode()
    client, basic = intranet.stranger(), {**JSON, "Authorization": f"Basic {secret}"}
    client.cached(page, basic)
    intranet.worker.api("PATCH", f"/@users/{ann.name}", {"password": "another password"})
    assert client.get(page, basic).status == 401


def test_a_logout_ends_the_session_for_a_copy_of_its_cookie_too(intranet, page, ann):
    """Plone itself forgets a ticket only with a key ring for each user."""
    intranet.worker.visit("/@@people?do=use_own_key_rings", "POST", headers=intranet.worker.login())
    thief = intranet.stranger()
    thief.cookies = dict(ann.log_in().cookies)
    thief.cached(page)
    # Forecourt does not see this logout, as if it had come through another front.
    assert ann.from_zope("/logout").status == 302
    assert thief.get(page).status == 302


def test_a_session_ends_with_its_token(intranet, ann):
    token = ann.from_zope("/@@people?do=show_short_token").text
    asked = {"Authorization": f"Bearer {token}", "Forecourt-Share": "session"}
    session = intranet.worker.visit("/", headers=asked).headers["Forecourt-Session"]
    assert 0 < int(re.search(r"max-age=(\d+)", session)[1]) <= 120


def test_a_form_from_a_shared_page_works_after_the_key_ring_has_rotated(intranet):
    reviewers = intranet.group("Reviewer", "Editor")
    first, second = intranet.person(reviewers), intranet.person(reviewers)
    page = intranet.worker.add(intranet.section, "Document")
    links = []
    for person in (first, second):
        link = re.search(r'"http://[^/]+([^"]+action=reject[^"]+)', person.cached(page).text)[1]
        links.append(html.unescape(link))
    for _ in range(4):
        intranet.worker.visit("/@@people?do=rotate_keys", "POST", headers=intranet.worker.login())
    assert second.get(links[0]).status == 403
    assert intranet.stranger().get(page).status == 200
    second.get(links[1])
    assert intranet.stranger().get(page).status == 302


def test_editors_see_a_lock_a_save_and_its_message_at_once(intranet):
    editors = intranet.group("Editor")
    writer, other = intranet.person(editors), intranet.person(editors)
    page = intranet.worker.add(intranet.section, "Document")
    intranet.stranger().cached(page)
    link = re.search(r'"http://[^/]+([^"]+/edit\?[^"]+)', writer.cached(page).text)[1]
    assert writer.get(link).status == 200
    assert "plone-lock-status" in other.get(page).text
    assert "was locked by" in other.get(page).text
    assert is_hit(intranet.stranger().get(page))

    fields = {"form.widgets.IDublinCore.title": "Saved", "form.buttons.save": "Save"}
    assert writer.post(link, fields).status == 302
    own = writer.get(page).text
    assert ("Changes saved" in own, "<h1>Saved</h1>" in own) == (True, True)
    for person in (writer, other):
        text = gets_own_page(person, page).text
        assert ("Changes saved" in text, "was locked by" in text) == (False, False)


def test_a_right_of_ones_own_on_a_public_page_gives_a_copy_of_ones_own(intranet, ann, bob):
    page, other = (intranet.worker.add(intranet.section, "Document") for _ in range(2))
    intranet.share(page, bob.name, "Editor")
    for path in (page, other):
        assert "contentview-edit" not in ann.cached(path).text
    assert is_hit(gets_own_page(bob, other))
    assert "contentview-edit" in gets_own_page(bob, page).text
    assert "contentview-edit" in bob.cached(page).text
    intranet.share(page, bob.name, "Editor", is_given=False)
    assert "contentview-edit" not in gets_own_page(bob, page).text


def test_whoever_is_given_a_private_item_sees_it_at_once_and_alone(intranet, ann, bob):
    draft = intranet.worker.add("", "Document", publish=False)
    for person in (ann, bob):
        person.cached("/")
    intranet.share(draft, bob.name, "Reader")
    assert draft in bob.cached("/").text
    assert draft not in gets_own_page(ann, "/").text


def test_the_owner_of_what_the_class_may_see_shares_until_that_is_hidden(
    intranet, folder, page, ann, bob
):
    other = intranet.worker.add(folder, "Document", publish=False)
    hand_over = f"{other}/@@trial?do=hand_over&name={bob.name}"
    intranet.worker.visit(hand_over, "POST", headers=intranet.worker.login())
    ann.cached(page)
    assert is_hit(gets_own_page(bob, page))
    intranet.worker.api("POST", f"{other}/@sharing", {"entries": [], "inherit": False})
    assert other not in gets_own_page(ann, page).text
    assert other in gets_own_page(bob, page).text


def test_members_with_folders_share_a_page_that_links_to_each_ones_own(intranet, page, group):
    panel = "/@controlpanels/security"
    intranet.share("/Members", group, "Reader")
    intranet.worker.api("PATCH", panel, {"enable_user_folders": True})
    try:
        first, second = intranet.person(group), intranet.person(group)
        first.cached(page)
        got = gets_own_page(second, page)
        assert (is_hit(got), f"/Members/{second.name.replace('-', '--')}" in got.text) == (
            True,
            True,
        )
    finally:
        intranet.worker.api("PATCH", panel, {"enable_user_folders": False})


def test_a_page_with_comments_is_shared_and_takes_each_ones_comment(intranet, page, ann, bob):
    intranet.worker.visit(
        f"{page}/@@trial?do=allow_comments", "POST", headers=intranet.worker.login()
    )
    intranet.worker.api("POST", f"{page}/@comments", {"text": "The first"})
    ann.cached(page)
    got = gets_own_page(bob, page)
    assert is_hit(got)
    token = re.search('name="_authenticator"[^>]* value="([0-9a-f]+)"', got.text)[1]
    fields = {"form.widgets.text": "By Bob", "form.buttons.comment": "1", "_authenticator": token}
    assert bob.post(page, fields).status == 302
    assert "By Bob" in gets_own_page(ann, page).text


def test_a_draft_that_a_class_cannot_see_leaves_its_pages_cached(intranet, page, ann):
    ann.cached(page)
    draft = intranet.worker.add("", "Document", publish=False)
    intranet.worker.api("PATCH", draft, {"title": "Still a draft"})
    assert is_hit(gets_own_page(ann, page))


@pytest.mark.parametrize(
    ("view", "reason"),
    [
        ("email", "trial_people asks for the visitor's email"),
        ("own_items", "trial_people asks for the visitor's ID"),
        ("whether_creator", "trial_people asks for the visitor's login name"),
        ("initial", "changes the visitor's name"),
    ],
)
def test_a_view_that_asks_about_the_visitor_is_each_ones_own(intranet, ann, bob, view, reason):
    path = f"/@@people?do=show_{view}"
    for person in (ann, bob, ann):
        gets_own_page(person, path)
    assert is_hit(gets_own_page(bob, path))
    cookie = f"Cookie: __ac={bob.cookies['__ac']}"
    told = intranet.front.run("explain", f"http://example.test{path}", "-H", cookie)
    assert reason in told
    assert "roles: Member; groups: group-" in told
    assert not [secret for secret in (bob.name, "Bob", bob.cookies["__ac"]) if secret in told]


def test_a_name_in_json_is_filled_in_as_json(ann, bob):
    bob.cached(path := "/@@people?do=show_greeting")
    got = ann.get(path)
    assert (is_hit(got), got.json) == (True, {"hello": 'Ann <b>&"Zoë"'})


def test_a_token_that_signs_more_than_a_name_is_not_shared(ann, bob):
    tokens = {person.cached("/@@people?do=show_signed_token").text for person in (ann, bob)}
    assert len(tokens) == 2


def test_the_stand_in_gets_no_credentials(ann, bob):
    ann.cached(path := "/@@people?do=show_credentials")
    assert bob.get(path).text == "(None, None)"


@pytest.mark.parametrize("name", ["Referer", "X-CSRF-TOKEN", "User-Agent"])
def test_no_header_of_one_visitor_is_shown_to_another(ann, bob, name):
    path, secret = f"/@@people?do=show_header&name={name}", "a secret of Ann's that is long enough"
    for _ in range(2):
        ann.get(path, {name: secret})
    assert secret not in bob.get(path).text


def test_the_page_that_a_visitor_came_from_is_shown_to_nobody_else(intranet, ann, bob):
    image = intranet.worker.add(intranet.section, "Image", image=picture())
    path, origin = f"{image}/image_view_fullscreen", {"Referer": "http://example.test/?the-secret"}
    for first, second in ((ann, bob), (intranet.stranger(), intranet.stranger())):
        first.cached(path, origin)
        assert "the-secret" not in second.get(path).text


def test_a_cookie_that_forecourt_does_not_see_makes_no_session_and_shapes_no_page(
    intranet, page, ann, bob
):
    client = intranet.stranger()
    ann.cached(page)
    client.get(page, {"Cookie": f"auth_token=a; \xa0__ac={ann.cookies['__ac']}"})
    assert client.get(page, {"Cookie": "auth_token=a"}).status == 302

    bob.cookies["plone-toolbar"] = '"" smuggled=1'
    assert "smuggled" in bob.cached(path := "/@@people?do=show_cookies").text
    assert "smuggled" not in ann.get(path).text


def test_a_view_that_writes_does_so_once_and_for_the_person(intranet, page, ann):
    for _ in range(3):
        assert not is_hit(ann.get(f"{page}/@@people?do=note_visit"))
    assert ann.from_zope(f"{page}/@@people?do=show_visits").text == repr([ann.name] * 3)


def test_forms_and_control_panels_are_never_kept(intranet, page):
    manager = intranet.person(intranet.group("Manager"))
    for path in ("/@@error-log-form", "/folder_contents", f"{page}/@@sharing", "/dashboard"):
        assert [is_hit(got := manager.get(path)) for _ in range(3)] == [False] * 3, path
        assert got.status == 200


def test_a_known_session_gets_its_pages_while_the_database_is_down(intranet, page, ann, bob):
    text = ann.cached(page).text
    intranet.cluster.zeo.kill()
    intranet.cluster.zeo.wait()
    until(lambda: intranet.worker.health().status == 503, "the workers to notice")
    assert (ann.get(page).text, bob.get(page).status) == (text, 503)
