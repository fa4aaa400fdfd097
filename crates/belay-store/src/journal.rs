//! Opening an operation, appending to its journal, and taking it over after a crash.

use std::sync::Arc;

use belay_core::ids::{Lineage, OperationId, Place, Timestamp};
use belay_core::machine::{Changes, Entry, Report, Start};
use belay_core::model::{
    DesiredState, Event, Guards, Lifecycle, Namespace, Operation, OperationPolicy, Recipient, STACK_TYPE,
    Site, Stack, Status, Task, TaskKind,
};
use belay_core::outside::Host;

use crate::attachments::AttachmentKind;
use crate::dialect::{Access, cells};
use crate::error::{Error, Result};
use crate::history::HistoryEntry;
use crate::leases::{Lease, StopRequest};
use crate::rollouts::TargetClaim;
use crate::stacks::{LeaseState, StackKey, StackRecord, StackVersion, current, earlier};
use crate::store::{Store, Tx, plain};

pub(crate) const OPERATION: &str = "an operation's record";
pub(crate) const JOURNAL: &str = "the journal";

/// The stack that an operation is for, and the state that it must still be in.
#[derive(Clone, Copy)]
pub enum Begin<'a> {
    /// Whichever stack the name means at the operation's place. A new life gets `lineage`.
    Deployment {
        name: &'a str,
        basis: Option<&'a StackVersion>,
        lineage: &'a Lineage,
    },
    On(&'a StackRecord),
}

pub struct Line {
    pub position: u64,
    pub time: Timestamp,
    pub entry: Entry,
    pub event: Option<Event>,
}

/// Entries that become durable together, with the records that they changed.
pub struct Batch<'a> {
    pub stack_name: &'a str,
    pub lines: &'a [Line],
    pub changes: Changes,
    pub ending: Option<OperationEnd<'a>>,
}

pub struct OperationEnd<'a> {
    pub report: &'a Report,
    pub recipients: &'a [Recipient],
    /// What each of them is told.
    pub notice: String,
}

pub struct Interrupted {
    pub lease: Lease,
    pub start: Start,
    pub entries: Vec<(Timestamp, Entry)>,
    /// False if its last owner let go of it by itself.
    pub had_owner: bool,
}

impl Store {
    /// Checks that the stack is as expected and takes its lease, as one step.
    pub fn begin(
        &self,
        begin: Begin<'_>,
        operation: Arc<Operation>,
        claim: Option<&TargetClaim>,
        host: &dyn Host,
    ) -> Result<(Lease, Start)> {
        // What it imports ties it to other stacks, which must stand still meanwhile.
        let imports = operation.task.desired().is_some_and(|desired| !desired.imports.is_empty());
        self.write_as(if imports { Access::Write } else { Access::Shared }, |tx| {
            tx.db.lock(match &begin {
                Begin::Deployment { name, .. } => name,
                Begin::On(record) => &record.stack.name,
            })?;
            claim.map_or(Ok(()), |claim| tx.check_claim(claim))?;
            let (key, mut stack) = match begin {
                Begin::Deployment { name, basis, lineage } => {
                    tx.find_for_deployment(name, basis, lineage, &operation, host)?
                }
                Begin::On(record) => {
                    let found = tx.stack_record(&record.key, host)?;
                    check_basis(Some(&record.basis()), Some(&found))?;
                    (found.key, tx.stack(&record.key)?)
                }
            };
            tx.admit(&key, &stack, &operation)?;
            tx.bind_to_host(&key, &mut stack, &operation)?;
            stack.serial += 1;
            tx.put_stack(&key, &stack)?;
            let summary = HistoryEntry {
                operation: operation.id.clone(),
                lineage: stack.lineage.clone(),
                serial: stack.serial,
                kind: operation.kind(stack.revision.is_none()),
                started: host.now(),
                ended: None,
                verdict: None,
                status: None,
                revision: stack.revision,
                cause: None,
                request: operation.policy.request.clone(),
            };
            let (origin, body) = (tx.cipher.seal(OPERATION, &stack)?, tx.cipher.seal(OPERATION, &operation)?);
            tx.record_operation(&key, &summary, Some(&origin), Some(&body))?;
            Ok((tx.take_lease(&key, stack.serial, host)?, tx.start(&key, stack, operation.clone())?))
        })
    }

    /// After a [`Store::begin`] whose answer was lost: the operation, if it did begin and is untouched.
    pub fn find_begun(&self, operation: &Arc<Operation>, host: &dyn Host) -> Result<Option<(Lease, Start)>> {
        self.write(|tx| {
            let sql =
                "SELECT stacks.id FROM operations JOIN stacks ON stacks.id = stack AND open_serial = serial
                WHERE operations.id = $1 AND owner = $2";
            let owner = plain(&host.owner())?;
            let Some(key) = tx.row(sql, cells![operation.id.as_str(), &owner], |row| {
                Ok(StackKey(row.text(0)?.to_owned()))
            })?
            else {
                return Ok(None);
            };
            let stack = tx.stack(&key)?;
            Ok(Some((tx.take_lease(&key, stack.serial, host)?, tx.start(&key, stack, operation.clone())?)))
        })
    }

