//! Kafka's `config.providers`: `${NAME:KEY}` and `${NAME:PATH:KEY}` in a value stand for text from the environment or
//! from a file. Kafka leaves a placeholder that it cannot expand as it is, so that its text becomes the password. Here
//! that is an error.

use std::path::Path;

use regex::bytes::RegexBuilder;

use super::properties::{MAX_FILE_BYTES, Properties, read_properties, read_text};

const PROVIDERS: &str = "config.providers";

/// The name under which a provider needs no class, and the last part of the name of its class.
const KINDS: [(&str, &str, Kind); 3] = [
    ("env", "EnvVarConfigProvider", Kind::Environment),
    ("file", "FileConfigProvider", Kind::File),
    ("directory", "DirectoryConfigProvider", Kind::Directory),
];

#[derive(Clone, Copy)]
enum Kind {
    Environment,
    /// The key is a name in a properties file.
    File,
    /// The key is the name of a file, and all of that is the value.
    Directory,
}

/// Replaces every placeholder, once, and leaves out the providers' own settings. No error shows a value.
pub fn expand_providers(given: &Properties) -> Result<Properties, String> {
    let is_own = |name: &str| {
        name.strip_prefix(PROVIDERS).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let expanded = given.iter().filter(|(name, _)| !is_own(name)).map(|(name, value)| {
        let value = expand(value, |alias, rest| Provider::named(given, alias)?.look_up(rest));
        Ok((name, value.map_err(|reason| format!("cannot expand ${{...}} in {name:?}: {reason}"))?))
    });
    expanded.collect()
}

fn expand(
    mut text: &str,
    look_up: impl Fn(&str, &str) -> Result<String, String>,
) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += &match inside.split_once(':') {
            Some((alias, rest)) => look_up(alias, rest)?,
            None => format!("${{{inside}}}"),
        };
        if expanded.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("the value would be longer than {MAX_FILE_BYTES} bytes"));
        }
        text = after;
    }
    Ok(expanded + text)
}

struct Provider<'a> {
    alias: &'a str,
    kind: Kind,
    settings: &'a Properties,
}

impl<'a> Provider<'a> {
    fn named(settings: &'a Properties, alias: &'a str) -> Result<Self, String> {
        // The alias is not quoted until it is known to be one: it may be part of a password.
        if !settings.get(PROVIDERS).unwrap_or_default().split(',').any(|it| it.trim() == alias) {
            return Err(format!(
                "{PROVIDERS} does not list its provider. For ${{env:NAME}}, add {PROVIDERS}=env"
            ));
        }
        let class_setting = format!("{PROVIDERS}.{alias}.class");
        let class = settings.get(&class_setting).and_then(|class| class.rsplit('.').next());
        let found =
            KINDS.iter().find(|(name, own, _)| class.map_or(alias == *name, |it| it == *own));
        let &(.., kind) = found.ok_or_else(|| {
            let classes = KINDS.map(|(_, class, _)| class).join(", ");
            format!("{class_setting:?} must be one of Kafka's own providers: {classes}")
        })?;
        Ok(Self { alias, kind, settings })
    }

