//! Rewrites the generated parts of docs/reference/performance.md. Each lies between `<!-- race:NAME -->` and
//! `<!-- /race -->`; everything else on the page, and any row without new figures, stays as it is.

use anyhow::{Context, Result};

use super::grid::GRIDS;
use super::results::{Figure, Results};
use super::sheets::{self, Sheet};
use super::table::Line;

const END_MARKER: &str = "<!-- /race -->";

pub fn update(page: &str, results: &Results, is_new: &dyn Fn(&Figure) -> bool) -> Result<String> {
    let mut page = page.to_owned();
    replace(&mut page, "machine", |_| format!("Measured on {}.\n", results.machine))?;
    for sheet in sheets::all(results).filter(|it| it.lines.iter().any(|line| line.has(is_new))) {
        replace(&mut page, sheet.marker, |old| merge(old, &sheet, is_new))?;
    }
    for grid in GRIDS {
        if let Some(table) = grid.text(results, is_new) {
            replace(&mut page, grid.scenario, |_| table)?;
        }
    }
    Ok(page)
}

/// Under another header the old figures would mean something else, such as another of Ringlog's
/// modes. So such a table is replaced whole or not at all.
fn merge(old: &str, sheet: &Sheet, is_new: &dyn Fn(&Figure) -> bool) -> String {
    let is_due = |line: &Line| line.is_complete && line.has(is_new);
    let old = old.trim().to_owned() + "\n";
    let is_empty = !old.starts_with('|');
    if !is_empty && !old.starts_with(&sheet.header) && !sheet.lines.iter().all(is_due) {
        return old;
    }
    let lines = sheet.lines.iter().map(|line| {
        let start = format!("| {} |", line.label);
        match old.lines().find(|kept| kept.starts_with(&start)) {
            Some(kept) if !is_due(line) => format!("{kept}\n"),
            _ => line.to_text(),
        }
    });
    sheet.header.clone() + &lines.collect::<String>()
}

fn replace(page: &mut String, name: &str, rewrite: impl FnOnce(&str) -> String) -> Result<()> {
    let marker = format!("<!-- race:{name} -->");
    let start = page.find(&marker).with_context(|| format!("{marker} is missing"))? + marker.len();
    let length = page[start..].find(END_MARKER).with_context(|| format!("{marker} has no end"))?;
    let new = rewrite(&page[start..start + length]);
    page.replace_range(start..start + length, &format!("\n\n{new}\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = include_str!("../../../../../docs/reference/performance.md");

    fn update(page: &str, results: &Results) -> Result<String> {
        super::update(page, results, &|figure| figure.run == results.run)
    }

    fn results(name: &str, kafka: f64, ringlog: f64) -> Results {
        let mut results = Results::default();
        results.insert(name, "kafka", vec![kafka]);
        results.insert(name, "caching", vec![ringlog]);
        results
    }

    #[test]
    fn a_partial_run_rewrites_its_rows_and_keeps_the_others() {
        let page = update(PAGE, &results("produce-single", 1000.0, 6000.0)).unwrap();
        let page = update(&page, &results("latency.p99", 3.0, 1.5)).unwrap();
        assert!(page.contains("per request | 1,000 | 6,000 | **6.00** | ≥ 5, met |"));
        assert!(page.contains("better | Ringlog caching | 1.50 | **2.00** | ≥ 3, **missed** |"));
        assert_eq!(page.lines().count(), PAGE.lines().count());
    }

    #[test]
    fn a_ratio_has_an_interval_that_is_narrower_if_the_rounds_took_turns() {
        let mut results = Results::default();
        results.insert("produce-single", "kafka", vec![100.0, 400.0]);
        results.insert("produce-single", "caching", vec![600.0, 2400.0]);
        assert!(update(PAGE, &results).unwrap().contains("| 200 | 1,200 | **6.00** (0.0"));
        ["kafka", "caching"].into_iter().for_each(|side| results.pair("produce-single", side));
        assert!(update(PAGE, &results).unwrap().contains("| **6.00** (6.00 to 6.00) |"));
    }

    #[test]
    fn figures_of_earlier_runs_change_no_table() {
        let mut results = results("produce-single", 1000.0, 6000.0);
        results.insert("scaling-keyed.cost", "4", vec![9.0]);
        results.run += 1;
        let page = update(PAGE, &results).unwrap();
        let is_in_table = |line: &&str| line.starts_with('|');
        assert!(page.lines().filter(is_in_table).eq(PAGE.lines().filter(is_in_table)));
    }

    #[test]
    fn a_table_of_one_mode_takes_figures_of_the_other_only_for_all_its_rows() {
        let old = "| Less is better | Kafka | Ringlog caching |\n|---|--:|--:|\n| Any | 1 | 2 |\n";
        let mut results = Results::default();
        for name in ["latency.p50", "latency.p99", "latency.p99.9", "memory"] {
            results.insert(name, "kafka", vec![2.0]);
            results.insert(name, "syncing", vec![1.0]);
            let sheet = sheets::all(&results).find(|sheet| sheet.marker == "latency").unwrap();
            assert_eq!(merge(old, &sheet, &|_| true) == old, name != "memory");
        }
    }

    #[test]
    fn a_scaling_table_shows_its_latest_run_and_judges_sixteen_shards() {
        let mut results = Results::default();
        results.insert("scaling-keyed.cost", "4", vec![9.0]);
        results.run += 1;
        for (side, cost) in [("16", 1.5), ("2", 1.1), ("16 (baseline)", 2.0)] {
            results.insert("scaling-keyed.cost", side, vec![cost]);
        }
        let page = update(PAGE, &results).unwrap();
        assert!(page.contains("against one shard | 1.10 | 1.50 | ≤ 1.25, **missed** |"));
        assert!(page.contains("| Wakes, per record | – | – |"));
    }

    #[test]
    fn a_ratio_across_runs_is_marked() {
        let mut results = results("produce-single", 1000.0, 6000.0);
        results.run += 1;
        results.insert("produce-single", "caching", vec![7000.0]);
        assert!(update(PAGE, &results).unwrap().contains("| 1,000 | 7,000 | **7.00**† |"));
    }
}
