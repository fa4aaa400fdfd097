//! What opening and ending a call does to its object. Each outcome is handled once, here, for
//! every phase.

use belay_template::Value;

use super::entry::JournalError;
use super::report::Undo;
use super::state::{Applied, Open, Phase, Purpose, State, Stuck};
use crate::converge::Direction;
use crate::ids::{ObjectId, Timestamp, Token};
use crate::model::{Condition, Failure, Object, OrphanReason, Realm, Spec, Standing, Status};
use crate::provider::{Action, Approval, Call, Fault, Observed, Outcome};

impl State {
    pub fn open_create(&mut self, object: &Object) -> Applied {
        if self.objects.get(&object.id).is_some() {
            return Err(self.damaged(format!("the object {} exists already", object.id)));
        }
        let condition = Condition::Unsettled { token: Token::new(self.fresh_id()), checkpoint: Value::Null };
        self.objects.put(Object { condition, standing: Standing::Spare, ..object.clone() });
        self.open_call(&object.id, Purpose::Create, Some(object.logical_id().to_owned()))
    }

    pub fn open_call(&mut self, id: &ObjectId, purpose: Purpose, step: Option<String>) -> Applied {
        let object = self.object(id)?;
        let (token, checkpoint) = match (&purpose, &object.condition) {
            (Purpose::Create | Purpose::Settle, Condition::Unsettled { token, checkpoint }) => {
                (token.clone(), checkpoint.clone())
            }
            (Purpose::Settle, _) => {
                return Err(self.damaged(format!("the object {id} has nothing to settle")));
            }
            _ => (Token::new(self.fresh_id()), Value::Null),
        };
        let logical_id = object.logical_id();
        let (status, reason) = match &purpose {
            Purpose::Create => (
                self.status_for(logical_id, Status::CreateInProgress, Status::UpdateInProgress),
                self.objects.bound(logical_id).map(|_| "creating a replacement"),
            ),
            Purpose::Update { .. } => (Status::UpdateInProgress, None),
            Purpose::Release => {
                (Status::UpdateInProgress, Some("giving it back its properties from before the adoption"))
            }
            Purpose::Finish => (Status::UpdateInProgress, Some("finishing what waited for the commit")),
            Purpose::Settle => (Status::DeleteInProgress, Some("finding out whether it was created")),
            Purpose::Delete => (
                Status::DeleteInProgress,
                step.is_some().then_some("it must go before its successor is made"),
            ),
        };
        self.busy.extend(step.clone().map(|step| (step, id.clone())));
        if self.open.insert(id.clone(), Open { token, purpose, checkpoint, step }).is_some() {
            return Err(self.damaged(format!("the object {id} has a call open already")));
        }
        self.announce(id, status, reason.map(String::from))
    }

    /// The call as its provider sees it, its checkpoint, and whether it is only to be settled.
    pub fn describe_call(&self, id: &ObjectId) -> Option<(Call, Value, bool)> {
        let (open, object) = (self.open.get(id)?, self.objects.get(id)?);
        let mut subject = object.subject(&self.stack.name);
        let mut update = |spec: &Spec, repair| {
            subject.marks.logical_id = spec.logical_id.clone();
            let also =
                if let Condition::Mixed(others) = &object.condition { others.clone() } else { Vec::new() };
            Action::Update { to: spec.inputs.clone(), also, repair }
        };
        let action = match &open.purpose {
            Purpose::Create | Purpose::Settle => Action::Create,
            Purpose::Update { spec, repair } => update(spec, *repair),
            Purpose::Release => update(&object.adoption.as_ref()?.spec, true),
            Purpose::Delete => Action::Delete,
            Purpose::Finish => Action::Finish,
        };
        let undoing = self.pass.direction == Direction::Back;
        let previewed = self.previewed(&subject.marks.logical_id).filter(|_| action != Action::Delete);
        let approval = Approval {
            preview: previewed.map_or(Value::Null, |previewed| previewed.saved.clone()),
            may_lose_data: self.phase != Phase::Forward || self.operation.policy.allow_data_loss,
            undoing,
        };
        let call = Call { token: open.token.clone(), subject, action, approval };
        Some((call, open.checkpoint.clone(), matches!(open.purpose, Purpose::Settle)))
    }

    fn no_call(&self, id: &ObjectId) -> JournalError {
        self.damaged(format!("the object {id} has no call open"))
    }

