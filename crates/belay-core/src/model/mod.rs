//! What belay records. Every serializable type here is a stored format: later versions must read it.

mod app;
mod author;
mod inventory;
mod migration;
mod object;
mod operation;
mod policy;
mod profile;
mod revision;
mod stack;

pub use crate::review::{ImageSource, Packaging, Resolved, Upload};
pub use crate::status::{Event, MODULE_TYPE, SET_TYPE, STACK_TYPE, Status, is_stack_type};
pub use app::{AppMember, AppMembership, AppName, AppState, Arrival, MemberSettings};
pub use author::Author;
pub use belay_template::MEMBER_TYPE;
pub use inventory::Inventory;
pub use migration::{FORMER_STACK_TYPE, LiveStack, Migration};
pub use object::{
    Adoption, Disposition, Lifecycle, MovedFrom, Namespace, Object, Orphan, OrphanReason, RecordState, Spec,
    UnsettledCall,
};
pub use operation::{Deployment, Operation, Task, TaskKind};
pub use policy::{
    ApiRules, Dangling, Guards, Membership, OnFailure, OperationPolicy, Recipient, paths_inside,
};
pub use profile::{
    AwsHome, Capability, MOST_NESTING, Options, Parent, Request, RollbackConfiguration, RollbackTrigger,
    Site, StackSummary, parse_stack_id,
};
pub use revision::{Bindings, DesiredState, Revision};
pub use stack::{Failure, Holder, Output, Outputs, Pending, PreparedRevision, RolloutId, Stack};
