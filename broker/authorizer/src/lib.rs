//! The authorizer, which decides as Kafka's StandardAuthorizer does, and the audit log. It knows nothing of requests or
//! sockets. The table of ACLs is part of the metadata image, and request handlers consult it there.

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
