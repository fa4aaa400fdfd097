//! What the store keeps besides stacks, and looking after it as a whole.

mod access_keys;
mod maintenance;
mod terraform_backend;

pub use access_keys::AccessKeys;
pub use maintenance::Maintenance;
pub use terraform_backend::{StateName, TerraformBackend};
