//! The `wagtail` profile, in front of the project that `wagtail start` makes, with its settings for production.

use std::process::Command;

use crate::harness::{Folder, Reply, ask, example_in, installed};
use crate::site::{Server, open_folder, output_of};
use crate::visitor::{Visitor, after};

const SETTINGS: &str = "
SECRET_KEY = 'only for this test'
ALLOWED_HOSTS = ['*']
PASSWORD_HASHERS = ['django.contrib.auth.hashers.MD5PasswordHasher']
";
/// An editor, the page `/news/` with the ID 4, and a document for those who are logged in.
const CONTENT: &str = "
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.management import call_command
from home.models import HomePage
from wagtail.documents.models import Document
from wagtail.models import Collection, CollectionViewRestriction

call_command('migrate', verbosity=0)
call_command('collectstatic', interactive=False)
User.objects.create_superuser('annabel', password='secret')
HomePage.objects.get().add_child(instance=HomePage(title='First title', slug='news'))
staff = Collection.get_first_root_node().add_child(name='Staff')
CollectionViewRestriction.objects.create(collection=staff, restriction_type='login')
Document.objects.create(id=1, title='Wages', collection=staff, file=ContentFile(b'Top secret', 'wages.txt'))
";

fn install() -> Folder {
    let (folder, programs) = (open_folder(), installed("wagtail/bin"));
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(programs.join(program));
        command.env("DJANGO_SETTINGS_MODULE", "mysite.settings.production").current_dir(folder.path(""));
        output_of(command.args(arguments))
    };
    output_of(Command::new(programs.join("wagtail")).args(["start", "mysite"]).arg(folder.path("")));
    folder.write("mysite/settings/local.py", SETTINGS);
    run("python", &["-c", &format!("import django\ndjango.setup()\n{CONTENT}")]);
    folder.write("media/images/photo.png", "A photo");
    let file = example_in("profiles.md", "toml", "profile = \"wagtail\"")
        .replace(":8000", ":0")
        .replace("example.org", "*");
    folder.configure(file.replace("venv/bin", programs.to_str().unwrap()));
    folder
}

/// Sends a form of the admin, with the token that Django wants.
fn submit(visitor: &mut Visitor, path: &str, fields: &[(&str, &str)]) -> Reply {
    let token = visitor.cookies["csrftoken"].clone();
    visitor.post(path, &[fields, &[("csrfmiddlewaretoken", &token)]].concat())
}

#[test]
fn wagtail_is_cached_for_readers_shows_edits_and_keeps_its_secrets() {
    let folder = install();
    let server = Server::start(&folder);
    let [mut reader, mut editor, mut stranger] = [(); 3].map(|()| Visitor::new(server.address()));

    let page = reader.cached("/news/");
    assert!(page.contains("First title"));
    reader.send(ask("GET", "/news/?utm_source=mail").cookie("_ga=1")).assert_hit();
    for path in [&format!("/static/{}", after(&page, "href=\"/static/")), "/media/images/photo.png"] {
        reader.get(path).assert_status(200).assert_reason("file");
    }

    editor.get("/admin/login/");
    submit(&mut editor, "/admin/login/", &[("username", "annabel"), ("password", "secret")])
        .assert_status(302);
    for path in ["/news/", "/"] {
        assert!(editor.get(path).text().contains("wagtail-userbar"), "{path}");
    }
    assert!(!reader.cached("/").contains("wagtail-userbar"));
    stranger.get("/admin/login/");
    stranger.cookies.insert("sessionid".into(), "made-up".into());
    submit(&mut stranger, "/admin/pages/4/unpublish/", &[]).assert_status(302);
    let form = [
        ("title", "Second title"),
        ("slug", "news"),
        ("comments-TOTAL_FORMS", "0"),
        ("comments-INITIAL_FORMS", "0"),
    ];
    submit(&mut editor, "/admin/pages/4/edit/preview/", &form).assert_status(200);
    assert!(!reader.get("/news/").assert_hit().text().contains("wagtail-userbar"));

    submit(&mut editor, "/admin/pages/4/edit/", &[&form[..], &[("action-publish", "1")]].concat())
        .assert_status(302);
    assert!(reader.get("/news/").text().contains("Second title"));
    reader.cached("/news/");
    submit(&mut editor, "/admin/pages/4/privacy/", &[("restriction_type", "login")]).assert_status(200);
    for path in ["/news/", "/documents/1/wages.txt"] {
        editor.get(path).assert_status(200);
        reader.get(path).assert_status(302);
    }

    // Even a site that serves the whole project keeps these closed.
    folder.configure(folder.read("forecourt.toml") + "root = '.'\n");
    folder.run("reload").assert_exit(0);
    for name in ["media/documents/wages.txt", "db.sqlite3", "mysite/settings/local.py"] {
        assert!(folder.path(name).exists(), "{name}");
        reader.get(&format!("/{name}")).assert_status(403);
    }
}