    /// After a [`Store::append`] whose answer was lost: whether the batch was written.
    pub fn has_appended(&self, lease: &Lease, batch: &Batch<'_>) -> Result<bool> {
        let Some(last) = batch.lines.last() else { return Ok(false) };
        let sql = "SELECT 1 FROM journal WHERE stack = $1 AND serial = $2 AND position = $3 AND epoch = $4";
        self.write_shared(|tx| {
            // The row's lock waits out that transaction, if it is still on its way.
            tx.lock_stack(&lease.key, false)?;
            Ok(tx
                .row(sql, cells![&lease.key.0, lease.serial, last.position, lease.epoch], |_| Ok(()))?
                .is_some())
        })
    }

    /// Makes a stack that waits for a change set, unless the name has a stack at `place` already.
    pub fn review(
        &self,
        name: &str,
        place: &Place,
        (id, lineage): (OperationId, Lineage),
        host: &dyn Host,
    ) -> Result<StackRecord> {
        self.write_shared(|tx| {
            tx.db.lock(name)?;
            let lives = tx.lives(name, host)?;
            if let Some(record) = current(&lives, Some(place)).filter(|record| !record.stack.is_deleted()) {
                return Ok(record.clone());
            }
            let (key, time, status) = (StackKey(id.to_string()), host.now(), Status::ReviewInProgress);
            let stack =
                Stack { place: Some(place.clone()), status, ..Stack::new(name.to_owned(), lineage, time) };
            tx.put_stack(&key, &stack)?;
            let (logical_id, type_name) = (name.to_owned(), STACK_TYPE.to_owned());
            let event = plain(&Event {
                time,
                logical_id,
                type_name,
                physical_id: None,
                status,
                reason: None,
                is_of_stack: true,
            })?;
            let sql = "INSERT INTO journal VALUES ($1, 0, 0, $2, $3, $4, 0)";
            tx.db.execute(sql, cells![&key.0, time, &event, &plain(&Entry::Began)?])?;
            Ok(StackRecord { key, stack, work: LeaseState::Idle })
        })
    }

    /// The goal of the stack's last deployment, whether or not that committed.
    pub fn last_goal(&self, key: &StackKey) -> Result<Option<Arc<DesiredState>>> {
        let operation = self.read(|tx| tx.last_operation(key, |task| task.desired().is_some()))?;
        Ok(operation.and_then(|operation| operation.task.desired().cloned()))
    }

    /// Refuses a plan as [`Store::begin`] would, without beginning anything.
    pub fn check_plan(
        &self,
        name: &str,
        basis: Option<&StackVersion>,
        operation: &Operation,
        host: &dyn Host,
    ) -> Result<()> {
        self.read(|tx| tx.check_plan(name, basis, operation, host).map(drop))
    }

    /// Takes the lease of an operation whose owner is gone. `None` if it has been finished meanwhile.
    pub fn take_over(&self, key: &StackKey, host: &dyn Host) -> Result<Option<Interrupted>> {
        self.write_shared(|tx| {
            let is_free = tx.lock_stack(key, true)?;
            let record = tx.stack_record(key, host)?;
            if !is_free {
                return Err(Error::Stale(format!("another process is taking `{}` over", record.stack.name)));
            }
            if record.work != LeaseState::Interrupted {
                return record.require_idle().map(|()| None);
            }
            let (serial, cipher) = (record.stack.serial, tx.cipher);
            let sql = "SELECT origin, body FROM operations WHERE stack = $1 AND serial = $2";
            let opened = tx.row(sql, cells![&key.0, serial], |row| {
                Ok((cipher.open(OPERATION, row.text(0)?)?, cipher.open(OPERATION, row.text(1)?)?))
            })?;
            let (stack, operation) = opened.ok_or_else(|| Error::damaged(OPERATION, "it is missing"))?;
            let sql = "SELECT position, time, entry FROM journal WHERE stack = $1 AND serial = $2 ORDER BY position";
            let lines = tx.rows(sql, cells![&key.0, serial], |row| {
                Ok((row.integer::<usize>(0)?, (Timestamp(row.integer(1)?), cipher.open(JOURNAL, row.text(2)?)?)))
            })?;
            if let Some(gap) = lines.iter().enumerate().position(|(expected, (position, _))| expected != *position) {
                return Err(Error::damaged(JOURNAL, format!("its entry {gap} is missing")));
            }
            let entries = lines.into_iter().map(|(_, line)| line).collect();
            let sql = "SELECT 1 FROM stacks WHERE id = $1 AND owner IS NOT NULL";
            let had_owner = tx.row(sql, cells![&key.0], |_| Ok(()))?.is_some();
            Ok(Some(Interrupted { had_owner, lease: tx.take_lease(key, serial, host)?, start: tx.start(key, stack, operation)?, entries }))
        })
    }

