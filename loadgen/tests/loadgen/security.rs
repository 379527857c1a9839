//! A broker that wants TLS and a client certificate.

use std::fs;

use ringlog_testkit::certificates::{Identity, params};

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator};

#[test]
fn every_connection_uses_the_command_config_and_no_output_shows_it() {
    let generator = Generator::new();
    let Identity { key, certificate, .. } = Identity::new(params("own", &["127.0.0.1"]), None);
    let stores = [
        ("ssl.keystore.key", &*key),
        ("ssl.keystore.certificate.chain", &*certificate),
        ("ssl.truststore.certificates", &*certificate),
    ];
    let listener = [("listeners", "SSL://127.0.0.1:0"), ("ssl.client.auth", "required")];
    let broker = Broker::with_settings(&[&stores[..], &listener].concat());
    let lines =
        stores.map(|(name, pem)| format!("{name}={}\r\n", pem.trim().replace('\n', " \\\r\n  ")));
    let others = "\u{feff}security.protocol = ssl \r\n\r\nssl.key.password=hunter2\r\nacks=0\r\n";
    generator.write("client.properties", others.to_owned() + &lines.concat());

    let target = format!("-b {} --command-config client.properties", broker.address);
    let run = generator.run(&format!("run {target} {BRIEF} -o out")).exits(0);
    let mut shown = run.says("\"acks\" will not be used").text;
    shown +=
        &generator.run(&format!("lookup {target} --max-size 16KiB --duration 100ms")).exits(0).text;
    for file in fs::read_dir(generator.path("out")).unwrap() {
        shown += &fs::read_to_string(file.unwrap().path()).unwrap();
    }
    let misplaced = generator.run("run --producer-property ssl.key.password=hunter2").exits(2);
    shown += &misplaced.says("--command-config").text;
    assert!(!shown.contains("hunter2") && !shown.contains(key.lines().nth(1).unwrap()));

    generator.run(&format!("run -b {} {BRIEF}", broker.address)).exits(2).says("speaks TLS");
}
