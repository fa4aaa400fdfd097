//! Keeps a process that has been taken over from starting work for its former holder.

use belay_core::sets::InstanceKey;

use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::leases::Lease;
use crate::store::Tx;

/// Picks a target that a worker holds.
pub(crate) const HELD: &str =
    "stack_set = $1 AND number = $2 AND account = $3 AND region = $4 AND worker = $5 AND state = 'RUNNING'";

/// A worker's right to one target of a rollout.
#[derive(Clone, Debug)]
pub struct TargetClaim {
    pub set: String,
    pub number: u64,
    pub worker: String,
    pub instance_key: InstanceKey,
}

/// The right by which a holder acts on its members. It is checked in the write that starts the work.
#[derive(Clone, Debug)]
pub enum Fence {
    Parent(Lease),
    Target(TargetClaim),
}

impl Tx<'_> {
    /// Fails with [`Error::Fenced`] if the right has passed to another process.
    pub fn check_fence(&mut self, fence: Option<&Fence>) -> Result<()> {
        match fence {
            None => Ok(()),
            Some(Fence::Parent(lease)) => self.fence(lease).map(drop),
            Some(Fence::Target(TargetClaim { set, number, worker, instance_key })) => {
                let sql = format!("SELECT 1 FROM targets WHERE {HELD}{}", self.db.for_update(false));
                let cells = cells![set, *number, &instance_key.account, &instance_key.region, worker];
                self.row(&sql, cells, |_| Ok(()))?.ok_or(Error::Fenced)
            }
        }
    }
}
