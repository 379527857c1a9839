//! Both sides against each other, against the standard's figures, and against damaged input.

use super::*;
use crate::Secret;

const SCRAM_256: Mechanism = Mechanism::Scram(Hash::Sha256);

/// One stored user, and one from the settings.
struct Users {
    name: &'static str,
    stored: Verifier,
    listed: Secret,
}

impl Users {
    fn new(name: &'static str, salted: SaltedPassword) -> Self {
        Self { name, stored: salted.verifier(), listed: Secret::new("in the file") }
    }
}

impl Directory for Users {
    fn password(&self, user: &str) -> Option<&Secret> {
        (user == "listed").then_some(&self.listed)
    }

    fn verifier(&self, user: &str, hash: Hash) -> Verifier {
        match user == self.name && hash == self.stored.hash {
            true => self.stored.clone(),
            false => DecoyKey(vec![7]).verifier(user, hash, DEFAULT_ITERATIONS),
        }
    }
}

fn credentials(mechanism: Mechanism, user: &str, password: &str) -> Credentials {
    Credentials {
        mechanism,
        account: Account { user: user.into(), password: Secret::new(password) },
    }
}

fn log_in(credentials: &Credentials, users: &impl Directory) -> Result<String, LoginError> {
    let (mut client, message) = ClientLogin::start(credentials);
    let mut step = credentials.mechanism.server().evaluate(&message, users)?;
    loop {
        step = match step {
            Step::Challenge(next, reply) => next.evaluate(&client.step(&reply)?.unwrap(), users)?,
            Step::Blocking(work) => work.run()?,
            Step::Complete(authenticated, reply) => {
                assert_eq!(client.step(&reply)?, None);
                return Ok(authenticated.user);
            }
        };
    }
}

