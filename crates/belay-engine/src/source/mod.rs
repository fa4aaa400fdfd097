//! What is to be deployed: templates, modules, CDK assemblies and app files, and what they read from outside.

pub(crate) mod app;
pub(crate) mod binding;
pub mod cdk;
mod deployment_order;
pub mod files;
pub(crate) mod given;
mod input;
pub(crate) mod lookups;
pub(crate) mod offline;
pub(crate) mod package;
pub(crate) mod secret_feeds;
mod stack_outputs;
mod transforms;

pub use deployment_order::{DeploymentOrder, ParameterShares, StackSource};
pub use input::Source;
pub(crate) use input::{BoundSource, VARIABLES, WHOLE};
pub use offline::Checked;
