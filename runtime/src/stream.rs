//! A connection that may be encrypted. Without TLS every call goes straight to the socket. With it,
//! records pass through buffers that all of an executor's streams share, and that are small enough to
//! stay in the core's cache; a stream keeps only what the socket or the reader had no room for.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use ringlog_security::tls::{RECORD_MAX_BYTES, TlsError, TlsSession};

use crate::Socket;

/// The most plaintext for one system call, in either direction.
pub const TLS_CHUNK_BYTES: usize = 256 * 1024;

/// A flight of a handshake, with a chain of a few certificates, usually fits.
const HANDSHAKE_READ_BYTES: usize = 8 * 1024;

/// A reader stands aside after this much that was not plaintext. Empty records, padding and key
/// updates cost work and fill no buffer, so nothing else would end its turn.
const OVERHEAD_PER_TURN_BYTES: usize = 64 * 1024;

thread_local! {
    static RECORDS: RefCell<Box<[u8]>> = RefCell::new(
        vec![0; RECORD_MAX_BYTES + TlsSession::encrypted_bytes_max(TLS_CHUNK_BYTES)].into(),
    );
}

/// A step of a handshake. It takes a millisecond or so, and belongs on another thread.
pub type HandshakeStep = Box<dyn FnOnce() -> (Box<TlsSession>, Result<(), TlsError>) + Send>;

/// A [`Socket`], with or without TLS. One task may read while another writes.
#[derive(Debug)]
pub struct Stream {
    socket: Socket,
    session: RefCell<Option<Box<TlsSession>>>,
    /// What has been received beyond its plaintext, since the reader last stood aside for that.
    overhead_bytes: Cell<usize>,
}

impl Stream {
    /// `session` is one whose handshake is over, perhaps on another executor.
    pub fn new(socket: Socket, session: Option<Box<TlsSession>>) -> Self {
        Self { socket, session: RefCell::new(session), overhead_bytes: Cell::new(0) }
    }

    /// Starts TLS. `elsewhere` runs each step of the cryptography. Returns the subject of the other
    /// end's certificate, if it showed one.
    pub async fn secure<F: Future<Output = (Box<TlsSession>, Result<(), TlsError>)>>(
        &self,
        session: TlsSession,
        elsewhere: impl Fn(HandshakeStep) -> F,
    ) -> io::Result<Option<String>> {
        let (mut session, mut outcome) = (Box::new(session), Ok(()));
        loop {
            let sent = self.socket.write_all(&session.take_output()).await;
            outcome?;
            sent?;
            if !session.is_handshaking() {
                let subject = session.peer_subject()?;
                self.session.replace(Some(session));
                return Ok(subject);
            }
            let mut input = BytesMut::with_capacity(HANDSHAKE_READ_BYTES);
            match self.socket.read(&mut input).await {
                Ok(1..) if !session.has_peer_closed() => {}
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => return Err(error),
                _ => return Err(TlsError::HungUp.into()),
            }
            (session, outcome) = elsewhere(Box::new(move || {
                let outcome = session.absorb(&mut input);
                (session, outcome)
            }))
            .await;
        }
    }

    /// For what does not involve the bytes that are sent, or for a stream that is not encrypted.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn is_encrypted(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// For another executor to go on with, between writes. This stream must not be used again.
    pub fn take_session(&self) -> Option<Box<TlsSession>> {
        self.session.take()
    }

    /// See [`Socket::read`].
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, buffer)).await
    }

    /// See [`Socket::poll_read`].
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut impl BufMut,
    ) -> Poll<io::Result<usize>> {
        let Some(session) = &mut *self.session.borrow_mut() else {
            return self.socket.poll_read(context, buffer);
        };
        let room = buffer.chunk_mut().len();
        let mut buffer = buffer.limit(room);
        session.take_surplus(&mut buffer);
        while buffer.remaining_mut() == room && !session.has_peer_closed() {
            if self.overhead_bytes.get() > OVERHEAD_PER_TURN_BYTES {
                self.overhead_bytes.set(0);
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let count = ready!(RECORDS.with_borrow_mut(|records| {
                // The unfinished record counts too, so that the plaintext seldom outgrows the room.
                let wanted = room.saturating_sub(session.unfinished_bytes());
                let wanted = wanted.clamp(RECORD_MAX_BYTES, TLS_CHUNK_BYTES);
                let mut spare = &mut records[RECORD_MAX_BYTES..][..wanted];
                let count = ready!(self.socket.poll_read(context, &mut spare))?;
                let received = &mut records[..RECORD_MAX_BYTES + count];
                session.decrypt(received, RECORD_MAX_BYTES, &mut buffer)?;
                Poll::Ready(io::Result::Ok(count))
            }))?;
            self.overhead_bytes.update(|bytes| bytes + count);
            // Frames carry their sizes, so an end without TLS's own notice hides no truncation.
            if count == 0 {
                break;
            }
        }
        let plain_bytes = room - buffer.remaining_mut();
        self.overhead_bytes.update(|bytes| bytes.saturating_sub(plain_bytes));
        Poll::Ready(Ok(plain_bytes))
    }

    /// Sends some of `bytes`, and says how many. With TLS it must not be dropped half-way.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_encrypted() {
            return self.socket.write(bytes).await;
        }
        let chunk = &bytes[..bytes.len().min(TLS_CHUNK_BYTES)];
        self.socket.write_all(&self.encrypt_and_send(chunk)?).await?;
        Ok(chunk.len())
    }

    /// Encrypts up to [`TLS_CHUNK_BYTES`], and sends them without waiting. Returns the records that
    /// did not fit, which must be written to the socket before anything else.
    pub fn encrypt_and_send(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut session = self.session.borrow_mut();
        let session = session.as_mut().expect("the stream is encrypted");
        RECORDS.with_borrow_mut(|records| {
            let length = session.encrypt(plain, records)?;
            let (mut rest, records) = (session.take_output(), &records[..length]);
            let sent = if rest.is_empty() { self.socket.try_write(records)? } else { 0 };
            rest.extend_from_slice(&records[sent..]);
            Ok(rest)
        })
    }

    /// Ends the connection in both directions, which makes pending reads and writes finish.
    pub fn shutdown(&self) {
        self.socket.shutdown();
    }

    /// Tells the other end of TLS that no more will come, or why not, if the socket has room for
    /// that. It is for between writes.
    pub fn take_leave(&self) {
        if let Some(session) = &mut *self.session.borrow_mut() {
            session.close();
            let _ = self.socket.try_write(&session.take_output());
        }
    }
}
