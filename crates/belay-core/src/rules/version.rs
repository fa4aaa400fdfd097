//! A plan applies only to the state that it was made from.

use serde::{Deserialize, Serialize};

use super::rejection::Rejection;
use crate::ids::{Digest, Lineage};
use crate::model::Stack;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackVersion {
    pub lineage: Lineage,
    pub serial: u64,
    /// Stands for the versions of the nested stacks and stack set instances inside it. `None` in format 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<Digest>,
}

impl StackVersion {
    /// `now` stands for the members as they are.
    pub fn check_members(&self, stack: &Stack, now: &Digest) -> Result<(), Rejection> {
        if self.members.as_ref().is_none_or(|planned| planned == now) {
            return Ok(());
        }
        Err(Rejection::Stale(format!(
            "a nested stack or a stack set instance of `{}` has changed since",
            stack.name
        )))
    }
}

/// `None` stands for no stack, when the plan was made or now.
pub fn check_version(planned: Option<&StackVersion>, found: Option<&Stack>) -> Result<(), Rejection> {
    Err(Rejection::Stale(match (planned, found) {
        (None, Some(stack)) => {
            format!("it was made when there was no stack `{}`, and one has been created since", stack.name)
        }
        (Some(_), None) => "the stack that it was made for is not in this state".to_owned(),
        (Some(planned), Some(stack)) if planned.lineage != stack.lineage => format!(
            "it was made for the lineage {}, but `{}` has been made anew since, as {}",
            planned.lineage, stack.name, stack.lineage
        ),
        (Some(planned), Some(stack)) if planned.serial != stack.serial => format!(
            "it was made at serial {}, but `{}` has {} since, and is at serial {}",
            planned.serial,
            stack.name,
            if stack.is_deleted() { "been destroyed" } else { "changed" },
            stack.serial
        ),
        _ => return Ok(()),
    }))
}
