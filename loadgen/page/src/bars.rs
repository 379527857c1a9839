//! Pairs of bars as an SVG file of its own, for a README. Each pair has its own scale, from zero.

use ringlog_loadgen_model::statistics::Estimate;

use crate::markup::escape;

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 28.0;
const RIGHT: f64 = WIDTH - MARGIN;
const BARS_LEFT: f64 = 270.0;
const BARS_WIDTH: f64 = 380.0;
const BAR_HEIGHT: f64 = 14.0;
const LINE_HEIGHT: f64 = 18.0;
const SECTION_HEIGHT: f64 = 40.0;
const ROW_HEIGHT: f64 = 42.0;
/// An SVG cannot measure its text, so widths are guessed from that of an average character.
const CHARACTER_WIDTH: f64 = 6.8;
/// Few rounds give intervals so wide that the bars would vanish. A whisker that reaches further
/// than this many times the longer bar is cut off, and ends in an arrow.
const MAX_WHISKER_REACH: f64 = 1.5;

const STYLE: &str = "text{font:13px system-ui,'Segoe UI',Helvetica,Arial,sans-serif;fill:#1f2933}\
.card{fill:#fff;stroke:#d9dee4}.title{font-size:20px;font-weight:700}\
.section{font-size:14px;font-weight:700}.note{font-size:12px;fill:#66727f}.end{text-anchor:end}\
.ratio{font-size:17px;font-weight:700}.rule{stroke:#d9dee4}\
.first{fill:#e8590c}.second{fill:#aab4bf}.whisker{fill:none;stroke:#1f2933}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.card{fill:#0d1117;stroke:#30363d}\
.note{fill:#9aa6b2}.rule{stroke:#30363d}.first{fill:#ff8a3d}.second{fill:#5c6773}\
.whisker{stroke:#e6edf3}}";

/// Of each pair, the first bar is above and in colour, and the second below and grey.
#[derive(Clone, Debug, Default)]
pub struct Plot {
    pub title: String,
    /// What the two bars of each pair stand for.
    pub names: [String; 2],
    /// Paragraphs under the title. The first stands out.
    pub notes: Vec<String>,
    pub sections: Vec<Section>,
    pub footnotes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Section {
    pub title: String,
    /// Such as `longer is better`.
    pub hint: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub label: String,
    pub bars: [Bar; 2],
    /// Shown large at the right, such as `2.4×`.
    pub ratio: String,
    /// Shown small under the ratio, such as its interval. It may be empty.
    pub ratio_note: String,
}

#[derive(Clone, Debug)]
pub struct Bar {
    /// Its interval, if it has one, is drawn as a whisker.
    pub estimate: Estimate,
    /// The value as it is written beside the bar.
    pub text: String,
}

impl Plot {
    pub fn to_svg(&self) -> String {
        let mut parts = text("title", MARGIN, 42.0, &self.title) + &self.legend();
        let mut y = 44.0;
        for (index, note) in self.notes.iter().enumerate() {
            parts += &paragraph(if index == 0 { "" } else { "note" }, &mut y, note);
        }
        y += 10.0;
        for section in self.sections.iter().filter(|section| !section.rows.is_empty()) {
            y += SECTION_HEIGHT;
            parts += &text("section", MARGIN, y - 12.0, &section.title);
            parts += &text("note end", RIGHT, y - 12.0, &section.hint);
            parts += &format!("<path class=\"rule\" d=\"M{MARGIN} {}H{RIGHT}\"/>\n", y - 4.0);
            for row in &section.rows {
                parts += &row.draw(y);
                y += ROW_HEIGHT;
            }
        }
        for note in &self.footnotes {
            parts += &paragraph("note", &mut y, note);
        }
        let height = y + MARGIN / 2.0;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{}</title>
<style>{STYLE}</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="8"/>
{parts}</svg>
"#,
            escape(&self.title),
            WIDTH - 1.0,
            height - 1.0,
        )
    }