    pub fn checkpoint(&mut self, id: &ObjectId, data: &Value) -> Applied {
        let Some(open) = self.open.get_mut(id) else { return Err(self.no_call(id)) };
        open.checkpoint = data.clone();
        Ok(None)
    }

    pub fn end_call(&mut self, id: &ObjectId, outcome: &Outcome) -> Applied {
        let Some(open) = self.open.remove(id) else { return Err(self.no_call(id)) };
        if let Some(step) = &open.step {
            self.busy.remove(step);
            if matches!(open.purpose, Purpose::Create | Purpose::Update { .. })
                && self.previewed(step).is_some()
            {
                self.previews_used.insert(step.clone());
            }
        }
        match &open.purpose {
            Purpose::Create | Purpose::Settle => self.end_create(id, &open, outcome),
            Purpose::Update { spec, .. } => self.end_update(id, &open, spec, outcome),
            Purpose::Delete => self.end_delete(id, &open, outcome),
            Purpose::Release | Purpose::Finish => self.end_afterwork(id, &open, outcome),
        }
    }

    fn end_create(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        let now = self.now;
        self.edit(id, |object| record_create(object, open, outcome, now))?;
        self.distrust_twins(id)?;
        let logical_id = self.object(id)?.logical_id().to_owned();
        match (&open.purpose, outcome) {
            (Purpose::Create, Outcome::Applied(_)) => {
                self.count_made(&logical_id);
                self.bind(id)?;
                self.announce(
                    id,
                    self.status_for(&logical_id, Status::CreateComplete, Status::UpdateComplete),
                    None,
                )
            }
            (Purpose::Create, _) => {
                let status = self.status_for(&logical_id, Status::CreateFailed, Status::UpdateFailed);
                self.fail_call(id, open, status, outcome)
            }
            (_, Outcome::Applied(_) | Outcome::Partial(..)) => Ok(None),
            (_, Outcome::Refused(_)) => {
                self.announce(id, Status::DeleteComplete, Some("it was never created".into()))
            }
            _ => self.fail_call(id, open, Status::DeleteFailed, outcome),
        }
    }

    fn end_update(&mut self, id: &ObjectId, open: &Open, spec: &Spec, outcome: &Outcome) -> Applied {
        if !matches!(outcome, Outcome::Refused(_)) {
            self.edit(id, |object| object.adoption.iter_mut().for_each(|adoption| adoption.touched = true))?;
        }
        match outcome {
            Outcome::Applied(observed) => {
                self.edit(id, |object| {
                    record_update(object, spec, observed);
                    object.orphan = None;
                })?;
                self.bind(id)?;
                match self.phase {
                    Phase::Forward => self.tally.updated += 1,
                    _ => self.undone.push((spec.logical_id.clone(), Undo::Restored)),
                }
                self.announce(id, Status::UpdateComplete, None)
            }
            Outcome::Replaced(observed) => {
                let successor = self.put_successor(id, open, spec, observed, Condition::Sound)?;
                self.count_made(&spec.logical_id);
                self.bind(&successor)?;
                // Going back, the original would otherwise be asked again for ever.
                let fate =
                    (self.pass.direction == Direction::Back).then_some(self.pass.fate(self.object(id)?));
                self.edit(id, |old| {
                    old.status = Status::UpdateComplete;
                    old.standing = fate.map_or(old.standing, Standing::Leaving);
                })?;
                self.announce(
                    &successor,
                    Status::UpdateComplete,
                    Some("the update made a replacement".into()),
                )
            }
            Outcome::Gone => {
                self.vanished = true;
                self.edit(id, forget)?;
                self.announce(
                    id,
                    Status::DeleteComplete,
                    Some("it no longer exists, so it will be created again".into()),
                )
            }
            Outcome::Partial(Some(observed), _) if is_another_thing(self.object(id)?, observed) => {
                self.put_successor(id, open, spec, observed, Condition::HalfMade)?;
                self.fail_call(id, open, Status::UpdateFailed, outcome)
            }
            Outcome::Partial(..) | Outcome::Unknown(_) => {
                self.edit(id, |object| {
                    outcome.observed().into_iter().for_each(|observed| object.observe(observed.clone()));
                    object.distrust(Some(spec.inputs.clone()));
                    linger(object, &spec.edges);
                })?;
                self.fail_call(id, open, Status::UpdateFailed, outcome)
            }
            Outcome::Refused(_) => self.fail_call(id, open, Status::UpdateFailed, outcome),
        }
    }

