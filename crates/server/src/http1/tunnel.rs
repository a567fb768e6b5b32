//! The tunnel after a 101. It copies bytes in both directions until both sides have finished, or both have been silent
//! for too long.

use std::cell::Cell;
use std::time::Duration;

use forecourt_runtime::{Fault, Reader, Writer, event_loop, within};

/// Runs the tunnel, and returns the number of bytes that were sent to the client.
pub async fn run(client: &mut Reader, to_client: &mut Writer, mut origin: Reader, timeout: Duration) -> u64 {
    let mut to_origin = Writer::new(origin.socket().clone(), timeout);
    let (last_heard, mut sent, mut received) = (Cell::new(event_loop::ticks()), 0, 0);
    // A failure on either side ends the tunnel. It is not logged, since an operator could do nothing about it.
    let _ = tokio::try_join!(
        pump(&mut origin, to_client, &last_heard, timeout, &mut sent),
        pump(client, &mut to_origin, &last_heard, timeout, &mut received),
    );
    sent
}

async fn pump(
    from: &mut Reader,
    to: &mut Writer,
    last_heard: &Cell<u64>,
    timeout: Duration,
    count: &mut u64,
) -> Result<(), Fault> {
    loop {
        to.write(from.unread()).await?;
        to.flush().await?;
        *count += from.unread().len() as u64;
        from.consume(from.unread().len());
        let silence = Duration::from_millis(event_loop::ticks() - last_heard.get());
        let left = timeout.checked_sub(silence).filter(|left| !left.is_zero()).ok_or(Fault::TimedOut)?;
        match within(left, from.fill()).await.transpose()? {
            Some(0) => {
                to.socket().shut_down();
                return Ok(());
            }
            Some(_) => last_heard.set(event_loop::ticks()),
            None => {}
        }
    }
}