    fn legend(&self) -> String {
        let (mut parts, mut x) = (String::new(), RIGHT);
        for (class, name) in CLASSES.iter().zip(&self.names).rev() {
            x -= name.chars().count() as f64 * CHARACTER_WIDTH + 20.0;
            parts += &(rectangle(class, x, 30.0, BAR_HEIGHT) + &text("", x + 20.0, 42.0, name));
            x -= 24.0;
        }
        parts
    }
}

const CLASSES: [&str; 2] = ["first", "second"];

impl Row {
    fn draw(&self, y: f64) -> String {
        let [first, second] = self.bars.each_ref().map(|bar| bar.estimate);
        let reach = |it: Estimate| it.interval.map_or(it.value, |[_, high]| high);
        let most =
            reach(first).max(reach(second)).min(first.value.max(second.value) * MAX_WHISKER_REACH);
        let length = |value: f64| match value / most {
            share if share > 0.0 => share.min(1.0) * BARS_WIDTH,
            _ => 0.0,
        };
        let mut parts = text("", MARGIN, y + 26.0, &self.label);
        for ((class, bar), top) in CLASSES.iter().zip(&self.bars).zip([y + 6.0, y + 22.0]) {
            parts += &rectangle(class, BARS_LEFT, top, length(bar.estimate.value));
            let end = BARS_LEFT + length(reach(bar.estimate));
            if let Some([low, high]) = bar.estimate.interval {
                let (start, middle) = (BARS_LEFT + length(low), top + BAR_HEIGHT / 2.0);
                let tip = if high > most { "m-4 -3l4 3l-4 3" } else { "m0 -3v6" };
                parts += &format!(
                    "<path class=\"whisker\" d=\"M{start:.1} {middle}m0 -3v6m0 -3H{end:.1}{tip}\"/>\n"
                );
            }
            parts += &text("note", end + 6.0, top + 11.5, &bar.text);
        }
        let baseline = if self.ratio_note.is_empty() { 27.0 } else { 21.0 };
        parts += &text("ratio end", RIGHT, y + baseline, &self.ratio);
        parts + &text("note end", RIGHT, y + 35.0, &self.ratio_note)
    }
}

/// Wraps `content` into lines below `y`, which it moves to the last of them.
fn paragraph(class: &str, y: &mut f64, content: &str) -> String {
    let most = ((RIGHT - MARGIN) / CHARACTER_WIDTH) as usize;
    let mut lines: Vec<String> = Vec::new();
    for word in content.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < most => {
                line.extend([" ", word])
            }
            _ => lines.push(word.to_owned()),
        }
    }
    let draw = |line: &String| {
        *y += LINE_HEIGHT;
        text(class, MARGIN, *y, line)
    };
    lines.iter().map(draw).collect()
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    match content {
        "" => String::new(),
        _ => format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y}\">{}</text>\n", escape(content)),
    }
}

fn rectangle(class: &str, x: f64, y: f64, length: f64) -> String {
    format!(
        "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{length:.1}\" height=\"{BAR_HEIGHT}\" rx=\"2\"/>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(first: Estimate, second: f64) -> String {
        let bars = [first, Estimate::of(&[second])];
        let bars = bars.map(|estimate| Bar { estimate, text: "<1".to_owned() });
        Row { label: "a".into(), bars, ratio: "2×".into(), ratio_note: String::new() }.draw(0.0)
    }

    #[test]
    fn a_pair_is_scaled_to_hold_its_whiskers() {
        let svg = row(Estimate { value: 8.0, interval: Some([5.0, 10.0]) }, 4.0);
        assert!(svg.contains(r#"width="304.0""#) && svg.contains(r#"width="152.0""#), "{svg}");
        assert!(svg.contains("M460.0 13m0 -3v6m0 -3H650.0m0 -3v6"), "{svg}");
        assert_eq!(svg.matches("whisker").count(), 1);
        assert!(svg.contains("&lt;1"));
    }

    #[test]
    fn a_far_whisker_is_cut_off_with_an_arrow() {
        let svg = row(Estimate { value: 2.0, interval: Some([0.0, 900.0]) }, 0.0);
        assert!(svg.contains(r#"width="253.3""#) && svg.contains("H650.0m-4 -3"), "{svg}");
    }
}
