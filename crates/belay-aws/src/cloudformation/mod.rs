//! CloudFormation itself, as a service that belay calls: for a companion stack, and to take a stack over.

mod change_set;
mod client;
mod family;
mod release;

pub(crate) use client::{CloudFormation, Described, ListedResource, StackUpdate};
pub(crate) use release::{FormerStack, rehearse_release};
