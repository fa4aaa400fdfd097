//! belay's model, planner and state machine. No I/O, clock or randomness lives here.
//!
//! Modules import only those listed above them:
//! [`ids`], [`provider`], [`conceal`], [`model`], [`converge`], [`plan`], [`machine`].

pub mod conceal;
pub mod converge;
pub mod ids;
pub mod machine;
pub mod model;
pub mod plan;
pub mod provider;

pub use belay_template::{Map, Value};
