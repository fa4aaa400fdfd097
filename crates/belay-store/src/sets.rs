//! Stack sets and their instances.

use belay_core::ids::Place;
use belay_core::sets::{Instance, InstanceKey, StackSet};
use serde::de::DeserializeOwned;

use crate::dialect::{Cell, cells};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::stacks::place_key;
use crate::store::{Store, Tx};
use belay_core::rules::Rejection;

pub(crate) const SET: &str = "a stack set";
pub(crate) const INSTANCE: &str = "a stack instance";

impl Store {
    /// False if the name is taken.
    pub fn add_set(&self, set: &StackSet, fence: Option<&Fence>) -> Result<bool> {
        self.write(|tx| {
            tx.check_fence(fence)?;
            let sql = "SELECT 1 FROM stack_sets WHERE home = $1 AND name = $2 AND deleted = 0";
            let is_taken = tx.row(sql, cells![&place_key(Some(&set.home)), &set.name], |_| Ok(()))?.is_some();
            if is_taken { Ok(false) } else { tx.put_set(set).map(|()| true) }
        })
    }

    /// A deleted set is found only by its id.
    pub fn set(&self, home: &Place, name_or_id: &str) -> Result<Option<StackSet>> {
        let sql = "SELECT body FROM stack_sets WHERE home = $1 AND (id = $2 OR (name = $2 AND deleted = 0))";
        Ok(self.read(|tx| tx.opened(SET, sql, cells![&place_key(Some(home)), name_or_id]))?.pop())
    }

    /// The sets at one place or at any, deleted ones too, by id.
    pub fn sets(&self, home: Option<&Place>) -> Result<Vec<StackSet>> {
        let (sql, home) = (
            "SELECT body FROM stack_sets WHERE home = COALESCE($1, home) ORDER BY id",
            home.map(Some).map(place_key),
        );
        self.read(|tx| tx.opened(SET, sql, cells![home.as_ref()]))
    }

    /// The sets that have automatic deployment.
    pub fn automatic_sets(&self) -> Result<Vec<StackSet>> {
        self.read(|tx| tx.opened(SET, "SELECT body FROM stack_sets WHERE automatic = 1 AND deleted = 0", &[]))
    }

    /// Writes a set whose version is one more than the stored one, or else fails with [`Rejection::Stale`].
    pub fn replace_set(&self, set: &StackSet, fence: Option<&Fence>) -> Result<()> {
        self.write(|tx| tx.check_fence(fence).and_then(|()| tx.replace_set(set)))
    }

    /// By account and region, from after `after`.
    pub fn instances(&self, set: &str, after: Option<&InstanceKey>, most: usize) -> Result<Vec<Instance>> {
        let sql = format!(
            "SELECT body FROM instances WHERE stack_set = $1 AND (account, region) > ($2, $3) ORDER BY account, region LIMIT {}",
            most.min(i32::MAX as usize)
        );
        let (account, region) =
            after.map_or(("", ""), |instance_key| (&instance_key.account, &instance_key.region));
        self.read(|tx| tx.opened(INSTANCE, &sql, cells![set, account, region]))
    }

    pub fn instance(&self, set: &str, instance_key: &InstanceKey) -> Result<Option<Instance>> {
        self.read(|tx| tx.instance(set, instance_key))
    }

    pub fn set_regions(&self, set: &str) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT region FROM instances WHERE stack_set = $1 ORDER BY region";
        self.read(|tx| tx.rows(sql, cells![set], |row| row.text(0).map(String::from)))
    }

    /// The id of the set that has the stack as an instance.
    pub fn set_of(&self, stack_id: &str) -> Result<Option<String>> {
        self.read(|tx| tx.set_of(stack_id))
    }

    /// Whether stack sets may use the account's organization, if it has said.
    pub fn organization_access(&self, account: &str) -> Result<Option<bool>> {
        let sql = "SELECT value FROM settings WHERE name = $1";
        self.read(|tx| tx.row(sql, cells![&access_setting(account)], |row| Ok(row.text(0)? == "true")))
    }

    pub fn set_organization_access(&self, account: &str, is_enabled: bool) -> Result<()> {
        let sql = "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.write(|tx| {
            tx.db.execute(sql, cells![&access_setting(account), &is_enabled.to_string()]).map(drop)
        })
    }
}

fn access_setting(account: &str) -> String {
    format!("organization access of {account}")
}

impl Tx<'_> {
    /// The records in the first column, with their secrets.
    pub fn opened<T: DeserializeOwned>(
        &mut self,
        what: &str,
        sql: &str,
        parameters: &[Cell<'_>],
    ) -> Result<Vec<T>> {
        let cipher = self.cipher;
        self.rows(sql, parameters, |row| cipher.open(what, row.text(0)?))
    }

    pub fn has_set(&mut self, id: &str) -> Result<bool> {
        Ok(self.row("SELECT 1 FROM stack_sets WHERE id = $1", cells![id], |_| Ok(()))?.is_some())
    }

    pub fn set_by_id(&mut self, id: &str) -> Result<StackSet> {
        let found = self.opened(SET, "SELECT body FROM stack_sets WHERE id = $1", cells![id])?.pop();
        found.ok_or_else(|| Error::damaged(SET, "it is missing"))
    }

    pub fn replace_set(&mut self, set: &StackSet) -> Result<()> {
        if self.set_by_id(&set.id)?.version + 1 != set.version {
            return Err(Rejection::Stale(format!("the stack set `{}` has changed since", set.name)).into());
        }
        self.put_set(set)
    }

    pub fn put_set(&mut self, set: &StackSet) -> Result<()> {
        let sql = "INSERT INTO stack_sets VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (id) DO UPDATE SET deleted = $4, automatic = $5, body = $6";
        let (home, body) = (place_key(Some(&set.home)), self.cipher.seal(SET, set)?);
        let is_automatic = set.auto.as_ref().is_some_and(|auto| auto.is_enabled);
        self.db.execute(sql, cells![&set.id, &home, &set.name, set.is_deleted, is_automatic, &body]).map(drop)
    }

    pub fn set_of(&mut self, stack_id: &str) -> Result<Option<String>> {
        self.row("SELECT stack_set FROM instances WHERE stack_id = $1", cells![stack_id], |row| {
            row.text(0).map(String::from)
        })
    }

    pub fn instance(&mut self, set: &str, instance_key: &InstanceKey) -> Result<Option<Instance>> {
        let sql = "SELECT body FROM instances WHERE stack_set = $1 AND account = $2 AND region = $3";
        Ok(self.opened(INSTANCE, sql, cells![set, &instance_key.account, &instance_key.region])?.pop())
    }

    /// `None` removes it.
    pub fn put_instance(
        &mut self,
        set: &str,
        instance_key: &InstanceKey,
        instance: Option<&Instance>,
    ) -> Result<()> {
        let Some(instance) = instance else {
            let sql = "DELETE FROM instances WHERE stack_set = $1 AND account = $2 AND region = $3";
            return self.db.execute(sql, cells![set, &instance_key.account, &instance_key.region]).map(drop);
        };
        let sql = "INSERT INTO instances VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (stack_set, account, region) DO UPDATE SET stack_id = $4, body = $5";
        let body = self.cipher.seal(INSTANCE, instance)?;
        self.db
            .execute(
                sql,
                cells![set, &instance_key.account, &instance_key.region, instance.stack_id.as_ref(), &body],
            )
            .map(drop)
    }
}
