//! Client quotas: the byte rates of users and client ids, and which quota applies to a client.

use std::fmt;

use ringlog_config::Quoted;
use ringlog_protocol::wire_structs;

wire_structs! {
    /// Replaces both rates of an entity. With neither, the entity is gone.
    pub struct ClientQuotaRecord {
        has_user: bool,
        /// Null for the default.
        user: Option<String>,
        has_client_id: bool,
        client_id: Option<String>,
        /// 0 for no limit.
        produce_bytes_per_second: i64,
        fetch_bytes_per_second: i64,
    }
}

/// The direction of a client's records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum QuotaType {
    Produce,
    Fetch,
}

impl QuotaType {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    /// Kafka's name for the quota.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// In bytes a second, for each [`QuotaType`].
pub type Rates = [Option<u64>; 2];

/// Whom a quota is for. In each part, `Some(None)` is the default: each name by itself, unless it has a quota of
/// its own. Where a part is `None`, all names share the quota.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaEntity {
    pub user: Option<Option<String>>,
    pub client_id: Option<Option<String>>,
}

#[derive(Debug, Clone, Default)]
pub struct ClientQuotas(imbl::OrdMap<QuotaEntity, Rates>);

impl ClientQuotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this is an unchanged copy of `other`, in constant time.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Rates)> {
        self.0.iter()
    }

    pub fn rates(&self, entity: &QuotaEntity) -> Rates {
        self.0.get(entity).copied().unwrap_or_default()
    }

    /// The quota that holds for a client, by Kafka's precedence: the closest match of the user, and for that the
    /// closest match of the client id.
    pub fn applying_to(
        &self,
        user: &str,
        client_id: &str,
        quota_type: QuotaType,
    ) -> Option<(QuotaEntity, u64)> {
        let matches = |name: &str| [Some(Some(name.to_owned())), Some(None), None];
        let mut entities = matches(user).into_iter().flat_map(|user| {
            matches(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id })
        });
        entities
            .find_map(|entity| self.rates(&entity)[quota_type as usize].map(|rate| (entity, rate)))
    }

    pub(super) fn set(&mut self, record: &ClientQuotaRecord) {
        match record.rates() {
            [None, None] => self.0.remove(&record.entity()),
            rates => self.0.insert(record.entity(), rates),
        };
    }
}

impl ClientQuotaRecord {
    pub fn new(entity: &QuotaEntity, rates: Rates) -> Self {
        let [produce, fetch] = rates.map(|rate| rate.unwrap_or(0).cast_signed());
        Self {
            has_user: entity.user.is_some(),
            user: entity.user.clone().flatten(),
            has_client_id: entity.client_id.is_some(),
            client_id: entity.client_id.clone().flatten(),
            produce_bytes_per_second: produce,
            fetch_bytes_per_second: fetch,
        }
    }

    fn entity(&self) -> QuotaEntity {
        QuotaEntity {
            user: self.has_user.then(|| self.user.clone()),
            client_id: self.has_client_id.then(|| self.client_id.clone()),
        }
    }

    fn rates(&self) -> Rates {
        [self.produce_bytes_per_second, self.fetch_bytes_per_second]
            .map(|rate| (rate > 0).then_some(rate.cast_unsigned()))
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client id", &self.client_id)];
        let described = parts.into_iter().filter_map(|(kind, part)| match part.as_ref()? {
            Some(name) => Some(format!("{kind} {}", Quoted(name))),
            None => Some(format!("the default {kind}")),
        });
        out.write_str(&described.collect::<Vec<_>>().join(" with "))
    }
}

impl fmt::Display for ClientQuotaRecord {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [produce, fetch] =
            self.rates().map(|rate| rate.map_or("any number of".to_owned(), |it| it.to_string()));
        write!(out, "{} may produce {produce} and fetch {fetch} bytes a second", self.entity())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotas_apply_in_kafkas_order_and_each_type_by_itself() {
        let (alice, app) = (Some(Some("alice".to_owned())), Some(Some("app".to_owned())));
        let in_order = [
            (alice.clone(), app.clone()),
            (alice.clone(), Some(None)),
            (alice, None),
            (Some(None), app.clone()),
            (Some(None), Some(None)),
            (Some(None), None),
            (None, app),
            (None, Some(None)),
        ]
        .map(|(user, client_id)| QuotaEntity { user, client_id });
        let mut quotas = ClientQuotas::default();
        for (rate, entity) in (1..).zip(in_order.iter().rev()) {
            let before = quotas.clone();
            assert!(quotas.is_copy_of(&before));
            quotas.set(&ClientQuotaRecord::new(entity, [Some(rate), None]));
            assert!(!quotas.is_copy_of(&before));
            let applying = quotas.applying_to("alice", "app", QuotaType::Produce);
            assert_eq!(applying, Some((entity.clone(), rate)));
        }
        assert_eq!(quotas.applying_to("bob", "other", QuotaType::Produce).unwrap().0, in_order[4]);
        assert_eq!(quotas.applying_to("alice", "app", QuotaType::Fetch), None);
    }
}
