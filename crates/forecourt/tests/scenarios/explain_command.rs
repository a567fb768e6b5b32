//! `explain`, with the real binary.

use serde_json::{Value, json};

use crate::harness::{Answer, Folder, Origin, Process, Setup, answer, get, ok};

struct Site {
    server: Process,
    folder: Folder,
    origin: Origin,
}

impl Site {
    fn start(site: &str) -> Self {
        let (origin, files) = (Origin::start(), &[("users", ""), ("public/a.txt", "file")][..]);
        let folder = Folder::with(Setup::site(site).with_files(files), &origin);
        Self { server: folder.serve("run"), folder, origin }
    }

    /// With an answer, the origin must be asked, and without one it must not.
    #[track_caller]
    fn explain(&self, arguments: &str, answer: Option<Answer>) -> Value {
        let (command, fetches) =
            (self.folder.spawn(&format!("explain --json {arguments}")), answer.is_some());
        answer.into_iter().for_each(|answer| self.origin.next().reply(answer));
        let told = command.wait().assert_exit(0).json();
        assert_eq!(told["fetched"], fetches, "{told:#}");
        told
    }

    /// As `explain` cites the line of the file that has this text.
    fn line(&self, text: &str) -> String {
        format!(
            "forecourt.toml:{}",
            self.folder.read("forecourt.toml").lines().position(|line| line.contains(text)).unwrap() + 1
        )
    }
}

fn causes(told: &Value, topic: &str) -> Vec<String> {
    let steps = told["steps"].as_array().unwrap().iter().filter(|step| step["topic"] == topic);
    steps
        .flat_map(|step| step["causes"].as_array().unwrap())
        .map(|cause| cause.as_str().unwrap().into())
        .collect()
}

#[test]
fn a_miss_is_fetched_and_not_stored_and_a_hit_is_told_from_its_copy() {
    let routes = "cache.ignore_query = 'utm_*'\ncache.grace = '20s'\ncache.default_ttl = '1h'\n\
                  [[site.route]]\npath = '/other'\ncache.min_ttl = '9m'\n\
                  [[site.route]]\npath = '/news'\n[site.route.cache]\nmin_ttl = '5m'";
    let site = Site::start(routes);
    let tagged = || ok("news").header("Surrogate-Key", "front item-1").header("Vary", "X-Theme");
    let told = site.explain("example.test/news?utm_id=1&a=2 -H X-Theme:dark", Some(tagged()));
    assert_eq!(
        [&told["outcome"], &told["reason"], &told["key"]],
        ["miss", "not-cached", "http://example.test/news?a=2"]
    );
    assert_eq!((&told["tags"], &told["lifetime"]["grace"]), (&json!(["front", "item-1"]), &json!(20)));
    assert_eq!(causes(&told, "route"), [format!("{}: path = '/news'", site.line("'/news'"))]);
    let decisive = [
        "Cache-Control: max-age=60".into(),
        format!("{}: cache.min_ttl = '5m'", site.line("'5m'")),
        format!("{}: cache.grace = '20s'", site.line("'20s'")),
    ];
    assert_eq!(causes(&told, "lifetime"), decisive);
    assert!(causes(&told, "key").contains(&"x-theme: dark".into()), "{told:#}");

    let visitor = || get("/news?a=2").header("X-Theme", "dark");
    site.server.fetch(visitor(), &site.origin, tagged()).assert_reason("not-cached");
    site.server.get(visitor()).assert_hit();
    let told = site.explain("example.test/news?a=2 -H X-Theme:dark", None);
    assert_eq!((&told["outcome"], &told["tags"]), (&json!("hit"), &json!(["front", "item-1"])));
    assert_eq!(causes(&told, "lifetime"), decisive);
    assert_eq!(site.explain("example.test/news?a=2", Some(tagged()))["reason"], "other-variant");
    assert_eq!(site.folder.status()["requests"]["total"], 2, "an explanation is no visitor's request");
}

#[test]
fn it_changes_nothing_in_the_cache_whatever_the_origin_answers() {
    let site =
        Site::start("purge_path = '/purge/'\ncache.obey_requests = 'everyone'\ncache.litespeed = true");
    site.server.fetch("/", &site.origin, ok("first"));
    site.server.get("/").assert_hit();
    for answer in [ok("second"), answer(410, ""), ok("").header("X-LiteSpeed-Purge", "*")] {
        site.explain("example.test/ -H Cache-Control:no-cache", Some(answer));
    }
    assert_eq!(site.explain("example.test/purge/", None)["reason"], "purge");
    site.server.get("/").assert_hit().assert_body("first");
}

