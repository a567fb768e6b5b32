//! The server's end of the control socket. Each connection carries one call.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use forecourt_runtime::{BodyLimits, Fault, Reader, Socket, Writer, within};
use forecourt_server::{Pipeline, Shared};
use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Request, ResponseHead};
use tokio::net::UnixListener;

use crate::{api, socket};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 4 << 20;

pub struct Control {
    listener: UnixListener,
    path: PathBuf,
}

impl Control {
    /// The caller owns the folder, so a socket that is there already is a leftover.
    pub fn bind(state_dir: &Path) -> io::Result<Self> {
        let path = socket::path(state_dir);
        let _ = std::fs::remove_file(&path);
        let listener = socket::with_address(state_dir, |address| UnixListener::bind(address))?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, path })
    }

    /// It runs on the calling event loop, until it is dropped.
    pub async fn serve(self, shared: Arc<Shared>) {
        let pipeline = Pipeline::new(shared);
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // The socket's mode was set only after it appeared.
            if stream
                .peer_cred()
                .is_ok_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()))
            {
                tokio::task::spawn_local(take_call(pipeline.clone(), stream.into()));
            }
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

async fn take_call(pipeline: Rc<Pipeline>, socket: Socket) {
    let Some(Ok((request, body))) = within(PATIENCE, read_call(Reader::new(socket.clone()))).await else {
        return;
    };
    let (status, body) = api::answer(&pipeline, &request, &body).await;
    let head = ResponseHead { status, headers: [("Connection", "close")].into_iter().collect() };
    let framing = body.length().map_or(Framing::Chunked, Framing::Length);
    let mut writer = Writer::new(socket, PATIENCE);
    http1::write_response(writer.buffer(), &head, framing);
    // The caller finds out by itself if this fails.
    let _ = writer.send_body(body, framing, &mut 0).await;
}

async fn read_call(mut reader: Reader) -> Result<(Request, Vec<u8>), Fault> {
    let mut request = Request::default();
    let parsed = loop {
        if reader.fill().await? == 0 {
            return Err(http1::Error::Truncated.into());
        }
        if let Some(parsed) = http1::parse_request(reader.unread(), &mut request)? {
            break parsed;
        }
    };
    reader.consume(parsed.size);
    let body =
        reader.into_body(parsed.framing, BodyLimits { size: MAX_BODY as u64, patience: PATIENCE }, drop)?;
    Ok((request, body.collect(MAX_BODY).await?))
}
