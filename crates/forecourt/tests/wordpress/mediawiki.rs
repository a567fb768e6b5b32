//! The `mediawiki` profile, in front of Debian's MediaWiki with SQLite.

use std::process::Command;

use crate::harness::Folder;
use crate::site::output_of;
use crate::visitor::{Visitor, after};
use crate::wiki;

const PASSWORD: &str = "a long test password";
const PAGE: &str = "/wiki/Main_Page";
/// The installer's settings name the real machine's address and folders.
const SETTINGS: &str = "
$wgServer = WebRequest::detectServer();
$wgArticlePath = '/wiki/$1';
$wgCacheDirectory = $wgDBerrorLog = false;
$wgDebugLogGroups = [];
$wgEnableEmail = false;
";

fn install() -> Folder {
    let folder = wiki::unpack("mediawiki");
    let mut command = Command::new("php");
    command.arg(folder.path("usr/share/mediawiki/maintenance/install.php"));
    command.args(["--dbtype=sqlite", "--scriptpath=", "--skins=Vector", "--pass", PASSWORD]);
    // The database lies where a careless installation puts it: among the files that are served.
    command.arg("--dbpath").arg(folder.path("var/lib/mediawiki/data"));
    output_of(command.arg("--confpath").arg(folder.path("etc/mediawiki")).args(["Wiki", "Annabel"]));
    let settings = "etc/mediawiki/LocalSettings.php";
    folder.write(settings, folder.read(settings) + SETTINGS);
    folder
}

fn log_in(visitor: &mut Visitor, password: &str) -> u16 {
    // The page to which a POST redirects is removed from the cache, so that must be another.
    let url = "/index.php?title=Special:UserLogin&returnto=Sandbox";
    let token = after(&visitor.get(url).text(), "name=\"wpLoginToken\" type=\"hidden\" value=\"");
    let fields =
        [("authAction", "login"), ("wpName", "Annabel"), ("wpPassword", password), ("wpLoginToken", &token)];
    visitor.post(url, &fields).head.status.0
}

fn edit_token(editor: &mut Visitor) -> String {
    let answer = editor.get("/api.php?action=query&meta=tokens&format=json").json();
    answer["query"]["tokens"]["csrftoken"].as_str().unwrap().into()
}

fn edit_in_form(editor: &mut Visitor, text: &str) {
    let form = editor.get("/index.php?title=Main_Page&action=edit").text();
    let field = |name: &str| {
        let (before, _) = form.split_once(&format!("\" name=\"{name}\"")).unwrap();
        before.rsplit('"').next().unwrap().to_owned()
    };
    let names =
        ["wpUnicodeCheck", "wpStarttime", "wpEdittime", "editRevId", "wpEditToken", "wpUltimateParam"];
    let values = names.map(field);
    let mut fields: Vec<_> = names.into_iter().zip(values.iter().map(String::as_str)).collect();
    fields.push(("wpTextbox1", text));
    editor.post("/index.php?title=Main_Page&action=submit", &fields).assert_status(302);
}

#[test]
fn mediawiki_is_cached_for_readers_shows_edits_and_keeps_its_secrets() {
    let folder = install();
    let private = ["images/deleted/a/old.png", "images/temp/a/new.png", "cache/l10n.cdb", "images/evil.php"];
    for name in private.iter().chain(&["images/a/public.png"]) {
        folder.write(&format!("var/lib/mediawiki/{name}"), "<?php echo 6 * 7;");
    }
    let server = wiki::serve(&folder, "mediawiki", "");
    let [mut reader, mut editor, mut stranger] = [(); 3].map(|()| Visitor::new(server.address()));

    let page = reader.cached(PAGE);
    assert!(page.contains("MediaWiki has been installed"));
    reader.get(&format!("{PAGE}?utm_source=mail")).assert_hit();
    reader.cached("/index.php?title=Main_Page");
    reader.cached(&format!("/load.php?{}", after(&page, "rel=\"stylesheet\" href=\"/load.php?")));
    for path in ["/resources/assets/change-your-logo.svg", "/images/a/public.png"] {
        reader.get(path).assert_status(200).assert_reason("file");
    }
    for path in ["/wiki/Special:RecentChanges", "/api.php?meta=userinfo"] {
        assert!(reader.get(path).cache_status().contains("fwd=bypass"), "{path}");
    }
    assert!(
        reader.get("/wiki/Manual:Settings.php").text().contains("There is currently no text in this page")
    );

    assert_eq!(log_in(&mut stranger, "a guess"), 200);
    assert_eq!(log_in(&mut editor, PASSWORD), 302);
    for path in [PAGE, "/index.php/Main_Page"] {
        assert!(editor.get(path).text().contains("\"wgUserName\":\"Annabel\""), "{path}");
    }
    assert!(!reader.get(PAGE).assert_hit().text().contains("Annabel"));
    assert!(!reader.cached("/index.php/Main_Page").contains("Annabel"));

    edit_in_form(&mut editor, "Written in the form.");
    assert!(reader.get("/index.php/Main_Page").text().contains("Written in the form."));
    let token = edit_token(&mut editor);
    let mut call_api = |fields: &[(&str, &str)]| {
        reader.cached(PAGE);
        let common = [("title", "Main Page"), ("format", "json"), ("token", &token)];
        editor.post("/api.php", &[fields, &common].concat()).assert_status(200);
        reader.get(PAGE)
    };
    assert!(
        call_api(&[("action", "edit"), ("text", "Written by a bot.")]).text().contains("Written by a bot.")
    );
    assert!(
        !call_api(&[("action", "delete"), ("reason", "Gone")])
            .assert_status(404)
            .text()
            .contains("Written by")
    );

    let packaged =
        ["data/my_wiki.sqlite", "maintenance/tables.sql", "maintenance/update.php", "composer.json"];
    for name in private.iter().chain(&packaged).chain(&["includes/Setup.php", "vendor/autoload.php"]) {
        assert!(folder.path(&format!("var/lib/mediawiki/{name}")).exists(), "{name}");
        reader.get(&format!("/{name}")).assert_status(404);
    }
}
