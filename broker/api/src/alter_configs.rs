//! AlterConfigs, versions 0 to 2.
//!
//! - The settings given replace all that the resource had; those left out go back to their defaults.
//! - A broker's name is its id, or empty for all brokers. Only the defaults for topics can be changed there.

use ringlog_controller::{ConfigEdit, Controller, ControllerError};
use ringlog_protocol::messages::alter_configs::{
    AlterConfigsRequest, AlterConfigsResource, AlterConfigsResponse,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};
use super::settings::{self, Alteration};

pub(super) async fn handle(
    context: Context,
    mut request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let denied = settings::take_denied(&context, &mut request.resources);
    let mut response = admin::forward_rest(&context, &request, &request.resources).await;
    response.responses.extend(denied);
    if !request.validate_only {
        settings::audit(&context, "replace", &request.resources, &response.responses);
    }
    response
}

impl ControllerRequest for AlterConfigsRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> AlterConfigsResponse {
        let responses = settings::decide(active, self.resources, self.validate_only, replace);
        AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl Alteration for AlterConfigsResource {
    fn target(&self) -> (i8, &str) {
        (self.resource_type, &self.resource_name)
    }

    fn names(&self) -> Vec<&str> {
        self.configs.iter().map(|setting| &*setting.name).collect()
    }
}

fn replace(
    controller: &mut Controller,
    asked: AlterConfigsResource,
) -> Result<(), ControllerError> {
    let resource = settings::resource(asked.resource_type, &asked.resource_name)?;
    let edits = asked.configs.into_iter().map(|setting| {
        settings::required(&setting.name, setting.value)
            .map(|value| (setting.name, ConfigEdit::Set(value)))
    });
    controller
        .replace_settings(&resource, settings::check_distinct(edits.collect::<Result<_, _>>()?)?)
}
