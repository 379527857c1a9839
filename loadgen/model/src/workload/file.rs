//! Workload files: YAML (or JSON) whose keys are the flags, or the OpenMessaging Benchmark's.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ringlog_format::units::{self, MIB};

use super::settings::{self, Setting};
use super::{Workload, open_messaging, yaml};

/// A workload is a few dozen lines; anything this large is the wrong file.
const MAX_FILE_BYTES: u64 = MIB;

/// Reads a whole file, unless it is larger than `max_bytes`.
pub fn read_bounded(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {}", units::exact_size(max_bytes));
    Ok(bytes)
}

/// Applies the file to `workload`, and returns a note for each field that cannot be honoured.
pub fn apply(path: &Path, workload: &mut Workload) -> Result<Vec<String>> {
    apply_fields(path, workload).with_context(|| format!("workload file {}", path.display()))
}

pub fn read_fields(path: &Path) -> Result<Vec<yaml::Field>> {
    let text = String::from_utf8(read_bounded(path, MAX_FILE_BYTES)?);
    let text = text.ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")?;
    yaml::fields(text.trim_start_matches('\u{feff}'))
}

fn apply_fields(path: &Path, workload: &mut Workload) -> Result<Vec<String>> {
    let fields = read_fields(path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    if open_messaging::recognises(&fields) {
        return open_messaging::apply(&fields, folder, workload);
    }
    let mut given = HashSet::new();
    for yaml::Field { line, key, value } in &fields {
        let Some(setting) = Setting::named(key) else {
            bail!("line {line}: {key:?} is not a setting; `ringlog-loadgen run --help` lists them");
        };
        ensure!(
            given.insert(setting.name) || setting.placeholder == settings::PROPERTY,
            "line {line}: {key} takes one value"
        );
        setting.apply(workload, value).with_context(|| format!("line {line}"))?;
    }
    workload.payload_file = workload.payload_file.take().map(|file| folder.join(file));
    Ok(Vec::new())
}
