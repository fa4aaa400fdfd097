//! What belay records. Every serializable type here is a stored format: later versions must read it.

mod inventory;
mod object;
mod operation;
mod revision;
mod stack;
mod status;

pub use inventory::Inventory;
pub use object::{Adoption, Condition, Fate, Object, Orphan, OrphanReason, Realm, Spec, Standing};
pub use operation::{
    Allowance, Dangling, Deployment, OnFailure, Operation, Policy, Recipient, Site, Task, TaskKind,
};
pub use revision::{Bindings, Goal, Revision};
pub use stack::{Failure, Output, Outputs, Pending, Stack};
pub use status::{Event, STACK_TYPE, Status};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
