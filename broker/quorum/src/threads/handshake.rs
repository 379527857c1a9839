//! The handshake that opens a connection: TLS and SASL, as the controller listener requires, and then a preamble from
//! each side. The accepting side sends its preamble only to a principal that it admits, and otherwise sends the reason.
//!
//! Each message begins with an eight-byte tag. A login or a refusal continues with a 16-bit size and that many bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringlog_authorizer::Principal;
use ringlog_config::{BrokerConfig, ListenerTls, PeerConnectionConfig, Quoted};
use ringlog_security::sasl::{ClientLogin, Credentials, ListedUsers, Mechanism, Step};
use ringlog_security::tls::looks_like_tls;

use super::transport::Transport;

/// Its last byte is the version of the framing.
const PREAMBLE: [u8; 8] = *b"ringlog\x01";
const LOGIN: [u8; 8] = *b"ringlog?";
const REFUSAL: [u8; 8] = *b"ringlog!";

/// The limit for the whole handshake, which takes a few round trips and some milliseconds of hashing.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A login's messages hold a name and a password, or their hashes.
const MAX_MESSAGE_BYTES: usize = 16 * 1024;

/// Slows the guessing of passwords. It is Kafka's default for a client's failed login.
const FAILED_LOGIN_PAUSE: Duration = Duration::from_millis(100);

enum Message {
    Preamble,
    Login(Vec<u8>),
}

pub(super) struct Handshaker {
    outbound: PeerConnectionConfig,
    tls: Option<Arc<ListenerTls>>,
    has_sasl: bool,
    /// The users come from the settings, since the metadata cannot be read without these connections.
    users: Option<(Mechanism, ListedUsers)>,
}

impl Handshaker {
    pub fn new(config: &BrokerConfig) -> Self {
        let (outbound, listener) =
            (config.peers.controllers.clone(), config.quorum.listener.as_ref());
        let login = listener.and(outbound.login.as_ref()).map(|it| (it.own.mechanism, &it.jaas));
        Self {
            tls: listener.and_then(|listener| listener.tls.clone()),
            has_sasl: listener.is_some_and(|listener| listener.protocol.uses_sasl()),
            users: login.map(|(mechanism, jaas)| (mechanism, ListedUsers::new(jaas, mechanism))),
            outbound,
        }
    }

    pub fn call(&self, socket: TcpStream, host: &str) -> io::Result<Transport> {
        let mut transport = Transport::new(socket, HANDSHAKE_TIMEOUT)?;
        if self.outbound.protocol.uses_tls() {
            transport.secure(self.outbound.tls.connect(host)?)?;
        }
        if let Some(login) = &self.outbound.login {
            log_in(&transport, &login.own)?;
        }
        (&transport).write_all(&PREAMBLE)?;
        expect_preamble(&transport).map(|()| transport)
    }

