//! The revocation lists of one end, and how a change to them reaches connections that are open. Their file is
//! read again in the background, and a session compares one number whenever it has bytes to pass.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::thread;
use std::time::Duration;

use tracing::warn;

use super::error::SetupError;
use super::pem;
use super::pkix::{Flaw, IssuerAndSerial, RevocationList, check_none_is_named};
use super::reloading::Reloading;
use super::source::{Content, Place, Source};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

type Lists = Arc<[RevocationList]>;

#[derive(Debug)]
pub(super) struct Revocations {
    source: Source,
    reloading: Reloading<Lists>,
    /// Unlike `reloading`, this is never locked for long.
    latest: Mutex<Lists>,
    /// How often `latest` has been set.
    version: AtomicU64,
    reloader: Once,
}

/// Tells whether a path that was good has been revoked since. It never blocks.
#[derive(Debug)]
pub(super) struct RevocationWatch {
    revocations: Arc<Revocations>,
    path: Vec<IssuerAndSerial>,
    checked_version: u64,
}

impl Revocations {
    pub fn new(source: Source) -> Arc<Self> {
        let (reloading, latest, version) = Default::default();
        Arc::new(Self { source, reloading, latest, version, reloader: Once::new() })
    }

    /// May block.
    pub fn current(&self) -> Result<Lists, SetupError> {
        let lists = self.reloading.current([&self.source], |[content]| self.load(content))?;
        Ok(Lists::clone(&lists))
    }

    pub fn watch(self: Arc<Self>, path: Vec<IssuerAndSerial>) -> RevocationWatch {
        if matches!(self.source.place, Place::File(_)) {
            self.reloader.call_once(|| self.start_reloading());
        }
        // No lists have this version, so those that came during the handshake are not missed.
        RevocationWatch { revocations: self, path, checked_version: 0 }
    }

    fn load(&self, content: &Content) -> Result<Lists, SetupError> {
        let parse = |der: &Vec<u8>| {
            RevocationList::parse(der).map_err(|reason| format!("holds a list that {reason}"))
        };
        let parse_all = |bytes: &[u8]| pem::revocation_lists(bytes)?.iter().map(parse).collect();
        let lists: Lists = self.source.parse(content, parse_all)?;
        *self.latest.lock().expect("never poisoned") = lists.clone();
        self.version.fetch_add(1, Ordering::Release);
        Ok(lists)
    }

    /// The thread ends with the last user of the lists.
    fn start_reloading(self: &Arc<Self>) {
        let revocations = Arc::downgrade(self);
        let reload = move || {
            while revocations.upgrade().map(|revocations| revocations.current()).is_some() {
                thread::sleep(RELOAD_INTERVAL);
            }
        };
        if let Err(error) = thread::Builder::new().name("revocations".to_owned()).spawn(reload) {
            warn!("ssl.crl.location will be read only when a connection is made: {error}");
        }
    }
}

impl RevocationWatch {
    pub fn check(&mut self) -> Result<(), Flaw> {
        let version = self.revocations.version.load(Ordering::Acquire);
        if version != self.checked_version {
            let lists = self.revocations.latest.lock().expect("never poisoned").clone();
            check_none_is_named(&lists, &self.path)?;
            self.checked_version = version;
        }
        Ok(())
    }
}
