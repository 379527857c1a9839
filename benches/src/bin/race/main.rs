//! The race: Apache Kafka, Ringlog and a bare loop serve the same pre-encoded requests in turn,
//! each on one core, and the figures become tables and a plot.
//!
//! Imports run one way: `scenario` (what is measured), `stage` (warm-up and rounds), `load` (the
//! requests), `server` (who answers them), `driver` and `machine`. `report` knows only results.

mod driver;
mod load;
mod machine;
mod options;
mod report;
mod scenario;
mod server;
mod stage;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;

use machine::Machine;
use options::{Contender, Options};
use report::results::Results;
use scenario::{Field, Scenario};
use server::Server;
use server::bare::Bare;
use server::broker::{Broker, Setup};
use server::cluster::Cluster;
use stage::Stage;

/// Ringlog's builds in their modes, each baseline before the build that is compared with it.
const BUILDS: [Contender; 4] = [
    Contender::SyncingBaseline,
    Contender::Syncing,
    Contender::CachingBaseline,
    Contender::Caching,
];

fn main() -> Result<()> {
    let options = Options::parse();
    if options.list {
        for Scenario { name, summary, modes, field } in scenario::ALL {
            let modes: Vec<_> = modes.iter().map(|mode| mode.name()).collect();
            println!("{name:21}{:18}{summary}", modes.join(", "));
            field.flags().inspect(|flags| println!("{:39}{flags}", ""));
        }
        return Ok(());
    }
    let scenarios = scenario::select(&options.scenarios)?;
    let machine = Machine::claim(&options.output())?;
    let results = Results::resume(&options.output(), &machine.description, options.shrink)?;
    let stage = Stage {
        options: &options,
        machine,
        results: RefCell::new(results),
        java: RefCell::default(),
        is_baseline: Cell::new(false),
    };

    let outcome = run(&stage, &scenarios);
    report::publish(&stage.results.borrow(), &options)?;
    outcome
}

/// Runs every scenario even if one fails, since a whole race takes minutes.
fn run(stage: &Stage, scenarios: &[&Scenario]) -> Result<()> {
    let start = Instant::now();
    let mut failures = 0;
    let mut attempt = |name: &str, who: &str, run: &mut dyn FnMut() -> Result<()>| {
        eprintln!("[{:3.0} s] {name} on {who}", start.elapsed().as_secs_f64());
        if let Err(error) = run() {
            eprintln!("  FAILED: {error:#}");
            failures += 1;
        }
        stage.results.borrow().save(&stage.options.output())
    };

    let takes_part = |scenario: &Scenario, it| scenario.has(it) && stage.options.includes(it);
    let servers = start_servers(stage, scenarios)?;
    for scenario in scenarios.iter().filter(|it| it.field.is_in_turns()) {
        let entered = servers.iter().map(|it| it.contender()).filter(|&it| scenario.has(it));
        let who = entered.map(Contender::name).collect::<Vec<_>>().join(", ");
        if !who.is_empty() {
            attempt(scenario.name, &who, &mut || scenario.race(stage, &servers))?;
        }
    }
    // Each server ends when it has had these, so Kafka is gone before Ringlog's.
    for server in servers {
        if scenarios.iter().any(|it| matches!(it.field, Field::EachBroker(_))) {
            server.broker().map(Broker::delete_shared_topics).transpose()?;
        }
        for scenario in scenarios.iter().filter(|it| it.has(server.contender())) {
            if let (Field::EachBroker(run), Some(broker)) = (scenario.field, server.broker()) {
                attempt(scenario.name, broker.contender().name(), &mut || run(stage, broker))?;
            }
        }
    }
    for contender in [Contender::Kafka, Contender::Syncing, Contender::Caching] {
        let mut started = None;
        for scenario in scenarios.iter().filter(|it| takes_part(it, contender)) {
            let Field::Clusters(run) = scenario.field else { continue };
            attempt(scenario.name, contender.name(), &mut || match &mut started {
                Some(cluster) => run(stage, cluster),
                None => run(stage, started.insert(start_cluster(stage, contender)?)),
            })?;
        }
    }
    for scenario in scenarios {
        for build in BUILDS.into_iter().filter(|&it| takes_part(scenario, it)) {
            stage.is_baseline.set(build.is_baseline());
            match (scenario.field, build.mode()) {
                (Field::Alone(run), _) => attempt(scenario.name, build.name(), &mut || run(stage))?,
                (Field::EachMode(run), Some(mode)) => {
                    attempt(scenario.name, build.name(), &mut || run(stage, mode))?;
                }
                _ => {}
            }
        }
    }
    anyhow::ensure!(failures == 0, "{failures} of the scenarios failed");
    Ok(())
}

fn start_cluster(stage: &Stage, contender: Contender) -> Result<Cluster> {
    stage.machine.sync()?;
    Cluster::start(&stage.machine, stage.options, contender)
        .with_context(|| format!("starting three nodes of {}", contender.name()))
}

/// The servers that the scenarios share.
fn start_servers(stage: &Stage, scenarios: &[&Scenario]) -> Result<Vec<Box<dyn Server>>> {
    let tls = scenarios.iter().any(|it| matches!(it.field, Field::OverTls(_)));
    let everyone = [Contender::Kafka].into_iter().chain(BUILDS).chain([Contender::Bare]);
    let needed: Vec<_> = everyone
        .filter(|&it| stage.options.includes(it) && scenarios.iter().any(|one| one.shares(it)))
        .collect();
    let start = |&contender: &Contender| {
        let unprofiled = contender == Contender::Caching && needed.contains(&Contender::Syncing);
        start_server(stage, contender, Setup { tls, unprofiled, ..Setup::of(contender) })
    };
    needed.iter().map(start).collect()
}

fn start_server(stage: &Stage, contender: Contender, setup: Setup) -> Result<Box<dyn Server>> {
    stage.machine.sync()?;
    let broker = match contender {
        Contender::Bare => return Ok(Box::new(Bare::start(&stage.machine)?)),
        Contender::Kafka => Broker::kafka(&stage.machine, setup.tls),
        _ => stage.ringlog(setup),
    };
    let broker = broker.with_context(|| format!("starting {}", contender.name()))?;
    eprintln!("{} is process {}, at {}", contender.name(), broker.process.pid(), broker.address());
    Ok(Box::new(broker))
}
