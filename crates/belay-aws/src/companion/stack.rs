//! The companion stack, and the operations on it. Each starts from what CloudFormation says, and ends at rest.

use std::collections::BTreeMap;

use belay_core::provider::{Context, Fault, FaultKind};
use futures_util::FutureExt;
use serde_json::{Value as Json, json};

use super::template::{CompanionEntry, CompanionTemplate};
use crate::base::{AwsFailure, Result};
use crate::cloudformation::{CloudFormation, Described, ListedResource};
use crate::staging::Staging;

pub(super) struct CompanionStack<'a> {
    pub cloudformation: CloudFormation<'a>,
    staging: &'a Staging,
    cx: &'a dyn Context,
    name: &'a str,
    /// `None` while there is nothing to hold.
    pub described: Option<Described>,
    pub template: CompanionTemplate,
    pub resources: BTreeMap<String, ListedResource>,
}

/// `None` for a stack that has no template yet. Fails for one that is not a companion.
pub(super) async fn template_of(
    cloudformation: CloudFormation<'_>,
    stack: &Described,
) -> Result<Option<CompanionTemplate>> {
    if stack.status() == "REVIEW_IN_PROGRESS" {
        if cloudformation.has_only_own_change_sets(stack.id()).await? {
            return Ok(None);
        }
    } else if let Some(template) = CompanionTemplate::parse(&cloudformation.template_text(stack.id()).await?)
    {
        return Ok(Some(template));
    }
    let name = stack.text("StackName");
    let message = format!(
        "it needs a companion stack `{name}` in CloudFormation, which has someone else's stack of that name"
    );
    Err(Fault::new(FaultKind::NotOurs, message)
        .with_detail("give this stack another name, or delete that one")
        .into())
}

