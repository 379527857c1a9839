//! Reads a Java properties file, as UTF-8 unless a byte-order mark says otherwise.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::PropertiesIter;

use super::ConfigError;

/// A hundred times Kafka's own commented file. Anything larger was named by mistake.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The settings in the order in which they stand.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, ConfigError> {
    let fail = |reason: String| ConfigError::File { path: path.to_owned(), reason };
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| fail(error.to_string()))? as u64 > MAX_FILE_BYTES {
        return Err(fail(format!(
            "it is larger than {MAX_FILE_BYTES} bytes, so it is hardly a server.properties"
        )));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(fail("it is not text; save it as UTF-8".to_owned()));
    }
    let mut settings = Vec::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| settings.push((name, value)))
        .map_err(|error| fail(error.to_string()))?;
    Ok(settings)
}
