//! The typed response to a request that has been queued.

use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ringlog_protocol::{Request, Response, frame};

use super::channel::{Channel, InFlightRequest};
use super::throttle;
use crate::error::{Error, Result};

/// The future response to a request. Dropping it does not take the request back.
#[must_use]
pub struct Reply<R> {
    channel: Rc<Channel>,
    queued: Result<(Rc<InFlightRequest>, i16)>,
    response: PhantomData<fn() -> R>,
}

impl<R> Reply<R> {
    pub(super) fn to<Q: Request<Response = R>>(
        channel: &Rc<Channel>,
        request: &Q,
        version: Result<i16, String>,
        expects_response: bool,
        hold: Duration,
    ) -> Self {
        let queued = version.map_err(|reason| channel.protocol_error(reason)).and_then(|version| {
            let encode = |output: &mut Vec<u8>, correlation_id| {
                let client_id = &channel.config.client_id;
                frame::encode_request(output, correlation_id, client_id, version, request);
            };
            Ok((channel.queue(Q::KEY, expects_response, hold, encode)?, version))
        });
        Self { channel: channel.clone(), queued, response: PhantomData }
    }

    /// The version that the request was sent in, if it was.
    pub(crate) fn version(&self) -> Option<i16> {
        self.queued.as_ref().ok().map(|(_, version)| *version)
    }

    /// When the write to the socket that completed the request began.
    pub fn written_at(&self) -> Option<Instant> {
        self.queued.as_ref().ok()?.0.written_at.get()
    }
}

impl<R: Response + Default> Future for Reply<R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        let (in_flight, version) = self.queued.as_ref().map_err(Error::clone)?;
        let Some(frame) = ready!(in_flight.poll(context))? else {
            return Poll::Ready(Ok(R::default()));
        };
        let response: R = frame::decode_response(&frame, *version).map_err(|cause| {
            let failure =
                self.channel.protocol_error(format_args!("garbled its {}: {cause}", R::KEY));
            self.channel.close(failure.clone());
            failure
        })?;
        if let Some(pause) = throttle::throttle_time(&response, *version) {
            self.channel.throttle_for(pause);
        }
        Poll::Ready(Ok(response))
    }
}
