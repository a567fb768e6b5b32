//! Connecting to Valkey or Redis. The socket and its TLS are ours, so that roots and ciphers are those of origins.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use forecourt_config::{ClusterPlan, Endpoint};
use forecourt_runtime::server_name;
use forecourt_tls::TlsProblem;
use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, RedisConnectionInfo, RedisResult,
    ScriptInvocation,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

/// Where it is, and how to get in.
#[derive(Clone)]
pub struct Valkey {
    pub(crate) plan: Arc<ClusterPlan>,
    tls: Option<TlsConnector>,
}

/// Dropping it closes it, even if Valkey no longer answers.
pub(crate) struct Connection {
    pub valkey: Valkey,
    inner: MultiplexedConnection,
    driver: AbortHandle,
    bell: Arc<Notify>,
}

/// A connection that is made when it is needed, and made again after a failure.
#[derive(Clone)]
pub(crate) struct Line {
    valkey: Valkey,
    /// One that is in use is taken out, so a call that is dropped halfway leaves none behind.
    idle: Arc<Mutex<Option<Connection>>>,
}

/// Why Valkey could not be asked. It never holds the password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(pub String);

impl Valkey {
    /// It reads `ca`, and connects to nothing.
    pub fn from_plan(plan: &ClusterPlan) -> Result<Self, TlsProblem> {
        let tls = plan.url.is_tls.then(|| forecourt_tls::client_config(plan.ca.as_deref())).transpose()?;
        let tls = tls.map(|config| {
            let mut config = Arc::unwrap_or_clone(config);
            config.alpn_protocols.clear();
            Arc::new(config).into()
        });
        Ok(Self { plan: Arc::new(plan.clone()), tls })
    }

    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.plan.prefix)
    }

    /// For connecting, and for each answer.
    pub(crate) fn patience(&self) -> Duration {
        (self.plan.lease / 2).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }

    /// The bell rings for each message on a channel that is subscribed to, and when the connection breaks.
    pub(crate) async fn connect(&self, bell: Arc<Notify>) -> Result<Connection, Unreachable> {
        let connecting = async {
            let address = match &self.plan.url.endpoint {
                Endpoint::Unix(path) => return self.greet(UnixStream::connect(path).await?, bell).await,
                Endpoint::Tcp(address) => address,
            };
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return self.greet(socket, bell).await };
            self.greet(tls.connect(server_name(address)?, socket).await?, bell).await
        };
        self.within_patience(connecting).await
    }

    async fn greet(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        bell: Arc<Notify>,
    ) -> RedisResult<Connection> {
        let url = &self.plan.url;
        let mut greeting = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_db(url.database.into())
            .set_skip_set_lib_name();
        if let Some(user) = &url.user {
            greeting = greeting.set_username(user);
        }
        if let Some(password) = &url.password {
            greeting = greeting.set_password(String::from_utf8_lossy(&password.0));
        }
        let rung = bell.clone();
        let ring = move |_| {
            rung.notify_one();
            Ok::<_, ()>(())
        };
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(ring);
        let (inner, driver) = MultiplexedConnection::new_with_config(&greeting, stream, config).await?;
        Ok(Connection { valkey: self.clone(), inner, driver: tokio::spawn(driver).abort_handle(), bell })
    }

    async fn within_patience<T>(&self, work: impl Future<Output = RedisResult<T>>) -> Result<T, Unreachable> {
        match tokio::time::timeout(self.patience(), work).await {
            Ok(outcome) => outcome.map_err(|error| self.unreachable(error)),
            Err(_) => Err(Unreachable(format!("no answer within {:?}", self.patience()))),
        }
    }

    /// A server that does not know `HELLO` repeats its arguments in the error.
    fn unreachable(&self, error: impl Display) -> Unreachable {
        let text = error.to_string();
        if text.contains("NOAUTH") {
            return Unreachable("it asks for a password: set `password_file` in [cluster]".into());
        }
        let password = self.plan.url.password.as_ref().map(|secret| String::from_utf8_lossy(&secret.0));
        Unreachable(password.map_or(text.clone(), |password| text.replace(&*password, "***")))
    }
}

impl Connection {
    pub async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Unreachable> {
        self.valkey.within_patience(command.query_async(&mut self.inner)).await
    }

    pub async fn run<T: FromRedisValue>(&mut self, script: &ScriptInvocation<'_>) -> Result<T, Unreachable> {
        self.valkey.within_patience(script.invoke_async(&mut self.inner)).await
    }

    pub async fn subscribe(&mut self, channel: &str) -> Result<(), Unreachable> {
        self.valkey.within_patience(self.inner.subscribe(channel)).await
    }

    /// It is another after each restart, and on the replica that has taken over.
    pub async fn run_id(&mut self) -> Result<String, Unreachable> {
        let info: String = self.ask(redis::cmd("INFO").arg("server")).await?;
        let id = info.lines().find_map(|line| line.strip_prefix("run_id:"));
        id.map(str::to_owned).ok_or_else(|| Unreachable("its answer to INFO has no run_id".into()))
    }
}

impl Line {
    pub fn new(valkey: Valkey) -> Self {
        Self { valkey, idle: Arc::default() }
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Unreachable> {
        let mut connection = self.take().await?;
        connection.ask(command).await.inspect(|_| *self.idle.lock() = Some(connection))
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Unreachable> {
        let mut connection = self.take().await?;
        connection.run(script).await.inspect(|_| *self.idle.lock() = Some(connection))
    }

    async fn take(&self) -> Result<Connection, Unreachable> {
        // It subscribes to nothing, so its bell rings only when it has broken.
        let is_whole = |connection: &Connection| connection.bell.notified().now_or_never().is_none();
        let idle = self.idle.lock().take().filter(is_whole);
        match idle {
            Some(connection) => Ok(connection),
            None => self.valkey.connect(Arc::default()).await,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
