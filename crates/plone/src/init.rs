//! `forecourt init plone`, which installs Plone, creates or imports sites, and writes a configuration file.
//!
//! It can be run again, after a failure or to add a site, and changes nothing that exists already.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use forecourt_command::Failure;
use forecourt_command::init::{DEFAULT_LISTEN, FILE_NAME, quoted, write_file};
use forecourt_command::output::{self, Format};
use forecourt_config::{LanguageTag, Listen, Source};
use forecourt_keeper::UnixUser;
use rustix::process::geteuid;
use serde::Deserialize;
use serde_json::json;

use crate::launcher::LauncherCall;

const INSTANCE: &str = "plone";

#[derive(clap::Args)]
pub struct Args {
    /// The folder for Plone, its data and the configuration file
    dir: PathBuf,
    /// Where to listen [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Listen>,
    /// A site to create, such as example.org; repeat it for several [default: Plone]
    #[arg(long, value_name = "ID")]
    site: Vec<String>,
    /// The password for admin [default: a generated one]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The language of new sites [default: en]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Take over a copy of this database
    #[arg(long, value_name = "DATA.FS")]
    from: Option<PathBuf>,
    /// The blobs that belong to it [default: those beside it]
    #[arg(long, value_name = "DIR", requires = "from")]
    blobs: Option<PathBuf>,
    /// Use a virtual environment that has Plone already
    #[arg(long, value_name = "DIR")]
    venv: Option<PathBuf>,
    /// The interpreter for a new environment [default: python3]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "venv")]
    python: Option<PathBuf>,
    /// Whom root installs and runs it as
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

/// What the launcher's `init` reports.
#[derive(Deserialize)]
struct InitReport {
    sites: Vec<CreatedSite>,
    password: Option<String>,
    password_file: Option<PathBuf>,
    needs_migration: Vec<String>,
    /// The languages of each site that this run has created or imported.
    languages: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct CreatedSite {
    id: String,
    path: String,
    new: bool,
}

/// Sets Plone up in the directory, and tells the user how to serve it.
pub fn run(args: &Args) -> Result<(), Failure> {
    let (folder, user) = prepare_folder(args)?;
    let (file, listen) =
        (folder.join(FILE_NAME), if args.listen.is_empty() { &[DEFAULT_LISTEN] } else { &args.listen[..] });
    let has_file = file.symlink_metadata().is_ok();
    let mut call = LauncherCall::new(&folder.join(INSTANCE), "init").option("site", &args.site);
    if has_file {
        let source = Source::read(&file)?.tolerating(forecourt_config::Tolerance::AnySite);
        call = call.reporting_to(&source.state_dir()?);
        // A new site goes to PostgreSQL if all others are there.
        let mut plones = source.plan().into_iter().flat_map(|plan| plan.pools).filter_map(|pool| pool.plone);
        let instance = fs::canonicalize(folder.join(INSTANCE))?;
        if let Some(plone) =
            plones.find(|plone| fs::canonicalize(&plone.dir).is_ok_and(|dir| dir == instance))
        {
            call = call.with_databases(&plone);
        }
    }
    let call = call.option("password-file", &args.password_file).option("language", &args.language);
    let call = call.option("from", &args.from).option("blobs", &args.blobs);
    let mut report = call.option("venv", &args.venv).option("python", &args.python).report()?;
    let done: InitReport = serde_json::from_value(report.clone()).map_err(std::io::Error::from)?;
    if !has_file {
        write_file(&folder, &to_toml(&done, listen, user.as_ref()))?;
    }
    let notes = notes(&done, has_file, user.is_none() && geteuid().is_root());
    if args.format.json {
        for (key, value) in [("ok", json!(true)), ("file", json!(file)), ("notes", json!(notes))] {
            report[key] = value;
        }
        output::json(&report);
        return Ok(());
    }
    notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    let start = if has_file {
        "Serve it".into()
    } else {
        format!("Wrote {}. Serve it on {}", file.display(), listen[0])
    };
    output::line(format_args!("Plone is ready. {start} with:\n\n    forecourt run -c {}", file.display()));
    if let Some((password, kept)) = done.password.zip(done.password_file) {
        output::line(format_args!(
            "\nLog in as admin with the password {password}\nIt is kept in {}.",
            kept.display()
        ));
    }
    Ok(())
}

/// Creates the instance's directory. Returns the directory above it, and the instance's owner if that is another user.
fn prepare_folder(args: &Args) -> Result<(PathBuf, Option<UnixUser>), Failure> {
    let wanted = UnixUser::other(args.user.as_deref())?;
    let unusable = |error| Failure::Failed(format!("cannot use the folder {}: {error}", args.dir.display()));
    let folder = std::path::absolute(&args.dir).map_err(unusable)?;
    let instance = folder.join(INSTANCE);
    fs::create_dir_all(&instance).map_err(unusable)?;
    if let Some(user) = wanted.as_ref().filter(|_| is_empty(&instance)) {
        lchown(&instance, Some(user.id), Some(user.group)).map_err(unusable)?;
    }
    let owner = fs::metadata(&instance).map_err(unusable)?.uid();
    if wanted.is_some_and(|user| user.id != owner) {
        return Err(Failure::Usage(format!(
            "{} belongs to another user than `--user` names",
            instance.display()
        )));
    }
    let user =
        if owner != 0 && geteuid().is_root() { Some(UnixUser::named(&owner.to_string())?) } else { None };
    Ok((folder, user))
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

fn to_toml(done: &InitReport, listen: &[Listen], user: Option<&UnixUser>) -> String {
    let sites = &done.sites;
    let mut text = format!("listen = {}\n", toml::Value::from(listen.iter().map(quoted).collect::<Vec<_>>()));
    text.extend(user.map(|user| format!("user = {}\n", quoted(&user.name))));
    text += &format!(
        "\n[pool.cms]\nplone = {{ dir = \"{INSTANCE}\" }}   # for example, add: backup_every = \"1d\", pack_every = \"7d\"\n"
    );
    // The first site also gets every other host, so that it can be visited before any DNS name points here.
    for (index, site) in sites.iter().enumerate() {
        let hosts =
            hosts_of(site).into_iter().filter(|_| sites.len() > 1).chain((index == 0).then(|| "*".into()));
        text += &site_table(done, site, hosts.collect());
    }
    text
}

fn site_table(done: &InitReport, site: &CreatedSite, hosts: Vec<String>) -> String {
    let path =
        if site.path == "/Plone" { String::new() } else { format!("site_path = {}\n", quoted(&site.path)) };
    let is_usable = |codes: &&Vec<String>| {
        !codes.is_empty() && codes.iter().all(|code| code.parse::<LanguageTag>().is_ok())
    };
    let languages = match done.languages.get(&site.id).filter(is_usable) {
        Some(codes) => format!(
            "cache.key_languages = {}   # add any that the site gains",
            toml::Value::from(codes.clone())
        ),
        None => "# cache.key_languages = [\"en\"]   # list the site's, and a page has only one copy for each"
            .into(),
    };
    let hosts = toml::Value::from(hosts);
    format!(
        "\n[[site]]\nhosts = {hosts}\npool = \"cms\"\nprofile = \"plone\"\nchallenge = true\n\
         cache.logged_in = \"shared\"\n{path}{languages}\n"
    )
}

/// The hosts for a site's ID. An ID without a dot gets a name under `localhost`, which browsers resolve to this
/// machine.
fn hosts_of(site: &CreatedSite) -> Vec<String> {
    let name =
        site.id.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    if name.contains('.') {
        vec![name.clone(), format!("www.{name}")]
    } else {
        vec![format!("{name}.localhost")]
    }
}

fn notes(done: &InitReport, had_file: bool, runs_as_root: bool) -> Vec<String> {
    let outdated = |site| format!("{site} is from an older Plone: run `forecourt plone migrate`");
    let mut notes: Vec<_> = done.needs_migration.iter().map(outdated).collect();
    for site in done.sites.iter().filter(|site| had_file && site.new) {
        let table = site_table(done, site, hosts_of(site));
        notes.push(format!(
            "{FILE_NAME} is left as it is. Unless it has a rule for {}, add this and reload:\n{table}",
            site.id
        ));
    }
    notes.extend(
        runs_as_root.then(|| "Plone will run as root; on a server, set it up with `--user NAME`".into()),
    );
    notes
}
