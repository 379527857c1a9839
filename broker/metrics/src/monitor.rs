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
use super::pulse::{Pulse, STUCK_AFTER};
use super::survey::Survey;
use super::{catalog as metric, host, scrape};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Monitor {
    config: Arc<BrokerConfig>,
    controller: ControllerHandle,
    directories: Vec<PathBuf>,
    started_ms: i64,
    /// Set once the shards have opened their logs, and the listeners accept.
    pulse: OnceLock<Pulse>,
    is_stopping: AtomicBool,
}

/// Why not, in words for whoever probes.
pub(super) type Verdict = Result<(), String>;

impl Monitor {
    pub fn new(config: Arc<BrokerConfig>, dirs: &DataDirs, controller: ControllerHandle) -> Self {
        Self {
            config,
            controller,
            directories: dirs.paths().map(PathBuf::from).collect(),
            started_ms: now_ms(),
            pulse: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub(super) fn tls(&self) -> Option<&ServerTls> {
        self.config.monitoring.tls.as_ref().map(|tls| &tls.server)
    }

    pub fn watch(&self, collectors: Vec<Mailbox<Collector>>) {
        self.pulse.get_or_init(|| Pulse::new(collectors));
    }

    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Fails only if the node is stuck, and so never while logs are being opened or closed. A full disk is only
    /// remarked on, since the node must run to be emptied.
    pub(super) fn health(&self) -> Result<Option<String>, String> {
        let verdict = self.status().and_then(|standing| {
            check_disk(&standing).and_then(|()| check_shards(&self.stuck()))?;
            Ok((standing.disk != DiskState::Sound).then(|| format!("the disk {}", standing.disk)))
        });
        verdict.or_else(|cause| if self.is_stopping.load(Relaxed) { Ok(None) } else { Err(cause) })
    }

    pub(super) fn readiness(&self) -> Verdict {
        self.check_ready(&self.status(), &self.stuck())
    }

    pub(super) fn scrape(&self) -> String {
        let mut page = Page::new(self.config.monitoring.max_series);
        let (standing, stuck) = (self.status(), self.stuck());
        page.add(metric::READY, [], self.check_ready(&standing, &stuck).is_ok());
        if let Ok(standing) = &standing {
            scrape::add_standing(&mut page, self.config.node_id, standing);
        }
        for (index, &is_stuck) in stuck.iter().enumerate() {
            page.add(metric::SHARD_STUCK, [&label(index)], is_stuck);
        }
        let shards = self.pulse().filter(|_| !stuck.contains(&true));
        if let Some(survey) = shards.and_then(|shards| Survey::take(&shards.mailboxes)) {
            scrape::add_survey(&mut page, &survey);
        }
        scrape::add_incidents(&mut page);
        self.directories.iter().for_each(|path| host::add_directory(&mut page, path));
        host::add_certificates(&mut page, &self.config);
        host::add_process(&mut page);
        page.add(metric::PROCESS_START, [], self.started_ms as f64 / 1e3);
        page.into_text()
    }

    fn pulse(&self) -> Option<&Pulse> {
        self.pulse.get().filter(|_| !self.is_stopping.load(Relaxed))
    }

    fn stuck(&self) -> Vec<bool> {
        self.pulse().map(Pulse::stuck).unwrap_or_default()
    }

    fn status(&self) -> Result<QuorumStatus, String> {
        let deadline = Instant::now() + STUCK_AFTER;
        while !self.is_stopping.load(Relaxed) {
            match self.controller.status().recv_deadline(deadline) {
                Ok(standing) => return Ok(standing),
                // Its queue is full, which a thread that is only busy soon mends.
                Err(_) if Instant::now() < deadline => thread::sleep(RETRY_PAUSE),
                Err(_) => return Err("the metadata quorum's thread is stuck".to_owned()),
            }
        }
        Err("the node is stopping".to_owned())
    }

    fn check_ready(&self, standing: &Result<QuorumStatus, String>, stuck: &[bool]) -> Verdict {
        check_disk(standing.as_ref()?)?;
        check_place(&self.config, standing.as_ref()?, self.pulse.get().is_some())?;
        check_shards(stuck)
    }
}

fn check_place(config: &BrokerConfig, standing: &QuorumStatus, has_opened_logs: bool) -> Verdict {
    let cause = if !standing.is_serving {
        "the node has not joined its cluster"
    } else if !config.quorum.is_broker() {
        // A broker's session outlasts an election. A controller has none.
        return standing.leader.map(drop).ok_or_else(|| "there is no active controller".to_owned());
    } else if !has_opened_logs {
        "the node is opening its logs"
    } else if !standing.image.is_active(config.node_id) {
        "the node is fenced"
    } else if !standing.has_session {
        "no controller has answered the node for broker.session.timeout.ms"
    } else {
        return Ok(());
    };
    Err(cause.to_owned())
}

fn check_disk(QuorumStatus { disk, .. }: &QuorumStatus) -> Verdict {
    if disk.stops_service() { Err(format!("the disk {disk}")) } else { Ok(()) }
}

fn check_shards(stuck: &[bool]) -> Verdict {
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
        let verdict = |fenced, has_opened_logs| {
            let mut image = Image::empty(config.clone());
            image
                .apply(&Record::Broker(Broker { id: NodeId(1), fenced, ..Default::default() }))
                .unwrap();
            let standing = QuorumStatus {
                leader: None,
                term: 1,
                is_active_controller: false,
                is_serving: true,
                has_session: true,
                disk: DiskState::Sound,
                image,
            };
            check_place(&config, &standing, has_opened_logs)
        };
        assert_eq!(verdict(false, true), Ok(()));
        assert_eq!(verdict(true, true).unwrap_err(), "the node is fenced");
        assert_eq!(verdict(false, false).unwrap_err(), "the node is opening its logs");
    }
}
