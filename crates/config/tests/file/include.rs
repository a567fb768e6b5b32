//! A configuration in several files.

use std::fs;

use forecourt_config::{ConfigError, Plan, Source, Tolerance};
use tempfile::TempDir;

const MAIN: &str = "listen = 80\ninclude = ['sites/*.toml']\n";
const SHOP: &str = "[pool.shop]\ncommand = ['app']\n\n[[site]]\nhosts = 'shop.test'\npool = 'shop'\n";

/// The first file is the main one. The folder's name would be a pattern, if it were taken for one.
fn write(files: &[(&str, &str)]) -> (TempDir, Source) {
    let folder = tempfile::Builder::new().prefix("[a]*").tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let source = Source::new(files[0].0, folder.path(), files[0].1);
    (folder, source)
}

fn plan(source: &Source) -> Plan {
    source.plan().unwrap_or_else(|error| panic!("{error}"))
}

fn hosts(files: &[(&str, &str)]) -> String {
    plan(&write(files).1).sites.iter().map(|site| site.name()).collect::<Vec<_>>().join(" ")
}

fn error(files: &[(&str, &str)]) -> Box<ConfigError> {
    write(files).1.plan().unwrap_err()
}

fn site(host: &str) -> String {
    format!("[[site]]\nhosts = '{host}'\nrespond = 'hello'\n")
}

#[test]
fn each_file_is_read_once_in_the_order_of_the_names_and_hidden_ones_are_left_out() {
    let main = format!(
        "listen = 80\ninclude = ['sites/*.toml', '*.toml', 'none/*.toml', 'sites/b.toml']\n{}",
        site("main")
    );
    let nested = format!("include = 'more/c.toml'\n{}", site("a"));
    let files = [
        ("forecourt.toml", &*main),
        ("sites/b.toml", &site("b")),
        ("sites/a.toml", &nested),
        ("sites/more/c.toml", &site("c")),
        ("sites/.#a.toml", "nonsense"),
        ("sites/a.toml~", "nonsense"),
        ("sites/empty.toml", ""),
        ("sites/folder.toml/inner", ""),
    ];
    assert_eq!(hosts(&files), "main a c b");
}

#[test]
fn an_error_names_the_included_file_and_its_line() {
    for (wrong, line, message) in [
        ("[[site]]\nhosts = 'a'\nroot = 'gone'", 3, "cannot use the folder"),
        ("[[site]]\nhosts = 'a'\n\npool = 'shob'", 4, "no pool is named"),
        ("[[site]]\nhosts = 'a'\nroute = [\n{ path = '/', cache.ttl = 'soon' }]", 4, "soon"),
        ("# é\n[[site]]\nhots = 'a'", 3, "unknown key `hots`"),
        ("\n[[site]\n", 2, "]"),
        ("include = 'x'\n[[site]\n", 2, "]"),
        ("\n\nlisten = 81", 3, "an included file cannot have `listen`"),
        ("\npool.other.retries = 1", 2, "has no servers"),
        ("\n[pool.shop]\nservers = 'http://a'", 2, "a pool named `shop` already"),
        ("[[site]]\nrespond = ''\nhosts = 'shop.test'", 3, "belongs to an earlier site"),
        ("\ninclude = ['gone.toml']", 2, "cannot read sites/gone.toml"),
        ("include = ['../forecourt.toml']", 1, "would include itself"),
        ("include = ['z.toml']", 1, "would include itself"),
        ("include = ['.']", 1, "is a folder"),
        ("include = ['/dev/null']", 1, "not an ordinary file"),
        ("include = ['**/a.toml']", 1, "`**`"),
        ("include = ['[.toml']", 1, "not a valid pattern"),
        ("[[site]]\nhosts = 'a'\nprofile = './gone.toml'", 3, "cannot read"),
    ] {
        let error = error(&[("forecourt.toml", MAIN), ("sites/shop.toml", SHOP), ("sites/z.toml", wrong)]);
        assert_eq!((&*error.file, error.line), ("sites/z.toml", Some(line)), "{error}");
        assert!(error.message.contains(message), "{error}");
    }
    let twice =
        error(&[("forecourt.toml", MAIN), ("sites/a.toml", SHOP), ("sites/b.toml", &site("shop.test"))]);
    assert_eq!(twice.help.unwrap(), "that site is at sites/a.toml:5");
}

#[test]
fn depth_and_size_are_limited() {
    let chain = |depth: usize| {
        let link = |n: usize| (format!("{n}.toml"), format!("include = '{}.toml'\n", n + 1));
        let mut files: Vec<_> = (0..depth).map(link).chain([(format!("{depth}.toml"), site("a"))]).collect();
        files[0].1 += "listen = 80";
        write(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>()).1.plan()
    };
    assert!(chain(8).is_ok());
    assert!(chain(9).unwrap_err().message.contains("9.toml is too deep"));
    let large = "#".repeat(9 << 20);
    let error = error(&[("forecourt.toml", MAIN), ("sites/a.toml", &large), ("sites/b.toml", &large)]);
    assert_eq!(error.message, "with sites/b.toml, all files together are larger than 16 MB");
}

