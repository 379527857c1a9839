//! The connection to the coordinator of one group or one transactional id, which is looked up
//! again when it moves.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;

use super::{Cluster, Connection};
use crate::error::{Result, check};

/// The `key_type` of a FindCoordinator request.
#[derive(Clone, Copy)]
pub enum CoordinatorType {
    Group = 0,
    Transaction = 1,
}

pub struct CoordinatorClient {
    pub cluster: Rc<Cluster>,
    /// The group's id, or the transactional id.
    pub key: String,
    /// Whether it uses the cluster's shared connection, which only requests that are never held may do.
    pub is_shared: bool,
    coordinator_type: CoordinatorType,
    connection: RefCell<Option<Rc<Connection>>>,
}

impl CoordinatorClient {
    pub fn new(cluster: Rc<Cluster>, coordinator_type: CoordinatorType, key: &str) -> Self {
        Self {
            cluster,
            key: key.to_owned(),
            is_shared: false,
            coordinator_type,
            connection: RefCell::default(),
        }
    }

    /// Turns a code into a result, and looks for the coordinator anew if it says so.
    pub fn check(&self, code: ErrorCode, action: impl fmt::Display) -> Result<()> {
        if matches!(code, ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) {
            self.disconnect();
        }
        let noun = match self.coordinator_type {
            CoordinatorType::Group => "group",
            CoordinatorType::Transaction => "transactional id",
        };
        check(code, format_args!("{action} {noun} {:?}", self.key))
    }

    /// Makes the next request use a new connection.
    pub fn disconnect(&self) {
        self.connection.take();
    }

    pub async fn connection(&self) -> Result<Rc<Connection>> {
        if let Some(open) = self.connection.borrow().as_ref().filter(|c| !c.is_closed()) {
            return Ok(open.clone());
        }
        let (key, key_type) = (self.key.clone(), self.coordinator_type as i8);
        let request = FindCoordinatorRequest { key, key_type, ..Default::default() };
        let found = self.cluster.ask_any(&request).await?;
        self.check(found.error_code, "find the coordinator of")?;
        let address = format!("{}:{}", found.host, found.port);
        let connection = match self.is_shared {
            true => self.cluster.connection(&address.into()).await?,
            false => Rc::new(self.cluster.open(&address).await?),
        };
        self.connection.replace(Some(connection.clone()));
        Ok(connection)
    }
}
