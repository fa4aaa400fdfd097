//! One provider for every type that Cloud Control can provision, driven by the type's schema.
//!
//! `registry` makes the providers, and `routed` chooses between a direct handler and this. `resource_type`
//! holds what is known of a type, from its schema, `quirks` and `hazards`.
//! `requests` takes one request to its end across crashes; `create`, `update`
//! and `delete` decide which to send, and what came of it.

mod altered;
mod availability;
mod create;
mod delete;
mod direct_delete;
mod hazards;
mod identifier;
mod inspect;
mod leftover;
mod limits;
mod model;
mod names;
mod open_rules;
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

pub(crate) use names::{generate as generate_name, property as name_property};
pub(crate) use registry::Registry;
