//! The store's connections. One is lent for each transaction.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::dialect::Dialect;

const MOST_CONNECTIONS: usize = 8;
/// These cost nothing, and bound how many transactions share one write.
const MOST_MIRRORED: usize = 64;

pub(crate) struct Pool {
    /// The last connection is lent first, so that the others never connect unless they are needed.
    idle: Mutex<Vec<Box<dyn Dialect>>>,
    returned: Condvar,
}

pub(crate) struct Loan<'a> {
    pool: &'a Pool,
    /// Holds exactly one connection, until it is dropped.
    dialect: Vec<Box<dyn Dialect>>,
}

impl Pool {
    pub fn new(first: Box<dyn Dialect>) -> Pool {
        let most = if first.is_mirrored() { MOST_MIRRORED } else { MOST_CONNECTIONS };
        let mut idle: Vec<_> = (1..most).map_while(|_| first.another()).collect();
        idle.push(first);
        Pool { idle: Mutex::new(idle), returned: Condvar::new() }
    }

    pub fn borrow(&self) -> Loan<'_> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut idle =
            self.returned.wait_while(idle, |idle| idle.is_empty()).unwrap_or_else(PoisonError::into_inner);
        Loan { pool: self, dialect: idle.pop().into_iter().collect() }
    }
}

impl Loan<'_> {
    pub fn dialect(&mut self) -> &mut dyn Dialect {
        self.dialect[0].as_mut()
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // Others may be waiting for this transaction to end.
        if std::thread::panicking() {
            drop(self.dialect().rollback());
        }
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner).append(&mut self.dialect);
        self.pool.returned.notify_one();
    }
}