    /// `admit` returns an error if the authenticated principal is not authorized.
    pub fn answer(
        &self,
        socket: TcpStream,
        admit: impl FnOnce(&Principal) -> Result<(), String>,
    ) -> io::Result<(Transport, Principal)> {
        let mut transport = Transport::new(socket, HANDSHAKE_TIMEOUT)?;
        let subject = match &self.tls {
            Some(tls) => transport.secure(tls.server.accept()?)?,
            None => None,
        };
        let admitted = self.identify(&transport, subject).and_then(|principal| {
            expect_preamble(&transport)?;
            admit(&principal).map(|()| principal).map_err(refused)
        });
        match &admitted {
            Ok(_) => (&transport).write_all(&PREAMBLE)?,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let _ = send(&transport, REFUSAL, error.to_string().as_bytes());
            }
            Err(_) => {}
        }
        admitted.map(|principal| (transport, principal))
    }

    fn identify(&self, transport: &Transport, subject: Option<String>) -> io::Result<Principal> {
        let user = match self.tls.as_ref().zip(subject) {
            _ if self.has_sasl => self.check_login(transport)?,
            Some((tls, subject)) => tls.principal_rules.user_of(&subject).ok_or_else(|| {
                refused(format!("none of ssl.principal.mapping.rules matches {}", Quoted(&subject)))
            })?,
            None => return Ok(Principal::anonymous()),
        };
        Ok(Principal::user(&user))
    }

    fn check_login(&self, transport: &Transport) -> io::Result<String> {
        let (mechanism, users) =
            self.users.as_ref().ok_or_else(|| refused("no login is set up"))?;
        if expect_login(transport)? != mechanism.name().as_bytes() {
            return Err(refused(format!("sasl.mechanism.controller.protocol must be {mechanism}")));
        }
        send(transport, LOGIN, &[])?;
        let fail = |error| {
            thread::sleep(FAILED_LOGIN_PAUSE);
            refused(error)
        };
        let mut login = mechanism.server();
        let (user, reply) = loop {
            match login.evaluate(&expect_login(transport)?, users).map_err(fail)? {
                Step::Challenge(next, reply) => {
                    send(transport, LOGIN, &reply)?;
                    login = next;
                }
                Step::Blocking(work) => return Err(fail(work.decline())),
                Step::Complete(client, reply) => break (client.user, reply),
            }
        };
        send(transport, LOGIN, &reply).map(|()| user)
    }
}

fn log_in(transport: &Transport, credentials: &Credentials) -> io::Result<()> {
    let ask =
        |message: &[u8]| send(transport, LOGIN, message).and_then(|()| expect_login(transport));
    ask(credentials.mechanism.name().as_bytes())?;
    let (mut login, mut message) = ClientLogin::start(credentials);
    while let Some(next) = login.step(&ask(&message)?).map_err(refused)? {
        message = next;
    }
    Ok(())
}

fn expect_preamble(transport: &Transport) -> io::Result<()> {
    match receive(transport)? {
        Message::Preamble => Ok(()),
        Message::Login(_) => {
            Err(refused("the caller has SASL for controllers, and the listener has not"))
        }
    }
}

fn expect_login(transport: &Transport) -> io::Result<Vec<u8>> {
    match receive(transport)? {
        Message::Login(message) => Ok(message),
        Message::Preamble => Err(refused("the listener has SASL, and the caller has not")),
    }
}

fn send(mut transport: &Transport, tag: [u8; 8], body: &[u8]) -> io::Result<()> {
    let size = u16::try_from(body.len()).map_err(|_| invalid("a login is too long"))?;
    transport.write_all(&[&tag[..], &size.to_be_bytes(), body].concat())
}

fn receive(mut transport: &Transport) -> io::Result<Message> {
    // Three bytes are enough to recognise TLS, whose alert is shorter than a tag.
    let mut tag = [0; 8];
    transport.read_exact(&mut tag[..3])?;
    if looks_like_tls(&tag) {
        return Err(invalid("only the other end speaks TLS; see listener.security.protocol.map"));
    }
    transport.read_exact(&mut tag[3..])?;
    match tag {
        PREAMBLE => Ok(Message::Preamble),
        LOGIN => read_body(transport).map(Message::Login),
        REFUSAL => {
            let reason = String::from_utf8_lossy(&read_body(transport)?).into_owned();
            Err(invalid(format!("it refuses this node: {}", Quoted(&reason))))
        }
        _ => Err(invalid(
            "the other end is not a Ringlog node's quorum. Clients and tools belong on a broker's listener, and \
             controller.quorum.voters must give the controller listeners",
        )),
    }
}

fn read_body(mut transport: &Transport) -> io::Result<Vec<u8>> {
    let size = usize::from(u16::from_be_bytes(read_array(&mut transport)?));
    if size > MAX_MESSAGE_BYTES {
        return Err(invalid(format!("a login announces {size} bytes")));
    }
    let mut body = vec![0; size];
    transport.read_exact(&mut body).map(|()| body)
}

pub(super) fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.to_string())
}

fn refused(reason: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason.to_string())
}
