//! DescribeConfigs, versions 0 to 4.
//!
//! - Only settings that have an effect are listed, and those without one that a topic was given.
//! - A broker lists each setting under every name that it has: `log.retention.hours` beside `log.retention.ms`.
//! - A broker also lists `ringlog.version`, by which a client can tell the product. It is no setting, and cannot be set.
//! - The broker with the empty name lists what was changed live for the whole cluster.
//! - The synonyms of an entry are the values that compete for it, the one in force first.
//! - The defaults for replicas are reported as they come out in a cluster of this size.
//! - A mirrored topic lists the clusters that its records come from, if `ringlog.mirror.lineage` is asked for by name.
//! - A resource that is named twice is described once.

use foldhash::HashSet;
use ringlog_authorizer::Operation;
use ringlog_config::{ConfigLevel, ConfigSource, ConfigType, Layers, Setting, Synonym, Value};
use ringlog_controller::{ConfigResource, ControllerError, check_topic_name};
use ringlog_metadata::{Image, LINEAGE_SETTING, Scope, Topic};
use ringlog_mirror::lineage_text;
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult as Entry,
    DescribeConfigsResponse, DescribeConfigsResult, DescribeConfigsSynonym,
};

use super::{Context, admin, settings};

const VERSION_ENTRY: &str = "ringlog.version";

/// What an entry has beyond its value.
#[derive(Clone, Copy, Default)]
pub(super) struct Detail {
    synonyms: bool,
    documentation: bool,
}

pub(super) async fn handle(
    context: Context,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let detail =
        Detail { synonyms: request.include_synonyms, documentation: request.include_documentation };
    let (mut seen, mut results) = (HashSet::default(), Vec::new());
    for asked in request
        .resources
        .iter()
        .filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)))
    {
        let outcome = describe(&context, asked, detail);
        let (error_code, error_message) = admin::api_error(&outcome);
        results.push(DescribeConfigsResult {
            error_code,
            error_message,
            resource_type: asked.resource_type,
            resource_name: asked.resource_name.clone(),
            configs: outcome.unwrap_or_default(),
        });
        // Tools ask for every topic at once, and the shard has other work.
        ringlog_runtime::yield_now().await;
    }
    DescribeConfigsResponse { results, ..Default::default() }
}

fn describe(
    context: &Context,
    asked: &DescribeConfigsResource,
    detail: Detail,
) -> Result<Vec<Entry>, ControllerError> {
    let (kind, name) = (asked.resource_type, &asked.resource_name);
    settings::require(context, Operation::DescribeConfigs, kind, name)?;
    let (image, node_id) = (context.shard.image(), context.shard.config().node_id);
    let mut entries = match settings::resource(kind, name)? {
        ConfigResource::Topic(name) => {
            check_topic_name(&name)?;
            let topic = image.topic(&name).ok_or(ControllerError::UnknownTopic(name))?;
            let mut entries = of_topic(&image, topic, detail);
            entries.extend(lineage(topic, asked));
            entries
        }
        ConfigResource::Brokers(Scope::Cluster) => of_cluster(&image, detail),
        ConfigResource::Brokers(Scope::Node(id)) if id == node_id => of_node(&image, detail),
        ConfigResource::Brokers(Scope::Node(id)) => {
            return Err(ControllerError::Request(format!("this is node {node_id}, not {id}")));
        }
    };
    if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
        let keys: HashSet<_> = keys.iter().collect();
        entries.retain(|entry| keys.contains(&entry.name));
    }
    Ok(entries)
}

pub(super) fn of_topic(image: &Image, topic: &Topic, detail: Detail) -> Vec<Entry> {
    let defaults = image.size_dependent_defaults(Some(topic));
    let layers = Layers { defaults: Some(&defaults), ..image.layers(Some(&topic.overrides)) };
    let entries = ringlog_config::topic_settings(&topic.overrides).map(|setting| {
        let name = ConfigLevel::Topic.name_of(setting);
        let entry = entry(&layers, setting, Synonym { name, scale: 1 }, detail);
        Entry { read_only: false, is_default: !topic.overrides.contains_key(name), ..entry }
    });
    entries.collect()
}

