//! UnregisterBroker, version 0. A broker that is running is refused, since it would only register again, having lost
//! its place in every in-sync set.

use ringlog_protocol::messages::unregister_broker::{
    UnregisterBrokerRequest, UnregisterBrokerResponse,
};

use super::admin::{self, Decided, Judge};

impl Decided for UnregisterBrokerRequest {
    fn respond(self, judge: Judge<'_>, _: i16) -> UnregisterBrokerResponse {
        let outcome = judge.and_then(|controller| controller.unregister(self.broker_id));
        let (error_code, error_message) = admin::verdict(&outcome);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }
}