    /// The policy of the last operation that deployed, undid or destroyed, for one that retries it.
    pub fn last_policy(&self, key: &StackKey) -> Result<OperationPolicy> {
        let counts =
            |task: &Task| !matches!(task, Task::Sweep { .. } | Task::Dismiss { .. } | Task::Decline { .. });
        Ok(self.read(|tx| tx.last_operation(key, counts))?.map(|found| found.policy).unwrap_or_default())
    }

    /// Fails with [`Error::Fenced`], writing nothing, if the lease has been lost.
    pub fn append(&self, lease: &Lease, batch: &Batch<'_>) -> Result<StopRequest> {
        let key = &lease.key;
        self.write_shared(|tx| {
            let stop_request = tx.fence(lease)?;
            for line in batch.lines {
                let (entry, event) =
                    (tx.cipher.seal(JOURNAL, &line.entry)?, line.event.as_ref().map(plain).transpose()?);
                let sql = "INSERT INTO journal VALUES ($1, $2, $3, $4, $5, $6, $7)";
                tx.db.execute(
                    sql,
                    cells![
                        &key.0,
                        lease.serial,
                        line.position,
                        line.time,
                        event.as_ref(),
                        &entry,
                        lease.epoch
                    ],
                )?;
            }
            let Changes { objects, stack, revision } = &batch.changes;
            objects
                .iter()
                .try_for_each(|object| tx.put_object(key, batch.stack_name, lease.serial, object))?;
            stack.iter().try_for_each(|stack| tx.put_stack(key, stack))?;
            revision.iter().try_for_each(|revision| tx.put_revision(key, revision))?;
            if let (Some(stack), Some(_), None) = (stack, revision, &batch.ending) {
                tx.publish_exports(key, stack)?;
            }
            batch.ending.iter().try_for_each(|ending| tx.end(lease, ending)).map(|()| stop_request)
        })
    }
}

fn check_basis(basis: Option<&StackVersion>, found: Option<&StackRecord>) -> Result<()> {
    found.map_or(Ok(()), StackRecord::require_idle)?;
    Err(Error::Stale(match (basis, found.map(|found| &found.stack)) {
        (None, None) => return Ok(()),
        (None, Some(stack)) => {
            format!("it was made when there was no stack `{}`, and one has been created since", stack.name)
        }
        (Some(_), None) => "the stack that it was made for is not in this state".to_owned(),
        (Some(basis), Some(stack)) if basis.lineage != stack.lineage => format!(
            "it was made for the lineage {}, but `{}` has been made anew since, as {}",
            basis.lineage, stack.name, stack.lineage
        ),
        (Some(basis), Some(stack)) if basis.serial != stack.serial => format!(
            "it was made at serial {}, but `{}` has {} since, and is at serial {}",
            basis.serial,
            stack.name,
            if stack.is_deleted() { "been destroyed" } else { "changed" },
            stack.serial
        ),
        _ => return Ok(()),
    }))
}

