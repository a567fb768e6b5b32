//! Seeded heaps of overlapping access rules. Where the real server refuses a request, so must Forecourt, and only there.

use fastrand::Rng;

use crate::bench::Bench;

const HOSTS: usize = 24;
const FILES: &str = "x.txt x.css a/x.txt a/x.css a/b/x.txt a/b/x.css a/b/y.txt ab/x.txt c/x.txt c/b/x.css";

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn compare(bench: &Bench, file: &str) {
    let visitors = ["from 127.0.0.2", "from 127.0.0.9", "from 127.0.0.9 | as ann:secret"];
    let of_host = |host| {
        FILES
            .split(' ')
            .flat_map(move |name| visitors.map(|who| format!("GET /{name} | Host: h{host}.test | {who}")))
    };
    let lines: Vec<_> = (0..HOSTS).flat_map(of_host).collect();
    let answers = bench.answers(&bench.import(file), &lines.iter().map(String::as_str).collect::<Vec<_>>());
    for status in [200, 401, 403] {
        assert!(
            answers.iter().filter(|(_, theirs, _)| theirs.status == status).count() > 20,
            "few got {status}"
        );
    }
    // Who needs both a password and another address may be told of either.
    let is_refusal = |status| matches!(status, 401 | 403);
    let wrong = answers
        .iter()
        .find(|(_, theirs, ours)| theirs != ours && !(is_refusal(theirs.status) && is_refusal(ours.status)));
    assert!(
        wrong.is_none(),
        "{wrong:?}\n{}\n{}",
        bench.folder.read(file),
        bench.folder.read("forecourt.toml")
    );
}

fn seed() -> u64 {
    std::env::var("IMPORT_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[test]
fn nginx_locations() {
    fn block(random: &mut Rng, within: &str, depth: usize) -> String {
        let rules = [
            "",
            "",
            "deny all;",
            "allow all;",
            "allow 127.0.0.2; deny all;",
            "deny 127.0.0.9;",
            "auth_basic Staff;",
            "auth_basic off;",
            "satisfy any;",
        ];
        let mut text = format!(
            "{} {}",
            pick(random, &rules),
            pick(random, &["", "", "add_header X-Tag one;", "add_header X-Frame-Options DENY;"])
        );
        let mut paths = vec![
            "/",
            "/a",
            "/a/",
            "/a/b/",
            "/c/",
            "/a/x.txt",
            "/a/b/x.css",
            r"\.css$",
            "/b/",
            r"x\.",
            r"^/a/.*\.txt$",
        ];
        random.shuffle(&mut paths);
        for path in paths.into_iter().take([5, 3, 2, 0][depth]) {
            let (modifier, inner) = match path {
                _ if path.contains('\\') || path == "/b/" => ("~", "~"),
                _ if !path.starts_with(within) || path == within => continue,
                _ if path.contains('.') => ("=", ""),
                _ => (pick(random, &["", "", "^~"]), path),
            };
            text += &format!(
                "\nlocation {modifier} {path} {{ {} }}",
                block(random, inner, if modifier == "=" { 3 } else { depth + 1 })
            );
        }
        text
    }
    let (mut bench, mut random) = (Bench::with_files(FILES), Rng::with_seed(seed()));
    let server = |host| {
        format!("server {{ listen {{front}}; server_name h{host}.test; {} }}\n", block(&mut random, "", 0))
    };
    bench.start_nginx(&format!(
        "root {{dir}}/www; auth_basic_user_file users;\n{}",
        (0..HOSTS).map(server).collect::<String>()
    ));
    compare(&bench, "nginx.conf");
}

#[test]
fn apache_sections() {
    let (mut bench, mut random) = (Bench::with_files(FILES), Rng::with_seed(seed()));
    let sections = [
        "Directory {dir}/www",
        "Directory {dir}/www/a",
        "Directory {dir}/www/a/b",
        "Directory {dir}/www/*/b",
        "DirectoryMatch /b/",
        "Files x.txt",
        "Files *.css",
        r"FilesMatch ^[xy]\.txt$",
        "Location /a",
        "Location /c/",
        "LocationMatch b/x",
    ];
    let rules = [
        "Require all denied",
        "Require all granted",
        "Require all granted",
        "Require ip 127.0.0.2",
        "Require valid-user",
        "Require valid-user\nRequire ip 127.0.0.2",
        "<RequireAll>\nRequire valid-user\nRequire not ip 127.0.0.2\n</RequireAll>",
        "Order allow,deny\nAllow from all\nDeny from 127.0.0.9",
        "Deny from all\nAllow from 127.0.0.2\nSatisfy any",
        "Allow from all",
        "Header set X-Tag one",
        "Header set X-Tag two",
    ];
    let mut text = String::from(
        "<Directory />\nAuthType Basic\nAuthName Staff\nAuthUserFile users\nRequire all granted\n</Directory>\nDocumentRoot {dir}/www\n",
    );
    for host in 0..HOSTS {
        text += &format!("<VirtualHost {{front}}>\nServerName h{host}.test\n");
        for _ in 0..5 {
            let section = pick(&mut random, &sections);
            text += &format!(
                "<{section}>\n{}\n</{}>\n",
                pick(&mut random, &rules),
                section.split(' ').next().unwrap()
            );
        }
        text += "</VirtualHost>\n";
    }
    bench.start_apache(&text);
    compare(&bench, "apache2.conf");
}
