use std::path::PathBuf;

use ringlog_protocol::NodeId;

use super::*;

const ZOOKEEPER_ERA: &str = "
# A broker from before KRaft.
broker.id=0
num.network.threads=3
socket.send.buffer.bytes=102400
log.dirs=/var/kafka/a, /var/kafka/é
num.partitions=4
transaction.state.log.load.buffer.size=1
log.retention.hours=48
log.cleanup.policy=compact,delete
auto.create.topics.enable=false
zookeeper.connect=localhost:2181
group.initial.rebalance.delay.ms=0
";

const KRAFT: &str = "
process.roles=broker,controller
node.id=7
log.dirs=/var/kafka
controller.quorum.voters=7@localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://kafka.example:19092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
share.coordinator.state.topic.min.isr=1
";

fn load(contents: impl AsRef<[u8]>, overrides: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    Config::load(&file, overrides.iter().copied())
}

fn with(settings: &[(&str, &str)]) -> Config {
    Config::from_settings(settings.iter().copied()).unwrap()
}

fn topic_defaults(config: &Config) -> TopicConfig {
    TopicConfig::new(&config.broker, &Layers::of_file(&config.broker.properties))
}

#[test]
fn with_no_settings_the_broker_stays_local_and_logs_have_kafkas_defaults() {
    let config = with(&[]);
    assert_eq!(config.warnings(), [""; 0]);
    assert_eq!(config.broker.log_dirs, [PathBuf::from("data")]);
    let [Listener { host, port, advertised_host, .. }] = &config.broker.listeners[..] else {
        panic!()
    };
    assert_eq!((&**host, *port, &**advertised_host), ("localhost", 9092, "localhost"));
    assert_eq!(config.broker.default_replication_factor, DEFAULT_REPLICAS);
    assert_eq!(topic_defaults(&config).min_insync_replicas, DEFAULT_MIN_ISR as usize);
    assert_eq!(config.broker.socket_send_buffer_bytes, None);
    assert_eq!(*topic_defaults(&config).log, ringlog_storage::LogConfig::default());
}

#[test]
fn a_file_from_before_kraft_is_honoured_and_the_rest_of_it_is_listed() {
    let config = load(ZOOKEEPER_ERA, &[("num.partitions", "9")]).unwrap();
    let broker = &config.broker;
    assert_eq!(
        (broker.node_id, broker.num_partitions, broker.auto_create_topics),
        (NodeId(0), 9, false)
    );
    assert_eq!(broker.log_dirs, ["/var/kafka/a", "/var/kafka/é"].map(PathBuf::from));
    assert_eq!((&*broker.listeners[0].host, broker.listeners[0].port), ("localhost", 9092));
    assert_eq!(topic_defaults(&config).log.retention_ms, Some(48 * 3_600_000));
    let listed = "num.network.threads, transaction.state.log.load.buffer.size, zookeeper.connect";
    assert_eq!(config.warnings()[0], format!("these settings have no effect in Ringlog: {listed}"));
}

#[test]
fn a_kraft_file_is_a_cluster_of_one_without_its_controller_listener() {
    let config = load(KRAFT, &[]).unwrap();
    let [listener] = &config.broker.listeners[..] else { panic!("{:?}", config.broker.listeners) };
    assert_eq!((&*listener.name, &*listener.host, listener.port), ("PLAINTEXT", "", 9092));
    assert_eq!((&*listener.advertised_host, listener.advertised_port), ("kafka.example", 19092));
    assert_eq!(config.warnings().len(), 2, "{:?}", config.warnings());
    assert!(config.warnings()[1].starts_with("PLAINTEXT://:9092 asks for no login"));
}

