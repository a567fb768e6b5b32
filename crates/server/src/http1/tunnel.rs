//! After a 101: bytes in both directions, until both sides have finished or both have been silent for too long.

use std::cell::Cell;
use std::time::Duration;

use forecourt_runtime::{Fault, Reader, Writer, event_loop, within};

/// Gives the number of bytes that went to the client.
pub async fn run(client: &mut Reader, to_client: &mut Writer, mut origin: Reader, patience: Duration) -> u64 {
    let mut to_origin = Writer::new(origin.socket().clone(), patience);
    let (last_heard, mut sent, mut received) = (Cell::new(event_loop::ticks()), 0, 0);
    // Either side failing is the end for both, and nothing that an operator could mend.
    let _ = tokio::try_join!(
        pump(&mut origin, to_client, &last_heard, patience, &mut sent),
        pump(client, &mut to_origin, &last_heard, patience, &mut received),
    );
    sent
}

async fn pump(
    from: &mut Reader,
    to: &mut Writer,
    last_heard: &Cell<u64>,
    patience: Duration,
    count: &mut u64,
) -> Result<(), Fault> {
    loop {
        to.write(from.unread()).await?;
        to.flush().await?;
        *count += from.unread().len() as u64;
        from.consume(from.unread().len());
        let silence = Duration::from_millis(event_loop::ticks() - last_heard.get());
        let left = patience.checked_sub(silence).filter(|left| !left.is_zero()).ok_or(Fault::TimedOut)?;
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
