//! What each colour and stroke means. A chart asks for a meaning, never for a look, so that the
//! page's one key holds for all of them.

/// The style sheet has this many colours for results.
const RESULT_COLOURS: usize = 8;

/// Whose figure it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Colour {
    /// One of several results, by its place. It stands in for the next three, and for the broker's
    /// lines.
    Result(usize),
    Producers,
    Consumers,
    Failures,
    Generator,
    Client,
    Network,
    Broker,
    Reference,
}

/// Which figure of a distribution it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stroke {
    Main,
    Median,
    Maximum,
    FromSend,
}

/// Something that went on for a stretch of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Backlog,
    Rebalance,
    Drain,
    Stall,
}

/// The least share of its column's records that a cell of a heat map has, for each shade.
pub const SHADES: [f64; 7] = [0.0, 0.0001, 0.001, 0.01, 0.03, 0.1, 0.3];

impl Colour {
    /// In the order of `Stages::NAMES`.
    pub const STAGES: [Self; 4] = [Self::Generator, Self::Client, Self::Network, Self::Broker];

    pub fn class(self) -> String {
        match self {
            Self::Result(place) => format!("result-{}", place % RESULT_COLOURS),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    pub fn meaning<'a>(self, result_names: &[&'a str]) -> &'a str {
        match self {
            Self::Result(place) => result_names[place],
            Self::Producers => "producing",
            Self::Consumers => "consuming",
            Self::Failures => "failed sends",
            Self::Generator => "the generator",
            Self::Client => "the client",
            Self::Network => "the network",
            Self::Broker => "the broker",
            Self::Reference => "a target, not a measurement",
        }
    }
}

impl Stroke {
    pub fn class(self) -> &'static str {
        match self {
            Self::Main => "solid",
            Self::Median => "dashed",
            Self::Maximum => "dotted",
            Self::FromSend => "faint",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Main => "the figure itself, or its p99",
            Self::Median => "p50",
            Self::Maximum => "maximum",
            Self::FromSend => "timed from the send, not the due time",
        }
    }

    /// The bands of the others would mostly cover these. Their intervals are shown on hover.
    pub fn has_band(self) -> bool {
        matches!(self, Self::Main | Self::Median)
    }

    /// The strokes for a latency, each with the name of its percentile.
    pub const PERCENTILES: [(Self, &str); 3] =
        [(Self::Main, "p99"), (Self::Median, "p50"), (Self::Maximum, "max")];
}

impl Event {
    pub fn class(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Backlog => "backlog building",
            Self::Rebalance => "rebalance",
            Self::Drain => "after the measured time",
            Self::Stall => "a shard stalled",
        }
    }
}

/// An item of a legend or of the key: a sample drawn with these classes, and what it stands for.
pub fn legend_item(classes: &str, name: &str) -> String {
    format!("<li><i class=\"{classes}\"></i>{}</li>", crate::markup::escape(name))
}
