//! AlterConfigs, versions 0 to 2.
//!
//! - The settings given replace all that the resource had; those left out go back to their defaults.
//! - A broker's name is its id, or empty for all brokers. Only the defaults for topics can be changed there.

use foldhash::HashMap;
use ringlog_protocol::messages::alter_configs::{
    AlterConfigsRequest, AlterConfigsResource, AlterConfigsResourceResponse, AlterConfigsResponse,
};

use super::Context;
use super::admin::{self, Decided, Judge};
use crate::access::Operation;
use crate::metadata::{Controller, Edit, Refusal};

pub(super) async fn handle(
    context: Context,
    mut request: AlterConfigsRequest,
) -> AlterConfigsResponse {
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
        admin::audit_settings(&context, "replace", key, settings.get(&key), result.error_code);
    }
    response
}

impl Decided for AlterConfigsRequest {
    fn respond(self, judge: Judge<'_>, _: i16) -> AlterConfigsResponse {
        let key = |resource: &AlterConfigsResource| {
            (resource.resource_type, resource.resource_name.clone())
        };
        let outcomes = admin::decide_each(judge, self.resources, self.validate_only, key, replace);
        let responses = outcomes.into_iter().map(|((resource_type, resource_name), outcome)| {
            let (error_code, error_message) = admin::verdict(&outcome);
            AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
        });
        AlterConfigsResponse { responses: responses.collect(), ..Default::default() }
    }
}

fn replace(controller: &mut Controller, asked: AlterConfigsResource) -> Result<(), Refusal> {
    let resource = admin::resource(asked.resource_type, &asked.resource_name)?;
    let edits = asked.configs.into_iter().map(|setting| {
        admin::required(&setting.name, setting.value).map(|value| (setting.name, Edit::Set(value)))
    });
    controller.replace_settings(&resource, admin::check_distinct(edits.collect::<Result<_, _>>()?)?)
}
