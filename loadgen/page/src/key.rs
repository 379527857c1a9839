//! The key to all of a page's charts, with just the styles that they use.

use std::collections::BTreeSet;

use crate::chart::Chart;
use crate::style::legend_item;

/// `result_names` are in the order of their colours.
pub fn key(charts: &[&Chart], result_names: &[&str]) -> String {
    let lines = || charts.iter().flat_map(|chart| chart.lines());
    let dots = charts.iter().flat_map(|chart| chart.dots()).map(|dot| dot.colour);
    let colours: BTreeSet<_> = lines().map(|line| line.colour).chain(dots).collect();
    if colours.is_empty() {
        return String::new();
    }
    let colours: String = colours
        .iter()
        .map(|it| legend_item(&format!("dot {}", it.class()), it.meaning(result_names)))
        .collect();
    let mut strokes: String = BTreeSet::from_iter(lines().map(|line| line.stroke))
        .iter()
        .map(|it| legend_item(&format!("line {}", it.class()), it.meaning()))
        .collect();
    if lines().flat_map(|line| &line.points).any(|it| it.y.is_some_and(|y| y.interval.is_some())) {
        strokes +=
            &legend_item("band", "95% interval of the rounds' mean, cut off where very wide");
    }
    let time = match charts.iter().any(|chart| chart.x.is_time() && !chart.is_empty()) {
        true => "<b>Time</b><p>counts from the end of the warm-up, which is not drawn.</p>",
        false => "",
    };
    format!(
        r#"<div class="key" role="note" aria-label="Key to the charts"><b>Colour</b><ul class="legend">{colours}</ul><b>Stroke</b><ul class="legend">{strokes}</ul>{time}
<b class="help">Explore</b><p class="help">Point at a chart or tap it for values, and drag across it to zoom. With a keyboard: the arrows, + and −, and Esc to zoom out.</p></div>
"#
    )
}
