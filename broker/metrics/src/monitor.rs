//! What the endpoint's three routes answer. It holds only ways to ask, so an answer that is slow to leave keeps no data
//! directory locked.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ringlog_common::clock::now_ms;
use ringlog_config::BrokerConfig;
use ringlog_datadir::{DataDirs, DiskState};
use ringlog_quorum::{ControllerHandle, QuorumStatus};
use ringlog_security::tls::ServerTls;
use ringlog_shard::Mailbox;

use super::collector::Collector;
use super::page::{Page, label};
use super::snapshot::{ShardTotals, Snapshot};
use super::watchdog::{STUCK_AFTER, Watchdog};
use super::{catalog as metric, host, scrape};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Monitor {
    config: Arc<BrokerConfig>,
    controller: ControllerHandle,
    directories: Vec<PathBuf>,
    started_ms: i64,
    /// Set once the shards have opened their logs, and the listeners accept.
    watchdog: OnceLock<Watchdog>,
    is_stopping: AtomicBool,
}

/// How much a scrape takes in.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    All,
    /// Only what needs no look at a partition or a group, and no other node.
    Node,
}

/// Why not, in words for whoever probes.
pub(super) type ProbeResult = Result<(), String>;

impl Monitor {
    pub fn new(config: Arc<BrokerConfig>, dirs: &DataDirs, controller: ControllerHandle) -> Self {
        Self {
            config,
            controller,
            directories: dirs.paths().map(PathBuf::from).collect(),
            started_ms: now_ms(),
            watchdog: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub(super) fn tls(&self) -> Option<&ServerTls> {
        self.config.monitoring.tls.as_ref().map(|tls| &tls.server)
    }

    pub fn watch(&self, collectors: Vec<Mailbox<Collector>>) {
        self.watchdog.get_or_init(|| Watchdog::new(collectors));
    }

    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Fails only if the node is stuck, and so never while logs are being opened or closed. A full disk is only
    /// remarked on, since the node must run to be emptied.
    pub(super) fn health(&self) -> Result<Option<String>, String> {
        let result = self.status().and_then(|status| {
            check_disk(&status).and_then(|()| check_shards(&self.stuck()))?;
            Ok((status.disk != DiskState::Healthy).then(|| format!("the disk {}", status.disk)))
        });
        result.or_else(|cause| if self.is_stopping.load(Relaxed) { Ok(None) } else { Err(cause) })
    }

    pub(super) fn readiness(&self) -> ProbeResult {
        self.check_ready(&self.status(), &self.stuck())
    }

    pub(super) fn scrape(&self, scope: Scope) -> String {
        let mut page = Page::new(self.config.monitoring.max_series);
        let (status, stuck) = (self.status(), self.stuck());
        page.add(metric::READY, [], self.check_ready(&status, &stuck).is_ok());
        if let Ok(status) = &status {
            scrape::add_quorum_status(&mut page, self.config.node_id, status);
        }
        for (index, &is_stuck) in stuck.iter().enumerate() {
            page.add(metric::SHARD_STUCK, [&label(index)], is_stuck);
        }
        if let Some(shards) = self.watchdog().filter(|_| !stuck.contains(&true)) {
            add_shards(&mut page, &shards.mailboxes, scope);
        }
        scrape::add_error_counters(&mut page);
        self.directories.iter().for_each(|path| host::add_directory(&mut page, path));
        host::add_devices(&mut page, &self.directories);
        host::add_certificates(&mut page, &self.config);
        host::add_process(&mut page);
        page.add(metric::PROCESS_START, [], self.started_ms as f64 / 1e3);
        page.into_text()
    }

    fn watchdog(&self) -> Option<&Watchdog> {
        self.watchdog.get().filter(|_| !self.is_stopping.load(Relaxed))
    }

    fn stuck(&self) -> Vec<bool> {
        self.watchdog().map(Watchdog::stuck).unwrap_or_default()
    }

    fn status(&self) -> Result<QuorumStatus, String> {
        let deadline = Instant::now() + STUCK_AFTER;
        while !self.is_stopping.load(Relaxed) {
            match self.controller.status().recv_deadline(deadline) {
                Ok(status) => return Ok(status),
                // Its queue is full, but a thread that is only busy will soon empty it.
                Err(_) if Instant::now() < deadline => thread::sleep(RETRY_PAUSE),
                Err(_) => return Err("the metadata quorum's thread is stuck".to_owned()),
            }
        }
        Err("the node is stopping".to_owned())
    }

    fn check_ready(&self, status: &Result<QuorumStatus, String>, stuck: &[bool]) -> ProbeResult {
        check_disk(status.as_ref()?)?;
        check_membership(&self.config, status.as_ref()?, self.watchdog.get().is_some())?;
        check_shards(stuck)
    }
}

fn add_shards(page: &mut Page, mailboxes: &[Mailbox<Collector>], scope: Scope) {
    match scope {
        Scope::All => {
            if let Some(snapshot) = Snapshot::take(mailboxes) {
                scrape::add_snapshot(page, &snapshot);
            }
        }
        Scope::Node => {
            if let Some(totals) = ShardTotals::take(mailboxes) {
                scrape::add_totals(page, &Vec::from_iter(&totals));
            }
        }
    }
}

fn check_membership(
    config: &BrokerConfig,
    status: &QuorumStatus,
    has_opened_logs: bool,
) -> ProbeResult {
    let cause = if !status.is_serving {
        "the node has not joined its cluster"
    } else if !config.quorum.is_broker() {
        // A broker's session outlasts an election. A controller has none.
        return status.leader.map(drop).ok_or_else(|| "there is no active controller".to_owned());
    } else if !has_opened_logs {
        "the node is opening its logs"
    } else if !status.image.is_active(config.node_id) {
        "the node is fenced"
    } else if !status.has_session {
        "no controller has answered the node for broker.session.timeout.ms"
    } else {
        return Ok(());
    };
    Err(cause.to_owned())
}

fn check_disk(QuorumStatus { disk, .. }: &QuorumStatus) -> ProbeResult {
    if disk.stops_service() { Err(format!("the disk {disk}")) } else { Ok(()) }
}

fn check_shards(stuck: &[bool]) -> ProbeResult {
    stuck
        .iter()
        .position(|&is_stuck| is_stuck)
        .map_or(Ok(()), |index| Err(format!("shard {index} is stuck")))
}

#[cfg(test)]
mod tests {
    use ringlog_protocol::NodeId;

    use super::*;
    use ringlog_config::Config;
    use ringlog_metadata::records::Record;
    use ringlog_metadata::{Broker, Image};

    #[test]
    fn a_broker_is_ready_only_while_it_is_unfenced_and_has_opened_its_logs() {
        let config = Config::from_settings([("node.id", "1")]).unwrap().broker;
        let result = |fenced, has_opened_logs| {
            let mut image = Image::empty(config.clone());
            image
                .apply(&Record::Broker(Broker { id: NodeId(1), fenced, ..Default::default() }))
                .unwrap();
            let status = QuorumStatus {
                leader: None,
                term: 1,
                is_active_controller: false,
                is_serving: true,
                has_session: true,
                disk: DiskState::Healthy,
                image,
            };
            check_membership(&config, &status, has_opened_logs)
        };
        assert_eq!(result(false, true), Ok(()));
        assert_eq!(result(true, true).unwrap_err(), "the node is fenced");
        assert_eq!(result(false, false).unwrap_err(), "the node is opening its logs");
    }
}
