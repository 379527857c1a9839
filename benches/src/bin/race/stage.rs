//! How workloads become figures: warm-up, measured rounds in turns, and the record of the results.

use std::cell::{Cell, RefCell};
use std::rc::Weak;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_format::units::significant;
use ringlog_loadgen_engine::rounds::turns;
use ringlog_loadgen_engine::settling::{Settling, Totals, Verdict};
use ringlog_loadgen_model::statistics::{Estimate, Ratio};

use crate::load::Load;
use crate::load::java::Java;
use crate::load::produce::Produce;
use crate::load::shape::{self, SINGLE};
use crate::machine::{Machine, pin_compilers};
use crate::options::{Contender, Options};
use crate::report::results::Results;
use crate::report::table::bracketed_interval;
use crate::server::Server;
use crate::server::broker::{Broker, Setup};
use crate::server::meter::{Meter, let_catch_up};

/// The JVM is still warming while its compilers take more than this share of its CPU time.
const MAX_COMPILER_SHARE: f64 = 0.05;
/// The first test of a warm-up compares the third and fourth round with the second.
const LEAST_WARM_UP_ROUNDS: u64 = 4;

/// What every scenario works with.
pub struct Stage<'a> {
    pub options: &'a Options,
    pub machine: Machine,
    pub results: RefCell<Results>,
    /// The JVM of the application's clients, while any of them is open.
    pub java: RefCell<Weak<Java>>,
    /// Whether a scenario that starts Ringlog for itself gets the build of `--baseline-bin`.
    pub is_baseline: Cell<bool>,
}

/// One side of a comparison.
pub struct Entrant<'a> {
    side: &'a str,
    server: &'a dyn Server,
    workload: Box<dyn Load + 'a>,
    measuring: Measuring,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Measuring {
    Nothing,
    Time,
    TimeAndBytes,
}

impl<'a> Entrant<'a> {
    pub fn new(side: &'a str, server: &'a dyn Server, workload: impl Load + 'a) -> Self {
        Self { side, server, workload: Box::new(workload), measuring: Measuring::Time }
    }

    /// The side of the server's contender.
    pub fn of(server: &'a dyn Server, workload: impl Load + 'a) -> Self {
        Self::new(server.contender().name(), server, workload)
    }

    /// Also counts the bytes that its rounds write to the device.
    pub fn metered(self) -> Self {
        Self { measuring: Measuring::TimeAndBytes, ..self }
    }
}

/// The work done in one round, and what it took.
pub struct Round {
    /// Records, or whatever else the workload counts.
    pub units: u64,
    pub cpu_time: Duration,
    pub wall_time: Duration,
    /// Bytes written to the device for each byte stored, if they were counted.
    pub written: Option<f64>,
}

impl Round {
    pub fn per_cpu_second(&self) -> f64 {
        self.units as f64 / self.cpu_time.as_secs_f64()
    }

    pub fn per_second(&self) -> f64 {
        self.units as f64 / self.wall_time.as_secs_f64()
    }
}