fn lineage(topic: &Topic, asked: &DescribeConfigsResource) -> Option<Entry> {
    let name = asked.configuration_keys.iter().flatten().find(|key| *key == LINEAGE_SETTING)?;
    Some(fact(name, lineage_text(topic)?, ConfigType::List))
}

fn version(detail: Detail) -> Entry {
    let documentation = detail.documentation.then(|| "The node's version of Ringlog.".to_owned());
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Entry { documentation, ..fact(VERSION_ENTRY, version, ConfigType::Text) }
}

/// An entry that is no setting. As a default, it is not among those that tools copy or show as changed.
fn fact(name: &str, value: String, kind: ConfigType) -> Entry {
    Entry {
        name: name.to_owned(),
        value: Some(value),
        read_only: true,
        is_default: true,
        config_source: source_code(ConfigSource::Default),
        config_type: type_code(kind),
        ..Entry::default()
    }
}

fn of_node(image: &Image, detail: Detail) -> Vec<Entry> {
    let defaults = image.size_dependent_defaults(None);
    let live = Layers { defaults: Some(&defaults), ..image.layers(None) };
    // Tools list every entry with a dynamic source as a change that was made, and none is made under a synonym.
    let at_start = Layers { file: live.file, ..Layers::default() };
    let (mut seen, mut entries) = (HashSet::default(), Vec::new());
    for setting in ringlog_config::broker_settings() {
        for spelling in setting.spellings().filter(|spelling| seen.insert(spelling.name)) {
            entries.push(entry(
                if spelling.name == setting.name { &live } else { &at_start },
                setting,
                spelling,
                detail,
            ));
        }
    }
    entries.push(version(detail));
    entries
}

fn of_cluster(image: &Image, detail: Detail) -> Vec<Entry> {
    let layers = Layers { cluster: image.dynamic_settings(Scope::Cluster), ..Layers::default() };
    let changed = ringlog_config::broker_settings()
        .filter(|setting| layers.cluster.is_some_and(|set| set.contains_key(setting.name)));
    changed
        .map(|setting| entry(&layers, setting, Synonym { name: setting.name, scale: 1 }, detail))
        .collect()
}

/// The value in force, in the unit of `spelling`; null if it is not a whole number of those.
fn entry(layers: &Layers<'_>, setting: &Setting, spelling: Synonym, detail: Detail) -> Entry {
    let candidates = layers.candidates(setting);
    let source = candidates.first().map_or(ConfigSource::Default, |found| found.source);
    let is_sensitive = setting.kind == ConfigType::Password;
    let value = layers.value(setting).filter(|_| !is_sensitive).and_then(|value| match value {
        Value::Integer(number) if number > 0 => {
            (number % spelling.scale == 0).then(|| (number / spelling.scale).to_string())
        }
        value => Some(value.to_string()),
    });
    let synonyms =
        candidates.iter().filter(|_| detail.synonyms).map(|found| DescribeConfigsSynonym {
            name: found.spelling.name.to_owned(),
            value: (!is_sensitive).then(|| found.text.to_owned()),
            source: source_code(found.source),
        });
    let is_dynamic = spelling.name == setting.name && ConfigLevel::Broker.can_change(setting);
    Entry {
        name: spelling.name.to_owned(),
        value,
        read_only: !is_dynamic,
        is_default: source == ConfigSource::Default,
        config_source: source_code(source),
        is_sensitive,
        synonyms: synonyms.collect(),
        config_type: type_code(setting.kind),
        documentation: detail.documentation.then(|| setting.doc().to_owned()),
    }
}

fn source_code(source: ConfigSource) -> i8 {
    match source {
        ConfigSource::Topic => 1,
        ConfigSource::Node => 2,
        ConfigSource::Cluster => 3,
        ConfigSource::File => 4,
        ConfigSource::Default => 5,
    }
}

fn type_code(kind: ConfigType) -> i8 {
    match kind {
        ConfigType::Boolean => 1,
        ConfigType::Text | ConfigType::OneOf(_) => 2,
        ConfigType::Int(..) => 3,
        ConfigType::Long(_) => 5,
        ConfigType::Double(..) => 6,
        ConfigType::List | ConfigType::ListOf(_) => 7,
        ConfigType::Password => 9,
    }
}