#[test]
fn a_file_opens_every_interface_only_if_it_names_a_host_to_advertise() {
    let listen = |text: &str| {
        let config = load(text, &[("log.dirs", "here")]).unwrap();
        (config.broker.listeners[0].host.clone(), config.warnings().concat())
    };
    for local in ["", "port=5", "advertised.port=5", "host.name=", "advertised.listeners="] {
        let (host, said) = listen(local);
        assert!(host == "localhost" && said.contains("To let others in"), "{local}: {said}");
    }
    for open in ["advertised.listeners=PLAINTEXT://gate:1", "advertised.host.name=gate"] {
        let (host, said) = listen(open);
        assert!(host.is_empty() && said.contains("asks for no login"), "{open}: {said}");
    }
    assert_eq!(listen("listeners=PLAINTEXT://[::1]:1"), ("::1".to_owned(), String::new()));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let first_line_counts = ZOOKEEPER_ERA.split_once("KRaft.\n").unwrap().1;
    let utf16 =
        |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    let variants = [
        ZOOKEEPER_ERA.replace('\n', "\r\n").into_bytes(),
        ZOOKEEPER_ERA.replace('\n', "\r").into_bytes(),
        ZOOKEEPER_ERA.replace('\n', " \t\n\n  ").replace('=', " = ").into_bytes(),
        ZOOKEEPER_ERA
            .replace("false", "FALSE")
            .replace("compact,delete", "Compact, \\\n  DELETE,")
            .into_bytes(),
        ZOOKEEPER_ERA.replace('é', "\\u00e9").trim_end().into(),
        format!("\u{feff}{first_line_counts}").into_bytes(),
        utf16(&format!("\u{feff}{first_line_counts}")),
        [b"# Latin-1 in a comment: \xe9", ZOOKEEPER_ERA.as_bytes()].concat(),
    ];
    let clean = load(ZOOKEEPER_ERA, &[]).unwrap();
    for variant in variants {
        let config = load(&variant, &[]).unwrap();
        assert_eq!(config.broker.properties, clean.broker.properties, "{}", variant.escape_ascii());
        assert_eq!(config.warnings(), clean.warnings());
    }
}

#[test]
fn a_file_that_cannot_be_read_as_meant_is_refused() {
    let refusal = |contents: &[u8]| load(contents, &[]).unwrap_err().to_string();
    assert!(refusal(b"log.dirs=/caf\xe9").contains("UTF-8"));
    assert!(refusal(b"a\0=\0b\0").contains("not text"));
    assert!(refusal(b"a=b\nlog.dirs=\\uZZZZ").contains('2'));
    assert!(refusal(&vec![b'#'; 2 << 20]).contains("larger than"));
    assert!(
        Config::load("/no/such/file", [("", ""); 0])
            .unwrap_err()
            .to_string()
            .contains("/no/such/file")
    );
}

#[test]
fn a_bad_value_is_refused_with_its_name_and_what_is_allowed() {
    for (name, value, allowed) in [
        ("num.partitions", "0", "from 1 to 100000"),
        ("num.partitions", "3 # three", "whole number"),
        ("log.segment.bytes", "1GB", "whole number"),
        ("log.segment.bytes", "4294967296", "to 2147483647"),
        ("log.retention.hours", "1.5", "whole number"),
        ("log.retention.hours", "0", "-1 to keep records for ever"),
        ("log.retention.minutes", "0", "1 or more"),
        ("log.retention.ms", "-0", "1 or more"),
        ("log.retention.hours", "2147483648", "at most 2147483647"),
        ("log.roll.hours", "2147483648", "at most 2147483647"),
        ("log.cleaner.dedupe.buffer.size", "1048576", "1048577 or more"),
        ("replica.fetch.wait.max.ms", "30001", "at most replica.lag.time.max.ms"),
        ("connections.max.idle.ms", "0", "-1 for ever"),
        ("log.cleaner.min.cleanable.ratio", "NaN", "from 0 to 1"),
        ("socket.send.buffer.bytes", "-2", "or -1"),
        ("auto.create.topics.enable", "yes", "true or false"),
        ("compression.type", "brotli", "zstd"),
        ("shards", "0", "from 1"),
        ("log.dirs", "\"/var/kafka\"", "without quotes"),
        ("log.dirs", " , ", "at least one"),
        ("log.flush.background.interval.ms", "0", "-1"),
        ("broker.id", "8", "node.id, which is 7"),
        ("group.consumer.heartbeat.interval.ms", "20000", "15000"),
        ("listeners", "localhost:9092", "NAME://host:port"),
        ("listeners", "PLAINTEXT://:70000", "NAME://host:port"),
        ("listeners", "PLAINTEXT://:1,plaintext://:2", "only listener of its name"),
        ("listeners", "PLAINTEXT://:1,CONTROLLER://:1", "port of its own"),
        ("advertised.listeners", "PLAINTEXT://0.0.0.0:9092", "can connect to"),
        ("advertised.listeners", "PLAINTEXT://[::]:9092", "can connect to"),
        ("advertised.listeners", "OUTSIDE://a:1", "one of listeners"),
        ("process.roles", "broker", "includes controller"),
        ("controller.quorum.voters", "7@a:1,7@b:1", "each id and each address once"),
        ("controller.quorum.voters", "7@a:1,8@a:1", "each id and each address once"),
        ("controller.quorum.voters", "7@a:1,b:1", "id@host:port"),
        ("controller.quorum.voters", "8@b:1", "7@host:port"),
        ("inter.broker.listener.name", "CONTROLLER", "not for controllers"),
        ("broker.heartbeat.interval.ms", "9000", "less than broker.session.timeout.ms"),
    ] {
        let message = load(KRAFT, &[(name, value)]).unwrap_err().to_string();
        assert!(
            message.starts_with(name) && message.contains(allowed),
            "{name}={value}: {message}"
        );
    }
}

