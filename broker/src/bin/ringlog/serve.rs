//! `ringlog serve`: starts a broker, says where it is, and stops it cleanly on a signal.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ringlog::{Broker, Config};
use ringlog_cli::Failure;
use ringlog_config::{BrokerConfig, Listener, host_and_port};
use tracing::{info, warn};

#[derive(clap::Args)]
pub(super) struct Settings {
    /// A Kafka server.properties, unchanged. Without one, the broker listens on localhost:9092 and stores in ./data
    file: Option<PathBuf>,

    /// Give a setting, in place of what FILE says; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("it must be KEY=VALUE, as in num.partitions=8")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Settings {
    pub(super) fn load(self) -> Result<Config, Failure> {
        Ok(match self.file {
            Some(file) => Config::load(file, self.overrides)?,
            None => Config::from_settings(self.overrides)?,
        })
    }
}

pub(super) fn run(settings: Settings) -> Result<ExitCode, Failure> {
    let config = settings.load()?;
    super::logging::start(&config.broker.monitoring);
    config.warnings().iter().for_each(|warning| warn!("{warning}"));

    // Blocked before there are other threads, so that all inherit the mask and only `wait` sees them.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;
    let settings = config.broker.clone();
    let pending =
        SignalFd::with_flags(&stop_signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let broker = Broker::start_unless(config, || matches!(pending.read_signal(), Ok(Some(_))))?;
    drop(pending);
    // The broker is of use even if nobody reads this.
    let _ = io::stdout().write_all(banner(&settings, &broker).as_bytes());

    let signal = stop_signals.wait()?;
    info!("stopping on {signal}");
    broker.stop();
    info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// The listeners come last, since scripts take them as the sign that all is said.
fn banner(config: &BrokerConfig, broker: &Broker) -> String {
    let role = match config.quorum.is_broker() {
        true => format!("shards: {}", config.shards),
        false => "controller only".to_owned(),
    };
    let mut text =
        format!("Ringlog {}, node {}, {role}\n", env!("CARGO_PKG_VERSION"), config.node_id);
    for directory in &config.log_dirs {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.clone());
        text +=
            &format!("Storing in {}\n", directory.to_string_lossy().replace(char::is_control, "?"));
    }
    text.extend(
        broker
            .metrics_address()
            .map(|address| format!("Metrics on {}\n", config.monitoring.url(address))),
    );
    for Listener { name, host, port, advertised_host, advertised_port, .. } in broker.listeners() {
        let bound = host_and_port(if host.is_empty() { "0.0.0.0" } else { host }, *port);
        let advertised = host_and_port(advertised_host, *advertised_port);
        if advertised != bound && config.listeners.iter().any(|served| served.name == *name) {
            text += &format!("Clients of {name} are told to connect to {advertised}\n");
        }
        text += &format!("Listening on {name}://{bound}\n");
    }
    text
}
