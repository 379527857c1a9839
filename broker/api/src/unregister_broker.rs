//! UnregisterBroker, version 0. A broker that is running is refused, since it would only register again, having lost
//! its place in every in-sync set.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::unregister_broker::{
    UnregisterBrokerRequest, UnregisterBrokerResponse,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

pub(super) async fn handle(
    context: Context,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster);
    let response = admin::forward_if(&context, admission, &request).await;
    context.audit(format_args!("unregister node {}", request.broker_id), response.error_code);
    response
}

impl ControllerRequest for UnregisterBrokerRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> UnregisterBrokerResponse {
        let outcome = active.and_then(|controller| controller.unregister(NodeId(self.broker_id)));
        let (error_code, error_message) = admin::api_error(&outcome);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }
}
