//! A plan applies only to the state that it was made from.

use serde::{Deserialize, Serialize};

use super::rejection::Rejection;
use crate::ids::Lineage;
use crate::model::Stack;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackVersion {
    pub lineage: Lineage,
    pub serial: u64,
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
