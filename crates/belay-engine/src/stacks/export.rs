//! Writes what CloudFormation needs to take a stack back by an import, and lets go of the stack.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::companion;
use belay_core::machine::Report;
use belay_core::model::{Lifecycle, STACK_TYPE, Task};
use belay_core::plain_template::{SecretParameters, import_identifier};
use belay_core::provider::Scope;
use belay_core::rules::LeaseState;
use belay_store::StackRecord;
use serde_json::{Map, Value as Json, json};

use super::handle::Stacks;
use crate::context::{Error, Result, RunControl, locate};
use crate::driver;
use crate::planning::DestroyPlan;

/// One stack, in the forms that `aws cloudformation create-change-set` takes.
pub struct ExportedStack {
    pub name: String,
    pub template: Json,
    pub resources_to_import: Json,
    /// The secrets among its properties, in clear.
    pub parameters: Option<Json>,
    /// The resources that CloudFormation cannot import, each with its type.
    pub left_out: Vec<(String, String)>,
}

impl Stacks {
    /// The stack, and then each that is nested in it. CloudFormation imports them one by one.
    pub async fn export(&self, name: &str) -> Result<Vec<ExportedStack>> {
        let record = locate::locate_live(&self.cx, name).await?;
        let descendants = self.cx.store(|store, host| store.descendants(&record.key, host))?;
        let family = [record].into_iter().chain(descendants).filter(|record| !record.stack.is_deleted());
        family.map(|record| self.export_one(&record)).collect()
    }

    fn export_one(&self, StackRecord { key, stack, work, .. }: &StackRecord) -> Result<ExportedStack> {
        let name = stack.name.clone();
        if *work != LeaseState::Idle || stack.pending.is_some() || stack.revision.is_none() {
            return Err(Error::refused(
                format!("`{name}` is in {}", stack.status),
                format!("run `belay recover {name}` first"),
            ));
        }
        let mut objects = self.cx.store(|store, _| store.objects(key))?;
        objects.retain(|object| object.lifecycle == Lifecycle::Bound);
        let (mut identifiers, mut left_out) = (BTreeMap::new(), Vec::new());
        for object in &objects {
            let (logical_id, type_name) = (object.logical_id(), &object.type_name);
            let refusal = match () {
                () if type_name.starts_with("Belay::") => format!("CloudFormation has no {type_name}"),
                () if companion::holds(&object.spec.inputs) => {
                    "it is in the companion stack, which has this name".to_owned()
                }
                () => {
                    let is_record = self
                        .cx
                        .catalog
                        .provider(type_name)
                        .is_some_and(|it| it.traits().scope == Scope::Record);
                    match object
                        .observed
                        .as_ref()
                        .and_then(|it| import_identifier(type_name, it))
                        .filter(|_| type_name != STACK_TYPE)
                    {
                        Some(identifier) => drop(identifiers.insert(&object.id, (object, identifier))),
                        // A nested stack is exported by itself.
                        None if is_record || type_name == STACK_TYPE => {}
                        None => left_out.push((logical_id.to_owned(), type_name.clone())),
                    }
                    continue;
                }
            };
            return Err(Error::refused(
                format!("`{logical_id}` of `{name}` cannot be exported: {refusal}"),
                "move it to another stack first",
            ));
        }
        let (mut resources, mut imports, mut secrets) = (Map::new(), Vec::new(), SecretParameters::default());
        for (object, identifier) in identifiers.values() {
            let (logical_id, spec) = (object.logical_id(), &object.spec);
            let mut properties = spec.inputs.as_map().cloned().unwrap_or_default();
            // CloudFormation would replace a resource whose name the user's own template then leaves out.
            properties.retain(|_, value| {
                object.generated_name.is_none()
                    || object.generated_name.as_deref() != value.expose_text().as_deref()
            });
            let needs = spec.edges.iter().filter_map(|edge| Some(identifiers.get(edge)?.0.logical_id()));
            let mut resource = json!({
                "Type": object.type_name,
                "DeletionPolicy": "Retain",
                "Properties": secrets.write(&Value::Map(properties), "Secret"),
            });
            if let needs @ [_, ..] = &Vec::from_iter(needs)[..] {
                resource["DependsOn"] = json!(needs);
            }
            resources.insert(logical_id.to_owned(), resource);
            imports.push(json!({"ResourceType": object.type_name, "LogicalResourceId": logical_id, "ResourceIdentifier": identifier}));
        }
        let mut template = json!({"Resources": resources});
        let SecretParameters(secrets) = secrets;
        for name in secrets.keys() {
            template["Parameters"][name] = SecretParameters::declaration();
        }
        let values =
            secrets.iter().map(|(name, value)| json!({"ParameterKey": name, "ParameterValue": value}));
        let parameters = (!secrets.is_empty()).then(|| values.collect());
        Ok(ExportedStack { name, template, resources_to_import: imports.into(), parameters, left_out })
    }

    /// Forgets the stack and those nested in it, deleting nothing. What was left out becomes an orphan.
    /// The report is the outermost one's.
    pub async fn release(
        &self,
        mut plan: DestroyPlan,
        exported: &[ExportedStack],
        control: &RunControl,
    ) -> Result<Report> {
        let descendants = self.cx.store(|store, host| store.descendants(&plan.record.key, host))?;
        plan.policy.not_handed_over =
            exported.iter().flat_map(|it| &it.left_out).map(|(_, type_name)| type_name.clone()).collect();
        let policy = plan.policy.clone();
        let report = self.destroy(plan, control).await?;
        for child in descendants.iter().filter(|child| !child.stack.is_deleted()) {
            let (child, task) = (locate::reload(&self.cx, child)?, Task::Destroy { skip: BTreeSet::new() });
            let mut policy = policy.clone();
            policy.membership.parent.clone_from(&child.stack.parent);
            driver::run(&self.cx, &child, task, policy, control).await?;
        }
        Ok(report)
    }
}
