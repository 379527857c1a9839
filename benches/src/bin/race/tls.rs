//! The certificate that both brokers present, and the driver's end of a TLS connection. The driver
//! offers one protocol version and one cipher, so neither broker can choose a cheaper one.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{IpAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// Without a buffer, rustls would read one record of 16 KiB with each system call.
const READ_BYTES: usize = 256 << 10;

/// Writes a new key and its certificate to `keystore`, and returns what a client needs to trust it.
pub fn certify(host: IpAddr, keystore: &Path) -> Result<Arc<ClientConfig>> {
    let made = rcgen::generate_simple_self_signed([host.to_string()])?;
    fs::write(keystore, made.signing_key.serialize_pem() + &made.cert.pem())?;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    // What Kafka's Java client and broker agree on when left alone.
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_256_GCM_SHA384];
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, which Java 17 lacks too")]
    let provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}

/// After the handshake, its socket must not block.
pub struct Session {
    connection: ClientConnection,
    socket: BufReader<TcpStream>,
}

impl Session {
    pub fn shake_hands(config: &Arc<ClientConfig>, mut socket: &TcpStream) -> Result<Self> {
        let mut connection =
            ClientConnection::new(config.clone(), socket.peer_addr()?.ip().into())?;
        connection.complete_io(&mut socket).context("shaking hands")?;
        Ok(Self { connection, socket: BufReader::with_capacity(READ_BYTES, socket.try_clone()?) })
    }

    /// Whether encrypted bytes are waiting for room in the socket.
    pub fn has_backlog(&self) -> bool {
        self.connection.wants_write()
    }

    /// Takes some of `bytes`, unless the backlog cannot be sent first.
    pub fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.flush()?;
        let taken = self.connection.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(taken),
        }
    }

    pub fn flush(&mut self) -> std::io::Result<()> {
        while self.has_backlog() {
            self.connection.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }

    /// Reads the socket once, and decrypts all that this brought.
    pub fn read_into(&mut self, inbox: &mut BytesMut) -> Result<()> {
        loop {
            let read = self.connection.read_tls(&mut self.socket)?;
            ensure!(read > 0, "the server closed a connection");
            let mut decrypted = self.connection.process_new_packets()?.plaintext_bytes_to_read();
            let mut reader = self.connection.reader();
            while decrypted > 0 {
                let chunk = reader.fill_buf()?;
                let length = chunk.len();
                inbox.extend_from_slice(chunk);
                reader.consume(length);
                decrypted -= length;
            }
            if self.socket.buffer().is_empty() {
                return Ok(());
            }
        }
    }
}
