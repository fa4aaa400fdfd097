//! Stack sets: one definition, rolled out over accounts and regions. The types here are stored formats.

mod definition;
mod instance;
mod pace;
mod rollout;

pub use definition::{AutoDeployment, Blank, Definition, Permissions, Reach, StackSet};
pub use instance::{Detailed, Instance, InstanceStatus, Spot, Target, TargetState};
pub use pace::{Amount, Pace, Preferences, Tally};
pub use rollout::{Action, Ending, Errand, Finding, Phase, Rollout, RolloutStatus, Survey};
