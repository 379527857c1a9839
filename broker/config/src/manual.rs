//! Keeps the tables of `docs/reference/settings.md` true. Run with `RINGLOG_UPDATE_DOCS=1` to rewrite them.

use std::{env, fs};

use super::ignored::IGNORED_TOPIC_SETTINGS;
use super::topic::TopicSettings;
use super::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/settings.md");
const MARK: &str = "<!-- The rest of this page is generated from the table of settings. -->\n";

fn table(title: &str, settings: &[Setting]) -> String {
    let mut text =
        format!("\n## {title}\n\n| Setting | Default | Allowed | Meaning |\n|---|---|---|---|\n");
    for setting in settings {
        let mut names: Vec<_> =
            setting.spellings().map(|spelling| format!("`{}`", spelling.name)).collect();
        if let Some(name) = setting.topic_name {
            names.insert(0, format!("**`{name}`**"));
        }
        let default = setting.default.map(|default| format!("`{default}`")).unwrap_or_default();
        let (names, allowed, doc) = (names.join("<br>"), setting.allowed(), setting.doc());
        text += &format!("| {names} | {default} | {allowed} | {doc} |\n");
    }
    text
}

#[test]
fn the_manual_lists_every_setting_as_it_is() {
    let ignored: Vec<_> =
        IGNORED_TOPIC_SETTINGS.iter().map(|setting| format!("- `{}`\n", setting.name)).collect();
    let tables = [
        table("Node", BrokerConfig::SETTINGS),
        table("Listeners", ListenerSettings::SETTINGS),
        table("TLS", tls::SslSettings::SETTINGS),
        table("SASL", sasl::SaslSettings::SETTINGS),
        table("Logins between nodes", peers::PeerSettings::SETTINGS),
        table("Limits on clients", clients::ClientLimits::SETTINGS),
        table("Cluster", QuorumConfig::SETTINGS),
        table("Topics", TopicSettings::SETTINGS),
        table("Throttles", ThrottleRates::SETTINGS),
        table("Consumer groups", GroupConfig::SETTINGS),
        table("Transactions", TransactionConfig::SETTINGS),
        table("Access control", AccessConfig::SETTINGS),
        table("Monitoring", MonitoringConfig::SETTINGS),
        format!("\n## Topic settings without effect\n\n{}", ignored.concat()),
    ];
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARK).expect("the page has the mark");
    let expected = [introduction, MARK, &tables.concat()].concat();
    if env::var_os("RINGLOG_UPDATE_DOCS").is_some() {
        fs::write(PAGE, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/reference/settings.md is stale: run this test with RINGLOG_UPDATE_DOCS=1"
        );
    }
}

/// Its first table has the columns "Limit", "Setting", "Default" and "When exceeded".
#[test]
fn the_page_of_limits_gives_each_setting_its_default() {
    let rows = include_str!("../../../docs/reference/limits.md").lines().filter_map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        Some((cells.get(2)?.strip_prefix('`')?.strip_suffix('`')?, cells.get(3)?.replace(',', "")))
    });
    let listed: std::collections::BTreeMap<_, _> = rows.collect();
    for (name, figure) in &listed {
        let setting = setting_named(name).unwrap_or_else(|| panic!("{name} is not a setting"));
        assert_eq!(figure, setting.default.unwrap_or("none"), "{name}");
    }
    let for_clients = clients::ClientLimits::SETTINGS.iter();
    for Setting { name, .. } in
        for_clients.chain(broker_settings().filter(|it| it.name.starts_with("max.")))
    {
        assert!(listed.contains_key(name), "docs/reference/limits.md lacks {name}");
    }
}
