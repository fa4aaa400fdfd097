//! Pulling and pushing the state of a stack, with those that are nested in it.

use std::collections::HashSet;
use std::sync::Arc;

use belay_core::ids::{Lineage, OperationId};
use belay_core::machine::OperationResult;
use belay_core::model::{
    Author, DesiredState, Holder, Lifecycle, MOST_NESTING, Object, Parent, Request, Revision, Stack, TaskKind,
};
use belay_core::outside::Host;
use belay_core::rules::{Applicant, Intent, Rejection, STATE_FILE_VERSION, StateFile, orphaned_by_push};
use serde::Deserialize;

use crate::cipher::SecretCipher;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::history::HistoryEntry;
use crate::objects::NO_OPERATION;
use crate::stacks::{StackKey, StackRecord};
use crate::store::{Store, Tx};

pub(crate) const STATE: &str = "the state file";

#[derive(Debug, Default)]
pub struct Pushed {
    /// The stack's serial now; `None` if the stored state was the same already.
    pub serial: Option<u64>,
    /// Logical ids of the objects that the push dropped, which are orphans now.
    pub dropped: Vec<String>,
    /// Logical ids whose resources another stack in this store has, and keeps.
    pub claimed_elsewhere: Vec<String>,
}

/// One push of a whole family.
struct Push<'a> {
    is_forced: bool,
    fresh_ids: &'a dyn Fn() -> (OperationId, Lineage),
    author: &'a Author,
    host: &'a dyn Host,
    pushed: Pushed,
    /// Recorded last, since a stack may import from any other in the file.
    importers: Vec<(StackKey, Stack, Arc<DesiredState>)>,
}

impl Store {
    /// Indented JSON, with the secrets encrypted.
    pub fn write_state(&self, file: &StateFile) -> Result<String> {
        let json: serde_json::Value =
            serde_json::from_str(&self.cipher().seal(STATE, file)?).map_err(|e| Error::damaged(STATE, e))?;
        Ok(format!("{json:#}"))
    }

    pub fn read_state(&self, text: &str) -> Result<StateFile> {
        #[derive(Deserialize)]
        struct Versioned {
            version: i64,
        }
        let Versioned { version } = SecretCipher::peek(STATE, text)?;
        if version > STATE_FILE_VERSION {
            return Err(Error::Newer { found: version, known: STATE_FILE_VERSION });
        }
        let mut file: StateFile = self.cipher().open(STATE, text)?;
        file.normalize().map_err(|problem| Error::damaged(STATE, problem))?;
        Ok(file)
    }

    /// Refused while any stack of the family is half way, since no push could put that back.
    pub fn pull(&self, key: &StackKey, host: &dyn Host) -> Result<StateFile> {
        self.read(|tx| {
            let family = [vec![tx.stack_record(key, host)?], tx.descendants(key, host)?].concat();
            tx.require_at_rest(&family, host)?;
            tx.family_state(key, 0, host)
        })
    }

    /// The state that the push with this serial overwrote.
    pub fn overwritten(&self, key: &StackKey, serial: u64) -> Result<Option<StateFile>> {
        let sql = "SELECT origin FROM operations WHERE stack = $1 AND serial = $2 AND body IS NULL AND origin IS NOT NULL";
        self.read(|tx| tx.row(sql, cells![&key.0, serial], |row| self.cipher().open(STATE, row.text(0)?)))
    }

    /// Makes `file` the state of the stack `name` and of its children: of all, or of none.
    pub fn push(
        &self,
        name: &str,
        file: &StateFile,
        is_forced: bool,
        fresh_ids: &dyn Fn() -> (OperationId, Lineage),
        author: &Author,
        host: &dyn Host,
    ) -> Result<Pushed> {
        self.write(|tx| {
            let mut push =
                Push { is_forced, fresh_ids, author, host, pushed: Pushed::default(), importers: Vec::new() };
            tx.check_no_twin(name, file)?;
            let serial = tx.push(name, file, None, &mut push)?;
            for (key, stack, desired) in push.importers {
                for import in desired.imports.clone() {
                    // The stack that exports it may be pushed later, or never.
                    match tx.record_imports(
                        &key,
                        crate::exports::Importer {
                            place: stack.place.as_ref(),
                            with_unplaced: true,
                            root: &stack.root_id(),
                            app: None,
                        },
                        &[import].into(),
                    ) {
                        Ok(()) | Err(Error::Rejected(Rejection::StaleImport(_))) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            Ok(Pushed { serial, ..push.pushed })
        })
    }
}

/// The live stack that a file is for: the one in its place, or the only one that could be.
fn target<'a>(lives: &'a [StackRecord], file: &StateFile) -> Option<&'a StackRecord> {
    let fits = |record: &&StackRecord| {
        let place = &record.stack.place;
        !record.stack.is_deleted() && (place.is_none() || file.place.is_none() || *place == file.place)
    };
    lives.iter().filter(fits).min_by_key(|record| record.stack.place != file.place)
}

impl Tx<'_> {
    /// Refuses the state of a stack that this store has under another name: each would take the resources for its own.
    fn check_no_twin(&mut self, name: &str, file: &StateFile) -> Result<()> {
        let ours: HashSet<_> = file.objects.iter().map(|object| object.id.as_str()).collect();
        let sql = "SELECT objects.id, stacks.name FROM objects JOIN stacks ON stacks.id = objects.stack
            WHERE gone = 0 AND superseded = 0 AND stacks.name <> $1";
        self.db.query(sql, cells![name], &mut |row| match ours.contains(row.text(0)?) {
            true => Err(Error::Conflict(format!("it is the state of the stack `{}`, and `{name}` would claim the same resources; push it under that name, or to another store", row.text(1)?))),
            false => Ok(()),
        })
    }