#[test]
fn a_node_that_could_not_reach_its_cluster_or_be_reached_is_refused() {
    for (name, value, phrase) in [
        ("controller.quorum.bootstrap.servers", "a:1,b:1", "replaced by controller.quorum.voters"),
        ("process.roles", "broker", "the controllers to join"),
        ("process.roles", "controller", "CONTROLLER://"),
        ("controller.quorum.voters", "1@a:1, 2 @ [::1]:1", "CONTROLLER://"),
    ] {
        let message = Config::from_settings([(name, value)]).unwrap_err().to_string();
        assert!(message.contains(phrase), "{name}={value}: {message}");
    }
}

#[test]
fn an_unsupported_security_setting_stops_start_up_without_showing_secrets() {
    for (name, value) in [
        ("Authorizer.Class.Name", "some.Authorizer"),
        ("authorizer.class", "some.Authorizer"),
        ("ssl.engine.factory.class", "secret"),
        ("listener.name.inside.plain.sasl.server.callback.handler.class", "secret"),
    ] {
        let error = load(KRAFT, &[(name, value)]).unwrap_err();
        assert!(
            matches!(error, ConfigError::Security(_)) && !error.to_string().contains("secret"),
            "{error}"
        );
    }
    assert!(
        with(&[("security.protocol", "plaintext")]).warnings()[0].contains("security.protocol")
    );
}

#[test]
fn kafkas_default_principal_builder_may_be_named() {
    let class = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
    let config = with(&[("principal.builder.class", class)]);
    assert!(config.warnings()[0].contains("principal.builder.class"));
}

#[test]
fn only_kafkas_own_authorizers_switch_acls_on_and_any_other_stops_start_up() {
    let is_on = |name| with(&[("authorizer.class.name", name)]).broker.access.is_on();
    assert!(is_on("org.apache.kafka.metadata.authorizer.StandardAuthorizer"));
    assert!(is_on("kafka.security.authorizer.AclAuthorizer"));
    assert!(is_on(" kafka.security.auth.SimpleAclAuthorizer "));
    assert!(!is_on(""));
    for (name, value, phrase) in [
        ("authorizer.class.name", "org.example.Ranger", "StandardAuthorizer"),
        ("super.users", "admin", "User:admin"),
        ("super.users", "User:a,User:b", "semicolons"),
    ] {
        let message = Config::from_settings([(name, value)]).unwrap_err().to_string();
        assert!(message.contains(phrase), "{message}");
    }
    assert!(with(&[("super.users", "User:a")]).warnings()[0].contains("open to everybody"));
}

#[test]
fn an_unknown_name_gets_a_suggestion_only_if_one_is_near() {
    for (name, ending) in [
        ("log.retention.hour", "did you mean log.retention.hours?"),
        ("NUM_PARTITIONS", "did you mean num.partitions?"),
        ("listners", "did you mean listeners?"),
        ("retention.ms", "did you mean log.retention.ms?"),
        ("colour\x1b[2J", "\"colour\\u{1b}[2J\" is unknown, and is ignored"),
    ] {
        let config = with(&[(name, "1")]);
        assert!(config.warnings()[0].ends_with(ending), "{:?}", config.warnings());
    }
}

