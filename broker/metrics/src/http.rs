//! The HTTP endpoint: one request for each connection, on a short-lived thread that no shard waits for. Anybody who can
//! reach the port can ask, so sizes, numbers and times are all bounded, and a caller who says nothing is the first to go.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_common::semaphore::{Permit, Semaphore};
use ringlog_security::tls::{ClientAuth, Encrypted, TlsError};

use super::monitor::{Monitor, ProbeResult, Scope};

/// Their descriptors come out of those that the node sets aside.
const CONNECTIONS_MAX: usize = 32;

/// With more than this open, the oldest may send no more, so that idle connections cannot keep a probe out.
const UNHURRIED_MAX: usize = CONNECTIONS_MAX / 2;

/// Each holds its whole text until that is sent.
const SCRAPES_MAX: usize = 4;

/// Room for a browser's or a proxy's headers.
const HEAD_MAX_BYTES: usize = 8 * 1024;
const HEADERS_MAX: usize = 64;

/// For the whole of a request with its handshake, and of a response, however slowly the bytes trickle.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// The pause after a failed accept. The usual cause, no descriptor left, does not pass at once.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves until it is dropped.
pub struct Endpoint {
    pub monitor: Arc<Monitor>,
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
    thread: Option<JoinHandle<()>>,
}

