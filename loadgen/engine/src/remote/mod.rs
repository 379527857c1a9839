//! Load from several machines. The command that the user runs starts a worker on each through a
//! remote shell, and talks to it over that shell's input and output, so a worker listens on no port.
//! Every time in their messages counts from the start of the run: no two clocks are compared.

pub(crate) mod crew;
mod messages;
mod uplink;

pub use crew::RemoteShell;
pub use messages::{Job, VERSION};
pub use uplink::Uplink;

/// What a worker's command line ends in.
pub const SUBCOMMAND: &str = "worker";
