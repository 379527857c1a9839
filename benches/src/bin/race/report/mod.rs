//! Everything that the race writes: tables on the terminal, files beside the results, and the
//! generated parts of the manual.

mod grid;
pub mod modes;
mod page;
mod plot;
pub mod results;
mod rows;
mod sheets;
pub mod table;

use std::fs;

use anyhow::{Context, Result};

use crate::options::{Options, repository};
use results::{Figure, Results};

pub fn publish(results: &Results, options: &Options) -> Result<()> {
    let is_new = |figure: &Figure| options.report_only || figure.run == results.run;
    println!("\n{}", markdown(results, is_new));
    let output = options.output();
    fs::write(output.join("results.md"), markdown(results, |_| true))?;
    fs::write(output.join("race.svg"), plot::draw(results))?;
    eprintln!("results.json, results.md and race.svg are in {}", output.display());

    if options.update_docs {
        let path = repository().join("docs/reference/performance.md");
        let page = page::update(&fs::read_to_string(&path)?, results, &is_new);
        fs::write(&path, page.with_context(|| format!("updating {}", path.display()))?)?;
        if plot::is_due(results, is_new) {
            fs::write(path.with_file_name("race.svg"), plot::draw(results))?;
        } else {
            eprintln!(
                "docs/reference/race.svg is unchanged, since some of its figures are missing, or none is new"
            );
        }
    }
    Ok(())
}

/// The tables, cut down to the rows that have a `wanted` figure.
fn markdown(results: &Results, wanted: impl Fn(&Figure) -> bool) -> String {
    let mut text = format!("Measured on {}.\n", results.machine);
    if results.shrink > 1 {
        text += &format!("A trial: sizes and counts are 1/{} of those named.\n", results.shrink);
    }
    for sheet in sheets::all(results) {
        let lines: String = (sheet.lines.iter())
            .filter(|line| line.has(&wanted))
            .map(table::Line::to_text)
            .collect();
        if !lines.is_empty() {
            text += &format!("\n{}{lines}", sheet.header);
        }
    }
    for table in grid::GRIDS.iter().filter_map(|grid| grid.text(results, &wanted)) {
        text += &format!("\n{table}");
    }
    for note in table::footnotes(&text) {
        text += &format!("\n{note}\n");
    }
    text
}
