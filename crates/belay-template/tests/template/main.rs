//! The crate's promises, checked through its public interface.

mod conditions;
mod extensions;
mod functions;
mod graph;
mod includes;
mod limits;
mod outline;
mod outside;
mod parameters;
mod rules;
mod secrets;
mod stored;
mod structure;
mod support;
mod syntax;
