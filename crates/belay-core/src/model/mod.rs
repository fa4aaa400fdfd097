//! What belay records. Every serializable type here is a stored format: later versions must read it.

mod inventory;
mod object;
mod operation;
mod profile;
mod revision;
mod stack;
mod upload;

pub use crate::status::{Event, STACK_TYPE, Status};
pub use inventory::Inventory;
pub use object::{Adoption, Condition, Fate, LooseEnd, Object, Orphan, OrphanReason, Realm, Spec, Standing};
pub use operation::{
    Allowance, Dangling, Deployment, Guards, OnFailure, Operation, Policy, Previewed, Recipient, Site, Task,
    TaskKind,
};
pub use profile::{Capability, Options, Parent, Profile, Request, parse_stack_id};
pub use revision::{Bindings, Goal, Resolved, Revision};
pub use stack::{Failure, Held, Output, Outputs, Pending, Stack};
pub use upload::{Packaging, Upload};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
