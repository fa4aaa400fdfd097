//! Reads a CDK cloud assembly: the folder that `cdk synth` writes.

mod assembly;
mod assets;
mod manifest;
mod roles;
mod stack;
mod validation;

pub use assembly::Assembly;
pub use roles::AssemblyRoles;
pub use stack::{AssemblyStack, advise_bootstrap};
