//! `ringlog user create`, `list`, `alter` and `delete`. A password is salted here, and never leaves the machine.

use std::collections::{BTreeMap, BTreeSet};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ringlog_protocol::messages::describe_user_scram_credentials::{
    DescribeUserScramCredentialsRequest, UserName,
};
use ringlog_security::sasl::{DEFAULT_ITERATIONS, Hash, ITERATIONS, Mechanism, SaltedPassword};
use serde_json::json;

use super::password::Source;
use crate::client::Client;
use crate::errors::check;
use crate::output::{Confirmation, Format, Table, eprint_line, print_line};
use crate::{Failure, values};

/// A user's mechanisms, each with its number of iterations.
type Credentials = Vec<(Hash, u32)>;

fn mechanism() -> impl TypedValueParser<Value = Hash> {
    PossibleValuesParser::new(Hash::ALL.map(|hash| Mechanism::Scram(hash).name())).try_map(|name| {
        let is_named = |hash: &Hash| hash.to_string().eq_ignore_ascii_case(&name);
        Hash::ALL.into_iter().find(is_named).ok_or("it is not a SCRAM mechanism")
    })
}

fn iterations() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(i64::from(*ITERATIONS.start())..=i64::from(*ITERATIONS.end()))
}

#[derive(clap::Args)]
pub(super) struct Set {
    #[arg(value_name = "USER", value_parser = values::name)]
    name: String,
    /// Only this mechanism [default: both for a new user, or else those that the user has]
    #[arg(long, value_parser = mechanism(), ignore_case = true)]
    mechanism: Option<Hash>,
    /// How many times the password is hashed [default: as before, or 4096]
    #[arg(long, value_name = "COUNT", value_parser = iterations())]
    iterations: Option<u32>,
    #[command(flatten)]
    password: Source,
}

impl Set {
    pub(super) async fn create(self, client: &Client, format: Format) -> Result<(), Failure> {
        if find(client, &self.name).await?.is_some() {
            let (name, hint) = (&self.name, "Change the password with: ringlog user alter");
            return Err(format!("user {name:?} exists already\n{hint}").into());
        }
        let both = Hash::ALL.map(|hash| (hash, DEFAULT_ITERATIONS));
        self.store(client, &both, "Created user", format).await
    }

    pub(super) async fn alter(self, client: &Client, format: Format) -> Result<(), Failure> {
        let present = read(client, &self.name).await?;
        self.store(client, &present, "Changed the password of user", format).await?;
        for (hash, _) in
            present.iter().filter(|(it, _)| self.mechanism.is_some_and(|own| own != *it))
        {
            eprint_line(format!("Under {hash}, the earlier password still works."));
        }
        Ok(())
    }

    /// `usual` is what to store as far as the flags say nothing.
    async fn store(
        &self,
        client: &Client,
        usual: &[(Hash, u32)],
        done: &str,
        format: Format,
    ) -> Result<(), Failure> {
        let (name, password) = (&self.name, self.password.read()?);
        let hashes = self.mechanism.map_or(usual.iter().map(|it| it.0).collect(), |it| vec![it]);
        for &hash in &hashes {
            let before = usual.iter().find(|it| it.0 == hash).map(|it| it.1);
            let iterations = self.iterations.or(before).unwrap_or(DEFAULT_ITERATIONS);
            let salted = SaltedPassword::new(hash, password.expose(), iterations);
            let upsertions = vec![ScramCredentialUpsertion {
                name: name.clone(),
                mechanism: hash.code(),
                iterations: iterations.try_into()?,
                salt: salted.salt.into(),
                salted_password: salted.bytes.into(),
            }];
            // A request may name a user only once, so each mechanism takes one of its own.
            let request = AlterUserScramCredentialsRequest { upsertions, deletions: Vec::new() };
            client.call(&request, &format!("set the {hash} password of user {name:?}")).await?;
        }
        let mechanisms = Vec::from_iter(hashes.iter().map(Hash::to_string));
        format.show(&json!({"name": name, "mechanisms": mechanisms}), || {
            print_line(format!("{done} {name}, for {}.", mechanisms.join(" and ")));
        });
        Ok(())
    }
}

