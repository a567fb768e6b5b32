//! A blocking HTTP/1 connection, for either end.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use forecourt_wire::http1::BodyDecoder;

use super::PATIENCE;

pub struct Link {
    pub stream: TcpStream,
    pub unread: Vec<u8>,
    pub tls: Option<Box<rustls::ClientConnection>>,
}

impl Link {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, unread: Vec::new(), tls: None }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.stream.write_all(bytes) };
        let mut stream = rustls::Stream::new(&mut **tls, &mut self.stream);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    /// False at the end of the input. Silence is no way for a test to pass, so it panics.
    #[track_caller]
    pub fn fill(&mut self) -> io::Result<bool> {
        let mut piece = vec![0; 64 << 10];
        let count = match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(&mut piece),
            None => self.stream.read(&mut piece),
        };
        assert!(
            !count.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            "nothing arrives"
        );
        self.unread.extend_from_slice(&piece[..*count.as_ref().unwrap_or(&0)]);
        Ok(count? > 0)
    }

    /// Reads until the body has this many bytes, or has ended.
    #[track_caller]
    pub fn read_body(
        &mut self,
        decoder: &mut BodyDecoder,
        body: &mut Vec<u8>,
        wanted: usize,
    ) -> io::Result<()> {
        while !decoder.is_done() && body.len() < wanted {
            if self.unread.is_empty() && !self.fill()? {
                return decoder.close().map_err(io::Error::other);
            }
            let decoded = decoder.decode(&self.unread).map_err(io::Error::other)?;
            body.extend_from_slice(&self.unread[decoded.content]);
            self.unread.drain(..decoded.consumed);
        }
        Ok(())
    }

    /// Exactly this many bytes, whatever they mean.
    #[track_caller]
    pub fn read_raw(&mut self, count: usize) -> Vec<u8> {
        while self.unread.len() < count {
            assert!(self.fill().unwrap(), "closed after {:?}", String::from_utf8_lossy(&self.unread));
        }
        self.unread.drain(..count).collect()
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        let has_more = !self.unread.is_empty() || self.fill().unwrap_or(false);
        assert!(!has_more, "expected a close, not {:.200?}", String::from_utf8_lossy(&self.unread));
    }
}
