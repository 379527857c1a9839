//! Who may do what: principals, Kafka's ACLs, the table that answers from them, and the audit log. Nothing here knows
//! of requests or sockets. The table is part of the metadata image, and handlers ask through their `Context`.

mod acl;
pub mod audit;
mod codes;
mod filter;
mod host;
mod principal;
mod resource;
mod table;
#[cfg(test)]
mod tests;

pub use acl::{Acl, AclError, Pattern};
pub use codes::{Operation, PatternType, Permission, ResourceType};
pub use filter::Filter;
pub use principal::Principal;
pub use resource::{Denied, Operations, Resource};
pub use table::{Acls, Requester};
