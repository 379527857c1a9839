//! Reads a page back.

use ringlog_loadgen_model::result::{Broker, Document, Measurement, Run};
use serde_json::Value;

pub struct Page(pub String);

/// The markup of one chart.
pub struct Figure<'a>(pub &'a str);

/// The texts that lie between `start` and the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

impl Page {
    pub fn of(measurement: Measurement) -> Self {
        Self(ringlog_loadgen_page::of_one(&Document::new(Broker::default(), measurement)).unwrap())
    }

    pub fn of_run(run: Run) -> Self {
        Self::of(Measurement::Run(Box::new(run)))
    }

    pub fn titles(&self) -> Vec<&str> {
        between(&self.0, "<figcaption><h3>", "</h3>")
    }

    #[track_caller]
    pub fn figure(&self, title: &str) -> Figure<'_> {
        let Some(index) = self.titles().iter().position(|it| *it == title) else {
            panic!("no {title} among {:?}", self.titles())
        };
        Figure(between(&self.0, "<figure", "</figure>")[index])
    }
}

impl Figure<'_> {
    /// For each place along the x axis, what hovering shows.
    pub fn readings(&self) -> Vec<String> {
        let json = between(self.0, r#"<script type="application/json">"#, "</script>")[0];
        let data: Value = serde_json::from_str(json).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let row = |row: &Value| {
            let name = &data["labels"][row[0].as_u64().unwrap() as usize][1];
            format!("; {} {}", text(name), text(&row[2])).trim_end().to_owned()
        };
        let reading = |it: &Value| {
            text(&it["title"]) + &it["rows"].as_array().unwrap().iter().map(row).collect::<String>()
        };
        data["readings"].as_array().unwrap().iter().map(reading).collect()
    }

    /// The highest label of the value axis.
    pub fn top(&self) -> &str {
        let labels = between(self.0, r#"<g class="y">"#, "</text></g></g>")[0];
        labels.rsplit_once('>').unwrap().1
    }
}
