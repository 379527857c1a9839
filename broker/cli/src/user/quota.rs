//! `ringlog user quota`: the byte rates of users and client ids.

use std::collections::BTreeMap;

use ringlog_format::units::{fixed_size, parse_byte_rate};
use ringlog_protocol::Float64;
use ringlog_protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, EntityData, EntryData, OpData,
};
use ringlog_protocol::messages::describe_client_quotas::DescribeClientQuotasRequest;
use serde::Serialize;

use crate::client::Client;
use crate::output::{Format, Table, print_line};
use crate::{Failure, values};

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Set a quota, which each broker applies by itself
    #[command(group = clap::ArgGroup::new("rates").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        flags: EntityFlags,
        /// Bytes a second that may be produced, as in 10M
        #[arg(long, value_name = "RATE", value_parser = rate, group = "rates")]
        produce: Option<u64>,
        /// Bytes a second that may be consumed
        #[arg(long, value_name = "RATE", value_parser = rate, group = "rates")]
        consume: Option<u64>,
    },
    /// List the quotas
    List,
    /// Lift a quota
    Remove {
        #[command(flatten)]
        flags: EntityFlags,
        /// Only that for producing
        #[arg(long)]
        produce: bool,
        /// Only that for consuming
        #[arg(long)]
        consume: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub(super) struct EntityFlags {
    /// The user, however it logs in
    #[arg(value_name = "USER", value_parser = values::name)]
    user: Option<String>,
    /// Each user who has no quota of their own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// The clients with this client.id
    #[arg(long, value_name = "ID", value_parser = values::name)]
    client_id: Option<String>,
    /// Each client.id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
}

fn rate(text: &str) -> Result<u64, &'static str> {
    let rate = parse_byte_rate(text).filter(|&rate| rate > 0);
    rate.ok_or("it must be a whole number of bytes a second, such as 500K or 10M")
}

/// A name for each kind of thing that a quota is for, or `None` for the default.
type Entity = BTreeMap<String, Option<String>>;

#[derive(Serialize)]
struct Quota {
    entity: Entity,
    limits: BTreeMap<String, f64>,
}

impl EntityFlags {
    fn entity(self) -> Entity {
        let parts = [
            ("user", self.user, self.default_user),
            ("client-id", self.client_id, self.default_client_id),
        ];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        given.map(|(kind, name, _)| (kind.to_owned(), name)).collect()
    }
}

impl Command {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let mut quotas = read(client).await?;
        let (entity, changes) = match self {
            Self::List => {
                format.show(&quotas, || show(&quotas));
                return Ok(());
            }
            Self::Set { flags, produce, consume } => {
                let rates = [(PRODUCE, produce), (CONSUME, consume)].into_iter();
                (flags.entity(), Vec::from_iter(rates.filter(|(_, rate)| rate.is_some())))
            }
            Self::Remove { flags, produce, consume } => {
                let keys = [(PRODUCE, produce || !consume), (CONSUME, consume || !produce)];
                (flags.entity(), keys.iter().filter(|it| it.1).map(|it| (it.0, None)).collect())
            }
        };
        quotas.retain(|quota| quota.entity == entity);
        let mut quota = quotas.pop().unwrap_or(Quota { entity, limits: BTreeMap::new() });
        if changes.iter().all(|(key, rate)| rate.is_none() && !quota.limits.contains_key(*key)) {
            return Err(
                "there is no such quota\nSee what exists with: ringlog user quota list".into()
            );
        }
        change(client, &quota.entity, &changes).await?;
        for (key, rate) in changes {
            match rate {
                Some(rate) => quota.limits.insert(key.to_owned(), rate as f64),
                None => quota.limits.remove(key),
            };
        }
        format.show(&quota, || match quota.limits.is_empty() {
            true => print_line("Lifted the quota."),
            false => show(std::slice::from_ref(&quota)),
        });
        Ok(())
    }
}

async fn read(client: &Client) -> Result<Vec<Quota>, Failure> {
    let response = client.call(&DescribeClientQuotasRequest::default(), "list the quotas").await?;
    let mut quotas = Vec::from_iter(response.entries.into_iter().flatten().map(|entry| Quota {
        entity: entry.entity.into_iter().map(|it| (it.entity_type, it.entity_name)).collect(),
        limits: entry.values.into_iter().map(|it| (it.key, it.value.0)).collect(),
    }));
    quotas.sort_by_cached_key(|quota| (quota.entity.get("user").cloned(), quota.entity.clone()));
    Ok(quotas)
}

async fn change(
    client: &Client,
    entity: &Entity,
    changes: &[(&str, Option<u64>)],
) -> Result<(), Failure> {
    let entity = entity.clone().into_iter();
    let entity = entity.map(|(entity_type, entity_name)| EntityData { entity_type, entity_name });
    let ops = changes.iter().map(|&(key, rate)| OpData {
        key: key.to_owned(),
        value: Float64(rate.unwrap_or(0) as f64),
        remove: rate.is_none(),
    });
    let entries = vec![EntryData { entity: entity.collect(), ops: ops.collect() }];
    let request = AlterClientQuotasRequest { entries, validate_only: false };
    client.call(&request, "change the quota").await.map(drop)
}

/// Kafka has quotas of other kinds too, which only the JSON shows.
fn show(quotas: &[Quota]) {
    let mut table = Table::new(["USER", "CLIENT-ID", "PRODUCE", "CONSUME"]);
    for Quota { entity, limits } in quotas {
        let name =
            |kind| entity.get(kind).map(|name| name.as_deref().unwrap_or("<default>").into());
        let rate = |key| limits.get(key).map(|&rate| format!("{}/s", fixed_size(rate as u64)));
        if limits.contains_key(PRODUCE) || limits.contains_key(CONSUME) {
            let cells = [name("user"), name("client-id"), rate(PRODUCE), rate(CONSUME)];
            table.row(cells.map(Option::unwrap_or_default));
        }
    }
    table.print();
}
