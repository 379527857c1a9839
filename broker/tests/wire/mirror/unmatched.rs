//! What a link's patterns miss is named.

use super::*;

#[test]
fn a_pattern_that_matches_nothing_is_a_problem_until_it_does() {
    let (source, destination) = (start(&[]), start(&[]));
    let from = source.address();
    let topic = source.connect().create_topic("customers", 1, &[]);
    let slip = Link { name: "slip", server: destination.address() };
    let said = slip.succeed(&format!("add --from {from} --topics customers,ten"));
    assert!(said.contains("matches no topic") && said.contains("put | between"), "{said}");
    assert!(slip.expect("status --check", 2).contains("Lag:       unknown"));

    let link = Link::add("a", from, destination.address(), "--topics customers|ten --groups g");
    let said = link.expect("status --check", 2);
    assert!(said.contains("\"ten\" of --topics") && said.contains("\"g\" of --groups"), "{said}");
    source.connect().create_topic("ten", 1, &[]);
    commit(from, "g", &topic, 0, 0);
    link.await_status("all is well", |status| status["problems"] == Value::Array(Vec::new()));
}

#[test]
fn add_status_and_promote_name_a_group_whose_offsets_do_not_follow() {
    let (source, destination) = (start(&[]), start(&[]));
    let (from, to) = (source.address(), destination.address());
    let [orders, other] = ["orders", "other"].map(|it| source.connect().create_topic(it, 1, &[]));
    for (group_id, topic) in [("billing", &orders), ("fraud", &orders), ("aside", &other)] {
        commit(from, group_id, topic, 0, 0);
    }
    let names_only = |said: String, wanted: &str| {
        let named = ["fraud", "audit", "aside"].into_iter().filter(|id| said.contains(id));
        assert_eq!(Vec::from_iter(named), [wanted], "{said}");
    };
    let link = Link { name: "a", server: to };
    names_only(
        link.succeed(&format!("add --from {from} --topics orders --groups billing")),
        "fraud",
    );
    names_only(link.succeed("status"), "fraud");

    link.succeed("alter --groups billing|fr.*");
    await_committed(to, "fraud", "orders", 0, 0);
    commit(from, "audit", &orders, 0, 0);
    link.await_status("it is seen", |status| {
        status["unfollowed_groups"] == serde_json::json!(["audit"])
    });
    names_only(link.succeed("promote"), "audit");
    names_only(link.expect("status --check", 2), "audit");
}
