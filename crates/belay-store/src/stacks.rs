//! Stacks, their revisions, and which of them a name and a place mean.

use std::sync::Arc;

use belay_core::ids::{Place, Timestamp};
use belay_core::model::{Object, Revision, SET_TYPE, Stack, is_stack_type};
use belay_core::outside::{Host, Owner};
use belay_core::rules::{LeaseState, StackVersion};
use serde::{Deserialize, Serialize};

use crate::cipher::SecretCipher;
use crate::dialect::{Cell, Row, cells};
use crate::error::{Error, Result};
use crate::store::{Store, Tx};

pub(crate) const STACK: &str = "a stack's record";
pub(crate) const REVISION: &str = "a revision";

/// The store's own name for one life of a stack. Unlike the lineage, a push cannot change it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackKey(pub(crate) String);

/// A stack for reading: its secrets are masked, so no key is needed.
#[derive(Clone, Debug)]
pub struct StackRecord {
    pub key: StackKey,
    pub stack: Stack,
    pub work: LeaseState,
}

/// All that a plan starts from, as of one moment.
#[derive(Default)]
pub struct Snapshot {
    /// Of the latest life under this name, even a deleted one.
    pub basis: Option<StackVersion>,
    /// These two are `None` if a deployment would start a new life.
    pub key: Option<StackKey>,
    pub stack: Option<Stack>,
    pub revision: Option<Arc<Revision>>,
    /// With the orphans of earlier lives.
    pub objects: Vec<Object>,
}

impl StackRecord {
    pub fn basis(&self) -> StackVersion {
        StackVersion { lineage: self.stack.lineage.clone(), serial: self.stack.serial, members: None }
    }

    /// The host that has to come back for its operation to go on.
    pub fn awaited_host(&self) -> Option<&str> {
        self.stack.host.as_deref().filter(|_| self.work == LeaseState::Interrupted)
    }

    pub(crate) fn require_idle(&self) -> Result<()> {
        Ok(self.work.require_idle(&self.stack)?)
    }
}

impl Store {
    /// Every life under `name`, or under any name, by name and with the latest first. Under any name, the
    /// [damaged](Store::damaged_stacks) are left out.
    pub fn stacks(&self, name: Option<&str>, host: &dyn Host) -> Result<Vec<StackRecord>> {
        self.read(|tx| match name {
            Some(name) => tx.lives(name, host),
            None => tx.sound_records("1 = 1", host),
        })
    }

    /// What is wrong with each stack whose record cannot be read, and that is not deleted.
    pub fn damaged_stacks(&self, host: &dyn Host) -> Result<Vec<Error>> {
        let records = self.read(|tx| tx.each_record("deleted = 0", &[], host))?;
        Ok(records.into_iter().filter_map(Result::err).collect())
    }

    /// The stacks whose operation has no live owner.
    pub fn interrupted(&self, host: &dyn Host) -> Result<Vec<StackRecord>> {
        Ok(self
            .read(|tx| tx.open_stacks(host))?
            .into_iter()
            .filter(|record| record.work == LeaseState::Interrupted)
            .collect())
    }

    pub fn snapshot(&self, name: &str, place: Option<&Place>, host: &dyn Host) -> Result<Snapshot> {
        self.read(|tx| {
            let lives = tx.lives(name, host)?;
            let current = current(&lives, place);
            let mut snapshot = Snapshot { basis: current.map(StackRecord::basis), ..Snapshot::default() };
            current.map_or(Ok(()), StackRecord::require_idle)?;
            if let Some(record) = current.filter(|record| !record.stack.is_spent()) {
                let stack = tx.stack(&record.key)?;
                snapshot.revision = tx.revision_in_force(&record.key, &stack)?;
                snapshot.objects = tx.objects(&record.key, None)?;
                if snapshot
                    .objects
                    .iter()
                    .any(|object| is_stack_type(&object.type_name) || object.type_name == SET_TYPE)
                {
                    snapshot.basis = Some(StackVersion {
                        members: Some(tx.members_version(&record.key, host)?),
                        ..record.basis()
                    });
                }
                (snapshot.key, snapshot.stack) = (Some(record.key.clone()), Some(stack));
            }
            for earlier in earlier(&lives, place) {
                snapshot.objects.extend(tx.inherited_orphans(earlier, place)?);
            }
            Ok(snapshot)
        })
    }

    /// The revision in force and the objects, with their secrets.
    pub fn contents(&self, key: &StackKey) -> Result<(Option<Arc<Revision>>, Vec<Object>)> {
        self.read(|tx| {
            let stack = tx.stack(key)?;
            Ok((tx.revision_in_force(key, &stack)?, tx.objects(key, None)?))
        })
    }

    /// The stack with its secrets.
    pub fn stack(&self, key: &StackKey) -> Result<Stack> {
        self.read(|tx| tx.stack(key))
    }

    pub fn record(&self, key: &StackKey, host: &dyn Host) -> Result<StackRecord> {
        self.read(|tx| tx.stack_record(key, host))
    }

    pub fn revision(&self, key: &StackKey, serial: u64) -> Result<Option<Revision>> {
        self.read(|tx| tx.revision(key, serial))
    }
}

/// The life that a name means at a place: a live one there, or with no place yet, or else the last that was.
pub(crate) fn current<'a>(lives: &'a [StackRecord], place: Option<&Place>) -> Option<&'a StackRecord> {
    let here =
        lives.iter().filter(|record| record.stack.place.is_none() || record.stack.place.as_ref() == place);
    here.min_by_key(|record| {
        (record.stack.is_deleted(), !record.stack.is_deleted() && record.stack.place.is_none())
    })
}