#[test]
fn the_finest_unit_of_retention_wins_and_minus_one_is_for_ever_in_any() {
    let retention = |settings: &[_]| topic_defaults(&with(settings)).log.retention_ms;
    let (hours, minutes) = (("log.retention.hours", "1"), ("log.retention.minutes", "2"));
    assert_eq!(retention(&[hours, minutes]), Some(120_000));
    assert_eq!(retention(&[hours, minutes, ("log.retention.ms", "3")]), Some(3));
    assert_eq!(retention(&[("log.retention.hours", "-1")]), None);
    assert_eq!(retention(&[("log.retention.hours", "-2")]), None);
    assert_eq!(retention(&[("log.retention.hours", "0"), minutes]), Some(120_000));
}

#[test]
fn listeners_can_be_named_given_in_ipv6_or_given_the_old_way() {
    let addresses = |settings: &[_]| -> Vec<_> {
        let listeners = with(settings).broker.listeners.clone().into_iter();
        listeners
            .map(|l| {
                format!(
                    "{} {} {} {} {}",
                    l.name, l.host, l.port, l.advertised_host, l.advertised_port
                )
            })
            .collect()
    };
    let named = [
        ("listeners", "inside://[::1]:0, OUTSIDE://0.0.0.0:0"),
        ("advertised.listeners", "outside://gate:7"),
        ("listener.security.protocol.map", "INSIDE:PLAINTEXT, outside : plaintext"),
    ];
    assert_eq!(addresses(&named), ["INSIDE ::1 0 ::1 0", "OUTSIDE 0.0.0.0 0 gate 7"]);
    let old = [("host.name", "10.0.0.1"), ("port", "5"), ("advertised.host.name", "gate")];
    assert_eq!(addresses(&old), ["PLAINTEXT 10.0.0.1 5 gate 5"]);
}

#[test]
fn every_value_that_a_table_allows_fits_its_field() {
    for setting in broker_settings() {
        assert!(
            setting.default.is_none_or(|default| setting.kind.parse(default).is_some()),
            "{}",
            setting.name
        );
        // Of these families, whatever is not in a table is refused.
        let is_security =
            ["sasl.", "ssl.", "authorizer."].iter().any(|it| setting.name.starts_with(it));
        assert!(
            is_security || !ignored::is_ignored_on_broker(setting.name),
            "{} has an effect",
            setting.name
        );
        let extremes = match setting.kind {
            ConfigType::Int(min, max) => [min.into(), max.into()],
            ConfigType::Long(min) => [min, i64::MAX],
            _ => continue,
        };
        for extreme in extremes {
            // Some break a rule that spans settings; none may panic.
            if let Ok(config) = Config::from_settings([(setting.name, extreme.to_string())]) {
                topic_defaults(&config);
            }
        }
    }
}

const LOGINS: &str = "
listeners=EXTERNAL://localhost:1,PLAINTEXT://localhost:2
listener.security.protocol.map=EXTERNAL:SASL_PLAINTEXT,OTHER:SSL,SSL:SSL
log.dirs=here
";

