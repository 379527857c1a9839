//! The errors for invalid settings. Each message names the setting and the values that are allowed.

use std::fmt;
use std::path::PathBuf;

/// Enough of a user's text to recognise it, and short enough for a log line or an error on the wire.
const MAX_QUOTED_CHARS: usize = 300;

/// Why settings cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The settings file cannot be read, or is not a properties file.
    #[error("cannot read the settings file {path:?}: {reason}")]
    #[non_exhaustive]
    File { path: PathBuf, reason: String },
    /// A setting has a value that is not allowed.
    #[error("{name} is {}, but it must be {allowed}", Quoted(value))]
    #[non_exhaustive]
    Invalid { name: String, value: String, allowed: String },
    /// A topic, or a running broker, was given a setting that it does not have.
    #[error("{} is not a setting {of}{}", Quoted(name), Suggestion(*suggestion))]
    #[non_exhaustive]
    Unknown { name: String, of: &'static str, suggestion: Option<&'static str> },
    /// A security setting that Ringlog does not support was given.
    #[error(
        "cannot honour {0}: Ringlog does not have that protection. Remove it only if clients may connect without it"
    )]
    Security(String),
    /// A placeholder such as `${env:NAME}` cannot be expanded.
    #[error("{reason}")]
    #[non_exhaustive]
    Placeholder { reason: String },
    /// An unknown name is probably a typo for a setting that affects security or durability.
    #[error(
        "{} is not a setting; did you mean {meant}? Correct it or remove it, since the node would run without that \
         protection",
        Quoted(name)
    )]
    #[non_exhaustive]
    NearMiss { name: String, meant: &'static str },
    /// A security setting was given for a listener that does not exist.
    #[error(
        "{} would protect nothing. Write it as listener.name.<listener>.<setting>, for one of the listeners {listeners}. \
         If it is for another node's listener, name that in listener.security.protocol.map",
        Quoted(name)
    )]
    #[non_exhaustive]
    NoSuchListener { name: String, listeners: String },
    /// A password is an example from a manual.
    #[error(
        "{} has an example in place of a password, such as CHANGE-ME, \"...\" or ${{NAME}}. Choose one of your own",
        Quoted(name)
    )]
    #[non_exhaustive]
    ExamplePassword { name: String },
    /// A data directory lies on a file system that the machine should have mounted, and has not.
    #[error(
        "the data directory {directory:?} lies under {mount_point:?}, which /etc/fstab lists and which is not \
         mounted. Mount it, or take it out of /etc/fstab if it is gone for good"
    )]
    #[non_exhaustive]
    NotMounted { directory: PathBuf, mount_point: PathBuf },
    /// `log.dirs` is not set, and the directory that used to be its default holds a node's data.
    #[error(
        "log.dirs is not set, and {path:?}, which used to be its default, holds a node's data. Move that to a \
         lasting place, and name the place in log.dirs. If the data is not this node's, just set log.dirs"
    )]
    #[non_exhaustive]
    DataLeftBehind { path: PathBuf },
    /// A listener's certificates or login cannot be used.
    #[error("cannot secure the listener {listener}: {reason}")]
    #[non_exhaustive]
    Listener { listener: String, reason: String },
}

impl ConfigError {
    pub(super) fn listener(listener: &str, reason: impl ToString) -> Self {
        Self::Listener { listener: listener.to_owned(), reason: reason.to_string() }
    }

    pub fn invalid(name: &str, value: &str, allowed: impl ToString) -> Self {
        Self::Invalid {
            name: name.to_owned(),
            value: value.to_owned(),
            allowed: allowed.to_string(),
        }
    }
}

/// Text from outside, made safe for a terminal or a log: in quotes, with control characters escaped, and cut short.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((end, _)) => write!(out, "{:?}...", &self.0[..end]),
            None => write!(out, "{:?}", self.0),
        }
    }
}

/// The end of a message about an unknown name.
pub(super) struct Suggestion(pub Option<&'static str>);

impl Suggestion {
    /// Finds the name in `known` of which `name` is most likely a typo.
    pub(super) fn among(known: impl Iterator<Item = &'static str>, name: &str) -> Self {
        let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
        let tolerance = (name.len() / 5).clamp(1, 3);
        let distances = known
            .filter(|known| known.len().abs_diff(name.len()) <= tolerance)
            .map(|known| (strsim::osa_distance(known, &name), known));
        Self(distances.filter(|(distance, _)| *distance <= tolerance).min().map(|(_, known)| known))
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |name| write!(out, "; did you mean {name}?"))
    }
}
