//! What the administrative APIs have in common: asking the controller, and reporting its results.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use ringlog_controller::{Command, Controller, ControllerError};
use ringlog_protocol::codec::{Buffer, Decoder, Encoder};
use ringlog_protocol::{DecodeError, ErrorCode, Message, Request, Wire};

use super::Context;

/// The most partitions that one request may have the controller work on, during which it hears no heartbeats.
const MAX_PARTITIONS_PER_REQUEST: usize = 100_000;

/// The same for changes to passwords or quotas.
const MAX_CHANGES_PER_REQUEST: usize = 10_000;

/// The active controller, or why it could not be asked.
pub(super) type ActiveController<'a> = Result<&'a mut Controller, ControllerError>;

/// A request that any node takes, and that the active controller decides. It must be in
/// [`COMMANDS`](super::COMMANDS).
pub(super) trait ControllerRequest: Request<Response: Send + 'static> {
    fn respond(self, active: ActiveController<'_>, version: i16) -> Self::Response;
}

/// A [`ControllerRequest`] on its way to the controller. It travels as the request itself does.
pub(super) struct Forwarded<'a, R: Clone>(Cow<'a, R>);

impl<R: Wire + Clone> Wire for Forwarded<'_, R> {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        self.0.encode(encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        R::decode(decoder).map(|request| Self(Cow::Owned(request)))
    }
}

impl<R: Message + Clone> Message for Forwarded<'_, R> {
    const VERSIONS: RangeInclusive<i16> = R::VERSIONS;

    fn is_flexible(version: i16) -> bool {
        R::is_flexible(version)
    }
}

impl<R: ControllerRequest + Clone> Command for Forwarded<'_, R> {
    const KIND: i16 = R::KEY.0;
    type Outcome = R::Response;

    fn decide(self, controller: &mut Controller, version: i16) -> R::Response {
        self.0.into_owned().respond(Ok(controller), version)
    }
}

/// Has the controller decide `request`, unless `admission` is an error, which then answers all of it.
pub(super) async fn forward_if<R: ControllerRequest + Clone>(
    context: &Context,
    admission: Result<(), impl Into<ControllerError>>,
    request: &R,
) -> R::Response {
    let decided = match admission.map_err(Into::into) {
        Ok(()) => context.shard.command(&Forwarded(Cow::Borrowed(request)), context.version).await,
        Err(error) => Err(error),
    };
    decided.unwrap_or_else(|error| request.clone().respond(Err(error), context.version))
}

/// Takes out of `items` those that `admit` refuses, and returns what `refuse` makes of each, with its error.
pub(super) fn take_denied<I, T>(
    items: &mut Vec<I>,
    admit: impl Fn(&I) -> Result<(), ControllerError>,
    refuse: impl Fn(I, (ErrorCode, Option<String>)) -> T,
) -> Vec<T> {
    let mut denied = Vec::new();
    for item in std::mem::take(items) {
        match admit(&item) {
            Ok(()) => items.push(item),
            refused => denied.push(refuse(item, api_error(&refused))),
        }
    }
    denied
}

/// Has the controller decide what [`take_denied`] has left of `request`, which it is spared if that is nothing.
pub(super) async fn forward_rest<R: ControllerRequest<Response: Default> + Clone, I>(
    context: &Context,
    request: &R,
    rest: &[I],
) -> R::Response {
    match rest.is_empty() {
        true => R::Response::default(),
        false => forward_if(context, Ok::<_, ControllerError>(()), request).await,
    }
}

/// Borrows `active` for one item of a request.
pub(super) fn reborrow<'a>(active: &'a mut ActiveController<'_>) -> ActiveController<'a> {
    active.as_deref_mut().map_err(|error| error.clone())
}

pub(super) fn check_partition_count(named: usize) -> Result<(), ControllerError> {
    match named <= MAX_PARTITIONS_PER_REQUEST {
        true => Ok(()),
        false => Err(ControllerError::Request(format!(
            "the request names {named} partitions, and the limit is {MAX_PARTITIONS_PER_REQUEST}"
        ))),
    }
}

pub(super) fn check_change_count(count: usize) -> Result<(), ControllerError> {
    let too_many =
        ControllerError::TooMany { limit: MAX_CHANGES_PER_REQUEST, of: "changes in one request" };
    if count <= MAX_CHANGES_PER_REQUEST { Ok(()) } else { Err(too_many) }
}

/// Has the controller run `step` on each item, as one commit. Items that have the same key are refused, and reported
/// once, since nobody can tell which was meant. The outcomes are in the order of the items.
pub(super) fn decide_each<I, K: Hash + Eq, T>(
    active: ActiveController<'_>,
    items: Vec<I>,
    validate_only: bool,
    key: impl Fn(&I) -> K,
    step: impl Fn(&mut Controller, I) -> Result<T, ControllerError>,
) -> Vec<(K, Result<T, ControllerError>)> {
    let mut mentions: HashMap<K, usize> = HashMap::default();
    items.iter().for_each(|item| *mentions.entry(key(item)).or_default() += 1);
    let once_each = items.into_iter().filter_map(|item| {
        let (key, count) = mentions.remove_entry(&key(&item))?;
        Some((
            key,
            if count == 1 {
                Ok(item)
            } else {
                Err(ControllerError::Request("the request names it twice".to_owned()))
            },
        ))
    });
    match active {
        Ok(controller) => controller.unless_validating(validate_only, |controller| {
            once_each
                .map(|(key, item)| (key, item.and_then(|item| step(controller, item))))
                .collect()
        }),
        Err(error) => once_each.map(|(key, _)| (key, Err(error.clone()))).collect(),
    }
}

/// An outcome as an error code and message.
pub(super) fn api_error<T>(outcome: &Result<T, ControllerError>) -> (ErrorCode, Option<String>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(error) => (error.code(), Some(error.to_string())),
    }
}
