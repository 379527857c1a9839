//! Who may do what: principals, Kafka's ACLs, the table that answers from them, and the audit log. Nothing here knows
//! of requests or sockets. The table is part of the metadata image, and handlers ask through their `Context`.

mod acl;
pub mod audit;
mod filter;
mod host;
mod principal;
mod rights;
mod table;
mod terms;
#[cfg(test)]
mod tests;

pub use acl::{Acl, AclError, Pattern};
pub use filter::Filter;
pub use principal::Principal;
pub use rights::{Denied, Operations, Resource};
pub use table::{Acls, Requester};
pub use terms::{Operation, PatternType, Permission, ResourceType};