pub(super) async fn list(client: &Client, format: Format) -> Result<(), Failure> {
    let (mut table, mut users) = (Table::new(["USER", "MECHANISM", "ITERATIONS"]), Vec::new());
    for (name, credentials) in describe(client, None).await? {
        let mut mechanisms = Vec::new();
        for (hash, iterations) in credentials {
            table.row([name.clone(), hash.to_string(), iterations.to_string()]);
            mechanisms.push(json!({"mechanism": hash.to_string(), "iterations": iterations}));
        }
        users.push(json!({"name": name, "credentials": mechanisms}));
    }
    format.show(&users, || table.print());
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct Delete {
    #[arg(value_name = "USER", required = true, value_parser = values::name)]
    names: Vec<String>,
    /// Only the password for this mechanism
    #[arg(long, value_parser = mechanism(), ignore_case = true)]
    mechanism: Option<Hash>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let names = BTreeSet::from_iter(&self.names);
        let mut to_delete = Vec::new();
        for &name in &names {
            let hashes = read(client, name).await?.into_iter().map(|(hash, _)| hash);
            let before = to_delete.len();
            to_delete.extend(
                hashes
                    .filter(|&it| self.mechanism.is_none_or(|own| own == it))
                    .map(|it| (name, it)),
            );
            if to_delete.len() == before {
                return Err(format!("user {name:?} has no password for that mechanism").into());
            }
        }
        let what = |name: &str, hash: Hash| format!("the {hash} password of user {name}");
        let lines = to_delete.iter().map(|&(name, hash)| format!("  {}", what(name, hash)));
        let heading = "This deletes the following. ACLs and quotas stay. \
                       A user who has no password left is disconnected.";
        self.confirmation.confirm([heading.to_owned()].into_iter().chain(lines))?;
        for &(name, hash) in &to_delete {
            let deletions =
                vec![ScramCredentialDeletion { name: name.clone(), mechanism: hash.code() }];
            let request = AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() };
            client.call(&request, &format!("delete {}", what(name, hash))).await?;
            if !format.json {
                print_line(format!("Deleted {}.", what(name, hash)));
            }
        }
        let only = self.mechanism.map(|hash| hash.to_string());
        format.show(&json!({"deleted": names, "only_mechanism": only}), || ());
        Ok(())
    }
}

async fn read(client: &Client, name: &str) -> Result<Credentials, Failure> {
    let missing = || format!("there is no user {name:?}\nSee who exists with: ringlog user list");
    Ok(find(client, name).await?.ok_or_else(missing)?)
}

async fn find(client: &Client, name: &str) -> Result<Option<Credentials>, Failure> {
    Ok(describe(client, Some(name)).await?.remove(name))
}

async fn describe(
    client: &Client,
    name: Option<&str>,
) -> Result<BTreeMap<String, Credentials>, Failure> {
    let users = name.map(|name| vec![UserName { name: name.to_owned() }]);
    let response =
        client.call(&DescribeUserScramCredentialsRequest { users }, "look up users").await?;
    let mut users = BTreeMap::new();
    for it in
        response.results.into_iter().filter(|it| it.error_code != ErrorCode::RESOURCE_NOT_FOUND)
    {
        check(it.error_code, it.error_message.as_deref(), &format!("look up user {:?}", it.user))?;
        let mut credentials: Credentials = (it.credential_infos.iter())
            .filter_map(|it| Some((Hash::from_code(it.mechanism)?, it.iterations.try_into().ok()?)))
            .collect();
        credentials.sort_by_key(|(hash, _)| hash.code());
        users.insert(it.user, credentials);
    }
    Ok(users)
}
