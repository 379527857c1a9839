//! What a reader must know before trusting the figures of a run, above all whether they describe the
//! broker or the generator.

use ringlog_format::units::{self, count};

use ringlog_loadgen_model::result::Run;

/// A thread this busy can no longer be trusted to send on time or to notice answers at once.
const SATURATED_LOAD: f64 = 0.9;
/// The generator's own p99 delay matters once it is this long, and half of the p99 that it reports.
const NOTICEABLE_DELAY_US: f64 = 1_000.0;

pub fn add(run: &mut Run) {
    let load = run.generator.thread_load.iter().copied().fold(0.0, f64::max);
    let saturation = (load >= SATURATED_LOAD).then(|| {
        format!("one of its threads was busy or waiting for a CPU {:.0}% of the time", load * 100.0)
    });
    let delay_us = run.latency.generator_delay.p99_us;
    let lateness = (delay_us >= NOTICEABLE_DELAY_US.max(run.latency.ack.p99_us / 2.0)).then(|| {
        format!(
            "it sent 1% of the records {} or more late, with nothing holding it back",
            units::microseconds(delay_us)
        )
    });
    // Batches grow as time gets short, so a busy thread that keeps its schedule still has reserves.
    let has_kept_up = run.workload.mean_rate().is_some()
        && !run.producers_fell_behind()
        && !run.consumers_fell_behind();
    if let Some(sign) = lateness.or(saturation.clone().filter(|_| !has_kept_up)) {
        run.generator.was_the_limit = true;
        run.warnings.push(format!(
            "The generator, not the broker, was the limit: {sign}. Give it more clients and threads \
             on idle CPUs, or more machines with --worker."
        ));
    } else if let Some(sign) = saturation {
        run.warnings
            .push(format!("The generator kept up, but {sign}, which adds to the latencies."));
    }
    run.warnings.extend(about_the_load(run));
}

fn about_the_load(run: &Run) -> Vec<String> {
    let Run { sends, check, workload, .. } = run;
    let mut warnings = Vec::new();
    if run.interrupted {
        warnings.push(match run.measured_seconds {
            0.0 => "Interrupted during the warm-up, so nothing was measured.".to_owned(),
            seconds => format!("Interrupted: the figures cover {} s.", units::figure(seconds)),
        });
    }
    let reached = run.throughput.produced_records_per_second;
    if let Some(rate) = run.offered_per_second().filter(|_| run.producers_fell_behind()) {
        warnings.push(format!(
            "Only {} of the {} records a second asked for were acknowledged.",
            units::figure(reached),
            units::figure(rate)
        ));
    }
    if run.consumers_fell_behind() && workload.backlog == 0 {
        warnings.push(format!(
            "The consumers fell behind, reading {} of {} records a second. End-to-end latency \
             includes their lag, and would grow in a longer run.",
            units::figure(run.read_per_second()),
            units::figure(reached)
        ));
    }
    if workload.subscriptions() > 0
        && workload.consumers > workload.partitions * workload.topics_per_set()
    {
        warnings.push(format!(
            "Only {} of the {} consumers that share a topic had a partition to read.",
            count(workload.partitions.into()),
            count(workload.consumers.into())
        ));
    }
    if workload.topics_per_set() > 1 {
        warnings.push(format!(
            "Each client served up to {} topics, so the broker saw {} clients.",
            count(workload.topics_per_set().into()),
            count(workload.clients())
        ));
    }
    if let Some(wanted) = workload.count.filter(|_| !workload.only_consumes() && !run.interrupted)
        && let sent = run.latency.ack.count + run.latency.failed.count
        && sent < wanted
    {
        warnings.push(format!("Only {} of {} records were sent.", count(sent), count(wanted)));
    }
    if sends.unsent > 0 {
        warnings.push(format!("{} records were due but never sent. They are in no histogram, so the true latency is higher.", count(sends.unsent)));
    }
    if let Some(error) = &sends.first_error {
        warnings.push(format!(
            "{} sends failed and {} timed out. The first error: {error}.",
            count(sends.failed),
            count(sends.timed_out)
        ));
    }
    if check.expired > 0 {
        warnings.push(format!(
            "Retention removed {} records before the consumers reached them.",
            count(check.expired)
        ));
    }
    if workload.backlog > 0 && run.backlog.is_none_or(|backlog| backlog.drain_seconds.is_none()) {
        warnings.push("The run ended before its backlog was built and drained.".to_owned());
    }
    warnings
}
