//! The few figures that a reader wants first, each with its interval if there were rounds.

use ringlog_format::units;
use ringlog_loadgen_model::result::{Run, Sweep};
use ringlog_loadgen_model::statistics::Estimate;
use ringlog_loadgen_report::cells::whole;

use crate::markup::escape;
use crate::plots::{Named, Side};
use crate::style::Colour;

/// For one run, a tile for each figure. For several, a tile for each run, in its colour.
pub fn of_runs(runs: &[Named<Run>]) -> String {
    if let [Named { result: run, .. }] = runs {
        let latencies = [Side::Ack, Side::EndToEnd].map(|side| latency(run, side));
        return row([produced(run), consumed(run)].into_iter().chain(latencies).chain([cpu(run)]));
    }
    let side = Side::common(runs.iter().map(|run| run.result));
    row(runs.iter().map(|named| {
        let run = named.result;
        let figures = [produced(run).or_else(|| consumed(run)), latency(run, side), cpu(run)];
        Some(format!(
            r#"<div class="result {}"><h3>{}</h3><div class="figures">{}</div></div>"#,
            named.colour(Colour::Reference).class(),
            escape(&named.name("")),
            figures.into_iter().flatten().collect::<String>(),
        ))
    }))
}

/// What each search for the highest rate found.
pub fn of_sweeps(sweeps: &[Named<Sweep>]) -> String {
    row(sweeps.iter().map(|sweep| {
        let search = sweep.result.target.as_ref()?;
        let name =
            format!("Highest rate that held a p99 of {}", units::microseconds(search.p99_us));
        let found = search.highest_rate.map(|_| search.estimate());
        tile(&sweep.name(&name), found, per_second, None)
    }))
}

fn row(tiles: impl Iterator<Item = Option<String>>) -> String {
    match tiles.flatten().collect::<String>() {
        none if none.is_empty() => none,
        tiles => format!("<div class=\"tiles\">{tiles}</div>\n"),
    }
}

fn tile(
    name: &str,
    estimate: Option<Estimate>,
    format: fn(f64) -> String,
    detail: Option<String>,
) -> Option<String> {
    let Estimate { value, interval } = estimate?;
    let interval = interval.map(|ends| match ends.map(format) {
        [low, high] if low == high => "in every round".to_owned(),
        [low, high] => format!("95%: {low} to {high}"),
    });
    Some(format!(
        "<div><span>{}</span><b>{}</b>{}<span>{}</span></div>",
        escape(name),
        format(value),
        interval.map(|it| format!("<span class=\"interval\">{it}</span>")).unwrap_or_default(),
        detail.unwrap_or_default(),
    ))
}

fn per_second(value: f64) -> String {
    whole(value) + "/s"
}

fn rate(run: &Run, name: &str, records_and_bytes: fn(&Run) -> [f64; 2]) -> Option<String> {
    let [records, bytes] = [0, 1].map(|index| {
        run.estimate(|it| (it.measured_seconds > 0.0).then(|| records_and_bytes(it)[index]))
    });
    tile(name, records, per_second, bytes.map(|it| units::size(it.value) + "/s"))
}

fn produced(run: &Run) -> Option<String> {
    rate(run, "Produced", |Run { throughput: it, .. }| {
        [it.produced_records_per_second, it.produced_bytes_per_second]
    })
    .filter(|_| run.workload.producers > 0)
}

fn consumed(run: &Run) -> Option<String> {
    rate(run, "Consumed", |Run { throughput: it, .. }| {
        [it.consumed_records_per_second, it.consumed_bytes_per_second]
    })
    .filter(|_| !run.subscriptions.is_empty())
}

fn latency(run: &Run, side: Side) -> Option<String> {
    let at = |percentile| run.estimate(|round| side.latency(round).percentile_us(percentile));
    let [p50, p999] = [at("p50")?, at("p99.9")?].map(|it| units::microseconds(it.value));
    let detail = format!("<small>p50 {p50}</small> <small>p99.9 {p999}</small>");
    tile(&format!("{} p99", side.title()), at("p99"), units::microseconds, Some(detail))
}

fn cpu(run: &Run) -> Option<String> {
    let share = run.estimate(|it| Some(it.usage.as_ref()?.cpu_seconds? / it.measured_seconds));
    let detail = share.map(|it| format!("using {} of a core", units::percent(it.value)));
    tile("Records per CPU-second", run.estimate(Run::records_per_cpu_second), whole, detail)
}
