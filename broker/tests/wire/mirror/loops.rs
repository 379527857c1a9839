//! Records never come back to a cluster that they have been in.

use super::*;

#[test]
fn a_link_to_itself_or_back_along_a_chain_is_refused_whatever_the_names() {
    let (a, b, c) = (start(&[]), start(&[]), start(&[]));
    a.connect().create_topic("orders", 1, &[]);
    c.connect().create_topic("reports", 1, &[]);
    let back = Link { name: "back", server: a.address() };
    back.fail(&format!("add --from {} --topics none", a.address()), "this cluster itself");

    Link::add("ab", a.address(), b.address(), "--topics orders");
    back.fail(&format!("add --from {} --topics .*", b.address()), "loop");
    Link::add("bc", b.address(), c.address(), "--topics .* --prefix b. --merge");
    back.fail(&format!("add --from {} --topics .* --prefix c.", c.address()), "b.orders");

    back.succeed(&format!("add --from {} --topics reports", c.address()));
    assert_eq!(a.connect().topic_names(), ["orders", "reports"]);
}

#[test]
fn a_loop_that_would_only_form_later_is_reported_and_never_closed() {
    let (a, b) = (start(&[]), start(&[]));
    let there = Link::add("there", a.address(), b.address(), "--topics .* --prefix a.");
    let back = Link::add("back", b.address(), a.address(), "--topics .* --prefix b.");
    a.connect().create_topic("orders", 1, &[]);
    assert_eq!(back.await_problem("loop")["topic"], "b.a.orders");
    assert_eq!(a.connect().topic_names(), ["orders"]);

    // Once nothing flows one way, the records may go the other.
    there.succeed("remove");
    await_topic(&mut a.connect(), "b.a.orders");
}
