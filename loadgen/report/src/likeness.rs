//! The ways in which results were not measured alike.

use anyhow::{Result, bail};
use ringlog_loadgen_model::result::{Document, Durability};
use ringlog_loadgen_model::workload::settings::Setting;

use crate::setup::{self, Named, differ};

/// The name of a difference in what the brokers promise, beside those of the workload's settings.
pub const DURABILITY: &str = "durability";

pub struct Difference {
    /// What `--allow-difference` calls it, if it makes a gate meaningless.
    pub name: Option<&'static str>,
    pub sentence: String,
}

/// Refuses a gate for a difference that `allowed` does not name.
pub fn ensure_allowed(differences: &[Difference], allowed: &[String]) -> Result<()> {
    for Difference { name, sentence } in differences {
        if let Some(name) = name.filter(|name| !allowed.iter().any(|it| it == name)) {
            bail!(
                "a gate needs like workloads. {sentence} If that is meant, give --allow-difference {name}"
            );
        }
    }
    Ok(())
}

/// All that can differ between brokers that are given the same workload.
pub fn differences_of_promises(promises: &[Durability]) -> Vec<Difference> {
    let replicas =
        differ(&Vec::from_iter(promises.iter().map(|it| it.replicas))).then(|| Difference {
            name: Some("replication-factor"),
            sentence: "The clusters give their topics different numbers of replicas.".to_owned(),
        });
    replicas.into_iter().chain(durability(promises)).collect()
}

pub fn differences(named: &Named) -> Vec<Difference> {
    let first = |(_, document): &(_, &Document)| document.measurement.runs().first()?.durability;
    let mut differences =
        Vec::from_iter(durability(&Vec::from_iter(named.iter().filter_map(first))));
    for (setting, values) in setup::settings(named).into_iter().filter(|(_, it)| differ(it)) {
        let values =
            named.iter().zip(values).map(|((name, _), value)| format!("{value} in {name}"));
        differences.push(Difference {
            name: Setting::named(setting).is_none_or(Setting::shapes_load).then_some(setting),
            sentence: format!(
                "The workloads differ in {setting}: {}.",
                Vec::from_iter(values).join(", ")
            ),
        });
    }
    let mut note = |of: fn(&Document) -> Option<String>, sentence: &str| {
        if differ(&Vec::from_iter(named.iter().filter_map(|(_, document)| of(document)))) {
            differences.push(Difference { name: None, sentence: sentence.to_owned() });
        }
    };
    note(
        |document| document.machines.first().map(|it| format!("{} × {}", it.cpus, it.cpu)),
        "The generators ran on different CPUs.",
    );
    note(
        |document| Some(document.broker.temporary.to_string()),
        "Only some of the brokers were temporary ones, which keep to their share of the CPUs and \
         leave the generator the rest.",
    );
    differences
}

/// `acks` and the replicas are part of the workload. This is what the brokers add to them.
fn durability(promises: &[Durability]) -> Option<Difference> {
    let synced: Vec<_> = promises.iter().filter_map(|it| it.synced).collect();
    let in_sync: Vec<_> =
        promises.iter().filter_map(|it| Some(it.min_in_sync?.min(it.replicas))).collect();
    let sentence = match (differ(&synced), differ(&in_sync)) {
        (true, _) => "Durability differs: only some of the brokers waited for the disk.",
        (_, true) => {
            "Durability differs: the brokers require different numbers of replicas in sync."
        }
        _ => return None,
    };
    Some(Difference { name: Some(DURABILITY), sentence: sentence.to_owned() })
}
