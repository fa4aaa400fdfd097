//! How one resource gets from what exists to its desired state.
//!
//! The planner, the forward pass and the rollback all ask here, so they cannot disagree.

mod checkout;
mod decide;
mod diff;
mod dynamic;
mod inputs;
mod moves;
mod pass;

pub use decide::{Clearance, Decision, Refusal, Replacement, Reuse};
pub(crate) use diff::effect;
pub use dynamic::OUTPUTS;
pub use inputs::{Cause, PlanDiagnostic};
pub(crate) use inputs::{DesiredResource, evaluate_outputs, outputs_from};
pub use moves::declared_move;
pub(crate) use moves::{MOVED_FROM, former_id};
pub(crate) use pass::{Direction, Pass};
