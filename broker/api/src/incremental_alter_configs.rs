//! IncrementalAlterConfigs, versions 0 and 1.
//!
//! - A resource's changes are made all together or not at all.
//! - Appending and subtracting work on the list that is in force, which may be a default.
//! - Deleting a setting that the resource does not have is no error.

use ringlog_controller::{ConfigEdit, Controller, ControllerError};
use ringlog_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};
use super::settings::{self, Alteration};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    context: Context,
    mut request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let denied = settings::take_denied(&context, &mut request.resources);
    let mut response = admin::forward_rest(&context, &request, &request.resources).await;
    response.responses.extend(denied);
    if !request.validate_only {
        settings::audit(&context, "change", &request.resources, &response.responses);
    }
    response
}

impl ControllerRequest for IncrementalAlterConfigsRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> IncrementalAlterConfigsResponse {
        let responses = settings::decide(active, self.resources, self.validate_only, alter);
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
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

fn alter(controller: &mut Controller, asked: AlterConfigsResource) -> Result<(), ControllerError> {
    let resource = settings::resource(asked.resource_type, &asked.resource_name)?;
    let edits = asked.configs.into_iter().map(edit).collect::<Result<_, _>>()?;
    controller.edit_settings(&resource, settings::check_distinct(edits)?)
}

fn edit(
    AlterableConfig { name, config_operation, value }: AlterableConfig,
) -> Result<(String, ConfigEdit), ControllerError> {
    let edit = match config_operation {
        SET => ConfigEdit::Set(settings::required(&name, value)?),
        DELETE => ConfigEdit::Delete,
        APPEND => ConfigEdit::Append(settings::required(&name, value)?),
        SUBTRACT => ConfigEdit::Subtract(settings::required(&name, value)?),
        other => {
            return Err(ControllerError::Request(format!(
                "{other} is not an operation on a setting"
            )));
        }
    };
    Ok((name, edit))
}
