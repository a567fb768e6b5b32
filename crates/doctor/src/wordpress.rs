//! Checks that a WordPress in a pool of Forecourt's can upload files and send mail.
//!
//! A service manager may give PHP another view of the disks, and fewer rights than its user has. So this looks through
//! the running PHP-FPM's entries in `/proc`, and not at the machine as the doctor itself sees it.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use forecourt_admin::Finding;
use forecourt_config::{Plan, Site};
use forecourt_keeper::{UnixUser, WorkerReport, WorkerState};
use rustix::fs::{Access, AtFlags, OFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::Installation;
use super::result::{self, CheckResult};
use super::user::ProcessUser;

const SENDMAIL: &str = "/usr/sbin/sendmail";
/// Where Postfix, Exim, dma and nullmailer put the mail that `sendmail` is given.
const MAIL_QUEUES: [&str; 4] =
    ["/var/spool/postfix", "/var/spool/exim4", "/var/spool/dma", "/var/spool/nullmailer"];
const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;
const RESTART: &str = "Then run `systemctl restart forecourt`.";
const OLD_UNIT: &str = "The package's present unit does not have that setting. If it is in an override of yours, remove \
                        it with `systemctl edit forecourt`.";

/// A running PHP-FPM, and what its service allows it.
struct PhpProcess {
    pool: String,
    user: UnixUser,
    ids: ProcessUser,
    /// The root directory as the process sees it.
    view: PathBuf,
    umask: u32,
    has_no_new_privileges: bool,
    is_setgid_refused: bool,
}

/// Checks one site. It has no result if the site is no WordPress, or if its PHP is not Forecourt's.
pub fn check(site: &Site, plan: &Plan, install: &Installation) -> CheckResult {
    let rules = site.own_rules();
    let content =
        rules.files.as_ref().map(|files| files.root.folder.join("wp-content")).filter(|it| it.is_dir());
    let group =
        rules.pool.and_then(|id| plan.pools[id.0].group.as_ref()).filter(|it| it.php_children().is_some());
    let Some((content, group)) = content.zip(group) else { return CheckResult::default() };
    let running = install.keeper.iter().flat_map(|keeper| &keeper.groups).filter(|it| it.pool == group.name);
    let worker = running.flat_map(|it| &it.workers).find(|worker| worker.state == WorkerState::Ready);
    let Some(php) = worker.and_then(|worker| PhpProcess::of(&group.name, worker)) else {
        let why = "its PHP is not running, or only root can look at it";
        return CheckResult::reading(format!(
            "{}: uploads and mail are not checked, since {why}",
            site.name()
        ));
    };
    let server = install.server.as_ref().and_then(|server| ProcessUser::of_process(server.pid));
    let server = server.and_then(|user| UnixUser::named(&user.id().to_string()).ok());
    // WordPress makes `uploads` with the first upload.
    let uploads =
        content.join("uploads").canonicalize().or_else(|_| content.canonicalize()).unwrap_or(content);
    let sendmail = group.php_ini("sendmail_path").and_then(|line| line.split_whitespace().next());
    let of_uploads = php.upload_fault(&uploads, server.as_ref());
    let of_mail = php.mail_fault(Path::new(sendmail.unwrap_or(SENDMAIL)));
    let can = |fault: &Option<_>| if fault.is_none() { "can" } else { "cannot" };
    let (name, user) = (site.name(), &php.user.name);
    let reading =
        format!("{name}: as {user}, PHP {} upload, and {} send mail", can(&of_uploads), can(&of_mail));
    let finding = |kind, title: &str, (evidence, advice): Fault| Finding {
        site: Some(name.into()),
        ..result::finding(kind, title, evidence, advice)
    };
    CheckResult::reading(reading)
        .with(of_uploads.map(|fault| finding("wordpress-uploads", "WordPress's uploads do not work", fault)))
        .with(
            of_mail.map(|fault| finding("wordpress-mail", "WordPress cannot send mail with `mail()`", fault)),
        )
}

/// What is wrong, and how to mend it.
type Fault = (String, String);

impl PhpProcess {
    fn of(pool: &str, worker: &WorkerReport) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", worker.pid)).ok()?;
        let field = |label: &str| status.lines().find_map(|line| Some(line.strip_prefix(label)?.trim()));
        let (ids, view) =
            (ProcessUser::of_process(worker.pid)?, PathBuf::from(format!("/proc/{}/root", worker.pid)));
        view.metadata().ok()?;
        let socket = Path::new(worker.address.as_ref()?.split_once(':')?.1);
        Some(Self {
            pool: pool.into(),
            user: UnixUser::named(&ids.id().to_string()).ok()?,
            ids,
            view,
            umask: field("Umask:").and_then(|mask| u32::from_str_radix(mask, 8).ok()).unwrap_or(0o022),
            has_no_new_privileges: field("NoNewPrivs:") == Some("1"),
            is_setgid_refused: forecourt_php::sandbox::is_setgid_refused(socket.parent()?),
        })
    }

    fn upload_fault(&self, uploads: &Path, server: Option<&UnixUser>) -> Option<Fault> {
        let (dir, pool, user) = (uploads.display(), &self.pool, &self.user.name);
        if self.is_read_only(uploads) {
            let advice = format!("Add `ReadWritePaths={dir}` with `systemctl edit forecourt`. {RESTART}");
            return Some((format!("{dir} is read-only for the service"), advice));
        }
        match self.may_write(uploads) {
            Ok(()) => {}
            Err(Errno::NOENT) => {
                let advice = "The service sees no home folder, and has a /tmp of its own. Move the site to /var/www or /srv.";
                return Some((format!("the pool {pool} does not see {dir}"), advice.into()));
            }
            Err(error) => {
                let advice =
                    format!("Run `chown -R {user} {dir}`, and let that user enter the folders above it.");
                return Some((format!("the user {user} cannot write to {dir}: {error}"), advice));
            }
        }
        let mode = uploads.metadata().ok()?.mode();
        if mode & SETGID != 0 && self.is_setgid_refused {
            let evidence = format!(
                "{dir} is setgid, so WordPress makes each month's folder setgid too, which `RestrictSUIDSGID` forbids"
            );
            return Some((evidence, format!("{OLD_UNIT} {RESTART}")));
        }
        let server = server.filter(|server| server.id != self.user.id && server.id != 0)?;
        if !server.can_read(uploads) {
            let advice = format!("Run `chmod -R o+rX {dir}`, or add {} to the folder's group.", server.name);
            return Some((format!("the server's user {} cannot read {dir}", server.name), advice));
        }
        // Where others may not read the folder, the server reads it through its group.
        let needed = if mode & 0o004 == 0 { 0o040 } else { 0o004 };
        (self.umask & needed != 0).then(|| {
            let evidence = format!(
                "the pool {pool} has the umask {:04o}, so the server's user {} cannot read the files that plug-ins write",
                self.umask, server.name
            );
            (evidence, String::from("The running keeper is from before an upgrade. A new one gives PHP the umask 0022, so run `systemctl restart forecourt`."))
        })
    }

    fn mail_fault(&self, sendmail: &Path) -> Option<Fault> {
        let otherwise = "A plug-in that sends over SMTP needs none of this.";
        if !sendmail.is_absolute() {
            return None;
        }
        if !sendmail.exists() {
            let advice =
                format!("Install a mail program, such as postfix or msmtp-mta. {RESTART} {otherwise}");
            return Some((format!("there is no {}", sendmail.display()), advice));
        }
        // Postfix's `sendmail` passes the mail to `postdrop`.
        let helpers = [sendmail.to_owned(), sendmail.with_file_name("postdrop")];
        let is_privileged =
            |path: &&PathBuf| path.metadata().is_ok_and(|it| it.mode() & (SETUID | SETGID) != 0);
        let helper = helpers.iter().find(is_privileged)?;
        if self.has_no_new_privileges {
            let evidence = format!(
                "{} is setuid or setgid, but PHP runs with `NoNewPrivileges`, so `mail()` hangs or fails",
                helper.display()
            );
            return Some((evidence, format!("{OLD_UNIT} `User=` implies it too. {RESTART} {otherwise}")));
        }
        let queue = MAIL_QUEUES.into_iter().find(|queue| self.is_read_only(queue.as_ref()))?;
        let advice = format!("The unit opens that folder only if it exists at the start. {RESTART}");
        Some((format!("the mail queue {queue} is read-only for the service"), advice))
    }

    fn is_read_only(&self, path: &Path) -> bool {
        let disk = rustix::fs::statvfs(self.view.join(relative(path)));
        disk.is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// Asks the kernel, as PHP's user and in PHP's view. That takes a thread of its own, which cannot change back.
    fn may_write(&self, dir: &Path) -> Result<(), Errno> {
        let view = File::options().read(true).custom_flags(OFlags::PATH.bits() as i32).open(&self.view);
        let view = view.map_err(|_| Errno::ACCESS)?;
        let ask = || {
            // Only root can change its user. Anybody else who can look at the process has its user already.
            let _ = self.ids.switch_thread();
            rustix::fs::accessat(&view, relative(dir), Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())
        };
        std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or(Ok(()))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_setgid_folder_is_a_fault_only_where_the_service_forbids_that_bit() {
        let (uploads, ids) =
            (tempfile::tempdir().unwrap(), ProcessUser::of_process(std::process::id()).unwrap());
        let fault = |mode, is_setgid_refused| {
            std::fs::set_permissions(&uploads, Permissions::from_mode(mode)).unwrap();
            let user = UnixUser { name: "php".into(), id: ids.id(), group: 0, home: PathBuf::new() };
            let (pool, ids, view) = ("php".into(), ids.clone(), "/".into());
            let php = PhpProcess {
                pool,
                user,
                ids,
                view,
                umask: 0o22,
                has_no_new_privileges: true,
                is_setgid_refused,
            };
            php.upload_fault(uploads.path(), None).map(|(evidence, _)| evidence)
        };
        assert_eq!([fault(0o755, true), fault(0o2755, false)], [None, None]);
        assert!(fault(0o2755, true).unwrap().contains("RestrictSUIDSGID"));
    }
}
