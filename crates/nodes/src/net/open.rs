//! Opening a connection between two machines, from either end: the TLS handshake, and the call that says what it is
//! for.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use forecourt_config::Span;
use rustls::{AlertDescription, CertificateError};
use serde::de::DeserializeOwned;
use serde_json::Value;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::PeerConn;
use super::handshakes::Handshakes;
use crate::protocol::{Hello, PeerCall, VERSION};
use crate::trust::MachineId;
use crate::{Error, Result};

/// The size and time limits of a call. They bound what an unidentified caller can hold.
const MAX_CALL: u64 = 4 << 10;
const TIME_TO_CALL: Duration = Duration::from_secs(10);

/// A call that has been read, and is still to be answered on `conn`.
pub struct IncomingCall {
    /// `None` if the caller has shown no certificate.
    pub peer: Option<MachineId>,
    pub address: IpAddr,
    pub call: PeerCall,
    pub conn: PeerConn,
}

/// Makes a call, and returns the answer and the connection for what may follow it. `max_wait` has the limits for
/// connecting and for the answer.
pub async fn call<T: DeserializeOwned>(
    connector: &TlsConnector,
    (address, peer): (&str, &MachineId),
    call: PeerCall,
    max_wait: [Duration; 2],
) -> Result<(T, PeerConn)> {
    let connect = async {
        let stream = TcpStream::connect(address).await?;
        tune(&stream)?;
        let name = peer.host_name().try_into().map_err(io::Error::other)?;
        let mut conn = PeerConn::new(connector.connect(name, stream).await?);
        conn.send(&Hello { version: VERSION, call }).await.map(|()| conn)
    };
    let mut conn = in_time(address, max_wait[0], connect).await?;
    let answer: Result<T> = in_time(address, max_wait[1], conn.receive()).await?;
    Ok((answer?, conn))
}

/// Accepts connections and gives each call to `answer`. Calls that have been accepted go on after this is dropped.
pub async fn keep_accepting<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    acceptor: impl Fn() -> TlsAcceptor,
    answer: impl Fn(IncomingCall) -> F + Clone + 'static,
) {
    let mut handshakes = Handshakes::default();
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let address = from.ip().to_canonical();
        let Some(ticket) = handshakes.enter(address) else { continue };
        let (acceptor, answer) = (acceptor(), answer.clone());
        tokio::task::spawn_local(async move {
            let caller = tokio::select! {
                caller = timeout(TIME_TO_CALL, greet(stream, address, acceptor)) => caller,
                _ = ticket => return,
            };
            if let Ok(Some(caller)) = caller {
                answer(caller).await;
            }
        });
    }
}

async fn greet(stream: TcpStream, address: IpAddr, acceptor: TlsAcceptor) -> Option<IncomingCall> {
    tune(&stream).ok()?;
    let stream = acceptor.accept(stream).await.ok()?;
    let peer = stream.get_ref().1.peer_certificates().and_then(|chain| MachineId::of(chain.first()?));
    let mut conn = PeerConn::new(stream);
    let Hello::<Value> { version, call } = conn.receive_up_to(MAX_CALL).await.ok()?;
    let why = match serde_json::from_value(call) {
        Ok(call) if version == VERSION => return Some(IncomingCall { peer, address, call, conn }),
        _ if version != VERSION => {
            format!("it speaks version {VERSION} between machines, and this one {version}")
        }
        _ => "it does not know the call".into(),
    };
    let refusal = format!("the other machine has another Forecourt: {why}\ninstall the same release on both");
    conn.refuse(Error::new(refusal)).await;
    None
}

