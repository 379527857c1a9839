//! `ringlog topic alter`. The broker checks every change before any is made, and before the user is asked.

use std::slice;

use ringlog_protocol::messages::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsTopic,
};
use ringlog_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use serde_json::json;

use super::lifecycle::await_partitions;
use super::{CONTROLLER_TIMEOUT_MS, settings};
use crate::client::Client;
use crate::output::{Confirmation, Format, print_line};
use crate::{Failure, partitions, values};

const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Alter {
    #[arg(value_name = "TOPIC", value_parser = values::name)]
    name: String,
    /// Raise the number of partitions to this. Keys then map to other partitions than before
    #[arg(long, short, value_name = "COUNT", group = "change", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Give it a setting of its own; may be repeated
    #[arg(long = "config", short = 'c', value_name = "KEY=VALUE", group = "change", value_parser = values::setting)]
    settings: Vec<(String, String)>,
    /// Return a setting to the broker's default; may be repeated
    #[arg(long = "delete-config", value_name = "KEY", group = "change", value_parser = values::name)]
    defaulted: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(serde::Serialize)]
struct Change {
    name: String,
    old: Option<String>,
    /// `None` for the broker's default.
    new: Option<String>,
    #[serde(skip)]
    danger: Option<&'static str>,
}

impl Change {
    fn line(&self) -> String {
        let old = self.old.as_deref().unwrap_or("none");
        format!("{}: {old} -> {}", self.name, self.new.as_deref().unwrap_or("the broker's default"))
    }
}

impl Alter {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let name = &self.name;
        let topics = partitions::topics(client, Some(slice::from_ref(name))).await?;
        let count: i32 = topics.values().map(|it| it.partitions.len()).sum::<usize>().try_into()?;
        let grown = self.partitions.filter(|&wanted| wanted != count);
        if grown.is_some_and(|wanted| wanted < count) {
            return Err(format!(
                "topic {name:?} has {count} partitions, and none can be taken away. \
                 Create a smaller topic, and copy the records to it"
            )
            .into());
        }
        let changes = self.changes(client).await?;
        self.apply(client, &changes, grown, true).await?;

        let growth = grown.map(|wanted| format!("partitions: {count} -> {wanted}"));
        if changes.iter().any(|change| change.danger.is_some()) {
            let lines = changes.iter().map(|change| match change.danger {
                Some(danger) => format!("{}, so {danger}", change.line()),
                None => change.line(),
            });
            let lines = lines.chain(growth.clone()).map(|line| format!("  {line}"));
            let heading = format!("This can drop records of topic {name}:");
            self.confirmation.confirm([heading].into_iter().chain(lines))?;
        }
        self.apply(client, &changes, grown, false).await?;
        if let Some(wanted) = grown {
            await_partitions(client, name, wanted.try_into()?).await?;
        }
        let result =
            json!({"name": name, "partitions": grown.unwrap_or(count), "changes": changes});
        format.show(&result, || {
            if changes.is_empty() && grown.is_none() {
                return print_line(format!("Topic {name} is like that already."));
            }
            print_line(format!("Changed topic {name}:"));
            changes
                .iter()
                .map(Change::line)
                .chain(growth)
                .for_each(|it| print_line(format!("  {it}")));
        });
        Ok(())
    }

    async fn changes(&self, client: &Client) -> Result<Vec<Change>, Failure> {
        if self.settings.is_empty() && self.defaulted.is_empty() {
            return Ok(Vec::new());
        }
        let mut described = settings::read(client, [&self.name]).await?;
        let current =
            described.remove(&self.name).ok_or("the broker's answer names no topic")??;
        if let Some(unknown) = self.defaulted.iter().find(|name| !current.contains_key(*name)) {
            return Err(format!(
                "a topic has no setting {unknown:?}\nSee them all with: ringlog topic describe --all-settings"
            )
            .into());
        }
        let given = self.settings.iter().map(|(name, value)| (name, Some(value)));
        let wanted = given.chain(self.defaulted.iter().map(|name| (name, None)));
        let changes = wanted.map(|(name, new)| {
            let setting = current.get(name);
            let old = setting.and_then(|it| it.value.clone());
            let effective = new.or(setting.and_then(|it| it.fallback.as_ref()));
            let danger = settings::danger(name, old.as_deref(), effective.map(String::as_str));
            Change { name: name.clone(), old, new: new.cloned(), danger }
        });
        Ok(changes.collect())
    }

    async fn apply(
        &self,
        client: &Client,
        changes: &[Change],
        grown: Option<i32>,
        validate_only: bool,
    ) -> Result<(), Failure> {
        let action = format!("change topic {:?}", self.name);
        if !changes.is_empty() {
            let configs = changes.iter().map(|change| AlterableConfig {
                name: change.name.clone(),
                config_operation: if change.new.is_some() { SET } else { DELETE },
                value: change.new.clone(),
            });
            let resources = vec![AlterConfigsResource {
                resource_type: settings::TOPIC,
                resource_name: self.name.clone(),
                configs: configs.collect(),
            }];
            let request = IncrementalAlterConfigsRequest { resources, validate_only };
            client.call(&request, &action).await?;
        }
        if let Some(count) = grown {
            let topics =
                vec![CreatePartitionsTopic { name: self.name.clone(), count, assignments: None }];
            let request = CreatePartitionsRequest {
                topics,
                timeout_ms: CONTROLLER_TIMEOUT_MS,
                validate_only,
            };
            client.call(&request, &action).await?;
        }
        Ok(())
    }
}
