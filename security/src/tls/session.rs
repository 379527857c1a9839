//! One TLS connection, without its socket. It uses rustls's unbuffered interface: records are decrypted in
//! the caller's buffer and encrypted into it, so between bursts a session holds little more than its keys.

use std::sync::Arc;
use std::{fmt, mem};

use bytes::{Buf, BufMut, BytesMut};
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{CommonState, Error};

use super::error::TlsError;
use super::pkix::Certificate;
use super::revocations::RevocationWatch;
use super::verify::Verifier;

/// The most plaintext in a record.
const FRAGMENT_BYTES: usize = 16 * 1024;

/// The longest record that TLS allows, with its header.
pub const RECORD_MAX_BYTES: usize = 5 + FRAGMENT_BYTES + 2048;

/// The most that any of the cipher suites adds to a record.
const RECORD_OVERHEAD_BYTES: usize = 32;

/// Room for the key updates that rustls may put in front of data.
const CONTROL_BYTES: usize = 256;

/// The longest handshake message that rustls takes is 64 KiB. This allows as much again for its framing.
const UNFINISHED_MAX_BYTES: usize = 128 * 1024;

/// Whether `bytes` begin like a TLS handshake or alert. As the size of a frame they would be over 350 MB.
pub fn looks_like_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [0x15 | 0x16, 3, 0..=4, ..])
}

enum End {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// After an error a session is good for nothing but [`take_output`](Self::take_output), which may
/// have an alert for the other end.
pub struct TlsSession {
    end: End,
    /// The start of a record, or of a handshake message, whose end has yet to arrive.
    unfinished: Vec<u8>,
    /// Plaintext for which the receiver had no room.
    surplus: BytesMut,
    /// Records of TLS's own that wait to be sent.
    output: Vec<u8>,
    has_peer_closed: bool,
    failure: Option<TlsError>,
    /// Until the handshake ends.
    verifier: Option<Arc<Verifier>>,
    /// From then on, if there are revocation lists.
    watch: Option<Box<RevocationWatch>>,
}

/// What to do once rustls is ready to send.
enum PendingAction<'a> {
    Nothing,
    Encrypt { plain: &'a [u8], records: &'a mut [u8] },
    Close { records: &'a mut [u8] },
}

impl TlsSession {
    pub(super) fn of_server(
        connection: UnbufferedServerConnection,
        verifier: Option<Arc<Verifier>>,
    ) -> Self {
        Self::new(End::Server(connection), verifier)
    }

    pub(super) fn of_client(
        connection: UnbufferedClientConnection,
        verifier: Arc<Verifier>,
    ) -> Result<Self, TlsError> {
        let mut session = Self::new(End::Client(connection), Some(verifier));
        session.run(PendingAction::Nothing)?;
        Ok(session)
    }

    fn new(end: End, verifier: Option<Arc<Verifier>>) -> Self {
        let (unfinished, surplus, output, failure, watch) = Default::default();
        Self { end, unfinished, surplus, output, has_peer_closed: false, failure, verifier, watch }
    }

    pub fn is_handshaking(&self) -> bool {
        self.state().is_handshaking()
    }

    /// Whether the other end has said that it will send no more.
    pub fn has_peer_closed(&self) -> bool {
        self.has_peer_closed
    }

    /// How much has arrived of a record that is not yet whole.
    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished.len()
    }

    /// The subject of the other end's verified certificate, in the form of RFC 2253.
    pub fn peer_subject(&self) -> Result<Option<String>, TlsError> {
        let certificate = self.state().peer_certificates().and_then(<[_]>::first);
        let parsed = certificate.map(|found| Certificate::parse(found)).transpose();
        let parsed = parsed.map_err(|flaw| TlsError::Certificate(flaw.to_string()))?;
        Ok(parsed.map(|certificate| certificate.subject.to_string()))
    }

    /// What must be sent before anything that is encrypted later.
    pub fn take_output(&mut self) -> Vec<u8> {
        mem::take(&mut self.output)
    }

    /// Takes in `buffer[start..]`, and puts the plaintext `into` a buffer as far as that has room.
    /// All of `buffer` is overwritten: a `start` of [`RECORD_MAX_BYTES`] saves copying the input.
    pub fn decrypt(
        &mut self,
        buffer: &mut [u8],
        start: usize,
        into: &mut impl BufMut,
    ) -> Result<(), TlsError> {
        let mut earlier = mem::take(&mut self.unfinished);
        let input = match start.checked_sub(earlier.len()) {
            Some(first) => {
                buffer[first..start].copy_from_slice(&earlier);
                &mut buffer[first..]
            }
            None => {
                earlier.extend_from_slice(&buffer[start..]);
                &mut earlier[..]
            }
        };
        self.process(input, into, PendingAction::Nothing).map(drop)
    }

    /// Like [`decrypt`](Self::decrypt), with all plaintext kept for [`take_surplus`](Self::take_surplus).
    pub fn absorb(&mut self, input: &mut [u8]) -> Result<(), TlsError> {
        self.decrypt(input, 0, &mut &mut [0_u8; 0][..])
    }

    /// Moves plaintext that is left from earlier `into` a buffer, and says how much.
    pub fn take_surplus(&mut self, into: &mut impl BufMut) -> usize {
        let count = self.surplus.len().min(into.remaining_mut());
        into.put_slice(&self.surplus[..count]);
        self.surplus.advance(count);
        if self.surplus.is_empty() {
            self.surplus = BytesMut::new();
        }
        count
    }

