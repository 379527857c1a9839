//! Reads a Prometheus page from a broker.

mod http;
mod page;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use ringlog_protocol::split_address;

pub use page::{Page, Series};

const PATH: &str = "/metrics";
/// Ringlog leaves out its topics and groups, which makes the page cheap.
const NODE_PATH: &str = "/metrics?scope=node";
const MAX_URL_BYTES: usize = 2048;

/// The address of a page of metrics. It is shown without its query, which may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Scraper {
    /// `HOST:PORT`.
    authority: String,
    path: String,
    may_know_scopes: bool,
}

impl Scraper {
    /// Takes `HOST:PORT` or an `http://` URL. The path is `/metrics` unless one is given.
    pub fn new(address: &str) -> Result<Self> {
        ensure!(!address.contains('@'), "an address of metrics cannot hold a user or a password");
        let shown = without_query(address);
        let malformed =
            || format!("the metrics address {shown:?} is neither HOST:PORT nor an http:// URL");
        let is_plain = address.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_plain && address.len() <= MAX_URL_BYTES, malformed());
        let (rest, is_url) = match address.split_once("://") {
            Some(("http", rest)) => (rest, true),
            Some(_) => bail!(malformed()),
            None => (address, false),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let has_port = authority.contains(':') && !authority.ends_with(']');
        let authority =
            if is_url && !has_port { format!("{authority}:80") } else { authority.to_owned() };
        split_address::<u16>(&authority).filter(|it| !it.0.is_empty()).with_context(malformed)?;
        let (path, query) = path.split_at(without_query(path).len());
        let path = format!("{}{query}", if path.len() > 1 { path } else { PATH });
        Ok(Self { authority, may_know_scopes: path == PATH, path })
    }

    /// Fetches the whole page. It blocks, for 10 seconds at most.
    pub fn scrape(&self) -> Result<Page> {
        self.page(http::get(&self.authority, &self.path))
    }

    /// Fetches a page that has at least the series of the node as a whole.
    pub fn scrape_node(&mut self) -> Result<Page> {
        if self.may_know_scopes {
            match http::get(&self.authority, NODE_PATH) {
                Ok(response) if (400..500).contains(&response.status) => {
                    self.may_know_scopes = false;
                }
                response => return self.page(response),
            }
        }
        self.scrape()
    }

    fn page(&self, response: Result<http::Response>) -> Result<Page> {
        let page = response.and_then(|response| {
            ensure!(response.status == 200, "it answered with HTTP status {}", response.status);
            Page::parse(String::from_utf8(response.body).context("the page is not text")?)
        });
        page.with_context(|| format!("cannot read the metrics at {self}"))
    }
}

impl fmt::Display for Scraper {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "http://{}{}", self.authority, without_query(&self.path))
    }
}

impl fmt::Debug for Scraper {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn without_query(address: &str) -> &str {
    address.split(['?', '#']).next().unwrap_or_default()
}
