//! `forecourt init wordpress`, which writes a configuration file for an existing WordPress.
//!
//! It looks at the site's files, users and database, and changes none of them unless `--cli-plugin` asks for that.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use forecourt_command::Failure;
use forecourt_command::init::{DEFAULT_LISTEN, FILE_NAME, already_there, quoted, write_file};
use forecourt_command::output::{self, Format};
use forecourt_config::Listen;
use forecourt_keeper::UnixUser;
use forecourt_wire::url::{Scheme, Url};
use serde_json::json;
use tokio::process::Command;

use super::cli_plugin;
use super::network::NetworkKind;
use crate::program;

const PRINT_HOME: &str = include_str!("print_home.php");
const PHP_TIMEOUT: Duration = Duration::from_secs(30);
/// What distributions call the user of their web servers.
const WEB_USERS: [&str; 5] = ["www-data", "apache", "nginx", "http", "nobody"];
/// Users for the server, in order of preference. The package creates the first, and nearly every system has the others.
const SERVER_USERS: [&str; 3] = ["forecourt", "nobody", "daemon"];
/// How deep to look for symbolic links. This reaches a theme's or a plug-in's directory, and the libraries that Debian
/// links to.
const LINK_DEPTH: usize = 4;
/// How deep to look for `.htaccess` files under `wp-content`. This reaches `uploads/PLUGIN/DIRECTORY`.
const GUARD_DEPTH: usize = 3;
const MAX_GUARDED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds WordPress, or the one above it
    dir: PathBuf,
    /// Where to listen [default: 127.0.0.1:8000, or the site's own port if its address is local]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Listen>,
    /// Whom root runs PHP as [default: the owner of wp-content]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Also place a must-use plug-in that reports changes from WP-CLI and system cron. If the folder has its
    /// forecourt.toml already, do only that
    #[arg(long)]
    cli_plugin: bool,
    #[command(flatten)]
    pub format: Format,
}

/// What has been found out about a WordPress on disk.
struct WordPressFolder {
    folder: PathBuf,
    /// The document root, relative to `folder`.
    root: String,
    /// The user that runs PHP. Only root can choose one.
    user: Option<UnixUser>,
    /// The server's user. It differs from PHP's, so that PHP can read neither the certificates' keys nor the cache.
    server_user: Option<UnixUser>,
    has_links_out: bool,
}

/// Writes the configuration file, and tells the user what to check and how to serve the site.
pub fn run(args: &Args) -> Result<(), Failure> {
    if args.cli_plugin && args.dir.join(FILE_NAME).is_file() {
        return place_only_plugin(args);
    }
    let site = WordPressFolder::find(args)?;
    if program::find("php-fpm").is_none() {
        return Err(Failure::Failed(
            "PHP-FPM is not installed\ninstall the packages php-fpm and php-mysql".into(),
        ));
    }
    let (home, network) = match site.print_home() {
        Ok(printed) => {
            let (rest, network) = NetworkKind::split_off(&printed);
            (home_in(rest), network)
        }
        Err(cause) => (Err(cause), None),
    };
    let listen = match &args.listen[..] {
        [] => vec![home.as_ref().ok().and_then(local_address).unwrap_or(DEFAULT_LISTEN)],
        chosen => chosen.to_vec(),
    };
    let file = write_file(&site.folder, &(site.to_toml(&listen) + network.map_or("", NetworkKind::routes)))?;
    let plugin =
        args.cli_plugin.then(|| cli_plugin::place(&site.folder.join(&site.root), &file)).transpose()?;
    let mut notes = site.notes(&home, &listen);
    notes.extend(network.map(|kind| kind.note(home.as_ref().map_or("example.org", Url::host))));
    notes.push(match &plugin {
        Some(plugin) => format!("{} reports changes from WP-CLI and system cron", plugin.display()),
        None => "to have changes from WP-CLI and system cron purged too, run this command again with \
                 `--cli-plugin`, which adds one file to wp-content/mu-plugins"
            .into(),
    });
    if args.format.json {
        let (home, user) = (home.ok().map(|home| home.to_string()), site.user.map(|user| user.name));
        let server_user = site.server_user.map(|user| user.name).or(user.clone());
        output::json(&json!({
            "ok": true, "file": file, "listen": listen, "home": home, "user": user, "server_user": server_user,
            "network": network.map(NetworkKind::name), "notes": notes, "cli_plugin": plugin,
        }));
    } else {
        notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        output::line(format_args!(
            "Wrote {0}. Serve the site on {1} with:\n\n    forecourt run -c {0}",
            file.display(),
            listen[0]
        ));
    }
    Ok(())
}

