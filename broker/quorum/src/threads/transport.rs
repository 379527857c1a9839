//! The blocking socket of a quorum connection, with or without TLS. One thread may read while another writes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringlog_security::tls::{RECORD_MAX_BYTES, TlsError, TlsSession};

/// The most that is encrypted at once, so that the reader does not wait long for the session.
const CHUNK_BYTES: usize = 64 * 1024;

pub(super) struct Transport {
    pub socket: TcpStream,
    session: Option<Mutex<TlsSession>>,
    /// The deadline for the whole handshake, however slowly its bytes arrive.
    deadline: Option<Instant>,
}

impl Transport {
    pub fn new(socket: TcpStream, timeout: Duration) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self { socket, session: None, deadline: Some(Instant::now() + timeout) })
    }

    /// Starts TLS. Returns the subject of the other end's certificate, if it showed one.
    pub fn secure(&mut self, mut session: TlsSession) -> io::Result<Option<String>> {
        let (mut input, mut outcome) = ([0; RECORD_MAX_BYTES], Ok(()));
        loop {
            let sent = (&self.socket).write_all(&session.take_output());
            outcome?;
            sent?;
            if !session.is_handshaking() {
                let subject = session.peer_subject()?;
                self.session = Some(Mutex::new(session));
                return Ok(subject);
            }
            outcome = match self.receive(&mut input)? {
                0 => Err(TlsError::HungUp),
                count => session.absorb(&mut input[..count]),
            };
        }
    }

    /// Lifts the deadline. From now on a read fails only after this much `silence`.
    pub fn finish_handshake(&mut self, silence: Duration) -> io::Result<()> {
        self.deadline = None;
        self.socket.set_write_timeout(None)?;
        self.socket.set_read_timeout(Some(silence))
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left)).or(Err(ErrorKind::TimedOut))?;
        }
        (&self.socket).read(buffer)
    }
}

fn lock(session: &Mutex<TlsSession>) -> MutexGuard<'_, TlsSession> {
    session.lock().expect("never poisoned")
}

impl Read for &Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &self.session else { return self.receive(buffer) };
        let mut input = [0; RECORD_MAX_BYTES];
        loop {
            let count = lock(session).take_surplus(&mut &mut *buffer);
            if count > 0 || buffer.is_empty() || lock(session).has_peer_closed() {
                return Ok(count);
            }
            match self.receive(&mut input)? {
                0 => return Ok(0),
                count => lock(session).absorb(&mut input[..count])?,
            }
        }
    }
}

impl Write for &Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &self.session else { return (&self.socket).write(bytes) };
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let mut records = vec![0; TlsSession::encrypted_bytes_max(chunk.len())];
        let (length, earlier) = {
            let mut session = lock(session);
            (session.encrypt(chunk, &mut records)?, session.take_output())
        };
        (&self.socket).write_all(&earlier)?;
        (&self.socket).write_all(&records[..length])?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
