//! The catalog of AWS's types. A provider is made when its type is first asked for.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use belay_core::provider::{Catalog, Fault, Provider};
use belay_schema::Schema;

use super::availability::Availability;
use super::provider::CloudControl;
use super::routed::Routed;
use crate::base::{Api, Connection};

/// These types' handlers would hand the work to CloudFormation, outside belay's transaction.
const NEVER: [&str; 2] = ["AWS::CloudFormation::Stack", "AWS::CloudFormation::StackSet"];
/// No registry type has a name that starts like this.
const NOT_IN_THE_REGISTRY: [&str; 3] = ["AWS::Serverless::", "Belay::", "Custom::"];

pub struct Registry {
    connection: Arc<Connection>,
    availability: Arc<Availability>,
    direct: Vec<Arc<dyn Provider>>,
    made: Mutex<HashMap<String, Arc<dyn Provider>>>,
}

impl Registry {
    pub fn new(connection: &Arc<Connection>, direct: Vec<Arc<dyn Provider>>) -> Registry {
        Registry {
            connection: connection.clone(),
            availability: Availability::new(connection),
            direct,
            made: Mutex::default(),
        }
    }

    fn made(&self) -> MutexGuard<'_, HashMap<String, Arc<dyn Provider>>> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn generic(&self, schema: &'static Schema) -> CloudControl {
        CloudControl::new(&self.connection, &self.availability, schema)
    }

    fn make(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        let schema =
            belay_schema::get(type_name).filter(|it| it.is_provisionable() && !NEVER.contains(&type_name));
        match (self.direct.provider(type_name), schema.map(|it| self.generic(it))) {
            (Some(direct), Some(generic)) => Some(Arc::new(Routed { direct, generic })),
            (None, Some(generic)) => Some(Arc::new(generic)),
            (direct, None) => direct,
        }
    }
}

#[async_trait]
impl Catalog for Registry {
    fn provider(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        let mut made = self.made();
        if !made.contains_key(type_name) {
            made.insert(type_name.to_owned(), self.make(type_name)?);
        }
        made.get(type_name).cloned()
    }

    fn type_names(&self) -> Vec<String> {
        let embedded = belay_schema::provisionable_type_names().filter(|name| !NEVER.contains(name));
        let mut names: BTreeSet<String> = embedded.map(String::from).collect();
        names.extend(self.direct.type_names());
        names.extend(self.made().keys().cloned());
        names.into_iter().collect()
    }

    async fn learn(&self, type_name: &str) -> Result<(), Fault> {
        if !may_be_registered(type_name)
            || belay_schema::get(type_name).is_some()
            || self.provider(type_name).is_some()
        {
            return Ok(());
        }
        let parameters = [("Type", "RESOURCE"), ("TypeName", type_name)];
        let answer = match self.connection.query(Api::CLOUDFORMATION, "DescribeType", &parameters).await {
            Err(failure) if failure.is(&["TypeNotFoundException"]) => return Ok(()),
            answer => answer?,
        };
        let text = answer.find("Schema").map_or("", |schema| &schema.text);
        let schema = Schema::parse(text).map_err(|error| {
            Fault::permanent(format!(
                "cannot use what CloudFormation's registry says of {type_name}: {error}"
            ))
        })?;
        // The registry ignores case, and templates do not.
        if schema.is_provisionable() && schema.type_name() == type_name {
            // Like the embedded schemas, this schema is needed for as long as the process lives.
            let provider = || Arc::new(self.generic(Box::leak(Box::new(schema)))) as _;
            self.made().entry(type_name.to_owned()).or_insert_with(provider);
        }
        Ok(())
    }
}

fn may_be_registered(type_name: &str) -> bool {
    let is_word =
        |part: &str| (2..=64).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    type_name.split("::").count() == 3
        && type_name.split("::").all(is_word)
        && !NOT_IN_THE_REGISTRY.iter().any(|prefix| type_name.starts_with(prefix))
}
