//! The crate's promises, checked through its public interface.

mod conditions;
mod functions;
mod graph;
mod limits;
mod outline;
mod parameters;
mod secrets;
mod stored;
mod structure;
mod support;
mod syntax;
