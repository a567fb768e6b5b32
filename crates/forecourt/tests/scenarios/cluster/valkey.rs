//! Redis, and the cables that lead to it.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::harness::{Folder, Process, wait_until};

/// It listens on a socket, so no other test can take its place while it is down.
pub struct Valkey {
    process: Option<Process>,
    pub folder: Folder,
}

/// A port that leads to Redis. While it is cut, connections are taken and nothing passes, as in a real partition.
pub struct Cable {
    pub address: SocketAddr,
    /// Odd while it is cut. A connection works only in the period in which it was made.
    period: Arc<AtomicU64>,
}

const OVER: u64 = u64::MAX;

impl Valkey {
    pub fn start(lines: &str) -> Self {
        let mut valkey = Self { process: None, folder: Folder::empty() };
        valkey
            .folder
            .write("redis.conf", format!("port 0\nbind 127.0.0.1\nunixsocket socket\nsave ''\n{lines}"));
        valkey.resume();
        valkey
    }

    /// With what was last saved, if anything.
    pub fn resume(&mut self) {
        self.process = Some(self.folder.spawn_command(Command::new("redis-server").arg("./redis.conf")));
        let is_up = |answer: String| answer.contains("PONG") || answer.contains("NOAUTH");
        wait_until("Redis answers", || is_up(self.ask("PING")));
    }

    /// Its folder sets its wall clock.
    pub fn start_with_wall_clock() -> Self {
        let mut valkey = Self::start("");
        valkey.save_and_stop();
        let mut command = Command::new("redis-server");
        valkey.process = Some(valkey.folder.spawn_with_wall_clock(command.arg("./redis.conf")));
        wait_until("Redis answers", || valkey.ask("PING") == "PONG");
        valkey
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn save_and_stop(&mut self) {
        self.ask("SHUTDOWN SAVE");
        self.process.take().unwrap().wait();
    }

    pub fn ask(&self, command: &str) -> String {
        let mut cli = Command::new("redis-cli");
        let output = cli.arg("-s").arg(self.socket()).args(command.split(' ')).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path("socket")
    }

    pub fn cable(&self) -> Cable {
        let (listener, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.socket());
        let cable = Cable { address: listener.local_addr().unwrap(), period: Arc::default() };
        let period = cable.period.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| period.load(SeqCst) != OVER) {
                if let Ok(far) = UnixStream::connect(&socket) {
                    join(near, far, &period);
                }
            }
        });
        cable
    }
}

impl Cable {
    pub fn cut(&self) {
        assert_eq!(self.period.fetch_add(1, SeqCst) % 2, 0);
    }

    pub fn mend(&self) {
        assert_eq!(self.period.fetch_add(1, SeqCst) % 2, 1);
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.period.store(OVER, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn join(near: TcpStream, far: UnixStream, period: &Arc<AtomicU64>) {
    near.set_nodelay(true).unwrap();
    let (ends, made) = (Arc::new((near, far)), period.load(SeqCst));
    for is_outward in [true, false] {
        let (ends, period) = (ends.clone(), period.clone());
        std::thread::spawn(move || {
            let (near, far) = &*ends;
            let works = || made % 2 == 0 && period.load(SeqCst) == made;
            if is_outward {
                carry(near, far, works)
            } else {
                carry(far, near, works)
            }
            let _ = (near.shutdown(Shutdown::Both), far.shutdown(Shutdown::Both));
        });
    }
}

fn carry(mut from: impl Read, mut to: impl Write, works: impl Fn() -> bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if works() && to.write_all(&buffer[..length]).is_err() {
            return;
        }
    }
}