impl Stage<'_> {
    pub fn ringlog(&self, setup: Setup) -> Result<Broker> {
        let baseline = setup.baseline || self.is_baseline.get();
        Broker::ringlog(&self.machine, self.options, Setup { baseline, ..setup })
    }

    /// Warms each entrant up, measures them, keeps the figures, and returns each one's rounds.
    /// They take turns, so that a drift of the machine's speed falls on all.
    pub fn race(&self, name: &str, entrants: &mut [Entrant]) -> Result<Vec<Vec<Round>>> {
        self.race_for(self.options.rounds, self.options.round_time, name, entrants)
    }

    /// [`race`](Self::race), for so many rounds of such a length.
    pub fn race_for(
        &self,
        count: u32,
        time: Duration,
        name: &str,
        entrants: &mut [Entrant],
    ) -> Result<Vec<Vec<Round>>> {
        for Entrant { server, workload, .. } in &mut *entrants {
            self.warm(*server, || {
                Ok(self.round(*server, &mut **workload, false)?.per_cpu_second())
            })?;
        }
        let mut rounds: Vec<_> = entrants.iter().map(|_| Vec::new()).collect();
        for turn in turns(count, entrants.len()) {
            let Entrant { server, workload, measuring, .. } = &mut entrants[turn.target];
            rounds[turn.target].push(self.round_of(time, *server, &mut **workload, *measuring)?);
            // What it does afterwards must not fall into the next one's turn.
            server.let_settle()?;
        }
        entrants.iter_mut().try_for_each(|entrant| entrant.workload.finish())?;
        for (entrant, rounds) in entrants.iter().zip(&rounds) {
            self.record_rounds(name, entrant.side, rounds);
            self.record_written(name, entrant.side, rounds.iter().map(|round| round.written));
            if entrants.len() > 1 {
                self.results.borrow_mut().pair(name, &self.side(entrant.side));
            }
        }
        let figures = |rounds: &[Round]| Vec::from_iter(rounds.iter().map(Round::per_cpu_second));
        if let ([first, second, ..], [before, after, ..]) = (entrants, &rounds[..])
            && let Some(ratio) = Ratio::of_pairs(&figures(before), &figures(after))
        {
            eprintln!("  {name}, {} over {}: {}", second.side, first.side, show(ratio.estimate()));
        }
        Ok(rounds)
    }

    /// Calls `round` once for each measured round.
    pub fn repeat<T>(&self, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.options.rounds).map(|_| round()).collect()
    }

    pub fn round(
        &self,
        server: &dyn Server,
        workload: &mut dyn Load,
        measured: bool,
    ) -> Result<Round> {
        let measuring = if measured { Measuring::Time } else { Measuring::Nothing };
        self.round_of(self.options.round_time, server, workload, measuring)
    }

    fn round_of(
        &self,
        time: Duration,
        server: &dyn Server,
        workload: &mut dyn Load,
        measuring: Measuring,
    ) -> Result<Round> {
        let bytes_to_write = workload.prepare()?;
        let (measured, metered) =
            (measuring != Measuring::Nothing, measuring == Measuring::TimeAndBytes);
        let syncs = server.contender().mode() == Some(Contender::Syncing);
        // Such a round pays for the work that it puts off, and not for what others have left.
        let pays_in_full = metered || measured && syncs;
        if metered {
            let_catch_up(server)?;
        } else if pays_in_full {
            self.machine.sync()?;
        }
        let read_meter = || metered.then(|| Meter::read(&self.machine, server)).transpose();
        let meter_before = read_meter()?;
        if measured {
            self.machine.prime_page_cache(bytes_to_write)?;
            server.let_settle()?;
        }
        let profiler =
            server.nodes().first().filter(|_| measured).and_then(|it| it.profiler.as_ref());
        profiler.map(|profiler| profiler.record(true)).transpose()?;
        let (cpu_before, start) = (workload.cpu_time(server)?, Instant::now());
        let units = workload.run(time)?;
        let wall_time = start.elapsed();
        if pays_in_full {
            let_catch_up(server)?;
        }
        let cpu_time = workload.cpu_time(server)?.saturating_sub(cpu_before);
        profiler.map(|profiler| profiler.record(false)).transpose()?;
        let written = read_meter()?.zip(meter_before).and_then(|(now, then)| now.since(&then));
        workload.conclude()?;
        Ok(Round { units, cpu_time, wall_time, written })
    }

    /// Runs `round`, whose result is better when higher, once; for Kafka, until that result has
    /// settled and the compilers have gone quiet. Meanwhile they borrow the driver's core,
    /// which shortens the wait.
    pub fn warm(&self, server: &dyn Server, mut round: impl FnMut() -> Result<f64>) -> Result<()> {
        if server.contender() != Contender::Kafka {
            return round().map(drop);
        }
        let processes = || server.processes().into_iter();
        let move_compilers = |cpu| processes().try_for_each(|process| pin_compilers(process, cpu));
        let compiler_time = || processes().map(|it| it.compiler_time()).sum::<Result<Duration>>();
        move_compilers(self.machine.driver_cpu)?;
        self.warm_request_path(server)?;
        let limit = self.options.warm_up * server.nodes().len().max(1) as u32;
        // Its time is counted in rounds, and a round's cost stands for a latency.
        let mut settling = Settling::new(Duration::from_secs(LEAST_WARM_UP_ROUNDS), true);
        let (start, mut totals, mut verdict, mut is_cold) =
            (Instant::now(), Totals::default(), None, true);
        while is_cold && start.elapsed() < limit {
            let (cpu_before, compiler_before) = (server.cpu_time()?, compiler_time()?);
            totals.log_latency -= round()?.ln();
            totals.timed += 1;
            totals.time = Duration::from_secs(totals.timed);
            if totals.time >= settling.next_reading() {
                verdict = settling.read(totals);
            }
            let compiling = compiler_time()?.saturating_sub(compiler_before);
            let share = compiling.div_duration_f64(server.cpu_time()? - cpu_before);
            is_cold = verdict != Some(Verdict::Settled) || share >= MAX_COMPILER_SHARE;
        }
        let state = if is_cold { "STILL WARMING" } else { "warm" };
        eprintln!("  the JVM is {state} after {:.0} s", start.elapsed().as_secs_f64());
        self.results.borrow_mut().jvm_is_cold = is_cold;
        move_compilers(self.machine.broker_cpu)
    }

    /// The JVM compiles what it has run often, and bulk workloads make few requests. So whichever
    /// scenario comes first, Kafka has served a great many small ones before it.
    fn warm_request_path(&self, kafka: &dyn Server) -> Result<()> {
        let is_cold = || anyhow::Ok(kafka.cpu_time()? < self.options.warm_up * 2);
        let mut small_requests = Produce::new(kafka, &shape::of(&[SINGLE])?);
        while is_cold()? {
            self.round(kafka, &mut small_requests, false)?;
        }
        small_requests.finish()
    }

    /// Keeps a throughput both per CPU-second and per second.
    pub fn record_rounds(&self, name: &str, side: &str, rounds: &[Round]) {
        let side = &self.side(side);
        let per_cpu_second: Vec<_> = rounds.iter().map(Round::per_cpu_second).collect();
        let per_second: Vec<_> = rounds.iter().map(Round::per_second).collect();
        let [by_cpu, by_wall] = [&per_cpu_second, &per_second].map(|rounds| Estimate::of(rounds));
        eprintln!(
            "  {name}, {side}: {} per CPU-second; {} per second, {:.0}% busy",
            show(by_cpu),
            significant(by_wall.value),
            100.0 * by_wall.value / by_cpu.value,
        );
        let mut results = self.results.borrow_mut();
        results.insert(name, side, per_cpu_second);
        results.insert(&format!("{name}.wall"), side, per_second);
    }

    /// Keeps the bytes written for each byte stored, if every round has counted them.
    pub fn record_written(
        &self,
        name: &str,
        side: &str,
        rounds: impl IntoIterator<Item = Option<f64>>,
    ) {
        if let Some(rounds) = rounds.into_iter().collect() {
            self.record(&format!("{name}.written"), side, rounds);
        }
    }

    /// Keeps any other figure, given its value in each round.
    pub fn record(&self, name: &str, side: &str, rounds: Vec<f64>) {
        let side = &self.side(side);
        eprintln!("  {name}, {side}: {}", show(Estimate::of(&rounds)));
        self.results.borrow_mut().insert(name, side, rounds);
    }

    /// Keeps the baseline's figures apart from Ringlog's.
    fn side(&self, side: &str) -> String {
        if self.is_baseline.get() { format!("{side} (baseline)") } else { side.to_owned() }
    }
}

fn show(estimate: Estimate) -> String {
    significant(estimate.value) + &bracketed_interval(estimate)
}