fn place_only_plugin(args: &Args) -> Result<(), Failure> {
    let file = args.dir.join(FILE_NAME);
    let plugin = cli_plugin::place(&args.dir.join(root_in(&args.dir)?), &file)?;
    if args.format.json {
        output::json(&json!({ "ok": true, "file": file, "cli_plugin": plugin }));
    } else {
        output::line(format_args!("Wrote {}.", plugin.display()));
    }
    Ok(())
}

impl WordPressFolder {
    fn find(args: &Args) -> Result<Self, Failure> {
        let folder = fs::canonicalize(&args.dir).map_err(|error| {
            Failure::Usage(format!("cannot use the folder {}: {error}", args.dir.display()))
        })?;
        if folder.join(FILE_NAME).symlink_metadata().is_ok() {
            return Err(already_there(&folder.join(FILE_NAME)));
        }
        let root = root_in(&folder)?;
        let user = match &args.user {
            Some(name) => Some(UnixUser::named(name).map_err(|refusal| Failure::Usage(refusal.to_string()))?),
            None if rustix::process::geteuid().is_root() => Some(default_user(&folder.join(&root))?),
            None => None,
        };
        let real_root = fs::canonicalize(folder.join(&root)).unwrap_or_default();
        let is_root = rustix::process::geteuid().is_root();
        let server_user = user.as_ref().filter(|_| is_root).and_then(|php| server_user(php, &real_root));
        let has_links_out = has_links_out(&real_root, &real_root, LINK_DEPTH);
        Ok(Self { folder, root, user, server_user, has_links_out })
    }

