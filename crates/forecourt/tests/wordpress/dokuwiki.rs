//! The `dokuwiki` profile, in front of Debian's DokuWiki.

use crate::harness::{Folder, get};
use crate::visitor::{Visitor, after};
use crate::wiki;

/// The password is `secret`.
const USERS: &str = "annabel:5ebe2294ecd0e0f08eab7690d2a6ee69:Annabel Editor:ann@example.test:admin,user\n";
/// Everybody may read, and edit the playground. Only users may see the staff's pages.
const RIGHTS: &str = "*\t@ALL\t1\n*\t@user\t16\nplayground\t@ALL\t4\nstaff:*\t@ALL\t0\nstaff:*\t@user\t16\n";

fn install() -> Folder {
    let folder = wiki::unpack("dokuwiki");
    let [settings, data] = ["etc/dokuwiki/", "var/lib/dokuwiki/data"].map(|name| folder.path(name));
    folder.write("etc/settings-folder.php", format!("<?php define('DOKU_MAIN_CONF', {settings:?});"));
    folder.write(
        "etc/dokuwiki/local.php",
        format!(
            "<?php $conf = ['savedir' => {data:?}, 'useacl' => 1, 'superuser' => '@admin', 'userewrite' => 1,
                'updatecheck' => 0, 'dnslookups' => 0] + $conf;"
        ),
    );
    folder.write("var/lib/dokuwiki/acl/users.auth.php", USERS);
    folder.write("var/lib/dokuwiki/acl/acl.auth.php", RIGHTS);
    for (name, text) in [
        ("pages/start.txt", "Welcome, gardeners."),
        ("pages/news.txt", "Gardeners meet on Monday."),
        ("pages/staff/wages.txt", "Top secret figures."),
        ("media/staff/plan.png", "A secret plan."),
    ] {
        folder.write(&format!("var/lib/dokuwiki/data/{name}"), text);
    }
    // DokuWiki's own download keeps its data among the files that are served.
    std::os::unix::fs::symlink(data, folder.path("usr/share/dokuwiki/data")).unwrap();
    folder
}

fn save(author: &mut Visitor, page: &str, text: &str) {
    let form = author.get(&format!("/{page}?do=edit")).text();
    let token = after(&form, "name=\"sectok\" value=\"");
    let fields = [("sectok", &*token), ("id", page), ("prefix", "."), ("wikitext", text), ("do[save]", "1")];
    author.post(&format!("/{page}?do=edit"), &fields).assert_status(302);
}

#[test]
fn dokuwiki_is_cached_for_readers_shows_edits_and_keeps_its_secrets() {
    let folder = install();
    let ini = format!("auto_prepend_file = {:?}", folder.path("etc/settings-folder.php"));
    let server = wiki::serve(&folder, "dokuwiki", &ini);
    let [mut reader, mut editor, mut stranger] = [(); 3].map(|()| Visitor::new(server.address()));

    let from_search = get("/news").header("Referer", "https://www.google.test/search?q=gardeners");
    assert!(!stranger.send(from_search).assert_status(200).text().contains("search_hit"));
    let page = reader.cached("/start");
    assert!(page.contains("Welcome, gardeners.") && reader.cookies.is_empty());
    reader.cached("/doku.php?id=start");
    reader.cached(&format!("/lib/exe/css.php{}", after(&page, "/lib/exe/css.php")));
    reader.cached("/_media/wiki:dokuwiki-128.png");
    reader.get("/lib/tpl/dokuwiki/images/logo.png").assert_status(200).assert_reason("file");
    reader.get("/lib/exe/taskrunner.php?id=start").assert_status(200).assert_reason("bypass");
    reader.get("/start?do=login").assert_reason("bypass-query");
    assert!(reader.cookies.contains_key("DokuWiki"));
    reader.get("/start").assert_hit();

    editor.post("/wiki:syntax", &[("do", "login"), ("u", "annabel"), ("p", "secret")]).assert_status(302);
    assert!(editor.get("/start").text().contains("Annabel Editor"));
    let (login, _) = editor.cookies.iter().find(|(name, _)| name.starts_with("DW")).unwrap();
    stranger.cookies.insert(login.clone(), "made-up".into());
    stranger.post("/wiki:syntax", &[("do", "admin")]);
    assert!(!reader.get("/start").assert_hit().text().contains("Annabel Editor"));
    for path in ["/staff:wages", "/_export/raw/staff:wages", "/_media/staff:plan.png"] {
        assert!(editor.get(path).text().contains("secret"), "{path}");
        assert!(!reader.get(path).text().contains("secret"), "{path}");
    }

    // A POST removes its own URL anyway, so these pages are read under another.
    reader.cached("/doku.php?id=start");
    save(&mut editor, "start", "Written by an editor.");
    assert!(reader.get("/doku.php?id=start").text().contains("Written by an editor."));
    reader.cached("/doku.php?id=playground");
    save(&mut Visitor::new(server.address()), "playground", "Written by anybody.");
    assert!(reader.get("/doku.php?id=playground").text().contains("Written by anybody."));

    let token = after(&editor.get("/start?do=admin&page=acl").text(), "name=\"sectok\" value=\"");
    reader.cached("/_media/wiki:dokuwiki-128.png");
    editor.get(&format!("/lib/exe/mediamanager.php?delete=wiki:dokuwiki-128.png&sectok={token}"));
    reader.get("/_media/wiki:dokuwiki-128.png").assert_status(404);

    assert!(reader.cached("/doku.php?id=news").contains("Monday"));
    let admin = [("do", "admin"), ("page", "acl"), ("sectok", &token), ("cmd[save]", "1")];
    editor.post("/news", &[&admin[..], &[("id", "news"), ("acl_t", "@ALL"), ("acl", "0")]].concat());
    assert!(!reader.get("/doku.php?id=news").text().contains("Monday"));

    for name in [
        "data/pages/staff/wages.txt",
        "data/media/staff/plan.png",
        "bin/indexer.php",
        "inc/init.php",
        "VERSION",
    ] {
        assert!(folder.path(&format!("usr/share/dokuwiki/{name}")).exists(), "{name}");
        reader.get(&format!("/{name}")).assert_status(404);
    }
}
