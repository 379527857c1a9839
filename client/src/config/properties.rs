//! A Java properties file, such as the one that Kafka's tools take with `--command-config`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::PropertiesIter;

/// A hundred times Kafka's own commented `server.properties`. Anything larger was named by mistake.
pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;

/// Settings for any kind of client, in the order in which they were given. Each configuration's
/// `set_all` takes those that concern it. `Debug` shows only the names.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Properties(Vec<(String, String)>);

impl Properties {
    /// The last value that `name` was given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().filter(|(given, _)| *given == name).last().map(|(_, value)| value)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether the value of a setting of this name may be a password or a key.
    pub fn is_secret(name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        ["password", "secret", "jaas.config", "ssl.keystore.key", "ssl.key.pem"]
            .iter()
            .any(|word| name.contains(word))
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(settings: I) -> Self {
        let trim = |text: &str| text.trim().to_owned();
        let trimmed = settings.into_iter().map(|(n, v)| (trim(n.as_ref()), trim(v.as_ref())));
        Self(trimmed.filter(|(name, value)| !(name.is_empty() && value.is_empty())).collect())
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err(format!(
            "it is larger than {MAX_FILE_BYTES} bytes, so it is hardly a file of settings"
        ));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err("it is not text; save it as UTF-8".to_owned());
    }
    Ok(text.into_owned())
}

/// The settings of a file as they are written. The error is only the reason.
pub fn read_properties(path: &Path) -> Result<Properties, String> {
    let (text, mut settings) = (read_text(path)?, Vec::new());
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| settings.push((name, value)))
        .map_err(|error| error.to_string())?;
    // Each line of the key would be taken for a setting, and be shown in a warning about unknown ones.
    if settings.iter().any(|(name, _)| name.starts_with("-----END")) {
        return Err("PEM text on several lines needs a backslash at the end of each but the last"
            .to_owned());
    }
    Ok(settings.into_iter().collect())
}
