//! The settings of a Plone that uses PostgreSQL.

use std::path::Path;

use forecourt_config::{Plan, Source};

fn source(keys: &str) -> Source {
    let text =
        format!("listen = 8000\n[pool.cms]\nplone = {{ {keys} }}\n[[site]]\nhosts = '*'\npool = 'cms'");
    Source::new("forecourt.toml", Path::new("/srv"), &text)
}

fn variable(plan: &Plan, pool: &str, name: &str) -> Option<String> {
    plan.pools.iter().find(|own| own.name == pool)?.group.as_ref()?.launch.env.get(name).cloned()
}

#[test]
fn workers_and_the_schedule_learn_where_the_servers_are_but_zeo_does_not() {
    let keys = "postgres = { host = '::1', password_file = 'secret', ca = 'ca.pem' }, \
                memcached = ['[::1]:11211', 'unix:/run/m'], pack_every = '1d'";
    let printed = source(keys).spelled_out().unwrap().to_string();
    for source in [source(keys), Source::new("printed", Path::new("/srv"), &printed)] {
        let plan = source.plan().unwrap();
        for pool in ["cms", "cms-schedule"] {
            let settings = variable(&plan, pool, "FORECOURT_POSTGRES").unwrap();
            assert!(settings.contains("\"/srv/secret\"") && settings.contains("verify-full"), "{settings}");
        }
        assert_eq!(variable(&plan, "cms", "FORECOURT_MEMCACHED").unwrap(), "[::1]:11211 unix:/run/m");
        assert_eq!(variable(&plan, "cms-zeo", "FORECOURT_POSTGRES"), None);
        assert!(plan.private_paths.contains(&"/srv/secret".into()));
    }
}

#[test]
fn zeo_can_be_left_out() {
    let plan = source("postgres = '/run/postgresql', zeo = false, pack_every = '1d'").plan().unwrap();
    assert_eq!(plan.pools.iter().map(|pool| &*pool.name).collect::<Vec<_>>(), ["cms", "cms-schedule"]);
}

#[test]
fn mistakes_are_named_and_no_password_is_repeated() {
    for (keys, complaint) in [
        ("postgres = { password = 'hunter2' }", "password_file"),
        ("postgres = 'postgresql://plone:hunter2@db/plone'", "no URL"),
        ("postgres = 'host=db password=hunter2'", "connection string"),
        ("postgres = 'db:5432'", "key of its own"),
        ("postgres = { port = 0 }", "`port`"),
        ("postgres = { user = '' }", "cannot be empty"),
        ("postgres = { sslmode = 'verify_full' }", "`verify-full`"),
        ("postgres = 'db', memcached = 'cache'", "11211"),
        ("memcached = 'cache:11211'", "with `postgres`"),
        ("zeo = false", "with `postgres`"),
    ] {
        let report = source(keys).plan().expect_err(keys).to_string();
        assert!(report.contains(complaint) && !report.contains("hunter2"), "{report}");
    }
}
