//! Stack sets. Every instance is an ordinary stack, deployed under a role in its account.
//!
//! An operation is recorded whole before anything runs. Any number of workers then claim its
//! targets from the store, so the one that asked for it may go away. An atomic operation is the
//! holder of a group, and so is one that a stack's resource asks for.

mod automatic;
mod definition;
mod handle;
mod instance_run;
mod preview;
mod reading;
mod requests;
mod resource;
mod staging;
mod targeting;
mod wave_checks;
mod worker;

pub(crate) use automatic::follow_organizations;
pub use definition::SetRequest;
pub use handle::{Rollouts, StackSets};
pub use preview::{SetDestroyPlan, SetPlan};
pub use requests::{Overrides, RolloutOptions};
pub(crate) use resource::SetResource;
pub use staging::{ParameterOverride, RolloutStaging};
pub use targeting::DeploymentTargets;
pub use worker::RolloutWatcher;