impl Tx<'_> {
    fn check_plan(
        &mut self,
        name: &str,
        basis: Option<&StackVersion>,
        operation: &Operation,
        host: &dyn Host,
    ) -> Result<Vec<StackRecord>> {
        if self.is_recorded(&operation.id)? {
            return Err(Error::PlanUsed);
        }
        let lives = self.lives(name, host)?;
        check_basis(basis, current(&lives, operation.site.place.as_ref()))?;
        Ok(lives)
    }

    fn find_for_deployment(
        &mut self,
        name: &str,
        basis: Option<&StackVersion>,
        lineage: &Lineage,
        operation: &Operation,
        host: &dyn Host,
    ) -> Result<(StackKey, Stack)> {
        let lives = self.check_plan(name, basis, operation, host)?;
        let place = operation.site.place.as_ref();
        let (key, stack) = match current(&lives, place).filter(|record| !record.stack.is_spent()) {
            Some(record) => (record.key.clone(), self.stack(&record.key)?),
            None => {
                (StackKey(operation.id.to_string()), Stack::new(name.to_owned(), lineage.clone(), host.now()))
            }
        };
        for record in earlier(&lives, place) {
            record.require_idle()?;
            if !record.stack.is_deleted() {
                let spent =
                    Stack { status: Status::DeleteComplete, changed: host.now(), ..self.stack(&record.key)? };
                self.put_stack(&record.key, &spent)?;
            }
            self.inherit(&key, record, place)?;
        }
        Ok((key, Stack { place: place.cloned(), ..stack }))
    }

    fn last_operation(
        &mut self,
        key: &StackKey,
        counts: impl Fn(&Task) -> bool,
    ) -> Result<Option<Operation>> {
        let sql = "SELECT serial FROM operations WHERE stack = $1 AND body IS NOT NULL ORDER BY serial DESC";
        for serial in self.rows(sql, cells![&key.0], |row| row.integer::<i64>(0))? {
            let (sql, cipher) = ("SELECT body FROM operations WHERE stack = $1 AND serial = $2", self.cipher);
            let found = self
                .row(sql, cells![&key.0, serial], |row| cipher.open::<Operation>(OPERATION, row.text(0)?))?;
            if let Some(operation) = found.filter(|operation| counts(&operation.task)) {
                return Ok(Some(operation));
            }
        }
        Ok(None)
    }

    /// Says whether it got the lock, which with `skips` it does not wait for.
    fn lock_stack(&mut self, key: &StackKey, skips: bool) -> Result<bool> {
        let sql = format!("SELECT 1 FROM stacks WHERE id = $1{}", self.db.for_update(skips));
        Ok(self.row(&sql, cells![&key.0], |_| Ok(()))?.is_some())
    }

    /// Notes whether only this host can finish the operation, and keeps it off another host's files.
    fn bind_to_host(&mut self, key: &StackKey, stack: &mut Stack, operation: &Operation) -> Result<()> {
        let Site { host, uses_host, is_any_host, .. } = &operation.site;
        if !uses_host {
            // What an earlier operation left undone on a host is still there.
            stack.host.take_if(|_| stack.pending.is_none());
            return Ok(());
        }
        let mut hosts: Vec<_> = stack.host.clone().filter(|_| stack.pending.is_some()).into_iter().collect();
        for object in self.objects(key, None)? {
            let is_concerned = match &operation.task {
                Task::Sweep { objects } => objects.contains(&object.id),
                _ => object.lifecycle != Lifecycle::Left,
            };
            hosts.extend(if let (Namespace::Host(host), true) = (object.namespace, is_concerned) {
                Some(host)
            } else {
                None
            });
        }
        if let Some(other) = hosts.into_iter().find(|other| other != host && !is_any_host) {
            return Err(Error::OtherHost { stack: stack.name.clone(), host: other });
        }
        stack.host = Some(host.clone());
        Ok(())
    }

    /// Checks and claims what the operation needs of other stacks.
    fn admit(&mut self, key: &StackKey, stack: &Stack, operation: &Operation) -> Result<()> {
        match &operation.task {
            Task::Deploy(deployment) => {
                let Guards { protects, stack_policy } = &operation.policy.guards;
                if *protects {
                    self.attach(key, AttachmentKind::Protection, "", &())?;
                }
                stack_policy
                    .iter()
                    .try_for_each(|body| self.attach(key, AttachmentKind::StackPolicy, "", body))?;
                let root = Stack { parent: operation.policy.parent.clone(), ..stack.clone() }.root_id();
                self.record_imports(key, stack.place.as_ref(), &root, &deployment.desired.imports)
            }
            Task::Destroy { .. } if self.has_attachment(key, AttachmentKind::Protection)? => {
                Err(Error::Protected { stack: stack.name.clone() })
            }
            Task::Destroy { .. } => self.withdraw_exports(key, stack),
            _ => Ok(()),
        }
    }

    fn start(&mut self, key: &StackKey, stack: Stack, operation: Arc<Operation>) -> Result<Start> {
        let (revision, objects) =
            (self.revision_in_force(key, &stack)?, self.objects(key, Some(stack.serial))?);
        Ok(Start { operation, stack, revision, objects })
    }

    fn end(&mut self, lease: &Lease, ending: &OperationEnd<'_>) -> Result<()> {
        let report = ending.report;
        self.amend_operation(&report.operation, |summary| {
            (summary.ended, summary.verdict) = (Some(report.ended), Some(report.verdict));
            (summary.status, summary.revision) = (Some(report.stack.status), report.stack.revision);
            summary.cause = report.first_failure().map(ToString::to_string);
        })?;
        self.owe(&report.operation, &report.stack.name, ending.recipients, &ending.notice)?;
        self.db.execute("DELETE FROM objects WHERE stack = $1 AND gone = 1", cells![&lease.key.0])?;
        if report.kind == TaskKind::Destroy || report.stack.is_deleted() {
            self.detach(&lease.key, AttachmentKind::Deletion, "")?;
        }
        self.publish_exports(&lease.key, &report.stack)?;
        self.release_imports(&lease.key, &report.stack)?;
        self.end_lease(lease)
    }
}
