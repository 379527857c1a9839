//! TLS over a stream that blocks, for a server that gives each connection a thread.

use std::io::{self, Read, Write};

use rustls::{ServerConnection, StreamOwned};

use super::endpoint::ServerTls;
use super::error::TlsError;
use super::verify::Verifier;

/// What is written to it is encrypted, and what is read from it has been decrypted.
pub struct Encrypted<S: Read + Write>(StreamOwned<ServerConnection, S>);

impl<S: Read + Write> Encrypted<S> {
    /// Shakes hands. The stream's own deadlines are all that bounds the wait.
    pub fn accept(server: &ServerTls, mut stream: S) -> io::Result<Self> {
        let (config, verifier) = server.configure().map_err(TlsError::from)?;
        let mut connection = ServerConnection::new(config).map_err(TlsError::from)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut stream).map_err(|error| {
                let cause = error.get_ref().and_then(|it| it.downcast_ref::<rustls::Error>());
                let cause = cause.map(|it| Verifier::explain(verifier.as_deref(), it.clone()));
                cause.map_or(error, Into::into)
            })?;
        }
        Ok(Self(StreamOwned::new(connection, stream)))
    }

    /// Whether the client has shown a certificate, which is then a good one.
    pub fn is_authenticated(&self) -> bool {
        self.0.conn.peer_certificates().is_some()
    }

    /// Sends what is left, and the notice that no more will come.
    pub fn close(mut self) -> io::Result<()> {
        self.0.conn.send_close_notify();
        self.0.flush()
    }
}

impl<S: Read + Write> Read for Encrypted<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<S: Read + Write> Write for Encrypted<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
