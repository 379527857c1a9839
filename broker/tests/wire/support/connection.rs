//! A blocking connection that sends any request in any version, and can pipeline.

use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use ringlog_protocol::{Request, frame};
use ringlog_testkit::{TIMEOUT, read_frame};

pub const CLIENT_ID: &str = "wire-test";

pub struct Connection {
    stream: TcpStream,
    next_correlation_id: i32,
}

/// A request whose response has not been read yet.
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self { stream, next_correlation_id: 1 })
    }

    /// Sends `request` in its newest version, and waits for the response.
    #[track_caller]
    pub fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.call(*R::VERSIONS.end(), request)
    }

    /// Sends `request`, and waits for the response.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.try_send(version, request).expect("the request is sent")
    }

    /// Reads the next response, which must be the one to `pending`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        self.try_receive(pending).expect("a response arrives")
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<Pending<R>> {
        let mut bytes = Vec::new();
        let pending = self.encode(&mut bytes, version, request);
        self.stream.write_all(&bytes).map(|()| pending)
    }

    #[track_caller]
    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> io::Result<R::Response> {
        let frame = self.receive_frame()?;
        assert_eq!(frame::correlation_id(&frame), Ok(pending.correlation_id), "out of order");
        Ok(frame::decode_response(&frame, pending.version).expect("the response is well formed"))
    }

    /// Appends a request to `output`, for the test to send as it likes through [`Self::stream`].
    pub fn encode<R: Request>(
        &mut self,
        output: &mut Vec<u8>,
        version: i16,
        request: &R,
    ) -> Pending<R> {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id += 1;
        frame::encode_request(output, correlation_id, CLIENT_ID, version, request);
        Pending { correlation_id, version, request: PhantomData }
    }

    /// The next response, without its size.
    pub fn receive_frame(&mut self) -> io::Result<Bytes> {
        Ok(Bytes::from(read_frame(&self.stream)?).slice(frame::SIZE_BYTES..))
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Expects the broker to close the connection without sending anything more.
    #[track_caller]
    pub fn assert_closed(self) {
        match self.stream.peek(&mut [0]).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset) => {}
            Ok(_) => panic!("the broker answered instead of closing the connection"),
            Err(kind) => panic!("the broker did not close the connection: {kind}"),
        }
    }

    /// Expects the connection to stay open with nothing to read for a moment. A slow machine can
    /// make this pass wrongly, but never fail wrongly.
    #[track_caller]
    pub fn assert_quiet(&self) {
        self.stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let peeked = self.stream.peek(&mut [0]).map_err(|error| error.kind());
        assert_eq!(peeked, Err(ErrorKind::WouldBlock), "the broker answered or hung up");
        self.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    }
}
