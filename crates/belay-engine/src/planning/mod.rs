//! From a source, or a stack to destroy, to a plan. Nothing here changes a resource.

mod data;
mod deployment;
mod destroy;
pub(crate) mod drift;
pub(crate) mod drift_records;
pub(crate) mod guards;
mod migration;
mod offered;
mod part_drift;
mod plan;
pub(crate) mod plan_file;
mod plan_loop;
mod prepare;
mod secrets;
mod singled_out;
mod unmanaged;
mod verification;

pub(crate) use deployment::plan;
pub use destroy::DestroyPlan;
pub(crate) use destroy::{plan_destroy, stack_contents};
pub use plan::Plan;
pub(crate) use plan_loop::capture;
pub(crate) use prepare::{LocatedSource, is_for_aws, prepare, prepare_placed};
pub(crate) use singled_out::check_replaced;
pub(crate) use verification::{WatchedAlarm, alarm_resources, alarms_of_prepared, find_alarm};
