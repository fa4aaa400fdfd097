//! A stack's state as a file: pulling it, and the checks that guard a push.

use std::collections::HashSet;
use std::sync::Arc;

use belay_core::ids::{Lineage, OperationId, Place, Timestamp};
use belay_core::machine::OperationResult;
use belay_core::model::Bindings;
use belay_core::model::{
    DesiredState, Disposition, Failure, Lifecycle, Object, OrphanReason, Outputs, Parent, Pending, Revision,
    Stack, Status, TaskKind,
};
use belay_core::outside::Host;
use serde::{Deserialize, Serialize};

use crate::cipher::SecretCipher;
use crate::dialect::cells;
use crate::error::{Error, Result};
use crate::history::HistoryEntry;
use crate::objects::NO_OPERATION;
use crate::stacks::{StackKey, StackRecord};
use crate::store::{Store, Tx};

pub(crate) const STATE: &str = "the state file";
const VERSION: i64 = 1;
/// Far beyond any real count, and safe to add to.
const LARGEST_SERIAL: u64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateFile {
    version: i64,
    /// A state with none is compatible with any.
    #[serde(default)]
    pub lineage: Option<Lineage>,
    pub serial: u64,
    pub name: String,
    pub place: Option<Place>,
    status: Status,
    pending: Option<Pending>,
    cause: Option<Failure>,
    created: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<Parent>,
    outputs: Outputs,
    #[serde(rename = "goal")]
    desired: Option<Arc<DesiredState>>,
    bindings: Bindings,
    pub objects: Vec<Object>,
}

#[derive(Debug, Default)]
pub struct Pushed {
    /// The stack's serial now; `None` if the stored state was the same already.
    pub serial: Option<u64>,
    /// Logical ids of the objects that the push dropped, which are orphans now.
    pub dropped: Vec<String>,
    /// Logical ids whose things another stack in this store has, and keeps.
    pub claimed_elsewhere: Vec<String>,
}

impl StateFile {
    /// Indented JSON, with the secrets encrypted.
    pub fn write(&self, cipher: &SecretCipher) -> Result<String> {
        let json: serde_json::Value =
            serde_json::from_str(&cipher.seal(STATE, self)?).map_err(|e| Error::damaged(STATE, e))?;
        Ok(format!("{json:#}"))
    }

    pub fn read(text: &str, cipher: &SecretCipher) -> Result<StateFile> {
        #[derive(Deserialize)]
        struct Versioned {
            version: i64,
        }
        let Versioned { version } = SecretCipher::peek(STATE, text)?;
        if version > VERSION {
            return Err(Error::Newer { found: version, known: VERSION });
        }
        let mut file: StateFile = cipher.open(STATE, text)?;
        file.lineage.take_if(|lineage| lineage.as_str().is_empty());
        file.objects.sort_by(|a, b| a.id.cmp(&b.id));
        file.check().map_err(|problem| Error::damaged(STATE, problem))?;
        Ok(file)
    }

    /// What the engine takes for granted of a stack that no operation is open on.
    fn check(&self) -> std::result::Result<(), String> {
        if self.serial > LARGEST_SERIAL {
            return Err(format!("its serial is above {LARGEST_SERIAL}"));
        }
        if self.status.is_in_progress() {
            return Err(format!("its status is {}, but an operation cannot be pushed", self.status));
        }
        let is_spent = matches!(self.status, Status::DeleteComplete | Status::RollbackComplete);
        let (mut ids, mut bound) = (HashSet::new(), HashSet::new());
        for object in &self.objects {
            let problem = match object.lifecycle {
                _ if !ids.insert(&object.id) => "is listed twice",
                _ if object.namespace.place().is_some_and(|place| Some(place) != self.place.as_ref()) => {
                    "is not in the stack's account and region"
                }
                Lifecycle::Bound if !bound.insert(object.logical_id()) => {
                    "shares its logical id with another"
                }
                lifecycle if is_spent && lifecycle != Lifecycle::Left => {
                    "is in a stack whose status says that it is empty"
                }
                Lifecycle::Left if object.orphan.is_none() => "is in neither the stack nor the orphan list",
                _ => continue,
            };
            return Err(format!("the object {} ({}) {problem}", object.id, object.logical_id()));
        }
        Ok(())
    }

