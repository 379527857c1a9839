//! The way to a cluster: the flags that say where it is and how to log in, and the admin client with its errors put in
//! the command line's words.

use std::path::PathBuf;

use ringlog_client::unstable::{RawAdmin, ResponseError};
use ringlog_client::{AdminConfig, Error, Properties};
use ringlog_protocol::Request;
use ringlog_protocol::messages::metadata::MetadataResponse;

use super::errors::{admin_failure, check_response, missing_api};
use super::output::eprint_line;
use super::waiting::{RETRY_BACKOFF, WAIT_TIMEOUT, report_retry, waiting_for};
use super::{Failure, values};

const HEADING: &str = "Connection";
const DEFAULT_SERVER: &str = "localhost:9092";

#[derive(clap::Args, Clone)]
pub(super) struct ConnectionArgs {
    /// Any nodes of the cluster, separated by commas [default: the file's bootstrap.servers, or localhost:9092]
    #[arg(long, short, value_name = "HOST:PORT", global = true, help_heading = HEADING)]
    bootstrap_server: Option<String>,

    /// A Kafka client properties file, with the settings for TLS and SASL
    #[arg(long, value_name = "FILE", global = true, help_heading = HEADING)]
    command_config: Option<PathBuf>,
}

impl ConnectionArgs {
    /// Starts an executor, connects, and does `work`.
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let outcome = ringlog_runtime::block_on(async { work(&self.connect().await?).await })?;
        outcome.map_err(|failure| failure.downcast_ref().map(admin_failure).unwrap_or(failure))
    }

    async fn connect(&self) -> Result<Client, Failure> {
        let properties = self.command_config.as_ref().map(Properties::read).transpose()?;
        let properties = properties.unwrap_or_default();
        for name in properties.unknown() {
            eprint_line(format!("warning: the setting {name:?} of --command-config has no effect"));
        }
        let servers = self.bootstrap_server.as_deref().or(properties.get("bootstrap.servers"));
        let bootstrap_servers = values::addresses(servers.unwrap_or(DEFAULT_SERVER));
        let mut config = AdminConfig::new(&bootstrap_servers).map_err(|it| self.with_hint(&it))?;
        // As in Kafka, a call is given at least as long as a single request.
        let request_timeout_ms =
            properties.get("request.timeout.ms").and_then(|it| it.parse().ok());
        let timeout_ms = WAIT_TIMEOUT.as_millis().max(request_timeout_ms.unwrap_or(0));
        let backoff_ms = properties.get("retry.backoff.ms").map(str::to_owned);
        let backoff_ms = backoff_ms.unwrap_or_else(|| RETRY_BACKOFF.as_millis().to_string());
        config.set("retry.backoff.ms", &backoff_ms)?.set("retry.backoff.max.ms", &backoff_ms)?;
        config.set("default.api.timeout.ms", &timeout_ms.to_string())?.set_all(&properties)?;
        let on_retry = |error: &Error, waited| report_retry(&admin_failure(error), waited);
        let admin = RawAdmin::connect(config, on_retry).await.map_err(|it| self.with_hint(&it))?;
        Ok(Client { admin, bootstrap_servers, properties })
    }

    fn with_hint(&self, error: &Error) -> String {
        if let Error::Authentication { .. } = error {
            return format!(
                "{error}\nThe settings for TLS and SASL are given with --command-config FILE."
            );
        }
        let hint = match self.command_config {
            None => "If it asks for TLS or a login, give the settings with --command-config FILE",
            Some(_) => "The settings in --command-config must match those of its listener",
        };
        format!("{error}\nCheck that --bootstrap-server names a running broker. {hint}.")
    }
}

pub(super) struct Client {
    pub(super) admin: RawAdmin,
    pub(super) bootstrap_servers: String,
    /// What `--command-config` says.
    pub(super) properties: Properties,
}

impl Client {
    /// The last value that `overrides` give to `name`, or else the file's.
    pub(super) fn setting<'a>(
        &'a self,
        overrides: &'a [(String, String)],
        name: &str,
    ) -> Option<&'a str> {
        let last = overrides.iter().rfind(|(given, _)| given == name);
        last.map(|(_, value)| value.as_str()).or(self.properties.get(name))
    }

    /// Whether the cluster is new enough for a request.
    pub(super) fn offers<R: Request>(&self) -> bool {
        self.admin.connection().offers::<R>()
    }

    /// Sends a request that any broker takes, and leaves the errors in the response to the caller.
    pub(super) async fn send<R>(&self, request: &R) -> Result<R::Response, Failure>
    where
        R: Request<Response: ResponseError>,
    {
        let response = waiting_for("the cluster to answer", self.admin.send(request)).await;
        response.map_err(|error| match self.offers::<R>() {
            true => error.into(),
            false => format!("{error}\n{}", missing_api(R::KEY)).into(),
        })
    }

    /// Like [`send`](Self::send), but an error in the response is a failure to do `action`.
    pub(super) async fn call<R>(&self, request: &R, action: &str) -> Result<R::Response, Failure>
    where
        R: Request<Response: ResponseError>,
    {
        check_response(self.send(request).await?, action)
    }

    /// The live brokers, and `topics` or else all topics.
    pub(super) async fn metadata(
        &self,
        topics: Option<&[String]>,
    ) -> Result<MetadataResponse, Error> {
        waiting_for("the cluster to answer", self.admin.metadata(topics)).await
    }

    /// The address of each live broker, by its id.
    pub(super) async fn brokers(&self) -> Result<Vec<(i32, String)>, Failure> {
        let brokers = self.metadata(Some(&[])).await?.brokers.into_iter();
        brokers
            .map(|it| {
                Ok((it.node_id, ringlog_config::host_and_port(&it.host, it.port.try_into()?)))
            })
            .collect()
    }
}
