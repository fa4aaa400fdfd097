//! Reads a stack of CloudFormation's own, with its nested stacks.

use belay_core::companion::MARK;
use belay_core::model::{LiveStack, STACK_TYPE};
use belay_core::{Map, Value};
use futures_util::future::BoxFuture;

use super::client::{CloudFormation, Described, parse_template};
use crate::base::Result;

const STEADY: [&str; 5] = [
    "CREATE_COMPLETE",
    "IMPORT_COMPLETE",
    "IMPORT_ROLLBACK_COMPLETE",
    "UPDATE_COMPLETE",
    "UPDATE_ROLLBACK_COMPLETE",
];
/// What CloudFormation shows of a `NoEcho` parameter.
const HIDDEN: &str = "****";

impl CloudFormation<'_> {
    /// With all that stands in the way of a migration.
    pub async fn family_to_take_over(&self, name: &str) -> Result<Option<LiveStack>> {
        let Some(described) = self.describe(name).await? else { return Ok(None) };
        let mut live = self.family(&described).await?;
        let mut obstacles = Vec::new();
        if !described.text("ParentId").is_empty() {
            obstacles
                .push(format!("it is nested in `{}`, which is the one to migrate", described.text("RootId")));
        }
        if name.starts_with("StackSet-") {
            obstacles.push("it belongs to a stack set, which would go on managing it".to_owned());
        }
        if parse_template(&live.template).is_ok_and(|template| !template["Metadata"][MARK].is_null()) {
            obstacles.push("it is the companion of a stack in some other state of belay's".to_owned());
        }
        if let Some(role) = described.0.text_of("RoleARN").filter(|role| !role.is_empty()) {
            live.warnings.push(format!(
                "CloudFormation deploys it under `{role}`, but belay uses your credentials, or `--role-arn`"
            ));
        }
        for alarm in described.0.list("RollbackTriggers").iter().filter_map(|it| it.text_of("Arn")) {
            live.warnings.push(format!(
                "its rollback trigger `{alarm}` is watched only if you pass it as `--verify-alarm`"
            ));
        }
        let family = live.family();
        for export in family.iter().flat_map(|stack| &stack.exports) {
            let importers = match self.list("ListImports", &[("ExportName", export)], "Imports").await {
                Err(failure) if failure.mentions(&["is not imported"]) => Vec::new(),
                importers => importers?,
            };
            let others = importers
                .iter()
                .map(|it| &it.text)
                .filter(|name| family.iter().all(|stack| stack.name != **name));
            obstacles.extend(others.map(|other| {
                format!("`{other}` imports its export `{export}`, so migrate that stack first")
            }));
        }
        live.obstacles.extend(obstacles);
        Ok(Some(live))
    }

    pub(super) fn family<'a>(&'a self, described: &'a Described) -> BoxFuture<'a, Result<LiveStack>> {
        Box::pin(async move {
            let (id, name, status) = (described.id(), described.text("StackName"), described.status());
            let values = |member| described.pairs("Parameters", "ParameterKey", member).into_iter();
            let (hidden, shown): (Vec<_>, Vec<_>) =
                values("ParameterValue").partition(|(_, value)| value == HIDDEN);
            let as_map = |pairs: Vec<(String, String)>| {
                Map::from_iter(pairs.into_iter().map(|(name, value)| (name, Value::from(value))))
            };
            let policy = self.read("GetStackPolicy", &[("StackName", id)]).await?;
            let mut live = LiveStack {
                id: id.to_owned(),
                name: name.to_owned(),
                template: self.template_text(id).await?,
                parameters: as_map(shown),
                hidden_parameters: hidden.into_iter().map(|(name, _)| name).collect(),
                resolved_parameters: as_map(values("ResolvedValue").collect()),
                tags: described.pairs("Tags", "Key", "Value"),
                topics: described.0.list("NotificationARNs").iter().map(|topic| topic.text.clone()).collect(),
                is_protected: described.text("EnableTerminationProtection") == "true",
                stack_policy: policy
                    .find("StackPolicyBody")
                    .map(|body| body.text.clone())
                    .filter(|body| !body.is_empty()),
                exports: described
                    .pairs("Outputs", "OutputKey", "ExportName")
                    .into_values()
                    .filter(|it| !it.is_empty())
                    .collect(),
                obstacles: Vec::from_iter(
                    (!STEADY.contains(&status)).then(|| format!("`{name}` is in {status}")),
                ),
                ..LiveStack::default()
            };
            for (logical_id, resource) in self.resources(id).await? {
                if resource.type_name != STACK_TYPE {
                    live.resources.insert(logical_id, resource.physical_id);
                } else if let Some(child) = self.describe(&resource.physical_id).await? {
                    live.children.insert(logical_id, self.family(&child).await?);
                } else {
                    live.obstacles
                        .push(format!("the nested stack `{logical_id}` of `{name}` has been deleted"));
                }
            }
            Ok(live)
        })
    }
}
