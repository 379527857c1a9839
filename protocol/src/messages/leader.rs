//! What Produce and Fetch both say to a client that has come to the wrong node (KIP-951).

use crate::wire_structs;

wire_structs! {
    pub struct LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    pub struct NodeEndpoint {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
