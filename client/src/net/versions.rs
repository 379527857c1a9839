//! Picks the version of each API to use with a broker: the newest that both sides speak.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use ringlog_protocol::messages::api_versions::ApiVersionsResponse;
use ringlog_protocol::{ApiKey, Request};

/// The versions that one broker offers.
#[derive(Debug, Default)]
pub struct Versions(HashMap<ApiKey, RangeInclusive<i16>>);

impl Versions {
    pub fn new(response: &ApiVersionsResponse) -> Self {
        let offers = response.api_keys.iter();
        Self(offers.map(|api| (ApiKey(api.api_key), api.min_version..=api.max_version)).collect())
    }

    /// The version to use, or why there is none.
    pub fn choose<R: Request>(&self) -> Result<i16, String> {
        let ours = spoken::<R>();
        let theirs = self.0.get(&R::KEY).ok_or_else(|| format!("does not offer {}", R::KEY))?;
        let newest = *ours.end().min(theirs.end());
        if ours.contains(&newest) && theirs.contains(&newest) {
            Ok(newest)
        } else {
            Err(format!("offers {} versions {theirs:?}, and this client needs {ours:?}", R::KEY))
        }
    }
}

/// The versions in which one way of filling in a request means the same. Beyond these, topics go
/// by id or single items move into lists; before them, a field that the client relies on is missing.
fn spoken<R: Request>() -> RangeInclusive<i16> {
    match R::KEY {
        ApiKey::PRODUCE => 3..=12,
        ApiKey::FETCH => 4..=12,
        ApiKey::METADATA => 4..=12,
        ApiKey::LIST_OFFSETS => 1..=9,
        ApiKey::OFFSET_COMMIT => 2..=8,
        ApiKey::OFFSET_FETCH => 2..=7,
        ApiKey::FIND_COORDINATOR => 0..=3,
        ApiKey::LEAVE_GROUP => 0..=2,
        ApiKey::DELETE_TOPICS => 0..=5,
        _ => R::VERSIONS,
    }
}

#[cfg(test)]
mod tests {
    use ringlog_protocol::messages::fetch::FetchRequest;

    use super::*;

    #[test]
    fn the_newest_common_version_is_chosen_and_none_is_an_error() {
        let choose = |offer| Versions([(ApiKey::FETCH, offer)].into()).choose::<FetchRequest>();
        assert_eq!(choose(0..=10), Ok(10));
        assert_eq!(choose(4..=18), Ok(12));
        assert!(choose(0..=3).unwrap_err().contains("Fetch versions 0..=3"));
        assert!(choose(13..=18).is_err());
        assert_eq!(
            Versions::default().choose::<FetchRequest>().unwrap_err(),
            "does not offer Fetch"
        );
    }
}