    /// The output of `print_home.php`. This runs the site's own code, so it drops root's rights.
    fn print_home(&self) -> Result<String, String> {
        let root = self.folder.join(&self.root);
        if ["wp-config.php", "../wp-config.php"].iter().all(|name| !root.join(name).exists()) {
            return Err(
                "there is no wp-config.php, so the first visitor will be asked to install WordPress".into()
            );
        }
        let mut command =
            Command::new(program::find("php").ok_or("without `php`, the database was not checked")?);
        command.args(["-d", "display_errors=1", "-r", PRINT_HOME.trim_start_matches("<?php")]);
        command.current_dir(root).stdin(Stdio::null()).kill_on_drop(true);
        if let Some(user) = self.user.as_ref().filter(|_| rustix::process::geteuid().is_root()) {
            command.uid(user.id).gid(user.group);
        }
        let asking = async { tokio::time::timeout(PHP_TIMEOUT, command.output()).await? };
        let output = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .and_then(|runtime| runtime.block_on(asking))
            .map_err(|error| {
                format!("the database was not checked, as PHP could not be run in the folder: {error}")
            })?;
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    fn to_toml(&self, listen: &[Listen]) -> String {
        let line = |is_wanted: bool, text: &str| if is_wanted { format!("{text}\n") } else { String::new() };
        let user_line = |user: &UnixUser| format!("user = {}\n", quoted(&user.name));
        let php_user = self.user.as_ref().map(user_line).unwrap_or_default();
        let (top_user, pool_user) = match &self.server_user {
            Some(server) => (user_line(server), php_user),
            None => (php_user, String::new()),
        };
        format!(
            "listen = {}\n{}{}\n\
             [pool.php]\n\
             php = {{ ini = {{ upload_max_filesize = \"64M\", post_max_size = \"64M\" }} }}\n{pool_user}\n\
             [[site]]\n\
             hosts = [\"*\"]\n\
             root = {}\n{}\
             pool = \"php\"\n\
             profile = \"wordpress\"\n\
             challenge = true\n",
            toml::Value::Array(listen.iter().map(quoted).collect()),
            top_user,
            line(self.folder.join("var").exists(), "state_dir = \".forecourt\""),
            quoted(&self.root),
            line(self.has_links_out, "follow_symlinks = true"),
        )
    }

    fn notes(&self, home: &Result<Url, String>, listen: &[Listen]) -> Vec<String> {
        let is_served = |home: &&Url| {
            let port = home.authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(80);
            home.scheme == Scheme::Http && listen.iter().any(|address| address.0.port() == port)
        };
        let owns_folder = |user: &&UnixUser| {
            user.id != 0 && fs::metadata(&self.folder).is_ok_and(|own| own.uid() == user.id)
        };
        let root = self.folder.join(&self.root);
        let guarded = guarded_folders(&root.join("wp-content"), GUARD_DEPTH);
        let name = |folder: &PathBuf| format!("{:?}", folder.strip_prefix(&root).unwrap_or(folder));
        let notes = [
            home.as_ref().err().cloned(),
            home.as_ref().ok().filter(|home| !is_served(home)).map(|home| {
                format!("WordPress sends its visitors to {home}, so set `listen`, or `listen_tls` and `hosts`, to match")
            }),
            (!guarded.is_empty()).then(|| {
                format!(
                    "`.htaccess` is not read, and denies access in {}; if visitors must not get those files, \
                     give each a route with `respond = {{ status = 404 }}`",
                    guarded.iter().take(MAX_GUARDED).map(name).collect::<Vec<_>>().join(", ")
                )
            }),
            self.note_on_users(),
            self.has_links_out.then(|| "links lead out of the folder, so `follow_symlinks` is on".into()),
            self.user.as_ref().filter(owns_folder).map(|user| {
                format!(
                    "{} owns this folder, so a faulty plug-in could replace a file that root obeys; \
                     for a public site, keep {FILE_NAME} in a folder of root's",
                    user.name
                )
            }),
        ];
        notes.into_iter().flatten().collect()
    }

    fn note_on_users(&self) -> Option<String> {
        let php = &self.user.as_ref()?.name;
        let remedy = "make a user for the server alone with `useradd --system forecourt`";
        match &self.server_user {
            Some(server) if server.name == SERVER_USERS[0] => None,
            Some(server) => Some(format!(
                "the server runs as {}, so that PHP cannot read its keys and its cache; if other programs run as \
                 that user too, {remedy}, and name it in the top-level `user`",
                server.name
            )),
            None => Some(format!(
                "the server runs as {php} like PHP, which can therefore read its keys and its cache; to keep them \
                 apart, {remedy}, let it read the site's files, name it in the top-level `user`, and put \
                 `user = \"{php}\"` under [pool.php]"
            )),
        }
    }
}

/// The site's URL as its database has it, from the output of `print_home.php`.
fn home_in(printed: &str) -> Result<Url, String> {
    match printed.rsplit_once("\nhome=") {
        Some((_, "")) => {
            Err("the database is empty, so the first visitor will be asked to install WordPress".into())
        }
        Some((_, home)) => {
            Url::parse(home).map_err(|error| format!("the site's address {home:?} is faulty: {error}"))
        }
        None => Err(format!("WordPress does not start with its wp-config.php: {}", summary(printed))),
    }
}

/// The document root: `.`, or the name of the one subdirectory that holds WordPress.
fn root_in(folder: &Path) -> Result<String, Failure> {
    let has_wordpress = |name: &String| folder.join(name).join("wp-load.php").is_file();
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let inner = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let unusable = |cause: &str| Err(Failure::Usage(format!("{} holds {cause}", folder.display())));
    match (Some(".".into()).filter(has_wordpress), &inner.filter(has_wordpress).collect::<Vec<_>>()[..]) {
        (Some(here), _) => Ok(here),
        // WordPress in a folder of its own, with a front controller above it.
        (None, [_]) if folder.join("index.php").is_file() => Ok(".".into()),
        (None, [only]) => Ok(only.clone()),
        (None, []) => unusable("no WordPress\nname the folder that has wp-load.php"),
        (None, _) => unusable("several WordPress folders\nname one of them"),
    }
}

/// The user for PHP: the owner of the uploads or of the site, or else the distribution's web user.
fn default_user(root: &Path) -> Result<UnixUser, Failure> {
    let owners = ["wp-content/uploads", "wp-content", "."]
        .into_iter()
        .filter_map(|name| fs::metadata(root.join(name)).ok());
    let owners = owners.map(|metadata| metadata.uid()).filter(|id| *id != 0).map(|id| id.to_string());
    owners.chain(WEB_USERS.map(Into::into)).find_map(|name| UnixUser::named(&name).ok()).ok_or_else(|| {
        Failure::Usage(
            "PHP should not run as root, and no other user suggests itself\nname one with `--user NAME`"
                .into(),
        )
    })
}

/// A user other than PHP's that can read the static files, if there is one.
fn server_user(php: &UnixUser, root: &Path) -> Option<UnixUser> {
    let samples = [".", "wp-load.php", "wp-content", "wp-content/uploads"].map(|name| root.join(name));
    let can_serve = |user: &UnixUser| samples.iter().all(|path| !path.exists() || user.can_read(path));
    let mut users = SERVER_USERS.into_iter().filter_map(|name| UnixUser::named(name).ok());
    users.find(|user| user.id != php.id && can_serve(user))
}

fn has_links_out(folder: &Path, root: &Path, depth: usize) -> bool {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    // Anyone may have put a link under `uploads`, so links there do not count.
    entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).any(|entry| {
        match entry.file_type() {
            Ok(kind) if kind.is_symlink() => {
                fs::canonicalize(entry.path()).is_ok_and(|real| !real.starts_with(root))
            }
            Ok(kind) if kind.is_dir() && depth > 1 && entry.file_name() != "uploads" => {
                has_links_out(&entry.path(), root, depth - 1)
            }
            _ => false,
        }
    })
}

