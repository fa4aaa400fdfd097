//! Stack sets: one definition, rolled out over accounts and regions. The types here are stored formats.

mod definition;
mod instance;
mod pace;
mod rollout;

pub use definition::{AutoDeployment, Definition, OuTargets, Permissions, SetSource, StackSet};
pub use instance::{DetailedStatus, Instance, InstanceKey, InstanceStatus, Target, TargetState};
pub use pace::{Amount, Pace, Preferences, RegionProgress};
pub use rollout::{
    DriftCounts, Rollout, RolloutAction, RolloutPhase, RolloutSpec, RolloutStatus, TargetReport, TargetResult,
};