    /// Why this may not overwrite `stored`, which is not empty. `Ok(false)` if it is the same.
    fn may_follow(&self, stored: &StateFile) -> std::result::Result<bool, String> {
        match (&self.lineage, &stored.lineage) {
            (Some(ours), Some(theirs)) if ours != theirs => Err(format!(
                "its lineage is {ours}, but the stack's is {theirs}, so it is another stack's state"
            )),
            _ if self.serial < stored.serial => Err(format!(
                "its serial is {}, which is older than the stack's, {}",
                self.serial, stored.serial
            )),
            _ if self.serial > stored.serial => Ok(true),
            _ if *stored == StateFile { lineage: stored.lineage.clone(), ..self.clone() } => Ok(false),
            _ => Err(format!("it has the stack's serial, {}, but other content", self.serial)),
        }
    }
}

impl Store {
    pub fn pull(&self, key: &StackKey, host: &dyn Host) -> Result<StateFile> {
        self.read(|tx| {
            tx.stack_record(key, host)?.require_idle()?;
            tx.state(key)
        })
    }

    /// The state that the push with this serial overwrote.
    pub fn overwritten(&self, key: &StackKey, serial: u64) -> Result<Option<StateFile>> {
        let sql = "SELECT origin FROM operations WHERE stack = $1 AND serial = $2 AND body IS NULL AND origin IS NOT NULL";
        self.read(|tx| tx.row(sql, cells![&key.0, serial], |row| self.cipher().open(STATE, row.text(0)?)))
    }

