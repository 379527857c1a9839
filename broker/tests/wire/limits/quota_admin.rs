//! AlterClientQuotas and DescribeClientQuotas.

use ringlog_protocol::messages::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest,
};

use super::*;

const NAMED: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// The rates of the entities that match, which tell those apart.
fn rates(
    admin: &mut Connection,
    filter: &[(&str, i8, Option<&str>)],
    strict: bool,
) -> Result<Vec<u64>, ErrorCode> {
    let component = |&(kind, match_type, name): &(&str, i8, Option<&str>)| ComponentData {
        entity_type: kind.into(),
        match_type,
        r#match: name.map(Into::into),
    };
    let components = filter.iter().map(component).collect();
    let response = admin.ask(&DescribeClientQuotasRequest { components, strict });
    response.error_code.into_result()?;
    let values = response.entries.unwrap().into_iter().flat_map(|entry| entry.values);
    let mut rates: Vec<_> = values.map(|value| value.value.0 as u64).collect();
    rates.sort();
    Ok(rates)
}

#[test]
fn quotas_are_found_by_filters_and_outlast_a_crash() {
    let mut broker = Broker::start();
    let mut admin = broker.connect();
    let (alice, app) = (("user", Some("alice")), ("client-id", Some("app")));
    set_quota(&mut admin, &[alice], PRODUCE, Some(1.0));
    set_quota(&mut admin, &[alice], FETCH, Some(2.0));
    set_quota(&mut admin, &[app, alice], FETCH, Some(3.0));
    set_quota(&mut admin, &[("user", None)], FETCH, Some(4.0));
    set_quota(&mut admin, &[app], FETCH, Some(5.0));
    set_quota(&mut admin, &[("client-id", None)], FETCH, Some(6.0));
    set_quota(&mut admin, &[("client-id", None)], FETCH, None);
    let trial =
        AlterClientQuotasRequest { validate_only: true, ..change(&[app], FETCH, Some(7.0)) };
    assert_eq!(only(admin.ask(&trial).entries).error_code, ErrorCode::NONE);

    let admin = &mut broker.crash();
    assert_eq!(rates(admin, &[], false), Ok(vec![1, 2, 3, 4, 5]));
    assert_eq!(rates(admin, &[("user", NAMED, Some("alice"))], false), Ok(vec![1, 2, 3]));
    assert_eq!(rates(admin, &[("user", NAMED, Some("alice"))], true), Ok(vec![1, 2]));
    assert_eq!(rates(admin, &[("user", DEFAULT, None)], false), Ok(vec![4]));
    assert_eq!(rates(admin, &[("user", ANY, None)], true), Ok(vec![1, 2, 4]));
    assert_eq!(rates(admin, &[("user", ANY, None), ("client-id", ANY, None)], true), Ok(vec![3]));
    assert_eq!(rates(admin, &[("client-id", DEFAULT, None)], false), Ok(vec![]));
    assert_eq!(rates(admin, &[("ip", ANY, None)], false), Ok(vec![]));
    for filter in [&[("group", ANY, None)][..], &[("user", NAMED, None)], &[("user", ANY, None); 2]]
    {
        assert_eq!(rates(admin, filter, false), Err(ErrorCode::INVALID_REQUEST));
    }
}

#[test]
fn a_quota_that_would_do_nothing_is_refused() {
    let broker = Broker::start();
    let mut admin = broker.connect();
    let alice = [("user", Some("alice"))];
    let rates_refused = [0.0, -1.0, 1.5, f64::NAN, f64::INFINITY];
    let requests =
        rates_refused.map(|rate| change(&alice, PRODUCE, Some(rate))).into_iter().chain([
            change(&alice, "request_percentage", Some(50.0)),
            change(&alice, "controller_mutation_rate", Some(5.0)),
            change(&[("ip", Some("10.0.0.1"))], "connection_creation_rate", Some(5.0)),
            change(&[], PRODUCE, Some(5.0)),
            change(&[("user", Some(""))], PRODUCE, Some(5.0)),
            change(&[("user", None), ("user", Some("alice"))], PRODUCE, Some(5.0)),
        ]);
    for request in requests {
        let result = only(admin.ask(&request).entries);
        assert_eq!(result.error_code, ErrorCode::INVALID_REQUEST, "{request:?}");
    }
    assert_eq!(rates(&mut admin, &[], false), Ok(vec![]));
}
