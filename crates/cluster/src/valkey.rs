//! Connects to Valkey or Redis. We open the socket and its TLS ourselves, so that trusted roots and ciphers
//! are the same as for origins.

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

/// The address and credentials of a Valkey server.
#[derive(Clone)]
pub struct Valkey {
    pub(crate) plan: Arc<ClusterPlan>,
    tls: Option<TlsConnector>,
}

/// An open connection. Dropping it closes the socket, even if Valkey no longer answers.
pub(crate) struct ValkeyConnection {
    pub valkey: Valkey,
    inner: MultiplexedConnection,
    driver: AbortHandle,
    wakeup: Arc<Notify>,
}

/// A connection that is made when it is needed, and made again after a failure.
#[derive(Clone)]
pub(crate) struct LazyConnection {
    valkey: Valkey,
    /// The connection is taken out while it is in use, so a call that is cancelled halfway leaves no broken
    /// one behind.
    idle: Arc<Mutex<Option<ValkeyConnection>>>,
}

/// Why a call to Valkey failed. The text never holds the password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(pub String);

impl Valkey {
    /// Reads the `ca` file, if there is one. This does not connect.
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

    /// The time limit for connecting, and for each reply.
    pub(crate) fn timeout(&self) -> Duration {
        (self.plan.lease / 2).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }

    /// Connects. `wakeup` is notified of each message on a subscribed channel, and when the connection
    /// breaks.
    pub(crate) async fn connect(&self, wakeup: Arc<Notify>) -> Result<ValkeyConnection, Unreachable> {
        let connecting = async {
            let address = match &self.plan.url.endpoint {
                Endpoint::Unix(path) => {
                    return self.handshake(UnixStream::connect(path).await?, wakeup).await;
                }
                Endpoint::Tcp(address) => address,
            };
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return self.handshake(socket, wakeup).await };
            self.handshake(tls.connect(server_name(address)?, socket).await?, wakeup).await
        };
        self.with_timeout(connecting).await
    }

    async fn handshake(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        wakeup: Arc<Notify>,
    ) -> RedisResult<ValkeyConnection> {
        let url = &self.plan.url;
        let mut login = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_db(url.database.into())
            .set_skip_set_lib_name();
        if let Some(user) = &url.user {
            login = login.set_username(user);
        }
        if let Some(password) = &url.password {
            login = login.set_password(String::from_utf8_lossy(&password.0));
        }
        let notified = wakeup.clone();
        let notify = move |_| {
            notified.notify_one();
            Ok::<_, ()>(())
        };
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(notify);
        let (inner, driver) = MultiplexedConnection::new_with_config(&login, stream, config).await?;
        let driver = tokio::spawn(driver).abort_handle();
        Ok(ValkeyConnection { valkey: self.clone(), inner, driver, wakeup })
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = RedisResult<T>>) -> Result<T, Unreachable> {
        match tokio::time::timeout(self.timeout(), work).await {
            Ok(outcome) => outcome.map_err(|error| self.unreachable(error)),
            Err(_) => Err(Unreachable(format!("no answer within {:?}", self.timeout()))),
        }
    }

    /// Describes an error without the password, which a server that does not know `HELLO` repeats in its
    /// reply.
    fn unreachable(&self, error: impl Display) -> Unreachable {
        let text = error.to_string();
        if text.contains("NOAUTH") {
            return Unreachable("it asks for a password: set `password_file` in [cluster]".into());
        }
        let password = self.plan.url.password.as_ref().map(|secret| String::from_utf8_lossy(&secret.0));
        Unreachable(password.map_or(text.clone(), |password| text.replace(&*password, "***")))
    }
}

impl ValkeyConnection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Unreachable> {
        self.valkey.with_timeout(command.query_async(&mut self.inner)).await
    }

    pub async fn run<T: FromRedisValue>(&mut self, script: &ScriptInvocation<'_>) -> Result<T, Unreachable> {
        self.valkey.with_timeout(script.invoke_async(&mut self.inner)).await
    }

    pub async fn subscribe(&mut self, channel: &str) -> Result<(), Unreachable> {
        self.valkey.with_timeout(self.inner.subscribe(channel)).await
    }

    /// Valkey's `run_id`, which changes with each restart and when a replica takes over.
    pub async fn run_id(&mut self) -> Result<String, Unreachable> {
        let info: String = self.query(redis::cmd("INFO").arg("server")).await?;
        let id = info.lines().find_map(|line| line.strip_prefix("run_id:"));
        id.map(str::to_owned).ok_or_else(|| Unreachable("its answer to INFO has no run_id".into()))
    }
}

impl LazyConnection {
    pub fn new(valkey: Valkey) -> Self {
        Self { valkey, idle: Arc::default() }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Unreachable> {
        let mut connection = self.take().await?;
        connection.query(command).await.inspect(|_| *self.idle.lock() = Some(connection))
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Unreachable> {
        let mut connection = self.take().await?;
        connection.run(script).await.inspect(|_| *self.idle.lock() = Some(connection))
    }

    async fn take(&self) -> Result<ValkeyConnection, Unreachable> {
        // This connection subscribes to nothing, so a notification means that it has broken.
        let is_whole = |connection: &ValkeyConnection| connection.wakeup.notified().now_or_never().is_none();
        let idle = self.idle.lock().take().filter(is_whole);
        match idle {
            Some(connection) => Ok(connection),
            None => self.valkey.connect(Arc::default()).await,
        }
    }
}

impl Drop for ValkeyConnection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
