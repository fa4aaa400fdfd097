//! Finds a parent's children, and gives them their names and their share of its policy.

use belay_core::ids::{ObjectId, Token};
use belay_core::model::{Migration, OperationPolicy, parse_stack_id};
use belay_core::provider::{NameSeed, Subject};
use belay_store::StackRecord;

use crate::context::{EngineContext, ParentContext, Result};

pub(super) struct Children {
    /// Under the parent's role already.
    pub cx: EngineContext,
    pub parent: ParentContext,
}

pub(super) fn name_of(subject: &Subject) -> Option<String> {
    let id = subject.observed.as_ref()?.physical_id.expose_text()?;
    Some(parse_stack_id(&id)?.0.to_owned())
}

impl Children {
    /// The stack of that name at the parent's place, unless it is deleted or only a change set stands behind it.
    pub fn find(&self, name: &str) -> Result<Option<StackRecord>> {
        let lives = self.cx.store(|store, host| store.stacks(Some(name), host))?;
        Ok(lives.into_iter().find(|record| {
            let StackRecord { stack, .. } = record;
            let is_waiting = stack.is_in_review() && stack.parent.is_some() && stack.serial == 0;
            !stack.is_deleted()
                && !is_waiting
                && (stack.place.is_none() || stack.place == self.parent.stack.place)
        }))
    }

    /// The first free one of a fixed series, so that a child made again gets back what it retained.
    pub fn free_name(&self, logical_id: &str) -> Result<String> {
        if let Some(former) = self.migration(logical_id) {
            return Ok(former.name.clone());
        }
        let stack = self.parent.stack.name.as_str();
        let mut attempt = 0_u32;
        loop {
            let object = ObjectId::new(format!("{stack}/{logical_id}/{attempt}"));
            let name = NameSeed { stack, logical_id, object: &object }.standard(128);
            if self.find(&name)?.is_none() {
                return Ok(name);
            }
            attempt += 1;
        }
    }

    /// The child in CloudFormation, if the parent is being taken over from there.
    fn migration(&self, logical_id: &str) -> Option<&Migration> {
        self.parent.policy.migration.as_ref()?.children.get(logical_id)
    }

    /// For an operation that the parent's `call` starts on a child.
    pub fn policy(&self, logical_id: &str, call: &Token, hold: bool) -> OperationPolicy {
        let migration = self.migration(logical_id).cloned().map(Box::new);
        OperationPolicy { migration, ..self.parent.member_policy(logical_id, call, hold) }
    }
}
