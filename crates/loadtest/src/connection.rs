//! One simulated visitor's HTTP/1.1 connection. Responses are timed and counted, and their bodies are thrown away.

use std::io::ErrorKind;
use std::time::Duration;

use forecourt_command::Failure;
use forecourt_runtime::http_client::{self, ClientStream, FetchError, Received, RoundTrip};
use forecourt_wire::{Method, syntax};

use super::target::LoadTarget;

/// Sends one request at a time, and connects when it has no idle connection.
#[derive(Default)]
pub struct LoadClient {
    idle: Option<Box<dyn ClientStream>>,
    /// Its `bytes` are those received for the current request.
    pub trip: RoundTrip,
    /// The connections opened for the current request.
    pub connections: u64,
}

/// An error as text that is safe to print. A TLS error may quote the server's certificate.
pub fn cause(error: &FetchError) -> String {
    syntax::printable(error.to_string().as_bytes()).into()
}

/// Moves an address that accepts connections to the front of the target's list. This runs before the load starts, so
/// that a mistyped URL gives one error and not a thousand failures.
pub async fn choose_address(target: &mut LoadTarget, timeout: Duration) -> Result<(), Failure> {
    let mut error = FetchError::Connect(ErrorKind::AddrNotAvailable.into());
    for _ in 0..target.addresses.len() {
        let connecting = http_client::connect(target.addresses[0], target.tls.clone());
        match tokio::time::timeout(timeout, connecting).await.unwrap_or(Err(FetchError::Timeout)) {
            Ok(_) => return Ok(()),
            // A failed handshake says more than a refused connection at another address.
            Err(_) if matches!(error, FetchError::Handshake(_)) => {}
            Err(latest) => error = latest,
        }
        target.addresses.rotate_left(1);
    }
    let cause = cause(&error);
    let help =
        if cause.contains("UnknownIssuer") { "\nname its root certificate with `--ca FILE`" } else { "" };
    Err(Failure::Failed(format!("{}: {cause}{help}", target.shown)))
}

impl LoadClient {
    /// Sends the target's request, and reads the response to its end.
    pub async fn send(&mut self, target: &LoadTarget) -> Result<Received, FetchError> {
        (self.connections, self.trip.bytes) = (0, 0);
        if let Some(stream) = self.idle.take() {
            match self.exchange(stream, target).await {
                // A server may close an idle connection at any moment (RFC 9112 §9.3.1).
                Err(_) if self.trip.bytes == 0 => {}
                outcome => return outcome,
            }
        }
        let stream = http_client::connect(target.addresses[0], target.tls.clone()).await?;
        self.connections += 1;
        self.exchange(stream, target).await
    }

    async fn exchange(
        &mut self,
        mut stream: Box<dyn ClientStream>,
        target: &LoadTarget,
    ) -> Result<Received, FetchError> {
        let response = self.trip.run(&mut stream, &target.request, &Method::Get, |_| Ok(())).await?;
        self.idle = (target.keep_alive && response.keep_alive).then_some(stream);
        Ok(response)
    }
}
