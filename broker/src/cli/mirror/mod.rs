//! `ringlog mirror`: links that copy topics from another cluster. Every command talks to the destination alone. None
//! asks a question, since none deletes a record.

mod ending;
mod source_config;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use ringlog_protocol::ErrorCode;

use super::output::{Format, remark, say};
use super::remote::{Remote, Target, check};
use super::{Failure, values};
use crate::config::items;
use crate::metadata::{AlterLink, Link, LinkMode, LinkState, Promotion, Ruling};
use crate::mirror::wire::{AddLinkRequest, AlterLinkRequest, DescribeLinksRequest, LinkStatus};

const HOW_TO_LIST: &str = "See what exists with: ringlog mirror status";

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start copying topics from another cluster
    Add(Add),
    /// Show the lag and the problems of a link, or of all
    Status {
        #[arg(value_parser = values::name)]
        name: Option<String>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        target: Target,
    },
    /// Stop copying for now
    Pause(Named),
    /// Go on copying
    Resume(Named),
    /// Change a link's throttle, or its way to the source
    Alter(Alter),
    /// Catch up, bring group offsets over a last time, and make the topics writable
    Promote(Promote),
    /// End a link at once. Its topics keep their records, and become writable
    Remove {
        #[command(flatten)]
        unasked: Unasked,
        #[command(flatten)]
        named: Named,
    },
}

#[derive(clap::Args)]
struct Named {
    #[arg(value_parser = values::name)]
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Unasked {
    /// Has no effect, since this command deletes nothing and never asks
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
struct Add {
    #[arg(value_parser = values::name)]
    name: String,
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
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    #[arg(value_parser = values::name)]
    name: String,
    /// Other brokers of the same source
    #[arg(long, value_name = "HOST:PORT", group = "change")]
    from: Option<String>,
    /// Replace all the settings for reaching the source with this file's
    #[arg(long, value_name = "FILE", group = "change")]
    source_config: Option<PathBuf>,
    /// The most bytes a second that the link copies, such as 50M; 0 for no limit
    #[arg(long, value_name = "RATE", value_parser = throttle, group = "change")]
    throttle: Option<i64>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Promote {
    #[arg(value_parser = values::name)]
    name: String,
    /// Go ahead even if the source is gone or still written, and say what may be missing
    #[arg(long)]
    force: bool,
    /// Give up when the copy has come no nearer to the source's end for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    #[command(flatten)]
    unasked: Unasked,
    #[command(flatten)]
    target: Target,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    match arguments.command {
        Command::Add(arguments) => add(arguments),
        Command::Status { name, format, target } => {
            target.run(async |remote| status::show(remote, name, format).await)
        }
        Command::Pause(named) => switch(named, LinkState::Paused, "pause"),
        Command::Resume(named) => switch(named, LinkState::Running, "resume"),
        Command::Alter(arguments) => alter(arguments),
        Command::Promote(Promote { name, force, timeout, target, .. }) => {
            let patience_ms = i64::from(timeout) * 1000;
            let promotion = Promotion { is_forced: force, patience_ms, ..Promotion::default() };
            target.run(async |remote| ending::promote(remote, &name, promotion).await)
        }
        Command::Remove { named: Named { name, target }, .. } => {
            target.run(async |remote| ending::remove(remote, &name).await)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn add(arguments: Add) -> Result<(), Failure> {
    let Add { name, from, topics, groups, prefix, merge, source_config, throttle, target } =
        arguments;
    let link = Link {
        name: name.clone(),
        source: addresses(&from),
        source_settings: source_config.map(source_config::read).transpose()?.unwrap_or_default(),
        topics,
        groups,
        prefix: prefix.unwrap_or_default(),
        mode: if merge { LinkMode::Merge } else { LinkMode::Exact },
        throttle_bytes_per_second: throttle.unwrap_or(0),
        ..Link::default()
    };
    let request = AddLinkRequest { link };
    let added =
        target.run(async |remote| remote.order(&request, |it| it.ruling.error_code).await)?;
    heed(&added.ruling, &format!("add the link {name}"))?;
    match &added.topics[..] {
        [] => say(format!("Added the link {name}. It has no topic to copy yet.")),
        topics => say(format!("Added the link {name}, which copies into: {}", topics.join(", "))),
    }
    Ok(())
}

fn alter(arguments: Alter) -> Result<(), Failure> {
    let Alter { name, from, source_config, throttle, target } = arguments;
    let change = AlterLink {
        name: name.clone(),
        throttle_bytes_per_second: throttle,
        source: from.as_deref().map(addresses),
        source_settings: source_config.map(source_config::read).transpose()?,
        ..AlterLink::default()
    };
    target.run(async |remote| order(remote, change, "alter").await)?;
    say(format!("Altered the link {name}."));
    Ok(())
}

fn switch(Named { name, target }: Named, state: LinkState, verb: &str) -> Result<(), Failure> {
    let change = AlterLink { name: name.clone(), state: Some(state), ..AlterLink::default() };
    target.run(async |remote| order(remote, change, verb).await)?;
    say(format!("The link {name} is {state}."));
    Ok(())
}

async fn order(remote: &mut Remote, change: AlterLink, verb: &str) -> Result<(), Failure> {
    let what = format!("{verb} the link {}", change.name);
    let request = AlterLinkRequest { change };
    heed(&remote.order(&request, |it| it.ruling.error_code).await?.ruling, &what)
}

/// Fails if the ruling is a refusal, and warns of what it left undone.
fn heed(ruling: &Ruling, what: &str) -> Result<(), Failure> {
    let checked = check(ruling.error_code, ruling.error_message.as_deref(), what);
    checked.map_err(|failure| match ruling.error_code {
        ErrorCode::RESOURCE_NOT_FOUND => format!("{failure}\n{HOW_TO_LIST}").into(),
        _ => failure,
    })?;
    ruling.problems.iter().for_each(|problem| remark(format!("warning: {problem}")));
    Ok(())
}

async fn describe(remote: &mut Remote, name: Option<&str>) -> Result<Vec<LinkStatus>, Failure> {
    let response = remote.ask(&DescribeLinksRequest { name: name.map(str::to_owned) }).await?;
    check(response.error_code, None, "describe links")?;
    Ok(response.links)
}

async fn describe_one(remote: &mut Remote, name: &str) -> Result<LinkStatus, Failure> {
    let found = describe(remote, Some(name)).await?.pop();
    found.ok_or_else(|| format!("there is no link named {name:?}\n{HOW_TO_LIST}").into())
}

fn addresses(text: &str) -> String {
    // People paste them from a `listeners` line.
    let bare = items(text).map(|item| item.split_once("://").map_or(item, |(_, address)| address));
    bare.collect::<Vec<_>>().join(",")
}

fn throttle(text: &str) -> Result<i64, &'static str> {
    let rate = if text == "0" { Some(0) } else { values::rate(text) };
    rate.and_then(|rate| rate.try_into().ok()).ok_or("give bytes a second, such as 500K, 50M or 1G")
}
