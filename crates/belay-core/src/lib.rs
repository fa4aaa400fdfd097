//! belay's model, planner and state machine. No I/O, clock or randomness lives here.

pub mod ids;
pub mod provider;

pub use belay_template::{Map, Value};
