//! When each stack of one command last changed someone's permissions.
//!
//! Within a stack, the edges show which resources depend on such a change. Between a parent and its child, or the
//! stacks of an app, a role is only a text, so any change in the account counts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use belay_core::ids::Timestamp;
use belay_core::model::Stack;

/// By account, and then by the stack's name.
#[derive(Clone, Default)]
pub struct PermissionChanges(Arc<Mutex<HashMap<String, HashMap<String, Timestamp>>>>);

impl PermissionChanges {
    pub(crate) fn note(&self, stack: &Stack, time: Timestamp) {
        let Some(place) = &stack.place else { return };
        let mut accounts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        accounts.entry(place.account.clone()).or_default().insert(stack.name.clone(), time);
    }

    /// The last change by another stack in the account of `stack`.
    pub(crate) fn by_others(&self, stack: &Stack) -> Option<Timestamp> {
        let accounts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let stacks = accounts.get(&stack.place.as_ref()?.account)?;
        stacks.iter().filter(|(name, _)| **name != stack.name).map(|(_, time)| *time).max()
    }
}