    /// Makes `file` the state of the stack `name`. A new stack whose file has no lineage gets `lineage`.
    pub fn push(
        &self,
        name: &str,
        file: &StateFile,
        force: bool,
        (id, lineage): (OperationId, Lineage),
        host: &dyn Host,
    ) -> Result<Pushed> {
        self.write(|tx| {
            let lives = tx.lives(name, host)?;
            lives.iter().try_for_each(StackRecord::require_idle)?;
            let target = target(&lives, file);
            let stored = target.map(|record| tx.state(&record.key)).transpose()?;
            if let Some(stored) = &stored {
                match file.may_follow(stored) {
                    Ok(false) => return Ok(Pushed::default()),
                    Err(reason) if !force && !stored.objects.is_empty() => {
                        return Err(Error::PushRefused(reason));
                    }
                    _ => {}
                }
            }
            let key = target.map_or_else(|| StackKey(id.to_string()), |record| record.key.clone());
            // It always grows, so that no plan made before the push can apply after it.
            let serial = file.serial.max(stored.as_ref().map_or(1, |stored| stored.serial + 1));
            let lineage =
                file.lineage.clone().or_else(|| stored.as_ref()?.lineage.clone()).unwrap_or(lineage);
            let now = host.now();
            let stack = Stack {
                serial,
                place: file.place.clone().or_else(|| stored.as_ref()?.place.clone()),
                status: file.status,
                revision: file.desired.as_ref().map(|_| serial),
                outputs: file.outputs.clone(),
                pending: file.pending,
                cause: file.cause.clone(),
                changed: now,
                parent: file.parent.clone(),
                profile: file.desired.as_ref().map(|desired| desired.profile()).unwrap_or_default(),
                ..Stack::new(name.to_owned(), lineage.clone(), file.created)
            };
            tx.put_stack(&key, &stack)?;
            tx.publish_exports(&key, &stack)?;
            tx.release_imports(&key, &stack)?;
            if let Some(desired) = file.desired.clone() {
                for import in desired.imports.clone() {
                    // The stack that exports it may be pushed later, or never.
                    match tx.record_imports(&key, stack.place.as_ref(), &stack.root_id(), &[import].into()) {
                        Ok(()) | Err(Error::Stale(_)) => {}
                        Err(error) => return Err(error),
                    }
                }
                tx.put_revision(&key, &Revision { serial, desired, bindings: file.bindings.clone() })?;
            }
            let summary = HistoryEntry {
                operation: id,
                lineage,
                serial,
                kind: TaskKind::Push,
                started: now,
                ended: Some(now),
                verdict: Some(OperationResult::Succeeded),
                status: Some(stack.status),
                revision: stack.revision,
                cause: None,
                request: Default::default(),
            };
            let origin = stored.as_ref().map(|stored| tx.cipher.seal(STATE, stored)).transpose()?;
            tx.record_operation(&key, &summary, origin.as_deref(), None)?;
            // What earlier lives retained may be the very things that the file holds.
            for earlier in lives.iter().filter(|record| record.stack.is_deleted() && record.key != key) {
                tx.inherit(&key, earlier, stack.place.as_ref())?;
            }
            let old = tx.state(&key)?.objects;
            Ok(Pushed { serial: Some(serial), ..tx.replace_objects(&key, name, file, old, now)? })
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
    fn state(&mut self, key: &StackKey) -> Result<StateFile> {
        let stack = self.stack(key)?;
        let revision = self.revision_in_force(key, &stack)?;
        let mut objects = self.objects(key, None)?;
        objects.retain(|object| !object.superseded);
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        let Stack { name, lineage, serial, place, status, outputs, pending, cause, created, parent, .. } =
            stack;
        let desired = revision.as_ref().map(|revision| revision.desired.clone());
        let bindings = revision.map_or_else(Bindings::new, |revision| revision.bindings.clone());
        let lineage = Some(lineage);
        Ok(StateFile {
            version: VERSION,
            lineage,
            serial,
            name,
            place,
            status,
            pending,
            cause,
            created,
            parent,
            outputs,
            desired,
            bindings,
            objects,
        })
    }

    /// Nothing is lost silently: what the file lacks becomes an orphan.
    fn replace_objects(
        &mut self,
        key: &StackKey,
        name: &str,
        file: &StateFile,
        old: Vec<Object>,
        now: Timestamp,
    ) -> Result<Pushed> {
        self.db.execute("DELETE FROM objects WHERE stack = $1", cells![&key.0])?;
        let mut pushed = Pushed::default();
        for object in &file.objects {
            let marked_by = Some(object.marked_by.as_ref().unwrap_or(&file.name).clone())
                .filter(|marked_by| marked_by != name);
            let object =
                Object { marked_by, superseded: self.is_claimed_elsewhere(key, object)?, ..object.clone() };
            pushed.claimed_elsewhere.extend(object.superseded.then(|| object.logical_id().to_owned()));
            self.put_object(key, name, NO_OPERATION, &object)?;
        }
        let kept: HashSet<_> = file.objects.iter().map(|object| &object.id).collect();
        for mut object in old.into_iter().filter(|object| !kept.contains(&object.id)) {
            if object.lifecycle != Lifecycle::Left {
                pushed.dropped.push(object.logical_id().to_owned());
                // It may be in service, so only a sweep of retained objects deletes it.
                let is_doomed =
                    object.lifecycle == Lifecycle::Leaving(Disposition::Delete) || !object.is_whole();
                let reason = if is_doomed { OrphanReason::DeleteFailed } else { OrphanReason::Retained };
                object.list_as_orphan(reason, "a pushed state dropped it", now);
                (object.lifecycle, object.adoption) = (Lifecycle::Left, None);
            }
            self.put_object(key, name, NO_OPERATION, &object)?;
        }
        Ok(pushed)
    }
}
