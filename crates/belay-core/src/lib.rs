//! belay's model, planner and state machine. No I/O, clock or randomness lives here.
//!
//! Modules import only those listed above them:
//! [`backend`], [`ids`], `status`, [`change`], [`provider`], [`conceal`], [`drift`], [`model`], [`organization`], [`outside`], [`converge`], [`plan`], [`machine`], [`sets`].

pub mod arn;
pub mod backend;
pub mod change;
pub mod converge;
pub mod drift;
pub mod ids;
pub mod machine;
pub mod model;
pub mod organization;
pub mod outside;
pub mod plan;
pub mod provider;
pub mod redact;
pub mod sets;
pub mod signals;
pub mod stack_policy;
mod status;

pub use belay_template::{Map, Question, Value};
