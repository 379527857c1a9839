//! Asks one node about itself, and times the way there and back.

use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use ringlog_client::runtime::timeout;
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_protocol::messages::api_versions::ApiVersionsRequest;

use super::settings;
use super::software::Signs;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const HANDSHAKES: usize = 5;
const HANDSHAKES_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_WITH_FEATURES: i16 = 3;
/// Before this version, Kafka leaves out the features whose lowest level is 0.
const FIRST_WITH_ALL_FEATURES: i16 = 4;

/// Whatever the node tells in time.
pub async fn signs(id: i32, address: &str, config: &ConnectionConfig) -> Signs {
    let mut signs = Signs::default();
    let _ = timeout(ANSWER_TIMEOUT, ask(id, address, config, &mut signs)).await;
    signs
}

async fn ask(
    id: i32,
    address: &str,
    config: &ConnectionConfig,
    signs: &mut Signs,
) -> ringlog_client::Result<()> {
    let connection = Connection::open(address, config).await?;
    let request = ApiVersionsRequest {
        client_software_name: "ringlog-loadgen".to_owned(),
        client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    let apis = connection.send_as(&ApiVersionsRequest::default(), 0, Duration::ZERO).await?;
    let own =
        apis.api_keys.iter().find(|api| api.api_key == ringlog_protocol::ApiKey::API_VERSIONS.0);
    signs.apis = match own.map(|api| api.max_version.min(FIRST_WITH_ALL_FEATURES)) {
        Some(version @ FIRST_WITH_FEATURES..) => {
            connection.send_as(&request, version, Duration::ZERO).await?
        }
        _ => apis,
    };
    let described = connection.send(&settings::of_broker(id)).await?;
    signs.settings = settings::values(&described, false);
    signs.defaults = settings::values(&described, true);
    Ok(())
}

/// The least of a few TCP handshakes, which the node's kernel answers without the broker.
pub async fn round_trip(address: String) -> Option<Duration> {
    let (sender, least) = oneshot::channel();
    // Blocking calls on a thread of their own, so that no executor's turn is timed with them.
    thread::Builder::new().spawn(move || sender.send(time_handshakes(&address))).ok()?;
    timeout(HANDSHAKES_TIMEOUT, least).await.ok()?.ok()?
}

fn time_handshakes(address: &str) -> Option<Duration> {
    let began = Instant::now();
    address.to_socket_addrs().ok()?.find_map(|address| {
        let handshake = |_| {
            let before = Instant::now();
            let has_time = before - began < HANDSHAKES_TIMEOUT / 2;
            let connect = || TcpStream::connect_timeout(&address, HANDSHAKES_TIMEOUT / 2).ok();
            let _stream = has_time.then(connect)??;
            Some(before.elapsed())
        };
        (0..HANDSHAKES).map_while(handshake).min()
    })
}
