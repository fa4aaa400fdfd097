//! The test suite that every resource type must pass, and the harness that drives a provider
//! without an engine. Only tests depend on this crate.

mod account;
mod context;
mod resource;
mod suite;

pub use account::TestAccount;
pub use context::TestContext;
pub use resource::{TestResource, clean_up};
pub use suite::Case;