#[test]
fn a_typo_in_a_critical_setting_stops_start_up() {
    for (name, value, phrase) in [
        ("authoriser.class.name", "x", "did you mean authorizer.class.name?"),
        ("KAFKA_AUTHORIZER_CLASS_NAME", "x", "did you mean authorizer.class.name?"),
        ("super.user", "User:a", "did you mean super.users?"),
        ("sll.client.auth", "required", "did you mean ssl.client.auth?"),
        ("ssl_client_auth", "required", "did you mean ssl.client.auth?"),
        ("min.isync.replicas", "3", "did you mean min.insync.replicas?"),
        ("flush.messages", "1", "did you mean log.flush.interval.messages?"),
        ("logs.dirs", "/data", "did you mean log.dirs?"),
        ("listners", "SASL_SSL://:1", "did you mean listeners?"),
        ("password.encoder.secrett", "hunter2", "did you mean password.encoder.secret?"),
        ("create.topic.policy.class.nam", "x", "did you mean create.topic.policy.class.name?"),
        ("listener.name.external.sll.client.auth", "required", "did you mean ssl.client.auth?"),
        ("listener.name.external.authorizer.class.name", "x", "protection"),
        ("listeners.name.external.ssl.client.auth", "required", "did you mean ssl.client.auth?"),
        ("listener.name.extrenal.ssl.client.auth", "required", "listeners external, plaintext"),
        ("listener.name.ssl.ssl.client.auth", "required", "would protect nothing"),
        ("listener.name.external.plain.ssl.client.auth", "required", "would protect nothing"),
        ("listener.name.external.plian.sasl.jaas.config", "hunter2", "would protect nothing"),
    ] {
        let said = load(LOGINS, &[(name, value)]).unwrap_err().to_string();
        assert!(said.contains(phrase) && !said.contains("hunter2"), "{name}: {said}");
    }
    for harmless in [
        "listener.name.other.ssl.client.auth",
        "listener.name.external.ssl.client.auth",
        "listener.name.external.ssl.keystore.password",
        "listener.name.external.num.network.threads",
        "confluent.metrics.reporter.sasl.jaas.config",
        "zookeeper.ssl.keystore.location",
    ] {
        assert!(load(LOGINS, &[(harmless, "required")]).unwrap().warnings()[0].contains(harmless));
    }
}

#[test]
fn a_controller_refuses_a_security_setting_with_a_typo_in_its_listeners_name() {
    let controller = "process.roles=controller\nlisteners=CONTROLLER://localhost:1\ncontroller.listener.names=CONTROLLER\n\
        controller.quorum.voters=1@localhost:1\nlistener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT\n\
        sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.controller.protocol=PLAIN\n\
        listener.name.controller.plain.sasl.jaas.config=PlainLoginModule required username=a password=b user_a=b;";
    let with = |name| load(controller, &[(name, "required")]);
    let error = with("listener.name.controler.ssl.client.auth").unwrap_err();
    assert!(matches!(error, ConfigError::NoSuchListener { .. }), "{error}");
    with("listener.name.external.ssl.client.auth").unwrap();
}

#[test]
fn a_password_from_the_manual_stops_start_up() {
    let jaas = "listener.name.external.plain.sasl.jaas.config";
    for (name, value) in [
        ("sasl.scram.initial.users", "SCRAM-SHA-512=[name=admin,password=CHANGE-ME]"),
        (jaas, "PlainLoginModule required user_a=\"own\" user_b='change-me';"),
        (jaas, "PlainLoginModule required user_a=\"...\";"),
        (jaas, "PlainLoginModule required user_a=\"${PASSWORD}\";"),
        (jaas, "PlainLoginModule required user_a=\"${env:PASSWORD\";"),
        (jaas, "PlainLoginModule required user_a=\"$(env:PASSWORD)\";"),
        ("password.encoder.secret", "CHANGE-ME"),
    ] {
        let error = load(LOGINS, &[(name, value)]).unwrap_err();
        assert!(matches!(error, ConfigError::ExamplePassword { .. }), "{value}: {error}");
    }
    load(LOGINS, &[("password.encoder.secret", "never-change-me...")]).unwrap();
}

#[test]
fn beside_a_secured_listener_none_is_plaintext_for_want_of_an_entry_in_the_map() {
    let secured = "listeners=SASL_PLAINTEXT://localhost:1";
    let broker = "process.roles=broker\nnode.id=2\ncontroller.quorum.voters=1@first:1";
    let map = "listener.security.protocol.map";
    for text in [
        format!("{secured},CONTROLLER://localhost:2"),
        format!("{secured}\n{broker}"),
        format!("listeners=CONTROLLER://:2\nprocess.roles=controller\n{map}=CONTROLER:SSL"),
        format!("{map}=PLAINTXT:SSL"),
        format!("{map}=PLAINTEXT=SSL"),
        format!("{map}=PLAINTEXT:PLAINTEXT,OTHER:TLS"),
    ] {
        let said = load(&text, &[]).unwrap_err().to_string();
        assert!(said.starts_with(map), "{text}: {said}");
    }
    load(secured, &[]).unwrap();
    load(format!("{secured},CONTROLLER://localhost:2\n{map}=controller:plaintext"), &[]).unwrap();
    load(format!("listeners=PLAINTEXT://localhost:1\n{broker}"), &[]).unwrap();
}
