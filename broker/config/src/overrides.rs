//! Settings for a single listener. `listener.name.<listener>.<setting>` takes the place of `<setting>` there.

use super::Properties;

pub(super) const PREFIX: &str = "listener.name.";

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

pub(super) fn without_prefix<'a>(name: &'a str, listener: &str) -> Option<&'a str> {
    let (named, rest) = name.strip_prefix(PREFIX)?.split_at_checked(listener.len())?;
    rest.strip_prefix('.').filter(|_| named.eq_ignore_ascii_case(listener))
}
