//! Settings for a single listener. `listener.name.<listener>.<setting>` takes the place of `<setting>` there.

use super::{Properties, Setting, broker_settings};

const PREFIX: &str = "listener.name.";

/// The setting that `name` gives for one listener, if it is of that form.
pub(super) fn overridden(name: &str) -> Option<&'static Setting> {
    let rest = name.strip_prefix(PREFIX)?;
    broker_settings().filter(|setting| setting.is_per_listener).find(|setting| {
        rest.strip_suffix(setting.name).is_some_and(|listener| listener.ends_with('.'))
    })
}

/// What is set for `listener` alone, by the names without the prefix.
pub(super) fn of_listener(properties: &Properties, listener: &str) -> Properties {
    let own = |(name, value): (&String, &String)| {
        Some((without_prefix(name, listener)?.to_owned(), value.clone()))
    };
    properties.iter().filter_map(own).collect()
}

/// All of `properties` as `listener` sees them.
pub(super) fn for_listener(properties: &Properties, listener: &str) -> Properties {
    properties.clone().into_iter().chain(of_listener(properties, listener)).collect()
}

/// A slip in a listener's name would leave that listener without the protection that was meant for it.
pub(super) fn strays(properties: &Properties, listeners: &[&str]) -> Vec<String> {
    let is_stray = |name: &&String| {
        name.starts_with(PREFIX)
            && !listeners.iter().any(|listener| without_prefix(name, listener).is_some())
    };
    let warning = |name| format!("{name:?} has no effect, since there is no listener of that name");
    properties.keys().filter(is_stray).map(warning).collect()
}

fn without_prefix<'a>(name: &'a str, listener: &str) -> Option<&'a str> {
    let (named, rest) = name.strip_prefix(PREFIX)?.split_at_checked(listener.len())?;
    rest.strip_prefix('.').filter(|_| named.eq_ignore_ascii_case(listener))
}