impl<'a> CompanionStack<'a> {
    pub async fn open(
        staging: &'a Staging,
        name: &'a str,
        cx: &'a dyn Context,
    ) -> Result<CompanionStack<'a>> {
        let cloudformation = CloudFormation::new(&staging.connection, Some(cx));
        let (template, resources) = (CompanionTemplate::empty(name), BTreeMap::new());
        let mut stack =
            CompanionStack { cloudformation, staging, cx, name, described: None, template, resources };
        if let Some(described) = cloudformation.describe(name).await? {
            template_of(cloudformation, &described).await?;
            if described.status() == "UPDATE_ROLLBACK_FAILED" {
                cloudformation.tell("ContinueUpdateRollback", described.id()).await?;
            }
            stack.read(described.id()).await?;
        }
        Ok(stack)
    }

    /// Waits for the stack to rest. One that never came to be is cleared away.
    async fn read(&mut self, id: &str) -> Result<()> {
        let cloudformation = self.cloudformation;
        let mut described = cloudformation.at_rest(id).await?;
        let is_stillborn = |it: &Described| {
            matches!(
                it.status(),
                "CREATE_FAILED" | "REVIEW_IN_PROGRESS" | "ROLLBACK_COMPLETE" | "ROLLBACK_FAILED"
            )
        };
        if described.as_ref().is_some_and(is_stillborn) {
            cloudformation.tell("DeleteStack", id).await?;
            described = cloudformation.at_rest(id).await?;
        }
        (self.template, self.resources) = (CompanionTemplate::empty(self.name), BTreeMap::new());
        if let Some(described) = &described {
            self.template =
                template_of(cloudformation, described).await?.unwrap_or_else(|| self.template.clone());
            self.resources = cloudformation.resources(id).await?;
        }
        self.described = described;
        Ok(())
    }

    pub fn id(&self) -> &str {
        self.described.as_ref().map_or("", Described::id)
    }

    /// Gives the stack this template, and its id back. The inner error is CloudFormation's, after it has rolled back.
    pub async fn change(
        &mut self,
        template: &CompanionTemplate,
        care: &ChangeCare<'_>,
    ) -> Result<std::result::Result<(), FailedChange>> {
        if template.adds_nothing_to(&self.template) {
            return Ok(Ok(()));
        }
        let cloudformation = self.cloudformation;
        let (action, target, success) = match &self.described {
            Some(described) => ("UpdateStack", described.id(), "UPDATE_COMPLETE"),
            None => ("CreateStack", self.name, "CREATE_COMPLETE"),
        };
        let mut parameters = template.update().parameters(self.staging, target).await?;
        if let Some(logical_id) = care.irreplaceable.filter(|_| self.described.is_some()) {
            let statements = json!([
                {"Effect": "Allow", "Action": "Update:*", "Principal": "*", "Resource": "*"},
                {"Effect": "Deny", "Action": "Update:Replace", "Principal": "*", "Resource": format!("LogicalResourceId/{logical_id}")},
            ]);
            parameters.push((
                "StackPolicyDuringUpdateBody".to_owned(),
                json!({"Statement": statements}).to_string(),
            ));
        }
        let answer = match cloudformation.write(action, parameters).await {
            Err(failure) if failure.mentions(&["No updates are to be performed"]) => return Ok(Ok(())),
            Err(failure) if failure.is_refusal() => {
                return Ok(Err(FailedChange { fault: failure.into(), stack_id: String::new() }));
            }
            answer => answer?,
        };
        let id = answer.find("StackId").map_or(target, |id| &id.text).to_owned();
        let (mut wait, mut may_cancel) = (cloudformation.wait(), care.may_cancel);
        let ended = loop {
            let described = cloudformation.describe(&id).await?;
            let Some(busy) = described.as_ref().filter(|it| it.is_busy()) else { break described };
            if may_cancel && self.cx.unwanted().now_or_never().is_some() {
                may_cancel = false;
                let action =
                    if busy.status() == "CREATE_IN_PROGRESS" { "DeleteStack" } else { "CancelUpdateStack" };
                match cloudformation.tell(action, &id).await {
                    // The operation has got too far to be cancelled, and ends by itself.
                    Err(failure) if failure.is_refusal() => {}
                    told => told?,
                }
            }
            cloudformation.pause(&mut wait).await?;
        };
        let cause = match ended.is_some_and(|it| it.status() == success) {
            true => None,
            false => Some(cloudformation.cause_of_failure(&id).await?),
        };
        self.read(&id).await?;
        Ok(cause.map_or(Ok(()), |cause| {
            Err(FailedChange {
                fault: Fault::permanent(format!("in the companion stack: {cause}")),
                stack_id: id,
            })
        }))
    }

    /// Takes an entry out, under this `DeletionPolicy`. The stack goes with its last one.
    pub async fn take_out(&mut self, logical_id: &str, policy: &str) -> Result<()> {
        let mut template = self.template.clone();
        if template.deletion_policy(logical_id) != Some(policy) {
            template.set_deletion_policy(logical_id, policy);
            self.change(&template, &ChangeCare::default()).await?.map_err(|failed| failed.fault)?;
            if self.template.deletion_policy(logical_id) != Some(policy) {
                return Err(AwsFailure::permanent(format!(
                    "the companion stack did not take `DeletionPolicy: {policy}`"
                )));
            }
        }
        template.remove(logical_id);
        if template.logical_ids().next().is_some() {
            return Ok(self
                .change(&template, &ChangeCare::default())
                .await?
                .map_err(|failed| failed.fault)?);
        }
        let id = self.id().to_owned();
        self.cloudformation.delete(&id).await?;
        self.read(&id).await
    }

    /// Brings in a resource that exists, and changes nothing of it.
    pub async fn import(
        &mut self,
        logical_id: &str,
        entry: &CompanionEntry<'_>,
        identifier: &Json,
    ) -> Result<()> {
        let mut template = self.template.clone();
        template.put(logical_id, entry);
        template.set_deletion_policy(logical_id, "Retain");
        let mut parameters = template.update().parameters(self.staging, self.name).await?;
        let member =
            |name: &str, value: &str| (format!("ResourcesToImport.member.1.{name}"), value.to_owned());
        parameters.push(("ChangeSetType".to_owned(), "IMPORT".to_owned()));
        parameters.extend([
            member("ResourceType", entry.schema.type_name()),
            member("LogicalResourceId", logical_id),
        ]);
        for (n, (key, value)) in (1..).zip(identifier.as_object().into_iter().flatten()) {
            parameters.push(member(&format!("ResourceIdentifier.entry.{n}.key"), key));
            parameters.push(member(
                &format!("ResourceIdentifier.entry.{n}.value"),
                value.as_str().unwrap_or_default(),
            ));
        }
        let imported = match self.cloudformation.propose(parameters).await {
            Ok(change_set) => self.cloudformation.execute(&change_set, self.name, "IMPORT_COMPLETE").await,
            Err(failure) => Err(failure),
        };
        *self = CompanionStack::open(self.staging, self.name, self.cx).await?;
        imported.map_err(|failure| failure.within("cannot import it into the companion stack"))
    }
}

/// A change that CloudFormation has turned down, or rolled back.
pub(super) struct FailedChange {
    pub fault: Fault,
    /// Empty if no operation began.
    pub stack_id: String,
}

#[derive(Default)]
pub(super) struct ChangeCare<'a> {
    /// The operation is ended once belay's no longer wants it.
    pub may_cancel: bool,
    /// CloudFormation must fail rather than replace this entry, since the original could never be brought back.
    pub irreplaceable: Option<&'a str>,
}
