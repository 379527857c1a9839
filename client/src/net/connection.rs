//! A connection to one broker that carries typed requests, any number at a time.

use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use ringlog_protocol::{Request, split_address};
use ringlog_runtime::{Socket, Stream, timeout, unblock};

use super::channel::Channel;
use super::login;
use super::reply::Reply;
use super::versions::Versions;
use crate::config::ConnectionConfig;
use crate::error::{Error, Result, check};

/// A connection to one broker. Requests leave in the order of the calls, without waiting for
/// earlier responses. Any failure, a late response included, ends the connection and fails all
/// requests on it; so does dropping it.
pub struct Connection {
    channel: Rc<Channel>,
    versions: Versions,
}

impl Connection {
    /// Connects to `host:port` and learns which versions the broker speaks.
    pub async fn open(address: &str, config: &ConnectionConfig) -> Result<Self> {
        let limit = config.setup_timeout;
        // Boxed, or every future that may connect would be as large as a TLS handshake.
        let opened = timeout(limit.duration, Box::pin(Self::handshake(address, config))).await;
        opened.map_err(|_| limit.exceeded(format_args!("a Kafka broker at {address}"), None))?
    }

    async fn handshake(address: &str, config: &ConnectionConfig) -> Result<Self> {
        let unreachable = |cause| Error::network(address, cause);
        let malformed = || io::Error::new(io::ErrorKind::InvalidInput, "that is not HOST:PORT");
        let (host, port) = split_address(address).ok_or_else(malformed).map_err(unreachable)?;
        let connect_timeout = config.setup_timeout.duration;
        let socket = Socket::connect(host, port, connect_timeout).await.map_err(unreachable)?;
        let stream = Stream::new(socket, None);
        if config.protocol.uses_tls() {
            secure(&stream, host, config).await.map_err(unreachable)?;
        }
        let mut connection = Self {
            channel: Channel::start(address, config, stream),
            versions: Versions::default(),
        };
        // Every broker answers version 0, and later ones add nothing that this client uses.
        let request = ApiVersionsRequest::default();
        let response = connection.queue(&request, Ok(0), true, Duration::ZERO).await?;
        check(response.error_code, format_args!("learn the API versions of {address}"))?;
        connection.versions = Versions::new(&response);
        if config.protocol.uses_sasl() {
            let version = connection.versions.choose::<SaslAuthenticateRequest>();
            let channel = &connection.channel;
            login::log_in(channel, version.map_err(|reason| channel.protocol_error(reason))?)
                .await?;
        }
        Ok(connection)
    }

    /// Queues `request` at once, in the newest version that both sides speak and that still names
    /// topics by name. The response must come within `request.timeout.ms`.
    pub fn send<R: Request>(&self, request: &R) -> Reply<R::Response> {
        self.send_held(request, Duration::ZERO)
    }

    /// Like [`send`](Self::send), for a request that the broker may hold for `hold` on purpose.
    pub fn send_held<R: Request>(&self, request: &R, hold: Duration) -> Reply<R::Response> {
        self.queue(request, self.versions.choose::<R>(), true, hold)
    }

    /// Like [`send_held`](Self::send_held), in a version of the caller's choice.
    pub fn send_as<R: Request>(
        &self,
        request: &R,
        version: i16,
        hold: Duration,
    ) -> Reply<R::Response> {
        self.queue(request, Ok(version), true, hold)
    }

    /// Like [`send`](Self::send), where the versions above `highest` would mean something else.
    pub(crate) fn send_up_to<R: Request>(&self, request: &R, highest: i16) -> Reply<R::Response> {
        let version = self.versions.choose::<R>().map(|version| version.min(highest));
        self.queue(request, version, true, Duration::ZERO)
    }

    /// Sends a request that gets no response. Its reply is an empty one, once it is written.
    pub(crate) fn send_unanswered<R: Request>(&self, request: &R) -> Reply<R::Response> {
        self.queue(request, self.versions.choose::<R>(), false, Duration::ZERO)
    }

    /// Whether the broker speaks a version of `R` that this client does.
    pub fn offers<R: Request>(&self) -> bool {
        self.version_of::<R>().is_some()
    }

    /// The version in which [`send`](Self::send) sends `R`.
    pub(crate) fn version_of<R: Request>(&self) -> Option<i16> {
        self.versions.choose::<R>().ok()
    }

    /// Whether the connection has failed, so that every request would.
    pub fn is_closed(&self) -> bool {
        self.channel.is_closed()
    }

    fn queue<R: Request>(
        &self,
        request: &R,
        version: Result<i16, String>,
        expects_response: bool,
        hold: Duration,
    ) -> Reply<R::Response> {
        login::reauthenticate_if_due(&self.channel);
        Reply::to(&self.channel, request, version, expects_response, hold)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let cause = io::Error::new(io::ErrorKind::ConnectionAborted, "the client hung up");
        self.channel.close(Error::network(&self.channel.address, cause));
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Connection").field(&self.channel.address).finish()
    }
}

/// Reading certificates and checking signatures are kept off the executor, which may be a broker's shard.
async fn secure(stream: &Stream, host: &str, config: &ConnectionConfig) -> io::Result<()> {
    let (tls, host) = (config.tls.clone(), host.to_owned());
    let session = unblock(move || tls.connect(&host)).await?;
    stream.secure(session, unblock).await.map(drop)
}
