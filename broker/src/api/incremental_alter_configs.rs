//! IncrementalAlterConfigs, versions 0 and 1.
//!
//! - A resource's changes are made all together or not at all.
//! - Appending and subtracting work on the list that is in force, which may be a default.
//! - Deleting a setting that the resource does not have is no error.

use foldhash::HashMap;
use ringlog_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterConfigsResourceResponse, AlterableConfig,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::Context;
use super::admin::{self, Decided, Judge};
use crate::access::Operation;
use crate::metadata::{Controller, Edit, Refusal};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    context: Context,
    mut request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let admit = |asked: &AlterConfigsResource| {
        let (kind, name) = (asked.resource_type, &asked.resource_name);
        Ok(admin::require_on_settings(&context, Operation::AlterConfigs, kind, name)?)
    };
    let refuse = |asked, (error_code, error_message)| {
        let AlterConfigsResource { resource_type, resource_name, .. } = asked;
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    let denied = admin::take_denied(&mut request.resources, admit, refuse);
    let mut response = admin::forward_rest(&context, &request, &request.resources).await;
    response.responses.extend(denied);

    let settings = HashMap::from_iter(request.resources.iter().map(|asked| {
        let names = asked.configs.iter().map(|setting| &*setting.name).collect();
        ((asked.resource_type, &*asked.resource_name), names)
    }));
    for result in response.responses.iter().filter(|_| !request.validate_only) {
        let key = (result.resource_type, &*result.resource_name);
        admin::audit_settings(&context, "change", key, settings.get(&key), result.error_code);
    }
    response
}

impl Decided for IncrementalAlterConfigsRequest {
    fn respond(self, judge: Judge<'_>, _: i16) -> IncrementalAlterConfigsResponse {
        let key = |resource: &AlterConfigsResource| {
            (resource.resource_type, resource.resource_name.clone())
        };
        let outcomes = admin::decide_each(judge, self.resources, self.validate_only, key, alter);
        let responses = outcomes.into_iter().map(|((resource_type, resource_name), outcome)| {
            let (error_code, error_message) = admin::verdict(&outcome);
            AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
        });
        IncrementalAlterConfigsResponse { responses: responses.collect(), ..Default::default() }
    }
}

fn alter(controller: &mut Controller, asked: AlterConfigsResource) -> Result<(), Refusal> {
    let resource = admin::resource(asked.resource_type, &asked.resource_name)?;
    let edits = asked.configs.into_iter().map(edit).collect::<Result<_, _>>()?;
    controller.edit_settings(&resource, admin::check_distinct(edits)?)
}

fn edit(
    AlterableConfig { name, config_operation, value }: AlterableConfig,
) -> Result<(String, Edit), Refusal> {
    let edit = match config_operation {
        SET => Edit::Set(admin::required(&name, value)?),
        DELETE => Edit::Delete,
        APPEND => Edit::Append(admin::required(&name, value)?),
        SUBTRACT => Edit::Subtract(admin::required(&name, value)?),
        other => return Err(Refusal::Request(format!("{other} is not an operation on a setting"))),
    };
    Ok((name, edit))
}
