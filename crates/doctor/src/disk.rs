//! Checks the disk under `state_dir`: its speed, and whether it has space for the cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use forecourt_config::Size;
use forecourt_keeper::NetworkDisk;
use rustix::fs::{Advice, fadvise};

use super::Installation;
use super::result::{self, CheckResult};
use forecourt_command::output::milliseconds;

const PIECE: usize = 4 << 20;
const MAX_PIECES: u64 = 8;
const PAGE: usize = 4096;
const MAX_SEEKS: u64 = 200;
/// The time limit for each of the three tests: writing, reading and seeking.
const BUDGET: Duration = Duration::from_millis(700);
/// A seek that takes this long is slow. A solid-state disk needs less than a tenth of it.
const SLOW_SEEK_MILLISECONDS: f64 = 4.0;
const SLOW_BYTES_PER_SECOND: u64 = 20 << 20;
/// With less free space the speed is not measured, so that the test cannot fill the disk.
const MIN_FREE: u64 = 256 << 20;

/// The disk's measured speed. Other work can only slow a measurement down, so the best ones say most about the disk.
struct Speed {
    /// The median seek time, and the time within which the fastest tenth finished, in milliseconds.
    usual_seek: f64,
    quick_seek: f64,
    /// The best rates of writing and reading, in bytes a second.
    writing: u64,
    reading: u64,
}

/// The space on the disk, in bytes.
struct DiskSpace {
    free: u64,
    /// The space that the cache may use, and the space that it uses now.
    allowed: u64,
    used: u64,
}

/// Measures the disk, and also reports write errors of the server and a network file system.
pub fn check(install: &Installation) -> CheckResult {
    // The state directory does not exist before the first start, so its nearest existing parent is measured.
    let folder = install.state_dir.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let unchecked = |error| CheckResult::reading(format!("not measured in {}: {error}", folder.display()));
    let free = match rustix::fs::statvfs(folder) {
        Ok(about) => about.f_bavail.saturating_mul(about.f_frsize),
        Err(error) => return unchecked(error.into()),
    };
    let speed = if free < MIN_FREE { Err(io::ErrorKind::StorageFull.into()) } else { measure(folder) };
    let cache = install.server.as_ref().map(|server| &server.cache);
    let used = cache.map_or_else(|| size_under(&install.state_dir.join("cache")), |cache| cache.disk_bytes);
    let allowed = install.plan.as_ref().map(|plan| plan.disk).or(cache.map(|cache| cache.max_disk_bytes));
    let space = DiskSpace { free, allowed: allowed.unwrap_or(0), used };
    let fault = cache.and_then(|cache| cache.disk_fault.as_ref()).map(|fault| {
        let advice = "Until it can, new responses are kept in memory only. Free some space, or mend the folder's permissions.";
        result::finding("disk-fault", "The server cannot write to its disk", fault, advice)
    });
    let mut of_space = judge_space(&space, folder);
    // After a write error the cache stops growing by itself, so a lower limit would only evict what it holds.
    of_space.findings.retain(|_| fault.is_none());
    let results = [speed.map_or_else(unchecked, |speed| judge_speed(&speed)), of_space];
    let network = NetworkDisk::under(&install.state_dir).map(|disk| {
        let title = "The state is on a network file system";
        result::finding("network-disk", title, disk.evidence(), NetworkDisk::ADVICE)
    });
    CheckResult::from_iter(results).with(fault).with(network)
}

fn judge_speed(speed: &Speed) -> CheckResult {
    let [writing, reading] = [speed.writing, speed.reading].map(|rate| Size(rate).rounded());
    let seek = milliseconds(speed.usual_seek);
    let figures = format!("a seek takes {seek}; it reads {reading}/s and writes {writing}/s");
    let is_slow = speed.quick_seek >= SLOW_SEEK_MILLISECONDS
        || speed.writing.min(speed.reading) < SLOW_BYTES_PER_SECOND;
    let advice = "Hits that are not in memory wait for it, and so does every purge. \
                  Put `state_dir` on a solid-state disk, and the database too if it shares this one.";
    CheckResult::reading(&figures)
        .with(is_slow.then(|| result::finding("slow-disk", "The disk is slow", figures, advice)))
}

