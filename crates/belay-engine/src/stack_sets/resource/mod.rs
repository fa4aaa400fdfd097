//! `AWS::CloudFormation::StackSet`: a set and its instances, as one resource of a stack.
//!
//! A create or an update is an atomic rollout that stays prepared until the stack's own verdict, and
//! instances that are no longer wanted are deleted only after the commit. Operations are named after
//! the call's token, so a call that is made again finds them.

mod call;
mod preview;
mod properties;
mod provider;

pub(crate) use provider::SetResource;
