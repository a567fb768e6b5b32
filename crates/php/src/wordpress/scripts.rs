//! Joins the PHP files of this directory into the two scripts that run inside WordPress.
//!
//! Each is one file, so that it is replaced atomically and costs PHP a single look at the disk.

use std::path::Path;

/// How every file but `mark_private_pages.php` starts.
const OPENING: &str = "<?php\n\nnamespace Forecourt;\n";

/// The name of the must-use plug-in in WordPress's list, by which we also know the file for ours.
pub const PLUGIN_NAME: &str = "Forecourt for the command line";

/// What it takes to purge changes.
const WRITES: [&str; 14] = [
    include_str!("tags.php"),
    include_str!("table.php"),
    include_str!("statement.php"),
    include_str!("post_lists.php"),
    include_str!("control.php"),
    include_str!("writes/database.php"),
    include_str!("writes/changes.php"),
    include_str!("writes/bookkeeping.php"),
    include_str!("writes/post_changes.php"),
    include_str!("writes/row_changes.php"),
    include_str!("writes/write.php"),
    include_str!("writes/outbox.php"),
    include_str!("writes/write_watcher.php"),
    include_str!("writes/purger.php"),
];

/// What it takes to tag pages as well.
const READS: [&str; 8] = [
    include_str!("reads/dependencies.php"),
    include_str!("reads/callers.php"),
    include_str!("reads/watched_cache.php"),
    include_str!("reads/object_reads.php"),
    include_str!("reads/query_reads.php"),
    include_str!("reads/recorder.php"),
    include_str!("reporter.php"),
    include_str!("start_in_fpm.php"),
];

/// The script that a pool's own PHP-FPM runs before every other.
pub fn for_fpm() -> String {
    [include_str!("mark_private_pages.php"), &joined(&WRITES), &joined(&READS)].concat()
}

/// The must-use plug-in that reports changes made on the command line to this control socket.
pub fn for_command_line(socket: &Path) -> String {
    let socket = socket.to_string_lossy().replace('\\', "\\\\").replace('\'', "\\'");
    format!(
        "<?php\n\
         /*\n \
         * Plugin Name: {PLUGIN_NAME}\n \
         * Description: Purges the pages that WP-CLI and system cron change. `forecourt init wordpress --cli-plugin` writes it.\n \
         */\n\n\
         namespace Forecourt;\n\n\
         if (PHP_SAPI === 'cli' && defined('ABSPATH')) {{\n{}{}\n\
         report_from_command_line('{socket}');\n\
         }}\n",
        joined(&WRITES),
        joined(&[include_str!("start_in_cli.php")]),
    )
}

fn joined(files: &[&str]) -> String {
    files.iter().map(|file| file.strip_prefix(OPENING).expect("our PHP files all start alike")).collect()
}
