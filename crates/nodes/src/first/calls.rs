//! How the first machine answers the others.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Endpoint, NODES_PORT, machine_address};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::First;
use crate::net::{Caller, Line, Tag, connect_local};
use crate::protocol::{Admission, Call, Whereabouts};
use crate::trust::{LIFETIME, Peer, Role};
use crate::{Error, Result, now};

/// The control socket takes one request on a connection. A node's workers may make those that any worker may.
const WORKERS_CALLS: [&[u8; 11]; 3] = [b"POST /purge", b"GET /views?", b"GET /views "];
const FORBIDDEN: &[u8] = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n\
    {\"error\": \"this is a worker node, which may only purge and read the view counts\"}";
const TIME_TO_ASK: Duration = Duration::from_secs(30);

impl First {
    pub(super) async fn answer(self: Rc<Self>, Caller { peer, address, call, line }: Caller) {
        let refuse = async |line: Line, error| line.conclude(Err::<(), _>(error)).await;
        let peer = match (peer, &call) {
            (_, Call::Join { secret, host_name, key }) => {
                return line.conclude(self.admit(secret, host_name, key, address).await).await;
            }
            (Some(peer), _) => peer,
            (None, _) => return refuse(line, Error::new("this needs a certificate")).await,
        };
        if let Err(error) = self.member(&peer.id) {
            return refuse(line, error).await;
        }
        let (machine, tag) = (&self.machine, Tag::from(&peer.id));
        match (call, peer.role) {
            (Call::Check, _) => line.conclude(Ok(())).await,
            (Call::Renew { key }, _) => line.conclude(self.renew(&peer, &key).await).await,
            (Call::Attend(None), Role::Front) => self.be_attended(&peer, line).await,
            (Call::Attend(Some(whereabouts)), Role::Worker) => {
                match self.locate(&peer, whereabouts, address).await {
                    Ok(()) => self.be_attended(&peer, line).await,
                    Err(error) => refuse(line, error).await,
                }
            }
            (Call::Watch, Role::Front) => machine.be_watched(&peer, line).await,
            (Call::Worker(id), Role::Front) => machine.lead_to_worker(&peer, id, line).await,
            (Call::Fetch { pool }, Role::Worker) => {
                machine.tunnels.carry(tag, self.export(&pool, line)).await.unwrap_or(())
            }
            (Call::Warm { pool, worker }, Role::Worker) => {
                line.conclude(self.front.warm(&peer.id, pool, worker).await).await
            }
            (Call::Control, Role::Worker) => {
                drop(machine.tunnels.carry(tag, self.lead_to_control(line)).await)
            }
            (Call::Service { pool, name }, Role::Worker) => match self.service(&pool, &name) {
                Ok(endpoint) => machine.lead_to(tag, &endpoint, line).await,
                Err(error) => refuse(line, error).await,
            },
            (_, role) => refuse(line, Error::new(format!("a {role} may not ask for that"))).await,
        }
    }

    async fn admit(&self, secret: &[u8], host_name: &str, key: &[u8], from: IpAddr) -> Result<Admission> {
        let admit = |register: &mut crate::trust::Register| {
            let (peer, name) = register.admit(secret, host_name, now())?;
            let certificate = self.authority.issue(&peer, key, now())?;
            Ok(Admission { name, authority: self.authority.certificate.clone(), certificate })
        };
        let (outcome, log) = (self.change(admit).await, &self.machine.log);
        match &outcome {
            Ok(Admission { name, .. }) => log.info(format_args!("{name} has joined, from {from}")),
            Err(error) => log.warn(format_args!(
                "{from} cannot join: {}",
                error.message.lines().next().unwrap_or_default()
            )),
        }
        outcome
    }

    async fn renew(&self, peer: &Peer, key: &[u8]) -> Result<String> {
        self.change(|register| {
            let (now, member) = (now(), register.member(&peer.id)?.clone());
            register
                .members
                .insert(peer.id.clone(), crate::trust::Member { expires: now + LIFETIME, ..member });
            self.authority.issue(peer, key, now)
        })
        .await
    }

    async fn locate(&self, node: &Peer, whereabouts: Whereabouts, from: IpAddr) -> Result<()> {
        let address = match whereabouts {
            Whereabouts::At(address) => machine_address(&address, NODES_PORT).map_err(Error::new)?,
            Whereabouts::Port(port) => SocketAddr::new(from, port).to_string(),
        };
        self.change(|register| {
            register.members.entry(node.id.clone()).and_modify(|member| member.address = Some(address));
            register.member(&node.id).map(drop)
        })
        .await
    }

    async fn be_attended(&self, peer: &Peer, mut line: Line) {
        let (id, machine) = (&peer.id, &self.machine);
        let present = self.present.enter(id);
        let hear = |attendance| present.hear(attendance);
        let say = || {
            self.renewed();
            self.directory_for(id)
        };
        let work = async {
            line.agree(&()).await.ok()?;
            Some(line.converse(|| machine.timeout.get(), say, hear).await)
        };
        let ending = machine.tunnels.carry(Tag::from(id), work).await.flatten();
        if !present.is_latest() {
            return;
        }
        self.held_back.borrow_mut().remove(id);
        if ending.is_some_and(|ending| ending.is_silence()) {
            // Its workers may hold locks in the database, for which every other would wait.
            machine.tunnels.cut(|tag| tag.peer == *id && tag.is_inbound);
        }
    }

    async fn lead_to_control(&self, mut line: Line) -> std::io::Result<()> {
        line.agree(&()).await?;
        let mut start = [0; 11];
        tokio::time::timeout(TIME_TO_ASK, line.bytes().read_exact(&mut start)).await??;
        if !WORKERS_CALLS.contains(&&start) {
            line.bytes().write_all(FORBIDDEN).await?;
            return line.bytes().shutdown().await;
        }
        let mut control = connect_local(&Endpoint::Unix(self.control.clone())).await?;
        control.write_all(&start).await?;
        line.pipe(&mut control).await;
        Ok(())
    }
}
