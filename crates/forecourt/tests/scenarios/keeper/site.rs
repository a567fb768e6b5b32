//! Forecourt in the foreground, with workers that run `app.py`.

use serde_json::Value;

use super::pid;
use crate::harness::{Folder, Process, Reply, wait_until};

pub const GUNICORN: &str = "command = ['gunicorn', '--bind', '127.0.0.1:{port}', 'app:app']";

pub struct Site {
    pub keeper: Process,
    pub folder: Folder,
}

/// `pool` is the lines of the pool `app`, and may go on to other tables.
pub fn folder(pool: &str) -> Folder {
    let folder = Folder::empty();
    let site = "[[site]]\nhosts = '*'\npool = 'app'";
    folder.configure(format!("listen = '127.0.0.1:0'\nthreads = 2\n{site}\n[pool.app]\n{pool}\n"));
    folder.write("app.py", include_str!("app.py"));
    folder.write("preloader.py", include_str!("preloader.py"));
    // It would put a socket of its own in the home folder.
    folder.write("gunicorn.conf.py", "control_socket_disable = True");
    folder.write("release", "one");
    folder
}

impl Site {
    /// With gunicorn on a port, and these further lines.
    #[track_caller]
    pub fn start(lines: &str) -> Self {
        Self::run(folder(&format!("{GUNICORN}\n{lines}"))).ready()
    }

    /// The workers may still be starting.
    #[track_caller]
    pub fn run(folder: Folder) -> Self {
        Self { keeper: folder.serve("run"), folder }
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for_workers();
        self
    }

    #[track_caller]
    pub fn wait_for_workers(&self) {
        let is_whole = |crew: &Value| {
            let workers = crew["workers"].as_array().unwrap();
            workers.len() == crew["wanted"] && workers.iter().all(|worker| worker["state"] == "ready")
        };
        wait_until("the workers are ready", || {
            self.folder.status()["crews"].as_array().unwrap().iter().all(is_whole)
        });
    }

    pub fn crew(&self, pool: &str) -> Value {
        self.folder.status()["crews"]
            .as_array()
            .unwrap()
            .iter()
            .find(|crew| crew["pool"] == pool)
            .unwrap()
            .clone()
    }

    /// The processes of the pool `app`.
    pub fn workers(&self) -> Vec<u32> {
        self.crew("app")["workers"].as_array().unwrap().iter().map(|worker| pid(&worker["pid"])).collect()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.keeper.get(target)
    }

    /// The worker that has been asked this, as in "GET /hold?a".
    #[track_caller]
    pub fn wait_for_request(&self, request: &str) -> u32 {
        let find = || {
            self.folder
                .read("requests")
                .lines()
                .find_map(|line| line.strip_suffix(request)?.trim().parse().ok())
        };
        wait_until(&format!("a worker gets {request}"), || find().is_some());
        find().unwrap()
    }
}
