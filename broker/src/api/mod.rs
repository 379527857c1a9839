//! Kafka's APIs, one file each. [`APIS`] lists those that are served, and ApiVersions reads it.

mod api_versions;
mod context;
mod dispatch;
mod fetch;
mod fetch_session;
mod list_offsets;
mod outbox;
mod produce;
mod target;

use std::rc::Rc;

use bytes::Bytes;
use ringlog_protocol::{ApiKey, RequestHeader, messages as m};

pub(crate) use context::{Client, Context};
use dispatch::{Api, Call};
pub(crate) use dispatch::{Refusal, Respond, Work};
pub(crate) use outbox::{Outbox, Piece};

use crate::shard::Shard;

/// In the order of their keys, which also puts the two busiest first.
#[rustfmt::skip]
static APIS: &[Api] = &[
    Api::new::<m::produce::ProduceRequest>(|call| call.to(produce::handle)).overlapping(),
    Api::new::<m::fetch::FetchRequest>(|call| call.to(fetch::handle)),
    Api::new::<m::list_offsets::ListOffsetsRequest>(|call| call.to(list_offsets::handle)),
    Api::new::<m::api_versions::ApiVersionsRequest>(|call| call.to(api_versions::handle)),
];

/// A decoded request.
pub(crate) struct Admitted {
    pub(crate) work: Work,
    /// Whether it may start before earlier such requests of its connection have finished. Any other
    /// request runs alone, as all do in Kafka.
    pub(crate) overlaps: bool,
}

pub(crate) fn admit(
    shard: &Rc<Shard>,
    client: &Rc<Client>,
    frame: Bytes,
) -> Result<Admitted, Refusal> {
    let RequestHeader { api_key, api_version: version, correlation_id, client_id } =
        RequestHeader::decode(&frame).map_err(Refusal::Header)?;
    let api = APIS.iter().find(|api| api.key == api_key).ok_or(Refusal::Api(api_key))?;
    let work = if api.versions.contains(&version) {
        let client_id = client.intern_id(&client_id);
        let context = Context { shard: shard.clone(), version, client: client.clone(), client_id };
        (api.start)(Call { context, correlation_id, frame })?
    } else if api_key == ApiKey::API_VERSIONS {
        api_versions::unsupported(correlation_id)
    } else {
        return Err(Refusal::Version(api_key, version));
    };
    Ok(Admitted { work, overlaps: api.overlaps })
}