    /// The room that [`encrypt`](Self::encrypt) needs.
    pub const fn encrypted_bytes_max(plain_bytes: usize) -> usize {
        plain_bytes + plain_bytes.div_ceil(FRAGMENT_BYTES) * RECORD_OVERHEAD_BYTES + CONTROL_BYTES
    }

    /// Returns the length of the `records`. They go after whatever `take_output` then has.
    pub fn encrypt(&mut self, plain: &[u8], records: &mut [u8]) -> Result<usize, TlsError> {
        self.run(PendingAction::Encrypt { plain, records })
    }

    /// Adds the notice that this end will send no more to the output.
    pub fn close(&mut self) {
        let mut records = [0; CONTROL_BYTES];
        if let Ok(length) = self.run(PendingAction::Close { records: &mut records }) {
            self.output.extend_from_slice(&records[..length]);
        }
        self.failure.get_or_insert(TlsError::Closed);
    }

    fn state(&self) -> &CommonState {
        match &self.end {
            End::Client(connection) => connection,
            End::Server(connection) => connection,
        }
    }

    /// rustls wants to see an unfinished message again with every call.
    fn run(&mut self, action: PendingAction<'_>) -> Result<usize, TlsError> {
        let mut unfinished = mem::take(&mut self.unfinished);
        self.process(&mut unfinished, &mut &mut [0_u8; 0][..], action)
    }

    fn process(
        &mut self,
        mut input: &mut [u8],
        into: &mut impl BufMut,
        mut action: PendingAction<'_>,
    ) -> Result<usize, TlsError> {
        if let Some(Err(flaw)) = self.watch.as_mut().map(|watch| watch.check()) {
            return Err(self.failure.insert(TlsError::Certificate(flaw.to_string())).clone());
        }
        let written = loop {
            // After a failure rustls is asked only for the alert that it has queued.
            if let Some(failure) = &self.failure
                && !self.state().wants_write()
            {
                return Err(failure.clone());
            }
            let Self { surplus, output, has_peer_closed, .. } = self;
            let step = Outputs { into, surplus, output, has_peer_closed, action: &mut action };
            let (used_bytes, outcome) = match &mut self.end {
                End::Client(connection) => step.take(connection.process_tls_records(input)),
                End::Server(connection) => step.take(connection.process_tls_records(input)),
            };
            input = &mut input[used_bytes..];
            match outcome {
                Ok(None) => {}
                Ok(Some(written)) => break written,
                Err(error) if self.failure.is_some() => return Err(error),
                Err(TlsError::Protocol(error)) if self.is_handshaking() => {
                    self.failure = Some(Verifier::explain(self.verifier.as_deref(), error));
                }
                Err(error) => self.failure = Some(error),
            }
        };
        if self.verifier.is_some() && !self.is_handshaking() {
            self.watch = self.verifier.take().and_then(|verifier| verifier.finish()).map(Box::new);
        }
        if input.len() > UNFINISHED_MAX_BYTES {
            return Err(self.failure.insert(TlsError::Overlong).clone());
        }
        self.unfinished = input.to_vec();
        Ok(written)
    }
}

impl fmt::Debug for TlsSession {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Session").field(&self.state().negotiated_cipher_suite()).finish()
    }
}

/// Where the results of one call to rustls go.
struct Outputs<'a, 'e, B> {
    into: &'a mut B,
    surplus: &'a mut BytesMut,
    output: &'a mut Vec<u8>,
    has_peer_closed: &'a mut bool,
    action: &'a mut PendingAction<'e>,
}

impl<B: BufMut> Outputs<'_, '_, B> {
    /// Returns the input that was used up and, once there is no more to do, the action's bytes.
    fn take<D>(
        self,
        status: UnbufferedStatus<'_, '_, D>,
    ) -> (usize, Result<Option<usize>, TlsError>) {
        let mut used_bytes = status.discard;
        let outcome =
            status.state.map_err(Into::into).and_then(|state| self.act(state, &mut used_bytes));
        (used_bytes, outcome)
    }

    fn act<D>(
        self,
        state: ConnectionState<'_, '_, D>,
        used_bytes: &mut usize,
    ) -> Result<Option<usize>, TlsError> {
        match state {
            ConnectionState::ReadTraffic(mut traffic) => {
                while let Some(record) = traffic.next_record().transpose()? {
                    *used_bytes += record.discard;
                    let room = if self.surplus.is_empty() { self.into.remaining_mut() } else { 0 };
                    let (fitting, rest) = record.payload.split_at(room.min(record.payload.len()));
                    self.into.put_slice(fitting);
                    self.surplus.extend_from_slice(rest);
                }
            }
            ConnectionState::EncodeTlsData(mut message) => {
                let start = self.output.len();
                if let Err(EncodeError::InsufficientSize(size)) = message.encode(&mut []) {
                    self.output.resize(start + size.required_size, 0);
                    message
                        .encode(&mut self.output[start..])
                        .expect("it has the room it asked for");
                }
            }
            ConnectionState::TransmitTlsData(transmission) => transmission.done(),
            ConnectionState::PeerClosed => *self.has_peer_closed = true,
            ConnectionState::WriteTraffic(mut traffic) => {
                let written = match self.action {
                    PendingAction::Nothing => Ok(0),
                    PendingAction::Encrypt { plain, records } => traffic.encrypt(plain, records),
                    PendingAction::Close { records } => traffic.queue_close_notify(records),
                };
                return written.map(Some).map_err(|error| Error::General(error.to_string()).into());
            }
            _ if matches!(self.action, PendingAction::Nothing) => return Ok(Some(0)),
            _ => return Err(TlsError::Closed),
        }
        Ok(None)
    }
}