    /// Each stack would admit a push by its own parent.
    fn require_at_rest(&mut self, records: &[StackRecord], host: &dyn Host) -> Result<()> {
        records.iter().try_for_each(|record| {
            let holder = record.stack.parent.as_ref().map(|parent| Holder::Parent(parent.id.clone()));
            self.admit(record, &Applicant { holder, ..Applicant::user(Intent::Push) }, None, host)
        })
    }

    fn family_state(&mut self, key: &StackKey, depth: u32, host: &dyn Host) -> Result<StateFile> {
        let stack = self.stack(key)?;
        let revision = self.revision_in_force(key, &stack)?;
        let mut file = StateFile::of(stack, revision.as_deref(), self.objects(key, None)?);
        for child in if depth < MOST_NESTING { self.children(key, host)? } else { Vec::new() } {
            file.children.push(self.family_state(&child.key, depth + 1, host)?);
        }
        Ok(file)
    }

    /// `holder` is the stored parent, for a child that comes with it. Gives the new serial, if anything changed.
    fn push(
        &mut self,
        name: &str,
        file: &StateFile,
        holder: Option<Holder>,
        push: &mut Push<'_>,
    ) -> Result<Option<u64>> {
        let (host, (id, lineage)) = (push.host, (push.fresh_ids)());
        let lives = self.lives(name, host)?;
        let target = target(&lives, file);
        if let Some(record) = target {
            self.admit(record, &Applicant { holder, ..Applicant::user(Intent::Push) }, None, host)?;
            // Children that the file lacks become orphans, so none of them may be half way either.
            let descendants = self.descendants(&record.key, host)?;
            self.require_at_rest(&descendants, host)?;
        }
        lives.iter().try_for_each(StackRecord::require_idle)?;
        for needed in file.needs().filter(|_| !push.is_forced) {
            let id = needed.physical_id().unwrap_or_default();
            if self.stack_by_id(&id, host)?.is_none() && !self.has_set(&id)? {
                return Err(StateFile::missing(needed).into());
            }
        }
        let stored = target.map(|record| self.family_state(&record.key, 0, host)).transpose()?;
        let mut changes = stored.as_ref().map_or(Ok(true), |stored| file.changes(stored, push.is_forced))?;
        let (stack, revision) = file.pushed_as(name, stored.as_ref(), lineage, host.now());
        let holder = Holder::Parent(target.map_or(&stack, |record| &record.stack).id(None));
        for child in &file.children {
            // The parent may be pushed under another name.
            let (id, root_id, mut child) = (stack.id(None), stack.root_id(), child.clone());
            child.parent = child.parent.map(|parent| Parent { id, root_id, ..parent });
            changes |= self.push(&child.name, &child, Some(holder.clone()), push)?.is_some();
        }
        if !changes {
            return Ok(None);
        }
        let key = target.map_or_else(|| StackKey(id.to_string()), |record| record.key.clone());
        self.record_push(&key, id, &stack, revision.as_ref(), stored.as_ref(), push.author)?;
        // An earlier stack of this name may have retained the very resources that the file holds.
        for earlier in lives.iter().filter(|record| record.stack.is_deleted() && record.key != key) {
            self.inherit(&key, earlier, stack.place.as_ref())?;
        }
        self.replace_objects(&key, &stack, file, &mut push.pushed)?;
        let serial = stack.serial;
        push.importers.extend(revision.map(|revision| (key, stack, revision.desired)));
        Ok(Some(serial))
    }

    fn record_push(
        &mut self,
        key: &StackKey,
        id: OperationId,
        stack: &Stack,
        revision: Option<&Revision>,
        overwritten: Option<&StateFile>,
        author: &Author,
    ) -> Result<()> {
        self.put_stack(key, stack)?;
        self.publish_exports(key, stack)?;
        self.release_imports(key, stack)?;
        revision.iter().try_for_each(|revision| self.put_revision(key, revision))?;
        let summary = HistoryEntry {
            operation: id,
            lineage: stack.lineage.clone(),
            serial: stack.serial,
            kind: TaskKind::Push,
            started: stack.changed,
            ended: Some(stack.changed),
            verdict: Some(OperationResult::Succeeded),
            status: Some(stack.status),
            revision: stack.revision,
            cause: None,
            request: Request { author: author.clone(), ..Request::default() },
        };
        let origin = overwritten.map(|state| self.cipher.seal(STATE, state)).transpose()?;
        self.record_operation(key, &summary, origin.as_deref(), None)
    }

    fn replace_objects(
        &mut self,
        key: &StackKey,
        stack: &Stack,
        file: &StateFile,
        pushed: &mut Pushed,
    ) -> Result<()> {
        let (old, name) = (self.objects(key, None)?, &stack.name);
        self.db.execute("DELETE FROM objects WHERE stack = $1", cells![&key.0])?;
        for object in &file.objects {
            let marked_by = Some(object.marked_by.as_ref().unwrap_or(&file.name).clone())
                .filter(|marked_by| marked_by != name);
            let object =
                Object { marked_by, superseded: self.is_claimed_elsewhere(key, object)?, ..object.clone() };
            pushed.claimed_elsewhere.extend(object.superseded.then(|| object.logical_id().to_owned()));
            self.put_object(key, name, NO_OPERATION, &object)?;
        }
        let kept: HashSet<_> = file.objects.iter().map(|object| &object.id).collect();
        for mut object in old.into_iter().filter(|object| !object.superseded && !kept.contains(&object.id)) {
            if object.lifecycle != Lifecycle::Left {
                pushed.dropped.push(object.logical_id().to_owned());
                object = orphaned_by_push(object, stack.changed);
            }
            self.put_object(key, name, NO_OPERATION, &object)?;
        }
        Ok(())
    }
}