/// The lives whose orphans a deployment at `place` inherits.
pub(crate) fn earlier<'a>(lives: &'a [StackRecord], place: Option<&Place>) -> Vec<&'a StackRecord> {
    let current = current(lives, place).map(|record| &record.key);
    let is_over = |record: &&StackRecord| {
        record.stack.is_deleted() || (record.stack.is_spent() && Some(&record.key) == current)
    };
    lives.iter().filter(is_over).collect()
}

pub(crate) const COLUMNS: &str = "id, body, open_serial, owner, lease_until, name";

pub(crate) fn read_record(row: Row<'_>, now: Timestamp, host: &dyn Host) -> Result<StackRecord> {
    let what = format!("the record of the stack `{}`", row.text(5)?);
    let owner: Option<Owner> = row.maybe_text(3).map(|owner| SecretCipher::peek(&what, owner)).transpose()?;
    let work = match (row.maybe_integer(2), owner) {
        (None, _) => LeaseState::Idle,
        (_, Some(owner)) if Timestamp(row.integer(4)?) > now && !host.is_dead(&owner) => {
            LeaseState::Running(owner)
        }
        _ => LeaseState::Interrupted,
    };
    Ok(StackRecord {
        key: StackKey(row.text(0)?.to_owned()),
        stack: SecretCipher::peek(&what, row.maybe_text(1).unwrap_or_default())?,
        work,
    })
}

pub(crate) fn place_key(place: Option<&Place>) -> String {
    place.map_or(String::new(), |place| format!("{}/{}", place.account, place.region))
}

impl Tx<'_> {
    pub fn lives(&mut self, name: &str, host: &dyn Host) -> Result<Vec<StackRecord>> {
        self.stack_records("name = $1", cells![name], host)
    }

    /// The stacks that have an operation open, the longest unattended first.
    pub fn open_stacks(&mut self, host: &dyn Host) -> Result<Vec<StackRecord>> {
        let now = self.db.now()?;
        let sql = format!("SELECT {COLUMNS} FROM stacks WHERE open_serial IS NOT NULL ORDER BY lease_until");
        Ok(self.rows(&sql, &[], |row| Ok(read_record(row, now, host)))?.into_iter().flatten().collect())
    }

    pub fn stack_record(&mut self, key: &StackKey, host: &dyn Host) -> Result<StackRecord> {
        let records = self.stack_records("id = $1", cells![&key.0], host)?;
        records.into_iter().next().ok_or_else(|| Error::damaged(STACK, "it is missing"))
    }

    pub fn stack_records(
        &mut self,
        filter: &str,
        parameters: &[Cell<'_>],
        host: &dyn Host,
    ) -> Result<Vec<StackRecord>> {
        self.each_record(filter, parameters, host)?.into_iter().collect()
    }

    /// For work on many stacks, which a damaged one must not hold up. [`Store::damaged_stacks`] reports those.
    pub fn sound_records(&mut self, filter: &str, host: &dyn Host) -> Result<Vec<StackRecord>> {
        Ok(self.each_record(filter, &[], host)?.into_iter().flatten().collect())
    }

    fn each_record(
        &mut self,
        filter: &str,
        parameters: &[Cell<'_>],
        host: &dyn Host,
    ) -> Result<Vec<Result<StackRecord>>> {
        let now = self.db.now()?;
        let sql = format!("SELECT {COLUMNS} FROM stacks WHERE {filter} ORDER BY name, life DESC");
        self.rows(&sql, parameters, |row| Ok(read_record(row, now, host)))
    }

    /// The stack with its secrets.
    pub fn stack(&mut self, key: &StackKey) -> Result<Stack> {
        let cipher = self.cipher;
        let stack = self.row("SELECT body FROM stacks WHERE id = $1", cells![&key.0], |row| {
            cipher.open(STACK, row.text(0)?)
        })?;
        stack.ok_or_else(|| Error::damaged(STACK, "it is missing"))
    }

    pub fn put_stack(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        let sql = "INSERT INTO stacks (id, name, place, life, deleted, body, created, status, holder)
            VALUES ($1, $2, $3, (SELECT COALESCE(MAX(life), 0) + 1 FROM stacks WHERE name = $2), $4, $5, $6, $7, $8)
            ON CONFLICT (id) DO UPDATE SET place = $3, deleted = $4, body = $5, created = $6, status = $7, holder = $8";
        let status = stack.status.to_string();
        let holder = stack.holder.as_ref().map(|holder| holder.group(stack));
        let (place, body) = (place_key(stack.place.as_ref()), self.cipher.seal(STACK, stack)?);
        self.db
            .execute(
                sql,
                cells![
                    &key.0,
                    &stack.name,
                    &place,
                    stack.is_deleted(),
                    &body,
                    stack.created,
                    &status,
                    holder.as_ref()
                ],
            )
            .map(drop)
    }

    pub fn revision(&mut self, key: &StackKey, serial: u64) -> Result<Option<Revision>> {
        let (sql, cipher) = ("SELECT body FROM revisions WHERE stack = $1 AND serial = $2", self.cipher);
        self.row(sql, cells![&key.0, serial], |row| cipher.open(REVISION, row.text(0)?))
    }

    pub fn revision_in_force(&mut self, key: &StackKey, stack: &Stack) -> Result<Option<Arc<Revision>>> {
        let Some(serial) = stack.revision else { return Ok(None) };
        let revision =
            self.revision(key, serial)?.ok_or_else(|| Error::damaged(REVISION, "it is missing"))?;
        Ok(Some(Arc::new(revision)))
    }

    pub fn put_revision(&mut self, key: &StackKey, revision: &Revision) -> Result<()> {
        let body = self.cipher.seal(REVISION, revision)?;
        self.db
            .execute("INSERT INTO revisions VALUES ($1, $2, $3)", cells![&key.0, revision.serial, &body])
            .map(drop)
    }
}