/// The example of RFC 7677, up to the client's proof.
fn standard_example() -> (Users, ClientLogin, Box<dyn SaslServer>, String) {
    let salt = scram::decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let users = Users::new("user", SaltedPassword::with_salt(Hash::Sha256, "pencil", salt, 4096));
    let credentials = credentials(SCRAM_256, "user", "pencil");
    let (mut client, first) = ClientLogin::with_nonce(&credentials, "rOprNGfwEbeRWgbNEkqO".into());
    let (first, nonce) = (scram::text(&first).unwrap(), "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let Ok(Step::Challenge(server, reply)) = server::challenge(Hash::Sha256, first, nonce, &users)
    else {
        panic!("no challenge")
    };
    let proof = String::from_utf8(client.step(&reply).unwrap().unwrap()).unwrap();
    (users, client, server, proof)
}

#[test]
fn scram_gives_the_proof_and_the_signature_of_the_standard() {
    let (users, mut client, server, proof) = standard_example();
    assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{proof}");
    let Ok(Step::Complete(_, reply)) = server.evaluate(proof.as_bytes(), &users) else { panic!() };
    assert_eq!(reply, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    assert_eq!(client.step(&reply), Ok(None));
}

#[test]
fn only_the_right_name_and_password_log_in() {
    let name = "a=2C,ü";
    for hash in Hash::ALL {
        let users = Users::new(name, SaltedPassword::new(hash, "pä ss", DEFAULT_ITERATIONS));
        for mechanism in [Mechanism::Plain, Mechanism::Scram(hash)] {
            let attempt = |user, password| log_in(&credentials(mechanism, user, password), &users);
            assert_eq!(attempt(name, "pä ss").as_deref(), Ok(name));
            for (user, password) in [(name, "pä s"), ("nobody", "pä ss"), ("listed", "in the")] {
                assert_eq!(attempt(user, password), Err(LoginError::Denied { user: user.into() }));
            }
            assert_eq!(attempt("listed", "in the file").is_ok(), mechanism == Mechanism::Plain);
        }
    }
}

#[test]
fn the_users_of_a_jaas_line_log_in_by_every_mechanism() {
    let jaas = Jaas::parse("ScramLoginModule required username=a password=x user_b=y;").unwrap();
    for mechanism in Mechanism::ALL {
        let users = ListedUsers::new(&jaas, mechanism);
        let attempts = [("a", "x"), ("b", "y"), ("a", "y"), ("c", "")];
        let outcomes = attempts.map(|(user, password)| {
            log_in(&credentials(mechanism, user, password), &users).is_ok()
        });
        assert_eq!(outcomes, [true, true, false, false]);
    }
}

#[test]
fn a_decoy_depends_on_the_name_and_the_key_alone() {
    let salt = |key, user| DecoyKey(vec![key]).verifier(user, Hash::Sha256, 4096).salt;
    assert_eq!(salt(1, "a"), salt(1, "a"));
    assert_ne!(salt(1, "a"), salt(1, "b"));
    assert_ne!(salt(1, "a"), salt(2, "a"));
}

#[test]
fn a_proof_is_good_for_one_login_only() {
    let (users, _, _, proof) = standard_example();
    let first = b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    let Ok(Step::Challenge(server, _)) = SCRAM_256.server().evaluate(first, &users) else {
        panic!("no challenge")
    };
    assert!(matches!(server.evaluate(proof.as_bytes(), &users), Err(LoginError::Malformed(_))));
}

#[test]
fn a_user_who_is_deleted_during_the_login_is_denied() {
    let (users, _, server, proof) = standard_example();
    let outcome = server.evaluate(proof.as_bytes(), &Users { name: "another", ..users });
    assert!(matches!(outcome, Err(LoginError::Denied { .. })));
}

#[test]
fn no_damaged_proof_is_accepted() {
    let (users, _, _, proof) = standard_example();
    let (first, nonce) = ("n,,n=user,r=rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    for position in 0..proof.len() {
        let mut flipped = proof.clone().into_bytes();
        flipped[position] ^= 1;
        for damaged in [&flipped[..], &proof.as_bytes()[..position]] {
            let Ok(Step::Challenge(server, _)) =
                server::challenge(Hash::Sha256, first, nonce, &users)
            else {
                panic!("no challenge")
            };
            assert!(server.evaluate(damaged, &users).is_err(), "at {position}");
        }
    }
}

#[test]
fn first_messages_that_ask_for_what_is_not_offered_are_refused() {
    let (users, ..) = standard_example();
    let scram = ["", "n,,", "p=tls-unique,,n=user,r=x", "n,a=root,n=user,r=x", "n,,n=a=b,r=x"];
    for message in scram.into_iter().chain(["n,,n=user,r=x,tokenauth=true", "n,,m=x,n=user,r=x"]) {
        assert!(SCRAM_256.server().evaluate(message.as_bytes(), &users).is_err(), "{message}");
    }
    for message in ["", "user\0pencil", "root\0user\0pencil", "\0\0pencil", "\0user\0pencil\0"] {
        assert!(Mechanism::Plain.server().evaluate(message.as_bytes(), &users).is_err());
    }
}

#[test]
fn the_client_trusts_no_server_that_lacks_the_verifier_or_weakens_the_proof() {
    let (_, mut client, ..) = standard_example();
    assert_eq!(client.step(b"v=AAAA"), Err(LoginError::Impostor));
    for challenge in ["r=ab,s=AAAA,i=1", "r=ab,s=AAAA,i=4000000000", "r=b,s=AAAA,i=4096", ""] {
        let (mut client, _) =
            ClientLogin::with_nonce(&credentials(SCRAM_256, "u", "p"), "a".into());
        assert!(client.step(challenge.as_bytes()).is_err(), "{challenge}");
    }
}

#[test]
fn a_jaas_line_reads_as_people_write_it() {
    for line in [
        r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b;\"c" user_x.y="z";"#,
        "ScramLoginModule  REQUIRED\r\n\tusername = a password='b;\"c' user_x.y=z debug=true ; ",
        "shaded.PlainLoginModule required user_x.y=z password='b;\"c' username=a",
    ] {
        let jaas = Jaas::parse(line).unwrap();
        assert!(!format!("{jaas:?}").contains("b;"));
        let account = jaas.account.unwrap();
        assert_eq!((&*account.user, account.password.expose()), ("a", "b;\"c"));
        assert_eq!(jaas.users["x.y"].expose(), "z");
    }
}

#[test]
fn a_bad_jaas_line_is_explained_without_being_quoted() {
    for (line, cause) in [
        ("Krb5LoginModule required password=hunter2;", "PlainLoginModule or"),
        ("PlainLoginModule password=hunter2;", "`required`"),
        ("PlainLoginModule required username=a password=\"hunter2;", "never closed"),
        ("PlainLoginModule required username=a password=“hunter2”;", "curly"),
        ("PlainLoginModule required username=a hunter2;", "name=\"value\""),
        ("PlainLoginModule required password=hunter2;", "together"),
        ("PlainLoginModule required user_a=\"\";", "empty"),
        ("PlainLoginModule required; hunter2", "semicolon"),
    ] {
        let error = Jaas::parse(line).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn first_users_are_given_by_password_or_by_salted_password() {
    let salted = SaltedPassword::new(Hash::Sha512, "x,]", 8192);
    let (salt, bytes) = (scram::encode(&salted.salt), scram::encode(&salted.bytes));
    let list = format!(
        "scram-sha-256=[name=a, password=\"x,]\"] , \
         SCRAM-SHA-512=[name=b,iterations=8192,salt=\"{salt}\",saltedpassword={bytes}]"
    );
    let users = FirstUser::parse_all(&list).unwrap();
    assert_eq!(users.iter().map(|user| &user.name).collect::<Vec<_>>(), ["a", "b"]);
    assert!(users.iter().all(|user| user.verifier().accepts("x,]")));
    assert!(!format!("{users:?}").contains("x,]"));

    for options in
        ["name=a", "password=x", "name=a,password=x,iterations=1", "name=a,password=x,y=1"]
    {
        assert!(FirstUser::parse_all(&format!("SCRAM-SHA-256=[{options}]")).is_err(), "{options}");
    }
    for list in ["PLAIN=[name=a,password=x]", "SCRAM-SHA-256=[name=a,password=x", "a:x", ","] {
        assert!(FirstUser::parse_all(list).is_err(), "{list}");
    }
}
