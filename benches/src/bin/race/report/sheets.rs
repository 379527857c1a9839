//! Every table with fixed lines, filled in from the results.

use super::modes::MODES;
use super::results::Results;
use super::rows::TABLES;
use super::table::Line;

pub struct Sheet<'a> {
    pub marker: &'static str,
    pub header: String,
    pub lines: Vec<Line<'a>>,
}

pub fn all(results: &Results) -> impl Iterator<Item = Sheet<'_>> {
    let sheet = |marker, header, lines| Sheet { marker, header, lines };
    let modes = MODES.iter().map(move |it| sheet(it.marker, it.header(), it.lines(results)));
    modes.chain(TABLES.iter().map(move |it| sheet(it.marker, it.header(), it.lines(results))))
}
