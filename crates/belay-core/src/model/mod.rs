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
pub use object::{
    Adoption, Disposition, Lifecycle, Namespace, Object, Orphan, OrphanReason, RecordState, Spec,
    UnsettledCall,
};
pub use operation::{
    ApprovedAction, Dangling, Deployment, Guards, OnFailure, Operation, OperationPolicy, Previewed,
    Recipient, Site, Task, TaskKind,
};
pub use profile::{Capability, Options, Parent, Request, StackSummary, parse_stack_id};
pub use revision::{Bindings, DesiredState, Resolved, Revision};
pub use stack::{Failure, Output, Outputs, Pending, PreparedRevision, Stack};
pub use upload::{Packaging, Upload};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
