//! Terraform modules, run by the real OpenTofu and judged by the files that they make.

mod crash;
mod planning;
mod rig;
mod rollback;
