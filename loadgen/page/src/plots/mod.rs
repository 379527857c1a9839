//! The charts for each kind of result. They may be empty, and are then left off the page.

mod clock;
pub mod heat;
pub mod lookup;
pub mod percentiles;
mod results;
pub mod sweep;
pub mod tail;
pub mod timeline;
pub mod usage;

pub use results::{Named, Side};
