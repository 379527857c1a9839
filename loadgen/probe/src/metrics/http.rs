//! One GET, within limits of time and size. It is sent as HTTP/1.0, so the body comes in one piece.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringlog_format::units;

/// For the whole exchange, however slowly the bytes trickle. A JMX exporter can take seconds.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

struct Head {
    bytes: usize,
    status: u16,
    body_bytes: Option<usize>,
}

pub fn get(authority: &str, path: &str) -> Result<Response> {
    let deadline = Instant::now() + TIMEOUT;
    let mut stream = connect(authority, deadline)?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {authority}\r\nAccept: text/plain\r\n\r\n");
    stream.write_all(request.as_bytes())?;

    let (mut received, mut head) = (Vec::new(), None);
    let end = |head: &Option<Head>| {
        head.as_ref().and_then(|head| Some(head.bytes.saturating_add(head.body_bytes?)))
    };
    while end(&head).is_none_or(|end| received.len() < end) {
        if !read_more(&mut stream, &mut received, deadline)? {
            ensure!(end(&head).is_none(), "the page was cut short");
            break;
        }
        if head.is_none() {
            head = parse_head(&received)?;
        }
        ensure!(
            received.len().max(end(&head).unwrap_or(0)) <= MAX_RESPONSE_BYTES,
            "the page is larger than {}",
            units::size(MAX_RESPONSE_BYTES as f64)
        );
    }
    received.truncate(end(&head).unwrap_or(usize::MAX));
    let head = head.context("it hung up without an answer in HTTP")?;
    received.drain(..head.bytes);
    Ok(Response { status: head.status, body: received })
}

fn connect(authority: &str, deadline: Instant) -> Result<TcpStream> {
    let mut failure = anyhow!("its name has no address");
    for address in authority.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, time_left(deadline)?) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// Returns whether the connection is still open.
fn read_more(stream: &mut TcpStream, received: &mut Vec<u8>, deadline: Instant) -> Result<bool> {
    let mut chunk = [0; 32 << 10];
    stream.set_read_timeout(Some(time_left(deadline)?))?;
    match stream.read(&mut chunk) {
        Ok(0) => return Ok(false),
        Ok(length) => received.extend_from_slice(&chunk[..length]),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
        Err(error) => bail!(error),
    }
    Ok(true)
}

fn time_left(deadline: Instant) -> Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    ensure!(!left.is_zero(), "no answer within {}", units::duration(TIMEOUT));
    Ok(left)
}

fn parse_head(received: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let parsed = response.parse(received).ok().context("its answer is not HTTP")?;
    let httparse::Status::Complete(bytes) = parsed else {
        ensure!(received.len() <= MAX_HEAD_BYTES, "its headers are too long");
        return Ok(None);
    };
    let header = |name| response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    ensure!(header("transfer-encoding").is_none(), "it answers HTTP/1.0 in chunks");
    let body_bytes = header("content-length")
        .map(|header| String::from_utf8_lossy(header.value).parse())
        .transpose()
        .context("its Content-Length is not a number")?;
    Ok(Some(Head { bytes, status: response.code.unwrap_or_default(), body_bytes }))
}
