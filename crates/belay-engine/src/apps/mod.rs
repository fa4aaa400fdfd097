//! Apps: stacks in any accounts and regions that feed each other, and commit together.
//!
//! An app's record has one `Belay::App::Stack` for each of its stacks. Its step deploys that stack as far as
//! its commit, and the app's own commit, or its turning back, is the verdict that each then follows.

mod address;
mod arrange;
mod calls;
mod each;
mod links;
mod load;
mod members;
mod moves;
mod preview;
mod provider;
mod review;
mod survey;

pub(crate) use arrange::{arrange, place};
pub(crate) use provider::AppStackType;
pub(crate) use review::finish_plan;