    fn look_up(&self, path_and_key: &str) -> Result<String, String> {
        let (path, key) = path_and_key.split_once(':').unwrap_or(("", path_and_key));
        let unreadable = |path: &Path, reason| format!("cannot read {path:?}: {reason}");
        match (self.kind, Path::new(path)) {
            (Kind::Environment, _) if path.is_empty() => self.variable(key),
            (Kind::Environment, _) => Err(format!("write it as ${{{}:NAME}}", self.alias)),
            _ if path.is_empty() => Err(format!("write it as ${{{}:PATH:KEY}}", self.alias)),
            (Kind::File, file) => {
                self.check_is_allowed(file)?;
                let found = read_properties(file).map_err(|reason| unreadable(file, reason))?;
                found.get(key).map(str::to_owned).ok_or_else(|| format!("{file:?} has no {key:?}"))
            }
            (Kind::Directory, _) if key.contains('/') => Err(format!("{key:?} is no file's name")),
            (Kind::Directory, directory) => {
                self.check_is_allowed(directory)?;
                let file = directory.join(key);
                let text = read_text(&file).map_err(|reason| unreadable(&file, reason))?;
                // Editors and `echo` end a file with a line break.
                Ok(text.trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        if let Some((setting, pattern)) = self.parameter("allowlist.pattern") {
            let allowed = RegexBuilder::new(&format!("^(?:{pattern})$")).unicode(false).build();
            let allowed =
                allowed.map_err(|_| format!("{setting:?} is not a regular expression"))?;
            if !allowed.is_match(name.as_bytes()) {
                return Err(format!("{setting:?} does not allow the variable {name:?}"));
            }
        }
        let value =
            std::env::var_os(name).ok_or_else(|| format!("the variable {name:?} is not set"));
        value?.into_string().map_err(|_| format!("the variable {name:?} is not UTF-8"))
    }

    fn check_is_allowed(&self, path: &Path) -> Result<(), String> {
        let Some((setting, allowed)) = self.parameter("allowed.paths") else { return Ok(()) };
        let real = path.canonicalize().map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let mut roots =
            allowed.split(',').filter_map(|it| Path::new(it.trim()).canonicalize().ok());
        match roots.any(|root| real.starts_with(root)) {
            true => Ok(()),
            false => Err(format!("{setting:?} does not allow {path:?}")),
        }
    }

    /// Its whole name, and its value.
    fn parameter(&self, name: &str) -> Option<(String, &'a str)> {
        let setting = format!("{PROVIDERS}.{}.param.{name}", self.alias);
        let value = self.settings.get(&setting).filter(|value| !value.is_empty())?;
        Some((setting, value))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn expanded(settings: &[(&str, &str)], value: &str) -> Result<String, String> {
        let listed = [(PROVIDERS, "env, file,directory,own"), ("password", value)];
        let expanded = expand_providers(&listed.iter().chain(settings).copied().collect())?;
        assert_eq!(expanded.iter().count(), 1);
        Ok(expanded.get("password").unwrap().to_owned())
    }

    fn secrets() -> (tempfile::TempDir, String) {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("list"), "\u{feff}a = one\r\nb=${env:PATH}\r\n").unwrap();
        fs::write(home.path().join("whole"), "\u{feff}t w:o\r\n").unwrap();
        let path = home.path().display().to_string();
        (home, path)
    }

    #[test]
    fn placeholders_are_expanded_once_and_other_text_stays() {
        let (_home, path) = secrets();
        let class = "org.apache.kafka.common.config.provider.FileConfigProvider";
        let value =
            format!("<${{own:{path}/list:a}}|${{directory:{path}:whole}}|${{file:{path}/list:b}}>");
        let own = [("config.providers.own.class", class)];
        assert_eq!(expanded(&own, &value).unwrap(), "<one|t w:o|${env:PATH}>");
        assert_eq!(expanded(&[], "${env:CARGO_PKG_NAME}").unwrap(), "ringlog-client");
        assert_eq!(expanded(&[], "$1 ${1} a:b} ${env:").unwrap(), "$1 ${1} a:b} ${env:");
    }

    #[test]
    fn a_placeholder_that_cannot_be_expanded_is_an_error_that_names_the_cause() {
        let (home, path) = secrets();
        fs::create_dir(home.path().join("inner")).unwrap();
        let inner = format!("{path}/inner");
        let limits = [
            ("config.providers.env.param.allowlist.pattern", r"CARGO_\w+"),
            ("config.providers.directory.param.allowed.paths", &*inner),
        ];
        for (value, cause) in [
            ("${hunter2:x}".to_owned(), "does not list its provider"),
            ("${own:x}".to_owned(), "one of Kafka's own providers"),
            ("${env:CARGO_NOTHING}".to_owned(), "is not set"),
            ("${env:PATH}".to_owned(), "does not allow the variable"),
            ("${env:a:b}".to_owned(), "${env:NAME}"),
            ("${file:a}".to_owned(), "${file:PATH:KEY}"),
            (format!("${{file:{path}/list:c}}"), "has no \"c\""),
            (format!("${{file:{path}/none:a}}"), "No such file"),
            (format!("${{directory:{inner}/..:whole}}"), "does not allow"),
            (format!("${{directory:{inner}:../whole}}"), "no file's name"),
        ] {
            let said = expanded(&limits, &value).unwrap_err();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{value}: {said}");
        }
    }
}
