//! Stack sets: one definition, rolled out over accounts and regions. The types here are stored formats.

mod definition;
mod instance;
mod pace;
mod rollout;
mod status;
mod waves;

pub use definition::{AutoDeployment, Definition, OuTargets, Permissions, SetSource, StackSet};
pub use instance::{DetailedStatus, Instance, InstanceKey, InstanceStatus, Target, TargetState};
pub use pace::{Amount, Pace, Preferences, RegionProgress};
pub use rollout::RolloutStep;
pub use rollout::{Rollout, RolloutAction, RolloutPhase, RolloutSpec, TargetReport, TargetResult};
pub use status::{DriftCounts, RolloutStatus};
pub use waves::{Bake, TargetName, WaveSpec, Waves, assign_waves};
