//! Holds `docs/reference/apis.md` to what a running broker advertises.

use ringlog_protocol::ApiKey;
use ringlog_protocol::messages::api_versions::ApiVersionsRequest;

use crate::support::*;

#[test]
fn the_manual_lists_exactly_the_apis_and_versions_that_are_served() {
    let page = include_str!("../../../docs/reference/apis.md");
    let rows =
        page.lines().map(|line| line.split('|').skip(1).take(3).map(str::trim).collect::<Vec<_>>());
    let rows = rows.filter(|cells| cells.first().is_some_and(|key| key.parse::<i16>().is_ok()));
    let documented: Vec<_> = rows.map(|cells| cells.join(" ")).collect();

    let advertised = Broker::start().connect().call(0, &ApiVersionsRequest::default()).api_keys;
    let advertised = advertised.iter().map(|api| {
        let name = ApiKey(api.api_key).name().unwrap();
        format!("{} {name} {}-{}", api.api_key, api.min_version, api.max_version)
    });
    assert_eq!(documented, advertised.collect::<Vec<_>>());
}
