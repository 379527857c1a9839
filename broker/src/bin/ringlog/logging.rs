//! The program's log: one line for each event, on standard error, as text or JSON. Messages quote names that clients
//! have chosen, and this is the one place that keeps those from forging a line or steering a terminal.

use std::{fmt, io};

use ringlog_authorizer::audit;
use ringlog_common::text::{safe, safe_json};
use ringlog_config::MonitoringConfig;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// Starts the log of a command that has no settings for it.
pub(super) fn start_plain() {
    install(LevelFilter::INFO, Lines::Text);
}

pub(super) fn start(config: &MonitoringConfig) {
    let level = config.level.parse().expect("the setting takes only the names of levels");
    install(level, if config.format == "json" { Lines::Json } else { Lines::Text });
}

fn install(level: LevelFilter, lines: Lines) {
    let audit_level = level.max(LevelFilter::INFO);
    // A log that cannot be written, as on a full disk, must not stop the broker.
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(audit_level)
        .log_internal_errors(false)
        .event_format(lines)
        .finish()
        .with(Targets::new().with_default(level).with_target(audit::TARGET, audit_level))
        .init();
}

enum Lines {
    Text,
    Json,
}

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut time, mut recorded) = (String::new(), EventFields::default());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        event.record(&mut recorded);
        let (level, target) = (event.metadata().level(), event.metadata().target());
        let mut line;
        match self {
            Self::Text => {
                line = format!("{time} {level:>5} {}", recorded.message);
                // Quoted, so that no value can pass for another field.
                line.extend(recorded.fields.iter().map(|(name, value)| format!(" {name}={value}")));
                writeln!(out, "{}", safe(&line))
            }
            Self::Json => {
                let (target, message) = (Value::from(target), Value::from(recorded.message));
                line = format!(
                    r#"{{"timestamp":"{time}","level":"{level}","target":{target},"message":{message}"#
                );
                if !recorded.fields.is_empty() {
                    line += &format!(r#","fields":{}"#, Value::Object(recorded.fields));
                }
                writeln!(out, "{}}}", safe_json(&line))
            }
        }
    }
}

#[derive(Default)]
struct EventFields {
    message: String,
    fields: Map<String, Value>,
}

impl EventFields {
    fn insert_field(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(text)) => self.message = text,
            (name, value) => drop(self.fields.insert(name.to_owned(), value)),
        }
    }
}

impl Visit for EventFields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.insert_field(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.insert_field(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.insert_field(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.insert_field(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.insert_field(field, value);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use super::*;

    const HOSTILE: &str = "g\"\r\n2026-01-01T00:00:00Z ERROR forged\x1b[2J\u{9b}\u{2028}\u{202e}";

    fn logged(lines: Lines) -> String {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber =
            tracing_subscriber::fmt().with_writer(file.clone()).event_format(lines).finish();
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(user = HOSTILE, count = 2, "group {HOSTILE} left");
        });
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        let line = text.strip_suffix('\n').unwrap();
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
        line.to_owned()
    }

    #[test]
    fn a_hostile_name_stays_within_one_line_of_text() {
        let line = logged(Lines::Text);
        assert!(line.contains(r#"Z  WARN group g"\r\n2026"#), "{line}");
        assert!(line.contains(r#"\u{202e} left count=2 user="g\"\r\n"#), "{line}");
    }

    #[test]
    fn a_hostile_name_reads_back_whole_from_one_line_of_json() {
        let line: Value = serde_json::from_str(&logged(Lines::Json)).unwrap();
        assert_eq!(line["message"], format!("group {HOSTILE} left"));
        assert_eq!(line["fields"], serde_json::json!({"user": HOSTILE, "count": 2}));
        assert_eq!(line["level"], "WARN");
    }
}
