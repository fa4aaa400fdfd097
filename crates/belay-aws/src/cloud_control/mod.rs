//! One provider for every type that Cloud Control can provision, driven by the type's schema.
//!
//! `registry` makes the providers, and `routed` chooses between a direct handler and this. `resource_type`
//! holds what is known of a type. `requests` takes one request to its end across crashes; `create`, `update`
//! and `delete` decide which to send, and what came of it.

mod create;
mod delete;
mod identifier;
mod inspect;
mod model;
mod names;
mod patch;
mod properties;
mod provider;
mod quirks;
mod reader;
mod registry;
mod request_error;
mod requests;
mod resource_type;
mod routed;
mod shared_lists;
mod snapshot;
mod update;

pub(crate) use registry::Registry;
