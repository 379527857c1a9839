//! `sasl.jaas.config`, the line in which Kafka's users write their names and passwords:
//! `org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b";`

use std::collections::BTreeMap;

use crate::Secret;

const MODULES: [&str; 2] = ["PlainLoginModule", "ScramLoginModule"];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// Why a setting that holds passwords cannot be read. It never quotes the setting.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(pub(super) String);

pub(super) fn fault<T>(reason: &str) -> Result<T, SyntaxError> {
    Err(SyntaxError(reason.to_owned()))
}

#[derive(Debug, Clone)]
pub struct Account {
    pub user: String,
    pub password: Secret,
}

#[derive(Debug, Clone, Default)]
pub struct Jaas {
    /// From `username` and `password`: whom to log in as.
    pub account: Option<Account>,
    /// From each `user_NAME`: whom to let in.
    pub users: BTreeMap<String, Secret>,
}

impl Jaas {
    pub fn parse(line: &str) -> Result<Self, SyntaxError> {
        let text = &mut Text(line);
        let class = text.word(" ;")?;
        if !MODULES.iter().any(|module| class.rsplit('.').next() == Some(module)) {
            return fault("it must start with the class PlainLoginModule or ScramLoginModule");
        }
        let flag = text.word(" ;")?;
        if !FLAGS.iter().any(|known| known.eq_ignore_ascii_case(&flag)) {
            return fault("the word `required` must follow the login module");
        }
        let (mut user, mut password, mut users) = (None, None, BTreeMap::new());
        while !text.is_empty() && !text.skip(';') {
            let name = text.word(" =;")?;
            if !text.skip('=') {
                return fault("each option must be written as name=\"value\"");
            }
            let value = text.word(" ;")?;
            match (name.as_str(), name.strip_prefix("user_")) {
                ("tokenauth", _) if value.eq_ignore_ascii_case("true") => {
                    return fault("delegation tokens are not supported");
                }
                ("username" | "password", _) | (_, Some(_)) if value.is_empty() => {
                    return fault("a user name or a password is empty");
                }
                ("username", _) => user = Some(value),
                ("password", _) => password = Some(Secret::new(value)),
                (_, Some(name)) => drop(users.insert(name.to_owned(), Secret::new(value))),
                // As in Java, where an option means something only to the module that knows it.
                _ => {}
            }
        }
        match (user, password) {
            _ if !text.is_empty() => fault("nothing may follow the semicolon"),
            (Some(user), Some(password)) => {
                Ok(Self { account: Some(Account { user, password }), users })
            }
            (None, None) => Ok(Self { account: None, users }),
            _ => fault("username and password must be given together"),
        }
    }
}

/// What is left to read of a setting. Spaces between its parts mean nothing.
pub(super) struct Text<'a>(pub(super) &'a str);

impl Text<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    /// Passes `mark` if it comes next.
    pub(super) fn skip(&mut self, mark: char) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    /// Text in quotes, or else up to one of `ends`, in which a space stands for any white space.
    pub(super) fn word(&mut self, ends: &str) -> Result<String, SyntaxError> {
        if let Some(quote) = ['"', '\''].into_iter().find(|quote| self.skip(*quote)) {
            return self.quoted(quote);
        }
        let rest = self.0.trim_start();
        if rest.starts_with(['“', '”', '‘', '’']) {
            return fault("it has curly quotes where straight ones belong");
        }
        let is_end = |found: char| ends.contains(if found.is_whitespace() { ' ' } else { found });
        let (word, rest) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
        self.0 = rest;
        Ok(word.trim_end().to_owned())
    }

    fn quoted(&mut self, quote: char) -> Result<String, SyntaxError> {
        let (mut word, mut rest) = (String::new(), self.0.chars());
        while let Some(found) = rest.next() {
            match found {
                '\\' => word.extend(rest.next().map(unescaped)),
                _ if found == quote => {
                    self.0 = rest.as_str();
                    return Ok(word);
                }
                _ => word.push(found),
            }
        }
        fault("a quote is never closed")
    }
}

fn unescaped(letter: char) -> char {
    match letter {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        other => other,
    }
}