    fn end_delete(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        if *outcome == Outcome::Gone {
            let logical_id = self.object(id)?.logical_id().to_owned();
            match self.pass.direction {
                Direction::Back => self.undone.push((logical_id, Undo::Deleted)),
                Direction::Forward => {
                    self.tally.deleted += usize::from(self.pass.position(&logical_id).is_none())
                }
            }
            self.edit(id, forget)?;
            return self.announce(id, Status::DeleteComplete, None);
        }
        let now = self.now;
        self.edit(id, |object| {
            outcome.observed().into_iter().for_each(|observed| object.observe(observed.clone()));
            if !matches!(outcome, Outcome::Refused(_)) {
                object.distrust(None);
            }
            // One that a rollback will put back in service is no orphan.
            if !object.is_in_use() {
                let was_retained =
                    object.orphan.as_ref().is_some_and(|orphan| orphan.reason == OrphanReason::Retained);
                let reason = if was_retained { OrphanReason::Retained } else { OrphanReason::DeleteFailed };
                object.list_as_orphan(reason, fault_of(outcome).message, now);
            }
        })?;
        self.fail_call(id, open, Status::DeleteFailed, outcome)
    }

    /// Ends a release or a finish.
    fn end_afterwork(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        let now = self.now;
        let releasing = matches!(open.purpose, Purpose::Release);
        let done = self.edit(id, |object| {
            match (outcome, object.adoption.clone().filter(|_| releasing)) {
                (Outcome::Applied(observed) | Outcome::Replaced(observed), Some(mut adoption)) => {
                    record_update(object, &adoption.spec, observed);
                    adoption.touched = false;
                    object.adoption = Some(adoption);
                }
                (Outcome::Gone, Some(_)) => forget(object),
                (_, Some(adoption)) => {
                    object.distrust(Some(adoption.spec.inputs));
                    let cause = format!("its old properties could not be put back: {}", fault_of(outcome));
                    object.list_as_orphan(OrphanReason::Retained, cause, now);
                    return false;
                }
                (Outcome::Applied(observed), None) => {
                    object.observe(Observed { unfinished: false, ..observed.clone() });
                    (object.lingering_edges, object.orphan) = (Vec::new(), None);
                }
                (_, None) => {
                    if let Some(observed) = outcome.observed() {
                        object.observe(Observed { unfinished: true, ..observed.clone() });
                    }
                    object.list_as_orphan(OrphanReason::DeleteFailed, fault_of(outcome).message, now);
                    return false;
                }
            }
            true
        })?;
        if done {
            self.announce(id, Status::UpdateComplete, None)
        } else {
            self.fail_call(id, open, Status::UpdateFailed, outcome)
        }
    }

    fn fail_call(&mut self, id: &ObjectId, open: &Open, status: Status, outcome: &Outcome) -> Applied {
        let fault = fault_of(outcome);
        let reason = fault.message.clone();
        let logical_id = open.step.clone().unwrap_or(self.object(id)?.logical_id().to_owned());
        let stuck = open.step.clone().map_or(Stuck::Object(id.clone()), Stuck::Step);
        self.fail(stuck, Failure { logical_id: Some(logical_id), fault });
        self.announce(id, status, Some(reason))
    }

    fn count_made(&mut self, logical_id: &str) {
        match (self.phase, self.pass.previous.bindings.contains_key(logical_id)) {
            (Phase::Forward, true) => self.tally.replaced += 1,
            (Phase::Forward, false) => self.tally.created += 1,
            _ => self.undone.push((logical_id.to_owned(), Undo::Recreated)),
        }
    }

    /// Records the new thing that an update of `id` made.
    fn put_successor(
        &mut self,
        id: &ObjectId,
        open: &Open,
        spec: &Spec,
        observed: &Observed,
        condition: Condition,
    ) -> Result<ObjectId, JournalError> {
        let mut successor = successor_of(self.object(id)?, ObjectId::new(open.token.as_str()), spec);
        successor.observe(observed.clone());
        (successor.condition, successor.changed) = (condition, self.now);
        let id = successor.id.clone();
        self.objects.put(successor);
        self.distrust_twins(&id)?;
        Ok(id)
    }

