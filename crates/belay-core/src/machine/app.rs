//! What an operation on an app, or on one of its stacks, does at its end.

use super::entry::JournalError;
use super::state::State;
use crate::model::{AppMember, Lifecycle};

impl State {
    /// Stacks that were together for one deployment stand alone again.
    pub fn part_ways(&mut self) -> Result<(), JournalError> {
        self.stack.parent.take_if(|_| self.operation.policy.membership.leaves_app);
        if self.stack.app_name().is_none_or(|name| name.lasts()) {
            return Ok(());
        }
        self.stack.revision = None;
        let members = self.objects.iter().filter(|object| object.is_in_use());
        for id in members.map(|object| object.id.clone()).collect::<Vec<_>>() {
            self.edit(&id, |object| object.lifecycle = Lifecycle::Gone)?;
        }
        Ok(())
    }

    pub fn app_members(&self) -> Vec<AppMember> {
        let mut objects =
            Vec::from_iter(self.objects.with_gone().take_while(|_| self.stack.app_name().is_some()));
        objects.sort_by_key(|object| object.logical_id());
        AppMember::all(&objects)
    }
}