/// The directories that an `.htaccess` file closes, in which plug-ins keep backups and logs. The directories of
/// plug-ins and themes themselves hold no secrets, and are skipped.
fn guarded_folders(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let (file, mut rules) = (folder.join(".htaccess"), Vec::new());
    if file.is_file() {
        let _ = fs::File::open(file).and_then(|file| file.take(1 << 16).read_to_end(&mut rules));
    }
    let rules = String::from_utf8_lossy(&rules).to_lowercase();
    let denies = ["deny from all", "require all denied"].iter().any(|rule| rules.contains(rule));
    let inner = folder.read_dir().into_iter().flatten().flatten().filter(|entry| {
        let is_code = ["plugins", "themes"].iter().any(|name| entry.file_name() == *name);
        depth > 0 && !is_code && entry.file_type().is_ok_and(|kind| kind.is_dir())
    });
    let found = inner.flat_map(|entry| guarded_folders(&entry.path(), depth - 1));
    denies.then(|| folder.to_owned()).into_iter().chain(found).collect()
}

fn local_address(home: &Url) -> Option<Listen> {
    let port = home.authority.rsplit_once(':')?.1;
    let is_local = home.scheme == Scheme::Http && matches!(home.host(), "localhost" | "127.0.0.1");
    is_local.then(|| format!("127.0.0.1:{port}").parse().ok())?
}

/// The first words of an error page, without its markup.
fn summary(page: &str) -> String {
    let body = page.rsplit("</head>").next().unwrap_or(page);
    let text = body.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    let words = text.flat_map(str::split_whitespace).take(40).collect::<Vec<_>>();
    words.join(" ").replace(char::is_control, "")
}
