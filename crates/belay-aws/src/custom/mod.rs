//! The types that CloudFormation itself provides, with no service behind them.

mod deadline;
mod exchange;
mod handle;
mod macro_definition;
mod metadata;
mod record;
mod request;
mod resource;
mod response;
mod signals;
mod wait_condition;

use std::sync::Arc;

use belay_core::provider::{Catalog, Provider};

use crate::staging::Staging;

pub(crate) struct CustomTypes {
    staging: Arc<Staging>,
    fixed: Vec<Arc<dyn Provider>>,
}

impl CustomTypes {
    pub fn new(staging: &Arc<Staging>) -> CustomTypes {
        let fixed: Vec<Arc<dyn Provider>> = vec![
            Arc::new(resource::CustomResource::new("AWS::CloudFormation::CustomResource", staging)),
            Arc::new(wait_condition::WaitCondition::new(staging)),
            Arc::new(handle::Handle::new(staging)),
            Arc::new(metadata::CdkMetadata::new()),
            Arc::new(macro_definition::MacroDefinition::new()),
        ];
        CustomTypes { staging: staging.clone(), fixed }
    }
}

impl Catalog for CustomTypes {
    fn provider(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        if type_name.starts_with("Custom::") {
            return Some(Arc::new(resource::CustomResource::new(type_name, &self.staging)));
        }
        self.fixed.provider(type_name)
    }

    fn type_names(&self) -> Vec<String> {
        self.fixed.type_names()
    }
}
