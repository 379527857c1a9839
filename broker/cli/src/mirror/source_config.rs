//! Reads `--source-config`. Any node of the destination may have to reach the source, so the files that it names are
//! read here, and the link holds their contents.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use ringlog_client::Properties;
use ringlog_client::unstable::ConnectionConfig;
use ringlog_metadata::SourceSetting;
use ringlog_security::tls::revocation_lists_as_pem;

use crate::Failure;
use crate::output::eprint_line;

const KEY: &str = "ssl.keystore.key";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const TRUSTED: &str = "ssl.truststore.certificates";
const REVOCATION_LISTS: &str = "ssl.crl.location";

/// Each setting that names a PEM file, and those that take its text instead.
const FILE_SETTINGS: [(&str, &[&str]); 6] = [
    ("ssl.ca.location", &[TRUSTED]),
    ("ssl.certificate.location", &[CHAIN]),
    (REVOCATION_LISTS, &["ssl.crl.pem"]),
    ("ssl.key.location", &[KEY]),
    ("ssl.keystore.location", &[KEY, CHAIN]),
    ("ssl.truststore.location", &[TRUSTED]),
];

/// As much as all of a link's settings may take.
const MAX_PEM_BYTES: u64 = 1 << 20;

pub(super) fn read(path: PathBuf) -> Result<Vec<SourceSetting>, Failure> {
    let properties = Properties::read(&path)?;
    // Faults are named best while the settings still name their files.
    ConnectionConfig::default().set_all(&properties)?;
    let unknown: Vec<_> = properties.unknown().collect();
    if !unknown.is_empty() {
        eprint_line(format!(
            "warning: these settings of {path:?} have no effect: {}",
            unknown.join(", ")
        ));
    }
    let mut settings = Vec::new();
    for (name, value) in properties.iter().filter(|(name, _)| !unknown.contains(name)) {
        match FILE_SETTINGS.iter().find(|(file_setting, _)| *file_setting == name) {
            None => settings.push((name.to_owned(), value.to_owned())),
            Some(_) if value.is_empty() => {}
            Some((_, inline_names)) => {
                let text = read_pem(name, value)
                    .map_err(|it| format!("cannot read {name}, {value:?}: {it}"))?;
                settings.extend(inline_names.iter().map(|name| (name.to_string(), text.clone())));
            }
        }
    }
    Ok(SourceSetting::list(settings))
}

fn read_pem(name: &str, path: &str) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_PEM_BYTES {
        return Err(format!("it is larger than {MAX_PEM_BYTES} bytes").into());
    }
    if name == REVOCATION_LISTS {
        return Ok(revocation_lists_as_pem(&bytes)?);
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
