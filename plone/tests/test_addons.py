"""`add` and `install`, with add-ons that the tests build."""

import subprocess
import zipfile
from pathlib import Path

from forecourt_plone import files

ZCML = """
<configure xmlns="http://namespaces.zope.org/genericsetup" i18n_domain="trial">
  <registerProfile name="default" title="Trial" directory="profile"
      provides="Products.GenericSetup.interfaces.EXTENSION" />
</configure>
"""
PROPERTIES = '<site><property name="title" type="string">From the add-on</property></site>'


def wheel(folder, code=""):
    contents = {
        "__init__.py": code,
        "configure.zcml": ZCML,
        "profile/metadata.xml": "<metadata><version>1</version></metadata>",
        "profile/properties.xml": PROPERTIES,
    }
    return wheel_of(folder, "trial_addon", contents)


def wheel_of(folder, package, contents, needs=()):
    info = f"{package}-1.0.dist-info"
    needed = "".join(f"Requires-Dist: {name}\n" for name in needs)
    parts = {
        **{f"{package}/{name}": text for name, text in contents.items()},
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n{needed}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[plone.autoinclude.plugin]\ntarget = plone\n",
    }
    parts[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*parts, f"{info}/RECORD"])
    path = folder / f"{package}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def has_addon(python):
    return subprocess.run([python, "-c", "import trial_addon"], capture_output=True).returncode == 0


def test_an_addon_goes_into_a_copy_and_can_be_rolled_back(home, tmp_path):
    before = home.manifest
    report = home.ask("add", wheel(tmp_path))
    assert report["installed"] == ["trial-addon==1.0"]
    assert report["profiles"] == ["trial_addon:default"]
    assert has_addon(report["python"])
    assert not has_addon(before["python"])
    assert "still open" in home.run("add", "another", status=1)
    assert home.ask("install", "trial_addon")["profile"] == "trial_addon:default"
    assert b"From the add-on" in (home.storage() / "Data.fs").read_bytes()

    pending = (home.root / "instance.json").read_text()
    assert home.ask("add", "--commit")["python"] == report["python"]
    assert home.manifest["before_add"] is None

    (home.root / "instance.json").write_text(pending)
    added = Path(report["python"]).parent.parent
    with files.Lock(added) as worker:
        worker.take(shared=True)
        assert home.ask("add", "--rollback") == {"python": before["python"], "addons": []}
        assert added.exists(), "a running worker lost its code"
    assert home.manifest == before
    home.run("add", "--commit")
    assert not added.exists()


def test_an_addon_that_breaks_zope_changes_nothing(home, tmp_path):
    before = home.manifest
    errors = home.run("add", wheel(tmp_path, "raise RuntimeError('out of order')"), status=1)
    assert "out of order" in errors
    assert "nothing changed" in errors
    assert home.manifest == before
    assert not list((home.root / "env").iterdir())