fn judge_space(space: &DiskSpace, folder: &Path) -> CheckResult {
    let [free, allowed, used] = [space.free, space.allowed, space.used].map(|bytes| Size(bytes).rounded());
    let figures = format!("{free} free in {}; the cache has {used} of its {allowed}", folder.display());
    let finding = (space.allowed > space.used + space.free).then(|| {
        let megabytes = ((space.used + space.free) / 2) >> 20;
        let size = Size(if megabytes < 64 { 0 } else { 1 << (20 + megabytes.ilog2()) });
        let advice = "A full disk stops the logs, the jobs and any database on it. Free some space, or allow the cache less.";
        result::with_lines(result::finding("disk-space", "The cache may fill the disk", &figures, advice), format!("disk = \"{size}\""), result::AT_THE_TOP)
    });
    CheckResult::reading(figures).with(finding)
}

/// Measures the speed in an unnamed temporary file, so that nothing stays behind however the command ends.
fn measure(folder: &Path) -> io::Result<Speed> {
    let (file, mut piece) = (tempfile::tempfile_in(folder)?, vec![0; PIECE]);
    // The data is random, because some file systems compress.
    fastrand::fill(&mut piece);
    let offset = |number| number * PIECE as u64;
    let writes = times(MAX_PIECES, |number| {
        file.write_all_at(&piece, offset(number)).and_then(|()| file.sync_data())
    })?;
    let pieces = writes.len() as u64;
    drop_page_cache(&file)?;
    let reads = times(pieces, |number| file.read_exact_at(&mut piece, offset(number)))?;
    drop_page_cache(&file)?;
    let mut pages: Vec<_> = (0..offset(pieces)).step_by(PAGE).collect();
    fastrand::shuffle(&mut pages);
    let seeks = times(MAX_SEEKS, |number| file.read_exact_at(&mut piece[..PAGE], pages[number as usize]))?;
    let [writing, reading] = [writes[0], reads[0]].map(|seconds| (PIECE as f64 / seconds) as u64);
    let [usual_seek, quick_seek] = [2, 10].map(|part| seeks[seeks.len() / part] * 1000.0);
    Ok(Speed { usual_seek, quick_seek, writing, reading })
}

/// Drops the file from the kernel's page cache, and turns off read-ahead.
fn drop_page_cache(file: &File) -> io::Result<()> {
    fadvise(file, 0, None, Advice::DontNeed)?;
    Ok(fadvise(file, 0, None, Advice::Random)?)
}

/// Runs `action` up to `most` times within the time limit, and at least once. Returns the seconds of each run, sorted.
fn times(most: u64, mut action: impl FnMut(u64) -> io::Result<()>) -> io::Result<Vec<f64>> {
    let start = Instant::now();
    let tries = (0..most).take_while(|number| *number == 0 || start.elapsed() < BUDGET).map(|number| {
        let start = Instant::now();
        action(number).map(|()| start.elapsed().as_secs_f64())
    });
    let mut times = tries.collect::<io::Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times)
}

/// The total size of the files under a directory, which is what a stopped server's cache uses.
fn size_under(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        let about = entry.metadata().ok()?;
        Some(if about.is_dir() { size_under(&entry.path()) } else { about.len() })
    };
    folder.read_dir().into_iter().flatten().flatten().filter_map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_slow_only_if_its_best_tries_are() {
        let kinds = |usual_seek, quick_seek, megabytes: u64| {
            judge_speed(&Speed { usual_seek, quick_seek, writing: megabytes << 20, reading: 500 << 20 })
                .kinds()
        };
        assert_eq!([kinds(0.1, 0.05, 400), kinds(30.0, 0.2, 400)], ["", ""]);
        assert_eq!([kinds(9.0, 6.0, 120), kinds(0.5, 0.4, 8)], ["slow-disk"; 2]);
    }

    #[test]
    fn what_the_cache_has_taken_counts_as_room_for_it() {
        let toml = |free: u64, used: u64| {
            let space = DiskSpace { free: free << 20, allowed: 2 << 30, used: used << 20 };
            judge_space(&space, Path::new("/")).findings.pop().and_then(|finding| finding.toml)
        };
        assert_eq!(toml(500, 1800), None);
        assert_eq!([toml(1500, 0).unwrap(), toml(10, 0).unwrap()], ["disk = \"512MB\"", "disk = \"0B\""]);
    }
}
