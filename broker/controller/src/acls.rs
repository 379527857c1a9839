//! Adding and removing ACLs.

use ringlog_authorizer::Acl;
use ringlog_metadata::records::{AclRecord, Record};

use super::Controller;
use crate::ControllerError;

/// Every node holds them all, and with the longest texts they must still fit a snapshot between nodes.
const MAX_ACLS: usize = 100_000;

/// The pairs of principal and host that one pattern may have, since a change to the pattern copies them all.
const MAX_ENTRIES_PER_PATTERN: usize = 10_000;

impl Controller {
    /// Creating an ACL that exists is not an error.
    pub fn create_acl(&mut self, acl: &Acl) -> Result<(), ControllerError> {
        let acls = self.image.acls();
        if acls.contains(acl) {
            return Ok(());
        }
        if acls.count() >= MAX_ACLS {
            return Err(ControllerError::TooMany { limit: MAX_ACLS, of: "ACLs in the cluster" });
        }
        if acls.entry_count_with(acl) > MAX_ENTRIES_PER_PATTERN {
            let of = "pairs of principal and host on one resource";
            return Err(ControllerError::TooMany { limit: MAX_ENTRIES_PER_PATTERN, of });
        }
        self.emit(Record::Acl(AclRecord::new(acl, true)));
        Ok(())
    }

    pub fn delete_acl(&mut self, acl: &Acl) {
        if self.image.acls().contains(acl) {
            self.emit(Record::Acl(AclRecord::new(acl, false)));
        }
    }
}
