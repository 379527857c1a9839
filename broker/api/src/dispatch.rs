//! From a frame to its handler's work, and from the handler's result to bytes.

use std::ops::RangeInclusive;
use std::pin::Pin;

use bytes::Bytes;
use ringlog_metrics::Answered;
use ringlog_protocol::frame::decode_request;
use ringlog_protocol::{ApiKey, ErrorCode, Request, Response};
use ringlog_shard::{AppendTimes, PinnedRange};

use super::context::Context;
use super::error::RequestError;
use super::send_buffer::SendBuffer;

/// What a handler can come to. Most simply return their response, which converts.
pub(super) enum Outcome<R> {
    /// A response, and the file ranges for its spliced record sets.
    Respond(R, Vec<PinnedRange>),
    /// The client expects no response.
    Silence,
    /// Closing the connection is the only way to tell the client; the text is for the log.
    Close(String),
}

impl<R: Response> From<R> for Outcome<R> {
    fn from(response: R) -> Self {
        Self::Respond(response, Vec::new())
    }
}

/// The outcome of a request whose stages may have been timed.
pub(super) struct Timed<R> {
    pub(super) outcome: Outcome<R>,
    pub(super) times: Option<AppendTimes>,
}

/// A finished request, waiting for its turn in the send buffer.
pub trait Respond {
    fn write(self: Box<Self>, send_buffer: &mut SendBuffer) -> Result<Answered, RequestError>;
}

/// A request's work. Nothing happens until it is first polled.
pub type Work = Pin<Box<dyn Future<Output = Box<dyn Respond>>>>;

pub(super) struct Finished<R> {
    pub(super) correlation_id: i32,
    pub(super) version: i16,
    pub(super) outcome: Outcome<R>,
}

impl<R: Response> Respond for Finished<R> {
    fn write(self: Box<Self>, send_buffer: &mut SendBuffer) -> Result<Answered, RequestError> {
        self.write_timed(send_buffer, None)
    }
}

impl<R: Response> Respond for (Finished<R>, Option<AppendTimes>) {
    fn write(self: Box<Self>, send_buffer: &mut SendBuffer) -> Result<Answered, RequestError> {
        self.0.write_timed(send_buffer, self.1)
    }
}

impl<R: Response> Finished<R> {
    #[inline]
    fn write_timed(
        self,
        send_buffer: &mut SendBuffer,
        times: Option<AppendTimes>,
    ) -> Result<Answered, RequestError> {
        let error = match self.outcome {
            Outcome::Respond(response, ranges) => {
                send_buffer.push(self.correlation_id, self.version, &response, ranges)
            }
            Outcome::Silence => ErrorCode::NONE,
            Outcome::Close(reason) => return Err(RequestError::Handler(reason)),
        };
        Ok(Answered { api: R::KEY, error, times })
    }
}

/// A request whose header has been read, and whose body has not.
pub(super) struct Call {
    pub(super) context: Context,
    pub(super) correlation_id: i32,
    pub(super) frame: Bytes,
}

impl Call {
    /// Decodes the body, and hands it to `handle` when the work is first polled.
    pub(super) fn to<R, F>(self, handle: impl FnOnce(Context, R) -> F + 'static) -> Started
    where
        R: Request<Response: 'static> + 'static,
        F: Future<Output: Into<Outcome<R::Response>>>,
    {
        self.answered_with::<R::Response, _, _>(handle)
    }

    /// [`to`](Self::to) a handler whose response `A` is another type than the usual one, and the same on the wire.
    pub(super) fn answered_with<A, R, F>(
        self,
        handle: impl FnOnce(Context, R) -> F + 'static,
    ) -> Started
    where
        A: Response,
        R: Request + 'static,
        F: Future<Output: Into<Outcome<A>>>,
    {
        let request = self.decode()?;
        let Self { context, correlation_id, .. } = self;
        let version = context.version;
        Ok(Box::pin(async move {
            let outcome = handle(context, request).await.into();
            Box::new(Finished { correlation_id, version, outcome }) as Box<dyn Respond>
        }))
    }

    /// [`to`](Self::to) a handler that says where the request's time went.
    pub(super) fn timed<R, F>(self, handle: impl FnOnce(Context, R) -> F + 'static) -> Started
    where
        R: Request<Response: 'static> + 'static,
        F: Future<Output = Timed<R::Response>>,
    {
        let request = self.decode()?;
        let Self { context, correlation_id, .. } = self;
        let version = context.version;
        Ok(Box::pin(async move {
            let Timed { outcome, times } = handle(context, request).await;
            Box::new((Finished { correlation_id, version, outcome }, times)) as Box<dyn Respond>
        }))
    }

    #[inline]
    fn decode<R: Request>(&self) -> Result<R, RequestError> {
        let version = self.context.version;
        decode_request(&self.frame).map_err(|error| RequestError::Body(R::KEY, version, error))
    }

    /// [`to`](Self::to) a handler that writes the audit log, which therefore is [seen through](Context::run_detached).
    pub(super) fn audited<R, F>(self, handle: fn(Context, R) -> F) -> Started
    where
        R: Request<Response: 'static> + 'static,
        F: Future<Output: Into<Outcome<R::Response>>> + 'static,
    {
        self.to(move |context, request| context.run_detached(move |own| handle(own, request)))
    }
}

pub(super) type Started = Result<Work, RequestError>;

/// One row of the table of served APIs.
pub(super) struct Api {
    pub(super) key: ApiKey,
    pub(super) versions: RangeInclusive<i16>,
    pub(super) overlaps: bool,
    pub(super) start: fn(Call) -> Started,
}

impl Api {
    /// Serves every version that `R` declares.
    pub(super) const fn new<R: Request>(start: fn(Call) -> Started) -> Self {
        Self { key: R::KEY, versions: R::VERSIONS, overlaps: false, start }
    }

    /// Lets a connection start the next such request before this one is answered. The handler must
    /// queue all its effects before it first waits, so that they keep the connection's order. Produce may
    /// instead take a place in the client's queue of writes.
    pub(super) const fn overlapping(mut self) -> Self {
        self.overlaps = true;
        self
    }
}
