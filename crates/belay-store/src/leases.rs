//! One writer a stack. A lease is held exactly while an operation is open and has an owner.

use belay_core::ids::Timestamp;
use belay_core::outside::Host;

use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::stacks::StackKey;
use crate::store::{Store, Tx, plain};

/// The right to append to one operation's journal, until someone takes a later epoch.
#[derive(Clone, Debug)]
pub struct Lease {
    pub key: StackKey,
    pub(crate) serial: u64,
    pub(crate) epoch: i64,
}

/// Whether someone has asked the operation to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopRequest {
    GoOn,
    Stop,
}

impl Store {
    /// Asks the operation of that serial to stop. Whoever runs it finds out at its next write.
    pub fn ask_to_stop(&self, key: &StackKey, serial: u64) -> Result<()> {
        let sql = "UPDATE stacks SET stop_serial = $2 WHERE id = $1 AND open_serial = $2";
        self.write_shared(|tx| tx.db.execute(sql, cells![&key.0, serial]).map(drop))
    }

    /// Fails with [`Error::Fenced`] if the stack has been taken over. A lease that ran out but
    /// that nobody took is simply renewed.
    pub fn renew(&self, lease: &Lease) -> Result<StopRequest> {
        self.write_shared(|tx| tx.fence(lease))
    }

    /// Leaves the operation open for anyone to take over at once, unless someone has: [`Error::Fenced`].
    pub fn abandon(&self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE stacks SET owner = NULL, epoch = epoch + 1 WHERE id = $1";
        self.write_shared(|tx| {
            tx.fence(lease).and_then(|_| tx.db.execute(sql, cells![&lease.key.0]).map(drop))
        })
    }
}

impl Tx<'_> {
    pub fn expiry(&mut self) -> Result<Timestamp> {
        Ok(Timestamp(self.db.now()?.0 + self.lease_millis))
    }

    /// The caller has seen, in this transaction, that no live owner holds the stack.
    pub fn take_lease(&mut self, key: &StackKey, serial: u64, host: &dyn Host) -> Result<Lease> {
        let sql = "UPDATE stacks SET open_serial = $2, epoch = epoch + 1, owner = $3, lease_until = $4
            WHERE id = $1 RETURNING epoch";
        let (owner, until) = (plain(&host.owner())?, self.expiry()?);
        let epoch = self.row(sql, cells![&key.0, serial, &owner, until], |row| row.integer(0))?;
        Ok(Lease { key: key.clone(), serial, epoch: epoch.ok_or(Error::Fenced)? })
    }

    /// Renews the lease, or fails the transaction if it has been lost.
    pub fn fence(&mut self, lease: &Lease) -> Result<StopRequest> {
        let until = self.expiry()?;
        let sql = "UPDATE stacks SET lease_until = $3 WHERE id = $1 AND epoch = $2 RETURNING stop_serial";
        let stopped =
            self.row(sql, cells![&lease.key.0, lease.epoch, until], |row| Ok(row.maybe_integer(0)))?;
        let is_stopped =
            stopped.ok_or(Error::Fenced)?.is_some_and(|serial| u64::try_from(serial) == Ok(lease.serial));
        Ok(if is_stopped { StopRequest::Stop } else { StopRequest::GoOn })
    }

    pub fn end_lease(&mut self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE stacks SET open_serial = NULL, owner = NULL, epoch = epoch + 1 WHERE id = $1";
        self.db.execute(sql, cells![&lease.key.0]).map(drop)
    }
}
