//! The change sets of nested stacks: views of the root's plan, which alone can be executed.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::ids::{Digest, Token};
use belay_core::model::{DesiredState, Holder, STACK_TYPE, Stack};
use belay_core::plan::{ChangeAction, Explained};
use belay_store::{AttachmentKind, StackRecord};

use super::api::CloudFormationApi;
use super::change_set_records::{
    ChangeSet, ChangeSetBody, ChangeSetKind, ChangeSetParent, ChangeSetRequest, ChangeSetView, Execution,
    NO_CHANGES,
};
use crate::context::{PreviewedStack, Result, locate};
use crate::planning::stack_contents;

impl CloudFormationApi {
    /// Makes a change set for each stack that is nested in `record`, at any depth, and names it among
    /// the `changes` of its parent. Gives all their ARNs.
    pub(super) fn add_nested_change_sets(
        &self,
        parent: &ChangeSet,
        record: &StackRecord,
        children: &BTreeMap<String, PreviewedStack>,
        changes: &mut Vec<Explained>,
    ) -> Result<Vec<String>> {
        let mut stacks = Vec::new();
        for (logical_id, child) in children {
            let child_record = self.stack_for(&record.stack, child)?;
            if !changes.iter().any(|change| change.logical_id == *logical_id) {
                changes.push(Explained::unchanged_stack(logical_id, self.id_of(&child_record.stack).into()));
            }
            stacks.push((logical_id.clone(), child_record, child.clone()));
        }
        changes.sort_by(|a, b| a.logical_id.cmp(&b.logical_id));
        let is_deleted = |change: &&Explained| {
            change.action == ChangeAction::Remove
                && change.type_name == STACK_TYPE
                && !change.retention.retains()
        };
        for change in changes.iter().filter(is_deleted) {
            let leaving = self.leaving(&change.physical_id)?;
            stacks.extend(leaving.map(|(record, child)| (change.logical_id.clone(), record, child)));
        }

        let mut ids = Vec::new();
        for (logical_id, record, child) in stacks {
            let change_set = self.nested_change_set(parent, &logical_id, &record, &child);
            let mut body = ChangeSetBody { desired: child.desired.clone(), ..ChangeSetBody::default() };
            if !child.is_idle {
                let unknown = DesiredState::default();
                body.changes =
                    self.explain(&record, child.desired.as_deref().unwrap_or(&unknown), &child.changes)?;
            }
            ids.extend(self.add_nested_change_sets(
                &change_set,
                &record,
                &child.children,
                &mut body.changes,
            )?);
            self.cx.store(|store, _| {
                store.attach_change_set(&record.key, &change_set.id, (&change_set, &body), |_| false)
            })?;
            for change in changes.iter_mut().filter(|change| change.logical_id == logical_id) {
                change.change_set = Some(change_set.id.clone());
            }
            ids.push(change_set.id);
        }
        Ok(ids)
    }

    /// The child's stack. A new one waits in `REVIEW_IN_PROGRESS`, for its parent alone.
    fn stack_for(&self, parent: &Stack, child: &PreviewedStack) -> Result<StackRecord> {
        let stack = Stack {
            place: Some(self.place.clone()),
            parent: Some(parent.as_parent(Token::new(""))),
            holder: Some(Holder::Parent(parent.id(None))),
            ..Stack::new(child.name.clone(), child.lineage.clone(), self.cx.host.now())
        };
        Ok(self.cx.store(|store, host| store.add_review(stack, &self.cx.fresh_id(), host))?)
    }

    fn leaving(&self, id: &Value) -> Result<Option<(StackRecord, PreviewedStack)>> {
        let Some(record) = locate::by_id(&self.cx, &id.to_string())? else { return Ok(None) };
        let changes = stack_contents(&self.cx, &record, &self.usual_policy(), true)?;
        let (name, lineage) = (record.stack.name.clone(), record.stack.lineage.clone());
        Ok(Some((record, PreviewedStack::unplanned(name, lineage, changes))))
    }

    fn nested_change_set(
        &self,
        parent: &ChangeSet,
        logical_id: &str,
        record: &StackRecord,
        child: &PreviewedStack,
    ) -> ChangeSet {
        let root_id = parent.parent.as_ref().map_or(&parent.id, |above| &above.root_id).clone();
        let mut name = format!("{}-{logical_id}", parent.request.name);
        name.truncate(name.floor_char_boundary(115));
        let name = format!("{name}-{:.12}", Digest::of(&[&parent.id, logical_id]));
        let kind = if record.stack.is_in_review() { ChangeSetKind::Create } else { ChangeSetKind::Update };
        ChangeSet {
            id: self.change_set_id(&name),
            request: ChangeSetRequest { name, kind, token: None, ..parent.request.clone() },
            created: parent.created,
            serial: record.stack.serial,
            profile: child.desired.as_ref().map(|desired| desired.profile()).unwrap_or_default(),
            capabilities: Vec::new(),
            rollback_configuration: Default::default(),
            failure: child.is_idle.then(|| NO_CHANGES.to_owned()),
            missing_export: None,
            parent: Some(ChangeSetParent { id: parent.id.clone(), root_id }),
            nested: Vec::new(),
        }
    }

    /// A nested change set runs, and ends, with its root. `None` if that is not there.
    pub(super) fn under_its_root(&self, view: ChangeSetView) -> Result<Option<ChangeSetView>> {
        let Some(parent) = &view.change_set.parent else { return Ok(Some(view)) };
        Ok(self.find_change_set(&parent.root_id, None)?.map(|root| {
            let execution =
                if root.execution == Execution::Available { Execution::Unavailable } else { root.execution };
            ChangeSetView { execution, ..view }
        }))
    }

    /// With the stacks that waited for nothing else.
    pub(super) fn remove_nested_change_sets(&self, root: &ChangeSet) -> Result<()> {
        for id in &root.nested {
            let kept = self.cx.store(|store, _| {
                store.attachments::<ChangeSet>(None, AttachmentKind::ChangeSet, Some(id))
            })?;
            for kept in kept {
                let record = self.cx.store(|store, host| store.record(&kept.stack, host))?;
                self.remove_change_set(&record, id)?;
                if record.stack.is_in_review() && self.change_sets_of(&record)?.is_empty() {
                    self.cx.store(|store, host| store.discard_review(&record.key, host))?;
                }
            }
        }
        Ok(())
    }
}
