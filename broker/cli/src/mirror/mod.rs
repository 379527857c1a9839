//! `ringlog mirror`: links that copy topics from another cluster. Every command talks to the destination alone.

mod promote_remove;
mod resolve;
mod source_config;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use ringlog_controller::{AlterLink, LinkCommandResult};
use ringlog_format::units::parse_byte_rate;
use ringlog_metadata::{Link, LinkMode, LinkState, Promotion};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::mirror::{
    AddLinkRequest, AlterLinkRequest, DescribeLinksRequest, LinkStatus,
};

use super::client::{Client, ConnectionArgs};
use super::errors::check;
use super::output::{Confirmation, Format, eprint_line, print_line};
use super::{Failure, values};

const HOW_TO_LIST: &str = "See what exists with: ringlog mirror status";

/// The command worked, and a link needs attention. `cluster status` says the same with this code.
const NEEDS_ATTENTION: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Print the status of the link as JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Start copying topics from another cluster
    Add(Add),
    /// Show the lag and the problems of a link, or of all
    Status {
        #[arg(value_parser = values::name)]
        name: Option<String>,
        /// Exit with 2 if there is a problem to show
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Stop copying for now
    Pause(LinkArgs),
    /// Go on copying
    Resume(LinkArgs),
    /// Change a link's throttle, its groups, or its way to the source
    Alter(Alter),
    /// Let a partition go on that waits for something that only you can know
    Resolve {
        #[command(flatten)]
        arguments: resolve::Arguments,
        #[command(flatten)]
        link_args: LinkArgs,
    },
    /// Catch up, bring group offsets over a last time, and make the topics writable
    Promote(Promote),
    /// End a link at once. Its topics keep their records, and become writable
    Remove {
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        link_args: LinkArgs,
    },
}