#[test]
fn paths_start_at_the_included_files_folder_also_when_all_is_printed_as_one_file() {
    let shop = "[pool.shop]\nphp = {}\nenv_file = 'shop.env'\n\
        [pool.api]\nservers = 'unix:api.sock'\nbackups = 'https://a'\nca = 'ca.pem'\n\
        [pool.cms]\nplone = { dir = 'cms', backup_dir = 'copies', backup_every = '1d' }\n\
        [[site]]\nhosts = 'shop.test'\nroot = 'public'\npool = 'shop'\naccess_log = 'shop.log'\n\
        error_page = 'shop.env'\nprofile = './mine.toml'\ntls = { cert = 'a.pem', key = 'a.key' }\n\
        route = [{ path = '/a', alias = 'public', auth = 'users' }, { path = '/b', cgi = 'public' },\n\
        { path = '/c', root = '', pool = 'api', signed.secret_file = 'shop.env' }]";
    let (folder, source) = write(&[
        ("forecourt.toml", &format!("listen_tls = 443\n{MAIN}")),
        ("sites/shop.toml", shop),
        ("sites/mine.toml", "[site]\ncache.ttl = '5m'"),
        ("sites/shop.env", "PASSWORD=long-enough-for-a-secret"),
        ("sites/users", ""),
        ("sites/public/index.php", ""),
    ]);
    let (sites, split) = (folder.path().join("sites"), plan(&source));
    let launch = &split.pools.last().unwrap().group.as_ref().unwrap().launch;
    assert_eq!((&launch.dir, launch.env_file.as_ref()), (&sites, Some(&sites.join("shop.env"))));
    assert_eq!(split.sites[0].own_rules().files.as_ref().unwrap().root.folder, sites.join("public"));
    for name in ["shop.toml", "mine.toml", "shop.log"] {
        assert!(split.private_paths.contains(&sites.join(name)), "{name}");
    }
    let provenance = split.source.provenance(&split.sites[0]);
    assert_eq!(provenance.lines(&[], "root").next().unwrap(), "sites/shop.toml:12: root = 'public'");
    assert!(provenance.lines(&[], "cache.ttl").next().unwrap().contains("mine.toml:2"));

    let printed =
        plan(&Source::new("printed", "/elsewhere".as_ref(), &source.spelled_out().unwrap().to_string()));
    let paths = |plan: &Plan| {
        let pools = plan.pools.iter().map(|pool| format!("{:?}", (&pool.group, &pool.servers, &pool.ca)));
        let site =
            format!("{:?}", (&plan.sites[0].certificate, &plan.sites[0].access_log, &plan.password_files));
        pools.chain([site]).collect::<Vec<_>>()
    };
    assert_eq!(paths(&printed), paths(&split));
}

#[test]
fn a_source_keeps_its_included_files_as_they_were_read() {
    let (folder, source) = write(&[("forecourt.toml", MAIN), ("sites/shop.toml", SHOP)]);
    fs::write(folder.path().join("sites/shop.toml"), "nonsense").unwrap();
    let sent: Source = serde_json::from_str(&serde_json::to_string(&source).unwrap()).unwrap();
    assert_eq!(plan(&sent).sites[0].name(), "shop.test");
}

#[test]
fn only_what_the_machine_lacks_is_tolerated_and_only_for_the_sites_that_are_named() {
    for lack in ["root = 'gone'", "error_page = 'gone'", "auth = 'gone'", "signed.secret_file = 'gone'"] {
        let broken = format!("{SHOP}{lack}");
        let (_folder, source) =
            write(&[("forecourt.toml", MAIN), ("sites/a.toml", &broken), ("sites/b.toml", &site("b"))]);
        let tolerating = |tolerance| source.clone().tolerating(tolerance).plan();
        let started = tolerating(Tolerance::AnySite).unwrap();
        assert_eq!(started.broken_sites(), ["shop.test"]);
        assert!(started.sites[0].fault.as_ref().unwrap().starts_with("sites/a.toml:7: cannot"));
        assert!(
            source.check_for_start().is_ok() && tolerating(Tolerance::Sites(started.broken_sites())).is_ok()
        );
        assert!(source.check().is_err() && tolerating(Tolerance::Sites(vec!["b".into()])).is_err());
    }
    let (_folder, alone) = write(&[("forecourt.toml", &format!("listen = 80\n{SHOP}root = 'gone'"))]);
    assert!(alone.check_for_start().is_err());
}

#[test]
fn mistakes_in_alerts_and_on_demand_are_named_and_a_webhooks_url_is_not_shown() {
    for (lines, message) in [
        ("[alerts]\nafter = '1m'", "does not say where"),
        ("[alerts]\nwebhook = 'chat.example/hush'", "starts with http://"),
        ("[alerts]\ncommand = 'mail -s alert root'", "a list of words"),
        ("[pool.php]\nphp.idle_timeout = '1m'", "`on_demand = true`"),
        ("[pool.php]\nphp = { on_demand = true, idle_timeout = '10ms' }", "must be from 1"),
    ] {
        let report = error(&[("forecourt.toml", &format!("listen = 80\n{SHOP}{lines}"))]).to_string();
        assert!(report.contains(message) && !report.contains("hush"), "{report}");
    }
}
