//! Keystores and truststores: as people save them, as they change, and what is said of bad ones.

use pkcs8::pkcs5::pbes2::Parameters;
use pkcs8::{LineEnding, PrivateKeyInfoRef, SecretDocument};

use super::*;

const PASSWORD: &str = "\"hunter2";

fn encrypted(key: &str) -> String {
    let (_, der) = SecretDocument::from_pem(key).unwrap();
    let scheme = Parameters::generate_pbkdf2_sha256_aes256cbc(8, b"saltsalt", [1; 16]).unwrap();
    let key = PrivateKeyInfoRef::try_from(der.as_bytes()).unwrap();
    let key = key.encrypt_with_params(scheme, PASSWORD).unwrap();
    key.to_pem("ENCRYPTED PRIVATE KEY", LineEnding::LF).unwrap().to_string()
}

#[test]
fn a_store_reads_the_same_however_it_was_saved() {
    let authority = Authority::new();
    let broker = serving(&authority, &[("ssl.client.auth", "required")]);
    let (client, alice) = (TlsClient::of(&broker, &authority), authority.issue("alice", &[]));
    let utf16 =
        format!("\u{feff}{}", alice.both()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let remarks =
        format!("Bag Attributes\n{}\n\nsubject=x\n{}", authority.certificate(), alice.both());
    for content in [
        format!("\u{feff}{}", alice.both().replace('\n', "\r\n")).into_bytes(),
        alice.both().replace('\n', " ").into_bytes(),
        remarks.into_bytes(),
        utf16,
    ] {
        let file = authority.save("alice.pem", content);
        client.with("ssl.keystore.location", &file).connect().unwrap();
    }
    let as_for_librdkafka = client
        .with("ssl.certificate.location", &authority.save("alice.crt", &alice.certificate))
        .with("ssl.key.location", &authority.save("alice.key", encrypted(&alice.key)));
    as_for_librdkafka.with("ssl.key.password", PASSWORD).connect().unwrap();
}

#[test]
fn changed_files_are_picked_up_and_a_bad_one_keeps_the_old() {
    let (first, second) = (Authority::new(), Authority::new());
    let trusted = first.save("trusted.pem", first.certificate());
    let broker =
        serving(&first, &[("ssl.client.auth", "required"), ("ssl.truststore.location", &trusted)]);
    let [old, new] =
        [&first, &second].map(|it| TlsClient::of(&broker, it).with_identity(&it.issue("a", &[])));
    let renewed = second.issue("broker", &[&broker.address().ip().to_string()]);
    new.refusal();

    first.save("broker.pem", &renewed.both()[..renewed.key.len() + 100]);
    old.connect().unwrap();
    broker.await_log("keeping the TLS certificates that were in use: ssl.keystore.location");

    let across_the_change = async |admin: Admin| {
        first.save("broker.pem", renewed.both());
        first.save("trusted.pem", second.certificate());
        admin.describe_cluster().await
    };
    old.administer(across_the_change).unwrap();
    new.connect().unwrap();
    old.with("ssl.truststore.location", &second.truststore()).refusal();
    broker.await_log("reloaded the TLS certificates");
}

#[test]
fn settings_that_cannot_work_stop_start_up_and_name_the_cure() {
    let authority = Authority::new();
    let [one, other] = ["one", "other"].map(|name| authority.issue(name, &[]));
    let locked = authority.save("locked.pem", encrypted(&one.key) + &one.certificate);
    let mixed = authority.save("mixed.pem", [&*one.key, &*other.certificate].concat());
    let jks = authority.save("it's.jks", [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]);
    let p12 = authority.save("store.p12", [0x30, 0x82, 9, 9, 2, 1, 3, 0x30]);
    let (keystore, truststore) = ("ssl.keystore.location", "ssl.truststore.location");
    let asks = ("ssl.client.auth", "required");
    let cases: [(&[(&str, &str)], &str); 12] = [
        (&[(keystore, "")], "set ssl.keystore.location"),
        (&[(keystore, "/missing.pem")], "\"/missing.pem\" cannot be read"),
        (&[(keystore, &authority.truststore())], "holds no private key"),
        (&[(keystore, &one.both())], "must be the path of a file"),
        (&[(keystore, &mixed)], "no certificate that belongs to the private key"),
        (&[(keystore, &locked)], "ssl.key.password is not set"),
        (&[(keystore, &locked), ("ssl.key.password", "hunter3")], "does not decrypt"),
        (&[(keystore, &jks), ("ssl.keystore.password", "hunter2")], "it'\\''s.jks' -destkeystore"),
        (&[(truststore, &p12), ("ssl.truststore.type", "PKCS12"), asks], "-nokeys -out"),
        (&[(truststore, ""), asks], "ssl.client.auth needs ssl.truststore.location"),
        (&[("ssl.enabled.protocols", "TLSv1.1")], "at least one of TLSv1.2, TLSv1.3"),
        (&[("security.inter.broker.protocol", "SASL_SSL")], "it must be SSL"),
    ];
    for (settings, phrase) in cases {
        let said = secured(&authority, settings).launch_refused();
        assert_says(&said, phrase);
        assert!(
            !said.contains("hunter") && !said.contains(one.key.lines().nth(1).unwrap()),
            "{said}"
        );
    }
}

#[test]
fn keys_and_passwords_are_never_shown() {
    let authority = Authority::new();
    let identity = authority.issue("broker", &[]);
    let key = encrypted(&identity.key);
    let settings = [
        ("listeners", "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0"),
        ("ssl.keystore.key", &key),
        ("ssl.keystore.certificate.chain", &identity.certificate),
        ("ssl.key.password", PASSWORD),
        ("listener.name.ssl.ssl.key.password", PASSWORD),
        ("listener.name.slip.ssl.key.password", PASSWORD),
    ];
    let broker = Broker::with(&settings);
    let request = describe_configs(BROKER_RESOURCE, "1", None);
    let entries = only(broker.connect().ask(&request).results).configs;
    let password = entries.iter().find(|entry| entry.name == "ssl.key.password").unwrap();
    assert!(password.is_sensitive && password.value.is_none(), "{password:?}");
    assert_says(&broker.log(), "there is no listener of that name");

    let own = ringlog::Config::from_settings(settings).unwrap();
    let properties: Properties = settings.into_iter().collect();
    let client = AdminConfig::new("127.0.0.1:1").unwrap().set_all(&properties).unwrap().clone();
    let shown = format!("{entries:?} {own:?} {properties:?} {client:?} {}", broker.log());
    assert!(!shown.contains("hunter2") && !shown.contains(key.lines().nth(1).unwrap()), "{shown}");
}

#[test]
fn a_key_that_is_pasted_without_backslashes_is_explained_and_not_shown() {
    let authority = Authority::new();
    let key = authority.issue("alice", &[]).key;
    let file = authority.save("client.properties", format!("ssl.keystore.key={key}"));
    let said = Properties::read(file).unwrap_err().to_string();
    assert!(said.contains("needs a backslash") && !said.contains(key.lines().nth(1).unwrap()));
}

#[test]
fn settings_of_tls_without_a_listener_for_them_get_a_warning() {
    let config = ringlog::Config::from_settings([("ssl.client.auth", "required")]).unwrap();
    assert_says(&config.warnings().concat(), "nothing is encrypted");
}
