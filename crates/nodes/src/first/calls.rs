//! How the first machine answers the calls of other machines, and which role may make which call.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Endpoint, NODES_PORT, machine_address};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::FirstMachine;
use crate::net::{IncomingCall, PeerConn, TunnelTag, connect_local};
use crate::protocol::{JoinReply, NodeAddress, PeerCall};
use crate::trust::{LIFETIME, MachineId, MachineRole, MemberRecord, Registry};
use crate::{Error, Result, now};

/// The starts of the API requests that a node's workers may make, which are those of any worker. The control socket
/// takes only one request on a connection.
const WORKERS_CALLS: [&[u8; 11]; 3] = [b"POST /purge", b"GET /views?", b"GET /views "];
const FORBIDDEN: &[u8] = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n\
    {\"error\": \"this is a worker node, which may only purge and read the view counts\"}";
const TIME_TO_ASK: Duration = Duration::from_secs(30);

impl FirstMachine {
    /// Checks that the caller is a member whose role allows the call, and serves it.
    pub(super) async fn answer(self: Rc<Self>, IncomingCall { peer, address, call, conn }: IncomingCall) {
        let peer = match (peer, &call) {
            (_, PeerCall::Join { secret, host_name, key }) => {
                return conn.finish(self.redeem(secret, host_name, key, address).await).await;
            }
            (Some(peer), _) => peer,
            (None, _) => return conn.refuse(Error::new("this needs a certificate")).await,
        };
        if let Err(error) = self.member(&peer.id) {
            return conn.refuse(error).await;
        }
        use MachineRole::{Front, Worker};
        let (machine, tag) = (&self.machine, TunnelTag::from(&peer.id));
        match (call, peer.role) {
            (PeerCall::Check, _) => conn.finish(Ok(())).await,
            (PeerCall::Renew { key }, _) => conn.finish(self.renew(&peer, &key).await).await,
            (PeerCall::Attend(None), Front) => self.serve_member(&peer, conn).await,
            (PeerCall::Attend(Some(node_address)), Worker) => {
                match self.locate(&peer, node_address, address).await {
                    Ok(()) => self.serve_member(&peer, conn).await,
                    Err(error) => conn.refuse(error).await,
                }
            }
            (PeerCall::Watch, Front) => machine.serve_watch(&peer, conn).await,
            (PeerCall::Worker(id), Front) => machine.forward_to_worker(&peer, id, conn).await,
            (PeerCall::Fetch { pool }, Worker) => {
                machine.tunnels.carry(tag, self.export(&pool, conn)).await.unwrap_or(())
            }
            (PeerCall::Warm { pool, worker }, Worker) => {
                conn.finish(self.front.warm(&peer.id, pool, worker).await).await
            }
            (PeerCall::Control, Worker) => {
                drop(machine.tunnels.carry(tag, self.forward_to_control(conn)).await)
            }
            (PeerCall::Service { pool, name }, Worker) => match self.service(&pool, &name) {
                Ok(endpoint) => machine.forward_to(tag, &endpoint, conn).await,
                Err(error) => conn.refuse(error).await,
            },
            (_, role) => conn.refuse(Error::new(format!("a {role} may not ask for that"))).await,
        }
    }

    async fn redeem(&self, secret: &[u8], host_name: &str, key: &[u8], from: IpAddr) -> Result<JoinReply> {
        let redeem = |registry: &mut Registry| {
            let (peer, name) = registry.redeem(secret, host_name, now())?;
            let certificate = self.authority.issue(&peer, key, now())?;
            Ok(JoinReply { name, authority: self.authority.certificate.clone(), certificate })
        };
        let (outcome, log) = (self.change(redeem).await, &self.machine.log);
        match &outcome {
            Ok(JoinReply { name, .. }) => log.info(format_args!("{name} has joined, from {from}")),
            Err(error) => log.warn(format_args!(
                "{from} cannot join: {}",
                error.message.lines().next().unwrap_or_default()
            )),
        }
        outcome
    }

    async fn renew(&self, peer: &MachineId, key: &[u8]) -> Result<String> {
        self.change(|registry| {
            let (now, member) = (now(), registry.member(&peer.id)?.clone());
            registry.members.insert(peer.id.clone(), MemberRecord { expires: now + LIFETIME, ..member });
            self.authority.issue(peer, key, now)
        })
        .await
    }

    /// Records the address at which fronts reach a worker node.
    async fn locate(&self, node: &MachineId, node_address: NodeAddress, from: IpAddr) -> Result<()> {
        let address = match node_address {
            NodeAddress::At(address) => machine_address(&address, NODES_PORT).map_err(Error::new)?,
            NodeAddress::Port(port) => SocketAddr::new(from, port).to_string(),
        };
        self.change(|registry| {
            registry.members.entry(node.id.clone()).and_modify(|member| member.address = Some(address));
            registry.member(&node.id).map(drop)
        })
        .await
    }

    /// Exchanges state with a member for as long as its connection lasts.
    async fn serve_member(&self, peer: &MachineId, conn: PeerConn) {
        let (id, machine) = (&peer.id, &self.machine);
        let connected = self.connected.enter(id);
        let on_update = |report| connected.on_update(report);
        let current = || {
            self.renewed();
            self.view_for(id)
        };
        let is_silent = machine.sync_with(id, conn, current, on_update).await;
        if !connected.is_latest() {
            return;
        }
        self.held_back.borrow_mut().remove(id);
        if is_silent {
            // The silent machine's workers may hold locks in the database, for which all other workers would wait.
            machine.tunnels.cut(|tag| tag.peer == *id && tag.is_inbound);
        }
    }

    async fn forward_to_control(&self, mut conn: PeerConn) -> std::io::Result<()> {
        conn.accept(&()).await?;
        let mut start = [0; 11];
        tokio::time::timeout(TIME_TO_ASK, conn.bytes().read_exact(&mut start)).await??;
        if !WORKERS_CALLS.contains(&&start) {
            conn.bytes().write_all(FORBIDDEN).await?;
            return conn.bytes().shutdown().await;
        }
        let mut control = connect_local(&Endpoint::Unix(self.control.clone())).await?;
        control.write_all(&start).await?;
        conn.pipe(&mut control).await;
        Ok(())
    }
}