impl Endpoint {
    pub fn start(socket: TcpListener, monitor: Monitor) -> io::Result<Self> {
        let (address, socket, monitor) =
            (socket.local_addr()?, Arc::new(socket), Arc::new(monitor));
        let (accepting, asked) = (socket.clone(), monitor.clone());
        let thread = thread::Builder::new()
            .name("metrics".to_owned())
            .spawn(move || accept(&accepting, &asked))?;
        Ok(Self { monitor, address, socket, thread: Some(thread) })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // This makes the blocked accept fail with EINVAL.
        let _ =
            nix::sys::socket::shutdown(self.socket.as_raw_fd(), nix::sys::socket::Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

fn accept(socket: &TcpListener, monitor: &Arc<Monitor>) {
    let (connections, scrapes) = (Semaphore::new(CONNECTIONS_MAX), Semaphore::new(SCRAPES_MAX));
    let mut unhurried: VecDeque<Weak<TcpStream>> = VecDeque::new();
    loop {
        let stream = match socket.accept() {
            Ok((stream, _)) => Arc::new(stream),
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            Err(error) => {
                log_limited!(warn, "cannot accept a connection on metrics.listener: {error}");
                thread::sleep(RETRY_PAUSE);
                continue;
            }
        };
        unhurried.retain(|open| open.strong_count() > 0);
        if unhurried.len() == UNHURRIED_MAX
            && let Some(oldest) = unhurried.pop_front().and_then(|open| open.upgrade())
        {
            // One that has sent its request still gets the answer.
            let _ = oldest.shutdown(Shutdown::Read);
        }
        // Those that were hurried take a moment to leave.
        let Some(permit) = connections.take(1).or_else(|| {
            thread::sleep(RETRY_PAUSE);
            connections.take(1)
        }) else {
            log_limited!(
                warn,
                "refused a connection on metrics.listener: {CONNECTIONS_MAX} are open"
            );
            continue;
        };
        unhurried.push_back(Arc::downgrade(&stream));
        let (monitor, scrapes) = (monitor.clone(), scrapes.clone());
        // If no thread can be had, or the caller goes away, there is nobody to tell.
        let _ = thread::Builder::new().name("metrics".to_owned()).spawn(move || {
            let _ = serve(&stream, &monitor, &scrapes);
            drop((stream, permit));
        });
    }
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
    _scrape: Option<Permit>,
}

impl Response {
    fn saying(status: &'static str, line: &str) -> Self {
        Self { status, content_type: PLAIN_TEXT, body: format!("{line}\n"), _scrape: None }
    }

    fn of(result: ProbeResult) -> Self {
        match result {
            Ok(()) => Self::saying("200 OK", "ok"),
            Err(cause) => Self::saying("503 Service Unavailable", &cause),
        }
    }
}

fn serve(socket: &TcpStream, monitor: &Monitor, scrapes: &Semaphore) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let deadline = &Cell::new(Instant::now() + REQUEST_TIMEOUT);
    let mut stream = Timed { stream: socket, deadline };
    let Some(tls) = monitor.tls() else {
        return answer(&mut stream, deadline, |method, target| {
            route(method, target, monitor, Some(scrapes))
        });
    };
    let peer = socket.peer_addr()?;
    let mut stream = Encrypted::accept(tls, stream).inspect_err(|error| {
        if TlsError::within(error).is_some() {
            ErrorCounter::FailedAuthentication.increment();
            log_limited!(warn, "closed the connection from {peer} to metrics.listener: {error}");
        }
    })?;
    // Probes seldom have a certificate, so where one is only requested they need none.
    let may_scrape = stream.is_authenticated() || tls.client_auth() == ClientAuth::None;
    let scrapes = may_scrape.then_some(scrapes);
    answer(&mut stream, deadline, |method, target| route(method, target, monitor, scrapes))?;
    stream.close()
}

fn answer(
    stream: &mut (impl Read + Write),
    deadline: &Cell<Instant>,
    route: impl FnOnce(&str, &str) -> Response,
) -> io::Result<()> {
    let (response, has_body) = match read_request(stream)? {
        Ok((method, target)) => (route(&method, &target), method != "HEAD"),
        Err(response) => (response, true),
    };
    let Response { status, content_type, body, .. } = &response;
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    deadline.set(Instant::now() + RESPONSE_TIMEOUT);
    stream.write_all(head.as_bytes())?;
    stream.write_all(if has_body { body.as_bytes() } else { &[] })
}

/// Its method and target, or why it is refused.
fn read_request(stream: &mut impl Read) -> io::Result<Result<(String, String), Response>> {
    let (mut head, mut length) = ([0; HEAD_MAX_BYTES], 0);
    loop {
        match stream.read(&mut head[length..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        return Ok(match request.parse(&head[..length]) {
            Ok(httparse::Status::Complete(_)) => Ok((
                request.method.unwrap_or_default().into(),
                request.path.unwrap_or_default().into(),
            )),
            Ok(httparse::Status::Partial) if length < HEAD_MAX_BYTES => continue,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let limit =
                    format!("a request may have {HEADERS_MAX} headers and {HEAD_MAX_BYTES} bytes");
                Err(Response::saying("431 Request Header Fields Too Large", &limit))
            }
            Err(error) => Err(Response::saying(
                "400 Bad Request",
                &format!("this port speaks HTTP/1: {error}"),
            )),
        });
    }
}

/// `scrapes` is `None` for a caller who may not see the metrics.
fn route(method: &str, target: &str, monitor: &Monitor, scrapes: Option<&Semaphore>) -> Response {
    if !["GET", "HEAD"].contains(&method) {
        return Response::saying("405 Method Not Allowed", "use GET");
    }
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match path {
        "/health" => match monitor.health() {
            Ok(Some(remark)) => Response::saying("200 OK", &format!("ok, but {remark}")),
            result => Response::of(result.map(drop)),
        },
        "/ready" => Response::of(monitor.readiness()),
        "/metrics" => match scrapes {
            Some(scrapes) => scrape(query, monitor, scrapes),
            None => Response::saying("403 Forbidden", "the metrics need a client certificate"),
        },
        _ => Response::saying("404 Not Found", "the routes are /metrics, /health and /ready"),
    }
}

fn scrape(query: &str, monitor: &Monitor, scrapes: &Semaphore) -> Response {
    let scope = match query.split('&').find_map(|pair| pair.strip_prefix("scope=")) {
        None | Some("all") => Scope::All,
        Some("node") => Scope::Node,
        Some(_) => return Response::saying("400 Bad Request", "the scopes are all and node"),
    };
    let Some(permit) = scrapes.take(1) else {
        return Response::of(Err(format!("{SCRAPES_MAX} scrapes are under way already")));
    };
    let body = monitor.scrape(scope);
    Response { status: "200 OK", content_type: PROMETHEUS_TEXT, body, _scrape: Some(permit) }
}

/// A socket's own timeouts start again with every byte.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: &'a Cell<Instant>,
}

impl Timed<'_> {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.get().saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
