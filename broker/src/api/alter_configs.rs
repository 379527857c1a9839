//! AlterConfigs, versions 0 to 2.
//!
//! - The settings given replace all that the resource had; those left out go back to their defaults.
//! - A broker's name is its id, or empty for all brokers. Only the defaults for topics can be changed there.

use ringlog_protocol::messages::alter_configs::{
    AlterConfigsRequest, AlterConfigsResource, AlterConfigsResourceResponse, AlterConfigsResponse,
};

use super::admin::{self, Decided, Judge};
use crate::metadata::{Controller, Edit, Refusal};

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