async fn in_time<T>(
    address: &str,
    max_wait: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> Result<T> {
    match timeout(max_wait, work).await {
        Ok(outcome) => outcome.map_err(|error| Error::new(explain(address, &error))),
        Err(_) => Err(Error::new(format!("{address} has not answered within {}", Span(max_wait)))),
    }
}

fn explain(address: &str, error: &io::Error) -> String {
    use CertificateError::{BadSignature, NotValidForNameContext, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(
            InvalidCertificate(UnknownIssuer | BadSignature) | AlertReceived(AlertDescription::UnknownCA),
        ) => {
            format!("the machine at {address} belongs to another cluster")
        }
        Some(InvalidCertificate(NotValidForNameContext { .. })) => {
            format!("another of the cluster's machines is at {address}")
        }
        Some(InvalidCertificate(cause)) => {
            format!("{address} is not believed: {cause}; are both clocks right?")
        }
        Some(AlertReceived(AlertDescription::CertificateExpired)) => {
            format!("{address} finds this machine's certificate out of date; are both clocks right?")
        }
        Some(cause) => format!("{address} does not answer as a machine of a cluster: {cause}"),
        None => format!("cannot talk to {address}: {error}"),
    }
}

/// Turns on keep-alive, so that the kernel ends an idle tunnel whose other end has vanished.
fn tune(stream: &TcpStream) -> io::Result<()> {
    let probes =
        TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&probes)?;
    stream.set_nodelay(true)
}

#[cfg(test)]
mod tests {
    use forecourt_runtime::event_loop;
    use forecourt_wire::Clock;

    use super::*;
    use crate::net::OwnedTask;
    use crate::now;
    use crate::trust::{ClusterCa, Credentials, LIFETIME, MachineRole, for_invitation};

    fn cluster() -> ClusterCa {
        ClusterCa::open(&tempfile::tempdir().unwrap().path().join("authority.json"), now()).unwrap()
    }

    fn machine(cluster: &ClusterCa, role: MachineRole, issued: u64) -> Credentials {
        let peer =
            if role == MachineRole::First { MachineId::first() } else { MachineId { id: "a1".into(), role } };
        Credentials::of(cluster.identity_for(&peer, issued).unwrap()).unwrap()
    }

    /// The role that the server sees, or why the call has failed.
    fn meet(
        client: &TlsConnector,
        expected: &MachineId,
        server: &Credentials,
    ) -> Result<Option<MachineRole>, String> {
        let meeting = async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let (address, acceptor) = (listener.local_addr().unwrap().to_string(), server.acceptor.clone());
            let answer = |caller: IncomingCall| caller.conn.finish(Ok(caller.peer.map(|peer| peer.role)));
            let _server = OwnedTask::spawn(keep_accepting(listener, move || acceptor.clone(), answer));
            let outcome =
                call(client, (&address, expected), PeerCall::Check, [Duration::from_secs(60); 2]).await;
            outcome.map(|(role, _)| role).map_err(|error| error.to_string())
        };
        event_loop::run(Clock::system(), meeting).unwrap()
    }

    #[test]
    fn both_ends_know_whom_they_talk_to() {
        let (ours, other) = (cluster(), cluster());
        let [first, front, node] = [MachineRole::First, MachineRole::Front, MachineRole::Worker]
            .map(|role| machine(&ours, role, now()));
        assert_eq!(meet(&front.connector, &node.peer, &node), Ok(Some(MachineRole::Front)));
        assert!(meet(&front.connector, &first.peer, &node).unwrap_err().contains("another of the cluster's"));
        let foreign = machine(&other, MachineRole::Front, now());
        assert!(meet(&foreign.connector, &node.peer, &node).unwrap_err().contains("another cluster"));
    }

    #[test]
    fn only_the_first_machine_talks_to_one_without_a_certificate() {
        let ours = cluster();
        let [first, node] = [MachineRole::First, MachineRole::Worker].map(|role| machine(&ours, role, now()));
        let newcomer = for_invitation(ours.fingerprint).unwrap();
        assert_eq!(meet(&newcomer, &first.peer, &first), Ok(None));
        assert!(meet(&newcomer, &node.peer, &node).is_err());
        let misled = for_invitation(cluster().fingerprint).unwrap();
        assert!(meet(&misled, &first.peer, &first).unwrap_err().contains("another cluster"));
    }

    #[test]
    fn an_expired_certificate_is_worth_nothing_at_either_end() {
        let ours = cluster();
        let first = machine(&ours, MachineRole::First, now());
        let old = machine(&ours, MachineRole::Worker, now() - LIFETIME - 9);
        assert!(meet(&old.connector, &first.peer, &first).is_err());
        assert!(meet(&first.connector, &old.peer, &old).unwrap_err().contains("expired"));
    }
}
