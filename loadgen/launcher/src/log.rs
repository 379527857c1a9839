//! The temporary broker's warnings and errors, on the standard error that it shares with the generator.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::mpsc::{self, SyncSender};

use anyhow::Result;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// Further lines are dropped, so that a slow terminal holds up no shard.
const MAX_WAITING_LINES: usize = 256;

pub fn start() -> Result<()> {
    let (sender, lines) = mpsc::sync_channel::<String>(MAX_WAITING_LINES);
    // A line is one write, so that it does not mix with the generator's.
    let print = move || lines.iter().for_each(|line| _ = io::stderr().write_all(line.as_bytes()));
    std::thread::Builder::new().name("log".to_owned()).spawn(print)?;
    Ok(tracing::subscriber::set_global_default(Lines(sender))?)
}

struct Lines(SyncSender<String>);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("Temporary broker: {}", event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        _ = self.0.try_send(line.replace(char::is_control, "\u{fffd}") + "\n");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_warnings_and_errors_are_passed_on_and_each_is_one_harmless_line() {
        let (sender, lines) = mpsc::sync_channel(2);
        tracing::subscriber::with_default(Lines(sender), || {
            tracing::info!("started");
            tracing::warn!(shard = 1, "stalled");
            tracing::error!("a\nb");
            tracing::error!("there is no room for this");
        });
        assert_eq!(
            Vec::from_iter(lines),
            ["Temporary broker: WARN stalled shard=1\n", "Temporary broker: ERROR a\u{fffd}b\n"]
        );
    }
}
