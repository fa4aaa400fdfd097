//! The test suite that every resource type must pass, and the harness that drives a provider
//! without an engine. Only tests depend on this crate.

mod context;
mod suite;
mod thing;

pub use context::TestContext;
pub use suite::Case;
pub use thing::TestResource;
