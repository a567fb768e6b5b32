"""Exact purges with add-ons that know nothing of Forecourt."""

from contextlib import closing
from urllib.parse import urlencode

import pytest
from rig import Cluster, Home, cache
from test_dependencies import act, fates

from forecourt_plone.instance import Instance

ACTIONS = """
<model xmlns="http://namespaces.plone.org/supermodel/schema"><schema>
  <field name="saved" type="collective.easyform.actions.SaveData"><title>Saved</title></field>
</schema></model>
"""
FIELDS = """
<model xmlns="http://namespaces.plone.org/supermodel/schema"><schema>
  <field name="answer" type="zope.schema.TextLine"><title>{}</title></field>
</schema></model>
"""


@pytest.fixture(scope="module")
def running(installation, easyform, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("addons")).copy_of(installation)
    instance = Instance(home.root)
    manifest = instance.read()
    manifest.python = str(easyform / "bin/python")
    instance.write(manifest)
    with closing(Cluster(home)) as cluster:
        [worker] = cluster.start(workers=1)
        worker.api("PATCH", "/@registry", {"plone.available_languages": ["en", "de"]})
        for package in ("collective.easyform", "plone.app.multilingual"):
            act(worker, "", "install", profile=f"{package}:default")
        yield cluster


def deep_folder(worker, language):
    return worker.add(worker.add(worker.add(f"/{language}", "Folder"), "Folder"), "Folder")


def test_a_form_follows_its_fields_and_its_answers_purge_no_other_page(worker, control):
    folder = deep_folder(worker, "en")
    models = {"fields_model": FIELDS.format("Your guess"), "actions_model": ACTIONS}
    form = worker.add(folder, "EasyForm", CSRFProtection=False, **models)
    shown, *others = cache(worker, control, form, "/en", worker.add(folder, "Document"))
    assert "Your guess" in shown.text
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    for guess in ("first guess", "second guess"):
        body = urlencode({"form.widgets.answer": guess, "form.buttons.submit": "1"})
        assert worker.visit(form, "POST", body, kind).status == 200
    assert (
        "second guess" in worker.visit(f"{form}/actions/saved/@@data", headers=worker.login()).text
    )
    assert (fates(control, others), control.fallbacks) == (["fresh"] * 2, [])

    [shown] = cache(worker, control, form)
    worker.api("PATCH", form, {"fields_model": FIELDS.format("Your estimate")})
    assert fates(control, [shown, *others]) == ["removed", "fresh", "fresh"]
    assert "Your estimate" in worker.visit(form).text


def test_a_page_follows_its_translations_and_no_other_page_of_their_language(worker, control):
    english = worker.add(deep_folder(worker, "en"), "Document")
    german = worker.add(deep_folder(worker, "de"), "Document")
    paths = (english, f"/++api++{english}/@translations", "/en")
    copies = cache(worker, control, *paths)
    assert not any(german in copy.text or "Forecourt-Fallback" in copy.headers for copy in copies)
    worker.api("POST", f"{english}/@translations", {"id": german})
    assert fates(control, copies) == ["removed", "removed", "fresh"]

    copies = cache(worker, control, *paths)
    assert [german in copy.text for copy in copies] == [True, True, False]
    worker.add("/de", "Document")
    assert fates(control, copies) == ["fresh"] * 3
    worker.api("PATCH", german, {"id": "umbenannt"})
    assert fates(control, copies) == ["removed", "removed", "fresh"]
    assert "/umbenannt" in worker.visit(english).text
