//! A chart's card: its title, its plot, its legend, and the data for the script.

use ringlog_format::units;

use super::content::{Cell, Chart, Dot, Marks, Width};
use super::{readings, svg};
use crate::markup::escape;
use crate::style::{SHADES, legend_item};

/// A `<figure>`, or nothing if the chart is empty.
pub fn figure(chart: &Chart) -> String {
    if chart.is_empty() {
        return String::new();
    }
    let axes = chart.fit();
    let width = match chart.width {
        Width::Full => "full",
        Width::Half => "half",
        Width::Third => "third",
    };
    let has_two_lines = axes[0].ticks().iter().any(|(_, label)| label.contains('\n'));
    format!(
        r#"<figure class="{width}"><figcaption><h3>{}</h3><p>{}</p></figcaption>
<div class="plot{}">{}</div>
<p class="axis-title">{}</p><ul class="legend">{}</ul>
<script type="application/json">{}</script></figure>
"#,
        escape(&chart.title),
        escape(&chart.caption),
        if has_two_lines { " two-lines" } else { "" },
        svg::svg(chart, &axes),
        escape(&chart.x.title),
        legend(chart),
        readings::json(chart, &axes),
    )
}

/// Names that are drawn alike share an item.
fn legend(chart: &Chart) -> String {
    let mut named: Vec<(String, String)> = match &chart.marks {
        Marks::Lines(lines) => lines.iter().map(|it| (it.classes(), it.name.clone())).collect(),
        Marks::Dots(dots) => {
            let mut kinds: Vec<_> = dots.iter().map(|dot| (dot.colour, &dot.kind)).collect();
            kinds.sort();
            kinds.into_iter().map(|(colour, kind)| (Dot::classes(colour), kind.clone())).collect()
        }
        Marks::Cells(_) => {
            let name = |shade| match shade {
                0 => "any".to_owned(),
                _ => format!("≥{}", units::percent(SHADES[shade])),
            };
            (0..SHADES.len()).map(|shade| (Cell::classes(shade), name(shade))).collect()
        }
    };
    named.extend(chart.spans.iter().map(|it| (it.classes(), it.event.meaning().to_owned())));
    named.dedup();
    let item = |alike: &[(String, String)]| {
        let names: Vec<_> = alike.iter().map(|(_, name)| name.as_str()).collect();
        legend_item(&alike[0].0, &names.join(", "))
    };
    named.chunk_by(|a, b| a.0 == b.0).map(item).collect()
}
