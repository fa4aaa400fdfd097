//! The host's resource types, judged by the disk and the process table.
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod command;
mod crash;
mod local;
mod rules;
mod ssh;
mod sshd;
mod terraform;
mod world;
