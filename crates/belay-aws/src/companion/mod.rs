//! The third route: a stack in CloudFormation with the name of belay's, which holds what only CloudFormation can make.
//!
//! `need` says which resources those are, and `template` writes them down. `stack` changes the companion, one entry at
//! a time, and `calls` turns a create, an update or a delete into such changes.

mod calls;
mod need;
mod provider;
mod stack;
mod template;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::provider::{Catalog, Catalogs, Fault, Provider};

use self::provider::Companion;
use crate::staging::Staging;

/// belay's own types, and through the companion all others that AWS has.
pub(crate) struct WithCompanion {
    own: Catalogs,
    staging: Arc<Staging>,
}

impl WithCompanion {
    pub fn new(own: Catalogs, staging: &Arc<Staging>) -> WithCompanion {
        WithCompanion { own, staging: staging.clone() }
    }
}

#[async_trait]
impl Catalog for WithCompanion {
    fn provider(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        self.own.provider(type_name).or_else(|| self.companion(type_name))
    }

    fn companion(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        let (schema, own) = (belay_schema::get(type_name)?, self.own.provider(type_name));
        // Those that are left are stacks and stack sets, which the engine deploys.
        (own.is_some() || !schema.is_provisionable())
            .then(|| Arc::new(Companion::new(schema, own, &self.staging)) as _)
    }

    fn type_names(&self) -> Vec<String> {
        let provisionable = BTreeSet::from_iter(belay_schema::provisionable_type_names());
        let rest = belay_schema::type_names().filter(|name| !provisionable.contains(name)).map(String::from);
        Vec::from_iter(BTreeSet::from_iter(self.own.type_names().into_iter().chain(rest)))
    }

    async fn learn(&self, type_name: &str) -> Result<(), Fault> {
        self.own.learn(type_name).await
    }
}
