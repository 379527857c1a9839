//! Something that is made from files, and made again when they change. They are looked at whenever it is wanted.

use std::fmt;
use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use super::error::SetupError;
use super::source::{Content, Source, Stamp};

pub(super) struct Reloading<T>(Mutex<Option<Loaded<T>>>);

struct Loaded<T> {
    /// The last that could be made.
    value: Arc<T>,
    /// The sources as they were last seen, usable or not.
    stamps: Option<Vec<Stamp>>,
    contents: Vec<Content>,
}

impl<T> Reloading<T> {
    /// Fails only while nothing has ever been made.
    pub fn current<const N: usize>(
        &self,
        sources: [&Source; N],
        make: impl FnOnce(&[Content; N]) -> Result<T, SetupError>,
    ) -> Result<Arc<T>, SetupError> {
        let mut slot = self.0.lock().expect("never poisoned");
        // They are taken before the reading, so a change during it shows the next time.
        let stamps: Option<Vec<_>> = sources.iter().map(|source| source.stamp()).collect();
        if let Some(loaded) = slot.as_ref().filter(|it| stamps.is_some() && it.stamps == stamps) {
            return Ok(loaded.value.clone());
        }
        let contents = sources.map(Source::read);
        let value = match slot.take() {
            None => Arc::new(make(&contents)?),
            Some(loaded) if loaded.contents == contents => loaded.value,
            Some(loaded) => match make(&contents) {
                Ok(renewed) => {
                    info!("reloaded the TLS certificates of {}", sources[0].setting);
                    Arc::new(renewed)
                }
                Err(error) => {
                    warn!("keeping the TLS certificates that were in use: {error}");
                    loaded.value
                }
            },
        };
        // A failure to read may pass without a change to the file.
        let stamps = stamps.filter(|_| contents.iter().all(Result::is_ok));
        Ok(slot.insert(Loaded { value, stamps, contents: contents.into() }).value.clone())
    }
}

impl<T> Default for Reloading<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}
