//! `ringlog user` and `acl`, and logging in with `--command-config`.

use std::fs;

use serde_json::json;
use tempfile::NamedTempFile;

use super::*;

/// A broker whose one listener asks for a login, and whose super user is `admin`.
fn start_secured() -> Broker {
    let settings = [
        AUTHORIZER,
        ("super.users", "User:admin"),
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
        ("sasl.scram.initial.users", "SCRAM-SHA-256=[name=admin,password=admin-secret]"),
    ];
    start(&settings).0
}

fn log_in(broker: &Broker, bits: u16, user: &str, password: &str) -> (NamedTempFile, Shell) {
    let file = NamedTempFile::new().unwrap();
    let settings = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-{bits}\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"{user}\" password=\"{password}\";\n"
    );
    fs::write(&file, settings).unwrap();
    let mut shell = Shell::at(broker.address());
    shell.0.push(format!("--command-config={}", file.path().display()));
    (file, shell)
}

#[test]
fn a_user_logs_in_with_a_password_from_a_pipe_a_file_or_a_prompt_until_deleted() {
    let broker = start_secured();
    let (_file, admin) = log_in(&broker, 256, "admin", "admin-secret");
    let logs_in = |bits, password| {
        let (_file, shell) = log_in(&broker, bits, "ada", password);
        shell.output("topic list", b"").status.success()
    };
    admin.refuses("user create ada", "first\n", &["--password-stdin"]);
    admin.refuses("user alter ada --password-stdin", "first\n", &["no user"]);
    admin.feed("user create ada --password-stdin --iterations 4100", "first\n");
    admin.refuses("user create ada --password-stdin", "other\n", &["ringlog user alter"]);
    assert!(logs_in(256, "first") && logs_in(512, "first"));

    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}sec ond\r\n").unwrap();
    admin.run(&format!("user alter ada --password-file {}", file.path().display()));
    assert!(logs_in(512, "sec ond") && !logs_in(256, "first"));

    let typed = |first, again| [("Password: ", first), ("Again: ", again)];
    assert!(!admin.at_terminal("user alter ada", &typed("third\n", "thrid\n")).0);
    assert!(!admin.at_terminal("user alter ada", &[("Password: ", "thi\x03")]).0);
    let (succeeded, screen) = admin.at_terminal("user alter ada", &typed("third\n", "third\n"));
    assert!(succeeded && !screen.contains("third"), "{screen}");

    admin.refuses("user delete ada", "", &["the SCRAM-SHA-512 password of user ada", "--yes"]);
    admin.run("user delete ada --mechanism scram-sha-512 --yes");
    let listed = rows(&admin.run("user list"));
    assert_eq!(listed[1..], ["ada SCRAM-SHA-256 4100", "admin SCRAM-SHA-256 4096"]);
    assert!(logs_in(256, "third"));
    admin.run("user delete ada --yes");
    assert!(!logs_in(256, "third"));
}

#[test]
fn the_shorthands_grant_what_producing_and_consuming_need() {
    let broker = start_secured();
    let (_file, admin) = log_in(&broker, 256, "admin", "admin-secret");
    let (_file, ada) = log_in(&broker, 256, "ada", "secret");
    Shell::at(broker.address()).refuses("topic list", "", &["--command-config"]);
    ada.refuses("topic list", "", &["--command-config"]);
    admin.feed("user create ada --password-stdin --mechanism SCRAM-SHA-256", "secret");
    admin.run("topic create shop.orders");
    ada.refuses("produce shop.orders", "v\n", &["\"shop.orders\"", "Write", "ringlog acl add"]);
    ada.refuses("acl list", "", &["ringlog acl add"]);

    admin.run("acl add --user ada --producer --topic shop. --prefixed");
    ada.feed("produce shop.orders", "v\n");
    ada.refuses("produce payroll", "v\n", &["\"payroll\"", "ringlog acl add"]);
    assert_eq!(ada.json("topic describe shop.orders")[0]["mirror"], Value::Null);
    ada.refuses("consume shop.orders -e", "", &["ringlog acl add"]);
    admin.run("acl add --user ada --consumer --topic shop.orders --group billing");
    assert_eq!(ada.run("consume shop.orders -e -g billing"), "v\n");
    assert_eq!(admin.json("group describe billing")[0]["partitions"][0]["offset"], 1);
    assert!(admin.run("cluster status").contains("Topics: 2."));

    admin.run("acl remove --user ada --producer --topic shop. --prefixed --yes");
    ada.refuses("produce shop.orders", "v\n", &["ringlog acl add"]);
}

#[test]
fn acls_are_selected_by_the_flags_that_made_them_and_removed_only_with_consent() {
    let (_broker, shell) = start(&[AUTHORIZER, ("super.users", "User:ANONYMOUS")]);
    shell.run("acl add -u ada -u bob -t t -o read,describe-configs");
    shell.run("acl add -u ada -t t -o Read --deny --host 127.0.0.9");
    shell.run(&format!("acl add --principal User:{HOSTILE} --cluster -o ALTER"));
    assert_eq!(
        rows(&shell.run("acl list --user ada"))[1..],
        [
            "User:ada Deny Read Topic t Literal 127.0.0.9",
            "User:ada Allow Read Topic t Literal *",
            "User:ada Allow DescribeConfigs Topic t Literal *",
        ]
    );
    assert!(shell.run("acl list --cluster").contains(HOSTILE_SHOWN));
    for (flags, phrase) in [
        ("-t t -o read", "--user"),
        ("-u ada -o read", "--topic"),
        ("-u ada -t t", "--operation"),
        ("-u ada -g g -o write", "means nothing"),
        ("-u ada -t shop.* -o read", "--prefixed"),
    ] {
        shell.refuses(&format!("acl add {flags}"), "", &[phrase]);
    }

    shell.refuses("acl remove --yes", "", &["--user"]);
    shell.refuses("acl remove -u eve --yes", "", &["no ACL matches"]);
    shell.refuses("acl remove -u ada", "", &["This removes 3 ACLs", "--yes"]);
    let count = |line| shell.json(line).as_array().unwrap().len();
    assert_eq!(count("acl list"), 6);
    assert_eq!(count("acl remove -u ada -t t -o read --yes"), 1);
    assert_eq!(count("acl list --deny"), 1);
    assert_eq!(count("acl remove -t t --yes"), 4);
    assert_eq!(shell.json("acl list")[0]["principal"], format!("User:{HOSTILE}"));
}

#[test]
fn quotas_are_set_listed_and_lifted() {
    let (_broker, shell) = start(&[]);
    shell.refuses("acl list", "", &["authorizer.class.name"]);
    shell.run("user quota set ada --produce 10M --consume 20m");
    shell.run("user quota set --default-user --client-id app --consume 512K");
    assert_eq!(
        rows(&shell.run("user quota list"))[1..],
        ["<default> app - 512.0 KiB/s", "ada - 10.0 MiB/s 20.0 MiB/s"]
    );
    shell.run("user quota remove ada --consume");
    shell.run("user quota remove --default-user --client-id app");
    shell.refuses("user quota remove bob", "", &["no such quota"]);
    let left = json!([{"entity": {"user": "ada"}, "limits": {"producer_byte_rate": 10_485_760.0}}]);
    assert_eq!(shell.json("user quota list"), left);
}
