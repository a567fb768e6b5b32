//! A pool's `php` key, and the worker group that runs its PHP-FPM.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::pools::within;
use crate::file::File;
use crate::placeholder::{FORECOURT, SOCKET};
use crate::pool::PoolTable;
use crate::problem::Problem;
use crate::table::table;
use crate::value::{List, Spanned};
use crate::{Span, StopSignal, WorkerGroup, WorkerProtocol};

const MAX_CHILDREN: u32 = 1024;
const IDLE_TIMEOUT: Span = Span(Duration::from_secs(10));
/// The path of PHP-FPM's health check. No script can have it, since hidden files are never served.
const PING: &str = "/.ping";

table! {
    /// The settings of a PHP-FPM that Forecourt runs.
    #[derive(Clone)]
    #[serde(expecting = "a table such as { children = 4 }")]
    pub struct PhpTable {
        /// The number of PHP processes, up to 1,024. It is the pool's `max_active`. The default is two for each core, from
        /// 4 to 32.
        #[schemars(extend("default" = null))]
        pub children: u32 =
            // A script spends about as long waiting for its database as computing.
            std::thread::available_parallelism().map_or(4, |cores| (2 * cores.get()).clamp(4, 32)) as u32,
        /// Whether children are started only when requests need them, so that an idle pool takes little memory. The
        /// default is `false`.
        on_demand: Option<bool>,
        /// With `on_demand`, how long a child may be idle before it ends. The default is 10 seconds.
        idle_timeout: Option<Span>,
        /// The PHP-FPM program. The default is `php-fpm`, or else the newest `php-fpmVERSION`.
        program: Option<String>,
        /// The number of requests after which a child is replaced. `0` is never.
        max_requests: u32 = 1000,
        /// A script that takes longer than this is killed, even after it has answered. `0` is never.
        max_time: Span = Span::seconds(600),
        /// Whether WordPress is made to report its changes.
        pub report_changes: Option<bool>,
        /// Settings as in `php.ini`.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        ini: BTreeMap<String, toml::Value>,
    }
}

/// Checks a pool's `php` key, and returns the command that starts PHP-FPM. Returns `None` for a pool without the key.
pub fn command(table: &PoolTable, file: &File) -> Result<Option<Spanned<List<String>>>, Problem> {
    let Some((place, php)) = table.php.as_ref().map(|php| (php.span(), php.get_ref())) else {
        return Ok(None);
    };
    if table.command.is_some() || table.protocol.is_some() || table.preload.is_some() {
        return Err(Problem::at(place, "a pool with `php` can have no `command`, `protocol` or `preload`")
            .help("to choose among several PHP-FPMs, write `php.program`"));
    }
    let children = within(&Spanned::new(place.clone(), php.children), 1..=MAX_CHILDREN, "php.children")?;
    let mut words = vec![
        FORECOURT.into(),
        "php-fpm".into(),
        SOCKET.into(),
        format!("--children={children}"),
        format!("--max-requests={}", php.max_requests),
        format!("--max-seconds={}", php.max_time.0.as_millis().div_ceil(1000)),
        format!("--ping={PING}"),
    ];
    if php.on_demand == Some(true) {
        let seconds = php.idle_timeout.unwrap_or(IDLE_TIMEOUT).0.as_secs();
        within(&Spanned::new(place.clone(), seconds), 1..=86_400, "php.idle_timeout")
            .map_err(|problem| problem.help("that is in seconds"))?;
        words.push(format!("--idle-seconds={seconds}"));
    } else if php.idle_timeout.is_some() {
        return Err(Problem::at(place, "`php.idle_timeout` is for a pool with `on_demand = true`"));
    }
    let user = table.user.as_ref().or(file.user.as_ref());
    words.extend(user.map(|_| "--user-is-chosen".into()));
    words.extend(php.program.as_ref().map(|program| format!("--program={program}")));
    words.extend((php.report_changes == Some(true)).then(|| "--report-changes".into()));
    let settings = flatten("", &php.ini).map_err(|name| {
        Problem::at(place.clone(), format!("`{name}` cannot be passed to PHP")).help(
            "a name has letters, digits, `_` and `.`; a value is a number, a boolean or one line of text",
        )
    })?;
    words.extend(settings.iter().map(|setting| format!("--ini={setting}")));
    Ok(Some(Spanned::new(place, List(words))))
}

impl WorkerGroup {
    /// The number of PHP processes in each worker, if the group runs Forecourt's own PHP-FPM.
    pub fn php_children(&self) -> Option<u32> {
        self.php_option("--children=")
    }

    /// Whether the group runs Forecourt's own PHP-FPM, and that starts its children on demand.
    pub fn is_php_on_demand(&self) -> bool {
        self.php_option("--idle-seconds=").is_some()
    }

    /// The value that `php.ini` gives this setting, if the group runs Forecourt's own PHP-FPM.
    pub fn php_ini(&self, name: &str) -> Option<&str> {
        self.php_text(&format!("--ini={name}="))
    }

    /// The time after which a script is killed, if the group runs Forecourt's own PHP-FPM with such a limit.
    pub fn php_max_time(&self) -> Option<Duration> {
        let seconds = self.php_option("--max-seconds=")?;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }

    fn php_option(&self, name: &str) -> Option<u32> {
        self.php_text(name)?.parse().ok()
    }

    fn php_text(&self, name: &str) -> Option<&str> {
        match &self.launch.command[..] {
            [program, verb, options @ ..] if program == FORECOURT && verb == "php-fpm" => {
                options.iter().find_map(|option| option.strip_prefix(name))
            }
            _ => None,
        }
    }
}

/// Gives a group the defaults that PHP-FPM needs. One PHP-FPM counts as one worker, however many children it has.
pub fn adapt(group: &mut WorkerGroup) {
    group.launch.speaks = WorkerProtocol::FastCgi;
    group.workers = Some(1);
    group.needs_user = true;
    group.probe.path = PING.into();
    // Any other signal would cut off a script that works on after its response, as WordPress's cron does.
    group.stop_signal = StopSignal::Quit;
    group.stop_timeout = group.drain_timeout;
}

/// Turns `php.ini` into `name=value` strings, and undoes the nesting that TOML makes of a name such as
/// `opcache.enable`. The error is the name of a setting that cannot be passed to PHP.
fn flatten<'a>(
    start: &str,
    table: impl IntoIterator<Item = (&'a String, &'a toml::Value)>,
) -> Result<Vec<String>, String> {
    let mut settings = Vec::new();
    for (key, value) in table {
        let name = format!("{start}{key}");
        let is_name =
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        match value {
            _ if !is_name => return Err(name),
            toml::Value::Table(inner) => settings.extend(flatten(&format!("{name}."), inner)?),
            toml::Value::String(text) if !text.contains(char::is_control) => {
                settings.push(format!("{name}={text}"))
            }
            toml::Value::Boolean(is_on) => settings.push(format!("{name}={}", u8::from(*is_on))),
            toml::Value::Integer(_) | toml::Value::Float(_) => settings.push(format!("{name}={value}")),
            _ => return Err(name),
        }
    }
    Ok(settings)
}