#[test]
fn the_header_that_keeps_a_page_out_is_shown_without_its_secret() {
    let site = Site::start("cache.bypass_cookies = 'admin'");
    let told = site
        .explain("example.test/?password=hunter2", Some(ok("").header("Set-Cookie", "id=hunter2; Path=/")));
    assert_eq!([&told["outcome"], &told["reason"]], ["uncacheable", "set-cookie"]);
    assert_eq!(causes(&told, "response"), ["Set-Cookie: id=-; Path=/"]);
    assert!(!told.to_string().contains("hunter2"), "{told:#}");

    let told = site.explain("example.test/ -H Cookie:id=hunter2 -H Authorization:hunter2", Some(ok("")));
    assert_eq!(told["reason"], "authorization");
    assert!(!told.to_string().contains("hunter2"), "{told:#}");

    let told = site.explain("example.test/ -H Cookie:admin=hunter2", None);
    let rule = format!("{}: cache.bypass_cookies = 'admin'", site.line("'admin'"));
    assert_eq!(
        (&told["outcome"], causes(&told, "request")),
        (&json!("bypass"), vec!["Cookie: admin=-".into(), rule])
    );
    assert_eq!(site.explain("example.test/", Some(answer(503, "")))["outcome"], "failed");
}

#[test]
fn guards_files_and_a_profiles_lines_are_named_and_no_allowance_is_used_up() {
    let routes = "hosts = 'example.test'\nprofile = 'plone'\nroot = 'public'\n\
                  [[site.route]]\nextensions = 'txt'\nrate = { limit = '1/h', burst = 1 }\n\
                  [[site.route]]\npath = '/closed/'\nauth = 'users'\nsigned = { secret = 'hunter2 hunter2 hunter2' }";
    let site = Site::start(routes);
    let told = site.explain("example.test/a.txt", None);
    assert_eq!([&told["outcome"], &told["reason"]], ["local", "file"]);
    assert_eq!(
        causes(&told, "guard"),
        [format!("{}: rate = {{ limit = '1/h', burst = 1 }}", site.line("1/h"))]
    );
    site.server.get("/a.txt").assert_body("file");

    let command = site.folder.spawn("explain /closed/page");
    site.origin.next().reply(answer(200, "").cache_control("private"));
    let text = command.wait();
    for line in
        ["would get 401", "would get 403", "/VirtualHostBase/", "profile plone: cache.ignore_private = true"]
    {
        text.assert_prints(line);
    }
    text.assert_prints(&format!("{}: signed\n", site.line("hunter2")));
    assert_eq!(site.explain("other.test/", None)["reason"], "no-site");
}

#[test]
fn a_routes_conditions_are_followed_and_named_without_their_secrets() {
    let routes = "[[site.route]]\nwhen = { request = { X-Key = '^hunter2$' } }\nunless = { host = '^www' }\nrespond = 'in'";
    let site = Site::start(routes);
    let told = site.explain("example.test/ -H X-Key:hunter2", None);
    let lines = [
        format!("{}: when", site.line("when")),
        format!("{}: unless = {{ host = '^www' }}", site.line("unless")),
    ];
    assert_eq!((&told["reason"], causes(&told, "route")), (&json!("fixed"), lines.to_vec()));
    assert!(causes(&site.explain("example.test/", Some(ok(""))), "route").is_empty());
}

#[test]
fn a_cookie_that_selects_a_copy_is_not_shown_on_a_route_with_conditions() {
    let site =
        Site::start("[[site.route]]\nwhen = { cookie = { theme = '.' } }\ncache.key_cookies = 'theme'");
    let told = site.explain("example.test/ -H Cookie:theme=hunter2", Some(ok("")));
    assert_eq!(causes(&told, "key")[0], "Cookie: theme=-");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let site = Site::start("");
    site.folder.run("explain ftp://example.test/").assert_exit(2).assert_complains("http://");
    site.folder.run("explain / -H nonsense").assert_exit(2).assert_complains("no colon");
    site.folder.run("explain / -H (a):b").assert_exit(2).assert_complains("header's name");
    assert_eq!(site.origin.requests_seen(), 0);
}

#[test]
fn it_says_what_a_page_depends_on() {
    let site = Site::start("cache.refill = true");
    let page = ok("page")
        .header("Surrogate-Key", "o1 q2")
        .header("Forecourt-Depends", "the page /caf%C3%A9, events%2C upcoming")
        .header("Forecourt-Fallback", "raw SQL")
        .header("Forecourt-Max-Age", "30");
    let miss = site.explain("/a", Some(page.clone()));
    site.server.fetch(get("/a").host(&site.server.address().to_string()), &site.origin, page);
    for told in [miss, site.explain("/a", None)] {
        assert_eq!(told["depends"], json!(["the page /café", "events, upcoming"]));
        assert_eq!(
            [&told["fallback"], &told["time_limit"], &told["tags"]],
            [&json!("raw SQL"), &json!(30), &json!(["o1", "q2"])]
        );
        assert_eq!(
            causes(&told, "depends"),
            ["the page /café", "events, upcoming", "raw SQL", "Forecourt-Max-Age: 30"]
        );
        assert!(causes(&told, "purges")[0].starts_with(&site.line("refill")));
    }
    site.folder.run("explain /a").assert_prints("Time itself changes the page 30s after");
}

#[test]
fn a_link_out_of_the_root_is_named_as_the_cause_of_a_404() {
    let site = Site::start("[[site.route]]\npath = '/'\nroot = 'public'\npool = ''");
    site.folder.write("elsewhere.html", "page");
    std::os::unix::fs::symlink("../elsewhere.html", site.folder.path("public/index.html")).unwrap();
    let report = site.explain("http://example.test/", None).to_string();
    assert!(report.contains("only with `follow_symlinks = true`") && !report.contains("no pool"), "{report}");
}
