//! `AWS::CloudFormation::Stack`: a resource that is a stack of its own, and a member of its parent's group.
//!
//! The parent's step deploys the child as far as its commit. The parent's own commit, or its turning
//! back, is the verdict that each child then follows.

mod calls;
mod children;
mod planning;
mod provider;
mod rules;

pub(crate) use rules::NestedStack;
