//! Runs the minifier in a child process, one for each body. If the input makes it crash or run out of memory,
//! only that process ends.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use forecourt_runtime::within;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{REWRITE_TIMEOUT, RewriteKind, unusable};

/// A file whose lines are this long on average was not written by hand.
const MINIFIED_LINE: usize = 500;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the program to run as the minifier, for a server that is embedded in another program than
/// `forecourt`.
pub fn minify_with(program: &Path) {
    PROGRAM.get_or_init(|| program.into());
}

/// Whether the text looks minified already. Minifying it again would save almost nothing, and break its
/// source map.
pub fn is_minified(text: &[u8]) -> bool {
    text.len() > 4 * MINIFIED_LINE && memchr::memchr_iter(b'\n', text).count() < text.len() / MINIFIED_LINE
}

/// How many bytes the child may allocate. WordPress's scripts need less than 16 times their length.
pub fn memory_for(length: usize) -> usize {
    (4 << 20) + 20 * length
}

/// Minifies one style sheet or script.
pub async fn run(kind: RewriteKind, source: &[u8]) -> io::Result<Vec<u8>> {
    let language = if kind == RewriteKind::Css { "css" } else { "js" };
    // After an upgrade, the path that we were started from leads to another release.
    let mut child = Command::new(PROGRAM.get().map_or(Path::new("/proc/self/exe"), PathBuf::as_path))
        .args(["minify", language, &memory_for(source.len()).to_string()])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut input = child.stdin.take().expect("it is piped");
    // If the child ends early, its status says why.
    let feed = async move { input.write_all(source).await };
    let (_, output) = within(REWRITE_TIMEOUT, async { tokio::join!(feed, child.wait_with_output()) })
        .await
        .ok_or_else(|| unusable("the minifier took too long"))?;
    let output = output?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => {
            Err(unusable(String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: ")))
        }
        None => Err(unusable("the minifier ran out of stack, memory or time")),
    }
}
