//! How a command gets through to a cluster that is slow or partly broken.

use std::net::Ipv4Addr;
use std::time::Duration;
use std::{fs, thread};

use ringlog_protocol::ApiKey;

use super::Shell;
use crate::support::*;

/// Does something to the requests of one API, and forwards the others.
struct OnApi(ApiKey, fn() -> Action);

impl Interceptor for OnApi {
    fn on_request(&self, key: ApiKey, _: &mut Vec<u8>) -> Action {
        if key == self.0 { self.1() } else { Action::Forward }
    }
}

fn proxy(broker: &Broker, faults: OnApi) -> Proxy<OnApi> {
    let proxy = Proxy::start(Ipv4Addr::LOCALHOST, faults);
    proxy.forward_to(Some(broker.address()));
    proxy
}

#[test]
fn a_bootstrap_server_that_hangs_up_after_connecting_gives_way_to_the_next() {
    let broker = Broker::start();
    let broken = proxy(&broker, OnApi(ApiKey::METADATA, || Action::LoseRequest));
    let shell = Shell(vec![format!("--bootstrap-server={},{}", broken.address, broker.address())]);
    shell.run("topic create orders");
    assert!(shell.run("topic list").contains("orders"));
}

#[test]
fn a_change_that_is_under_way_is_not_cut_off_by_the_time_limit() {
    let broker = Broker::start();
    let delay = || {
        thread::sleep(Duration::from_millis(1500));
        Action::Forward
    };
    let slow = proxy(&broker, OnApi(ApiKey::CREATE_TOPICS, delay));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "default.api.timeout.ms=1000\n").unwrap();
    let mut shell = Shell::at(slow.address);
    shell.0.push(format!("--command-config={}", file.path().display()));
    shell.run("topic create orders");
    assert!(Shell::at(broker.address()).run("topic list").contains("orders"));
}