    /// A new object that turns out to be one in service has overwritten it.
    fn distrust_twins(&mut self, id: &ObjectId) -> Result<(), JournalError> {
        let object = self.object(id)?;
        let inputs = object.spec.inputs.clone();
        let twins = self.objects.twins(object).filter(|twin| self.pass.is_precious(twin));
        // Resources of one goal that report the same id are simply alike.
        let displaced = |twin: &&Object| {
            twin.logical_id() == object.logical_id() || self.pass.position(twin.logical_id()).is_none()
        };
        for twin in twins.filter(displaced).map(|twin| twin.id.clone()).collect::<Vec<_>>() {
            self.edit(&twin, |twin| twin.distrust(Some(inputs.clone())))?;
        }
        Ok(())
    }

    pub fn stray(&self, id: &ObjectId, outcome: &Outcome, now: Timestamp) -> Option<Object> {
        let (open, object) = (self.open.get(id)?, self.objects.get(id)?);
        let spec = match &open.purpose {
            _ if matches!(outcome, Outcome::Refused(_)) => return None,
            // It was to make room, so what it removed may have been the successor.
            Purpose::Delete if open.step.is_some() => &object.spec,
            _ if *outcome == Outcome::Gone => return None,
            Purpose::Delete | Purpose::Finish => return None,
            Purpose::Create | Purpose::Settle => &object.spec,
            Purpose::Update { spec, .. } => spec,
            Purpose::Release => &object.adoption.as_ref()?.spec,
        };
        let mut stray = successor_of(object, ObjectId::new(format!("{}-late-{}", open.token, now.0)), spec);
        match open.purpose {
            Purpose::Create | Purpose::Settle => record_create(&mut stray, open, outcome, now),
            _ => stray.observe(outcome.observed().or(object.observed.as_ref())?.clone()),
        }
        if matches!(open.purpose, Purpose::Delete) {
 stray.condition = Condition::HalfMade;
}
        let cause = "a call about it ended after its process had lost the stack to another";
        stray.list_as_orphan(OrphanReason::InDoubt, cause, now);
        Some(Object { standing: Standing::Left, changed: now, ..stray })
    }
}

fn successor_of(object: &Object, id: ObjectId, spec: &Spec) -> Object {
    Object {
        marked_as: Some(object.marker().clone()),
        marked_by: object.marked_by.clone(),
        generated_name: object.generated_name.clone(),
        status: Status::UpdateFailed,
        ..Object::new(id, object.type_name.clone(), object.realm.clone(), spec.clone())
    }
}

fn record_create(object: &mut Object, open: &Open, outcome: &Outcome, now: Timestamp) {
    outcome.observed().into_iter().for_each(|observed| object.observe(observed.clone()));
    match outcome {
        Outcome::Applied(_) => object.condition = Condition::Sound,
        Outcome::Partial(Some(observed), _) if observed.unfinished => {
            object.condition = Condition::Mixed(Vec::new())
        }
        Outcome::Partial(..) => object.condition = Condition::HalfMade,
        Outcome::Refused(_) => forget(object),
        _ => {
            object.condition =
                Condition::Unsettled { token: open.token.clone(), checkpoint: open.checkpoint.clone() };
            let cause = format!("it may or may not have been created: {}", fault_of(outcome));
            object.list_as_orphan(OrphanReason::InDoubt, cause, now);
        }
    }
}

fn record_update(object: &mut Object, spec: &Spec, observed: &Observed) {
    let former = std::mem::replace(&mut object.spec, spec.clone()).edges;
    if observed.unfinished {
        linger(object, &former);
    } else {
        object.lingering_edges.clear();
    }
    object.condition = Condition::Sound;
    object.observe(observed.clone());
}

fn linger(object: &mut Object, edges: &[ObjectId]) {
    object.lingering_edges.extend_from_slice(edges);
    object.lingering_edges.sort();
    object.lingering_edges.dedup();
}

fn forget(object: &mut Object) {
    (object.standing, object.orphan) = (Standing::Gone, None);
}

/// Only a thing that names itself can answer an update with another identity.
fn is_another_thing(object: &Object, observed: &Observed) -> bool {
    matches!(object.realm, Realm::Stack(_))
        && object.observed.as_ref().is_some_and(|old| !old.physical_id.same_as(&observed.physical_id))
}

fn fault_of(outcome: &Outcome) -> Fault {
    let unexpected = || Fault::permanent("its provider gave an answer that does not fit the call");
    outcome.fault().cloned().unwrap_or_else(unexpected)
}