#[derive(clap::Args)]
struct LinkArgs {
    #[arg(value_parser = values::name)]
    name: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
struct Add {
    #[command(flatten)]
    definition: Definition,
    #[command(flatten)]
    link_args: LinkArgs,
}

#[derive(clap::Args)]
struct Definition {
    /// Any brokers of the source, separated by commas, as the destination's nodes reach them
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// The topics to copy, now and as they appear. It must match a whole name
    #[arg(long, value_name = "REGEX")]
    topics: String,
    /// The groups whose offsets follow
    #[arg(long, value_name = "REGEX")]
    groups: Option<String>,
    /// Put this before each topic's name
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Copy committed records to new offsets, so that several links can feed one topic
    #[arg(long)]
    merge: bool,
    /// A Kafka client properties file, with the settings for TLS and SASL at the source
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
    /// The most bytes a second that the link copies, such as 50M
    #[arg(long, value_name = "RATE", value_parser = throttle)]
    throttle: Option<i64>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    /// Other brokers of the same source
    #[arg(long, value_name = "HOST:PORT", group = "change")]
    from: Option<String>,
    /// Replace all the settings for reaching the source with this file's
    #[arg(long, value_name = "FILE", group = "change")]
    source_config: Option<PathBuf>,
    /// The most bytes a second that the link copies, such as 50M; 0 for no limit
    #[arg(long, value_name = "RATE", value_parser = throttle, group = "change")]
    throttle: Option<i64>,
    /// The groups whose offsets follow from now on
    #[arg(long, value_name = "REGEX", group = "change")]
    groups: Option<String>,
    #[command(flatten)]
    link_args: LinkArgs,
}

#[derive(clap::Args)]
struct Promote {
    /// Go ahead even if the source is gone or still written, and say what may be missing
    #[arg(long)]
    force: bool,
    /// Give up when the copy has come no nearer to the source's end for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    /// Has no effect, since this command never asks
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    link_args: LinkArgs,
}

pub fn run(Arguments { command, json }: Arguments) -> Result<ExitCode, Failure> {
    let format = Format { json };
    match command {
        Command::Status { name, check, connection } => {
            let has_problems = connection
                .run(async |client| status::show(client, name.as_deref(), format).await)?;
            return Ok(if check && has_problems {
                NEEDS_ATTENTION.into()
            } else {
                ExitCode::SUCCESS
            });
        }
        Command::Add(Add { definition, link_args }) => {
            let link = definition.link(&link_args.name)?;
            link_args.run(format, async |client, _| add(client, link).await)
        }
        Command::Alter(Alter { from, source_config, throttle, groups, link_args }) => {
            let change = AlterLink {
                name: link_args.name.clone(),
                throttle_bytes_per_second: throttle,
                groups,
                source: from.as_deref().map(values::addresses),
                source_settings: source_config.map(source_config::read).transpose()?,
                ..AlterLink::default()
            };
            link_args.run(format, async |client, name| {
                alter_link(client, change, "alter").await?;
                Ok(vec![format!("Altered the link {name}.")])
            })
        }
        Command::Pause(link_args) => switch(&link_args, format, LinkState::Paused, "pause"),
        Command::Resume(link_args) => switch(&link_args, format, LinkState::Running, "resume"),
        Command::Promote(Promote { force, timeout, link_args, .. }) => {
            let patience_ms = i64::from(timeout) * 1000;
            let promotion = Promotion { is_forced: force, patience_ms, ..Promotion::default() };
            link_args.run(format, async |client, name| {
                promote_remove::promote(client, name, promotion).await
            })
        }
        Command::Resolve { arguments, link_args } => {
            link_args.run(format, async |client, name| arguments.run(client, name).await)
        }
        Command::Remove { confirmation, link_args } => link_args
            .run(format, async |client, name| {
                promote_remove::remove(client, name, confirmation).await
            }),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl LinkArgs {
    /// Shows people the lines that `work` returns, and scripts the link as it then is.
    fn run(
        &self,
        format: Format,
        work: impl AsyncFnOnce(&Client, &str) -> Result<Vec<String>, Failure>,
    ) -> Result<(), Failure> {
        self.connection.run(async |client| {
            let lines = work(client, &self.name).await?;
            match format.json {
                true => status::print_as_json(describe(client, Some(&self.name)).await?.first()),
                false => lines.iter().for_each(print_line),
            }
            Ok(())
        })
    }
}

impl Definition {
    fn link(self, name: &str) -> Result<Link, Failure> {
        let source_settings = self.source_config.map(source_config::read).transpose()?;
        Ok(Link {
            name: name.to_owned(),
            source: values::addresses(&self.from),
            source_settings: source_settings.unwrap_or_default(),
            topics: self.topics,
            groups: self.groups,
            prefix: self.prefix.unwrap_or_default(),
            mode: if self.merge { LinkMode::Merge } else { LinkMode::Exact },
            throttle_bytes_per_second: self.throttle.unwrap_or(0),
            ..Link::default()
        })
    }
}

async fn add(client: &Client, link: Link) -> Result<Vec<String>, Failure> {
    let name = link.name.clone();
    let added = client.send(&AddLinkRequest { link }).await?;
    check_result(&added.result, &format!("add the link {name}"))?;
    Ok(vec![match &added.topics[..] {
        [] => format!("Added the link {name}. It has no topic to copy yet."),
        topics => format!("Added the link {name}, which copies into: {}", topics.join(", ")),
    }])
}

fn switch(
    link_args: &LinkArgs,
    format: Format,
    state: LinkState,
    verb: &str,
) -> Result<(), Failure> {
    link_args.run(format, async |client, name| {
        alter_link(client, change_of_state(name, state), verb).await?;
        Ok(vec![format!("The link {name} is {state}.")])
    })
}

fn change_of_state(name: &str, state: LinkState) -> AlterLink {
    AlterLink { name: name.to_owned(), state: Some(state), ..AlterLink::default() }
}

async fn alter_link(client: &Client, change: AlterLink, verb: &str) -> Result<(), Failure> {
    let action = format!("{verb} the link {}", change.name);
    let request = AlterLinkRequest { change };
    check_result(&client.send(&request).await?.result, &action)
}

/// Fails if the controller refused, and warns of what it left undone.
fn check_result(result: &LinkCommandResult, action: &str) -> Result<(), Failure> {
    let checked = check(result.error_code, result.error_message.as_deref(), action);
    checked.map_err(|failure| match result.error_code {
        ErrorCode::RESOURCE_NOT_FOUND => format!("{failure}\n{HOW_TO_LIST}").into(),
        _ => failure,
    })?;
    result.problems.iter().for_each(|problem| eprint_line(format!("warning: {problem}")));
    result.warning.iter().for_each(|warning| eprint_line(format!("warning: {warning}")));
    Ok(())
}

async fn describe(client: &Client, name: Option<&str>) -> Result<Vec<LinkStatus>, Failure> {
    let request = DescribeLinksRequest { name: name.map(str::to_owned) };
    Ok(client.call(&request, "describe links").await?.links)
}

async fn describe_one(client: &Client, name: &str) -> Result<LinkStatus, Failure> {
    let found = describe(client, Some(name)).await?.pop();
    found.ok_or_else(|| format!("there is no link named {name:?}\n{HOW_TO_LIST}").into())
}

fn throttle(text: &str) -> Result<i64, &'static str> {
    let rate = parse_byte_rate(text);
    rate.and_then(|rate| rate.try_into().ok()).ok_or("give bytes a second, such as 500K, 50M or 1G")
}
