//! A broker that the generator knows only by its address.

use std::net::TcpListener;

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_client::{Admin, AdminConfig};
use ringlog_protocol::messages::metadata::MetadataRequest;
use tempfile::TempDir;

use crate::proxy::Proxy;

pub struct Broker {
    pub address: String,
    _broker: ringlog::Broker,
    _directory: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// A broker that sends its clients through `proxy`.
    pub fn behind(proxy: Proxy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut broker =
            Self::with_settings(&[("advertised.listeners", &format!("PLAINTEXT://{address}"))]);
        proxy.serve(listener, std::mem::replace(&mut broker.address, address));
        broker
    }

    pub fn with_settings(extra: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let settings = [
            ("listeners", "PLAINTEXT://127.0.0.1:0"),
            ("log.dirs", directory.path().to_str().unwrap()),
            ("shards", "1"),
        ];
        let config = ringlog::Config::from_settings(settings.iter().chain(extra).copied()).unwrap();
        let broker = ringlog::Broker::start(config).unwrap();
        Self { address: broker.address().to_string(), _broker: broker, _directory: directory }
    }

    pub fn administer<T>(&self, work: impl AsyncFnOnce(Admin) -> T) -> T {
        let config = AdminConfig::new(&self.address).unwrap();
        ringlog_runtime::block_on(async { work(Admin::connect(config).await.unwrap()).await })
            .unwrap()
    }

    pub fn topics(&self) -> Vec<String> {
        let ask = async {
            let connection =
                Connection::open(&self.address, &ConnectionConfig::default()).await.unwrap();
            connection
                .send(&MetadataRequest { topics: None, ..MetadataRequest::default() })
                .await
                .unwrap()
        };
        ringlog_runtime::block_on(ask)
            .unwrap()
            .topics
            .into_iter()
            .filter_map(|topic| topic.name)
            .collect()
    }
}
