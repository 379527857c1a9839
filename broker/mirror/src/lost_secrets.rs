//! Links whose secrets this node could not decrypt.

use ringlog_controller::AlterLink;
use ringlog_metadata::{Image, Link, is_encrypted};
use ringlog_quorum::KEY_FILE;

/// The error says what to do.
pub(crate) fn check_readable(link: &Link) -> Result<(), String> {
    if !is_encrypted(link) {
        return Ok(());
    }
    Err(format!(
        "the source settings of the link {0} cannot be decrypted. Start the node with the password.encoder.secret \
         or the {KEY_FILE} that it had, or give them again with `ringlog mirror alter {0} --source-config FILE`",
        link.name
    ))
}

/// Logs each link whose secrets a node that has just joined cannot decrypt. Returns commands that
/// make a controller that has the secrets store them again, which sends them to this node.
pub fn request_lost(image: &Image) -> impl Iterator<Item = AlterLink> {
    image.links().iter().filter_map(|link| {
        let problem = check_readable(link).err()?;
        tracing::error!(
            "{problem}. That is not needed if the active controller is another node that has them"
        );
        Some(AlterLink { name: link.name.clone(), ..AlterLink::default() })
    })
}
