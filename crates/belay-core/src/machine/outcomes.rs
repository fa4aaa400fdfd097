//! What the end of a call does to its object. Each outcome is handled once, here, for every phase.

use super::entry::JournalError;
use super::state::{Applied, Open, Purpose, State, Stuck};
use super::tally::Counted;
use crate::converge::Direction;
use crate::ids::{Digest, Lineage, ObjectId, Timestamp};
use crate::model::{
    Disposition, Failure, Lifecycle, Namespace, Object, OrphanReason, RecordState, Spec, Status,
    UnsettledCall,
};
use crate::provider::{Action, Call, Fault, FaultKind, Observed, Outcome};

impl State {
    pub fn end_call(&mut self, id: &ObjectId, outcome: &Outcome) -> Applied {
        // A cloud's call is over by now, one way or the other. A process may be running yet.
        let may_run_on = matches!(outcome, Outcome::Unknown(_))
            && matches!(self.object(id)?.namespace, Namespace::Stack(_));
        let loose = may_run_on
            .then(|| self.describe_call(id))
            .flatten()
            .filter(|(call, ..)| call.action != Action::Create);
        let unsettled_call = loose.map(|(Call { token, action, .. }, checkpoint, _)| {
            Box::new(UnsettledCall { token, checkpoint, action })
        });
        self.edit(id, |object| object.unsettled_call = unsettled_call)?;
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
            Purpose::SettleCall(action) => self.end_settle_call(id, &open, action, outcome),
            Purpose::Release | Purpose::Finish => self.end_release_or_finish(id, &open, outcome),
        }
    }

    fn end_create(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        let now = self.now;
        self.edit(id, |object| record_create(object, open, outcome, now))?;
        self.distrust_twins(id)?;
        let logical_id = self.object(id)?.logical_id().to_owned();
        match (&open.purpose, outcome) {
            (Purpose::Create, Outcome::Applied(_)) => {
                self.count(id, Counted::Made);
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
        if !matches!(outcome, Outcome::Refused(_)) && !made_another(self.object(id)?, outcome) {
            self.edit(id, |object| {
                object.adoption.iter_mut().for_each(|adoption| adoption.touched = true);
                object.is_committed = false;
            })?;
        }
        match outcome {
            Outcome::Applied(observed) => {
                self.edit(id, |object| {
                    record_update(object, spec, observed);
                    object.orphan = None;
                })?;
                self.bind(id)?;
                self.count(id, Counted::Updated);
                self.announce(id, Status::UpdateComplete, None)
            }
            Outcome::Replaced(observed) => {
                let successor = self.put_successor(id, open, spec, observed, RecordState::Sound)?;
                self.count(&successor, Counted::Made);
                self.bind(&successor)?;
                // Going back, the original would otherwise be asked again for ever.
                let disposition = (self.pass.direction == Direction::Back)
                    .then_some(self.pass.disposition(self.object(id)?));
                self.edit(id, |old| {
                    old.status = Status::UpdateComplete;
                    old.lifecycle = disposition.map_or(old.lifecycle, Lifecycle::Leaving);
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
            Outcome::Partial(Some(observed), _) if made_another(self.object(id)?, outcome) => {
                self.put_successor(id, open, spec, observed, RecordState::HalfMade)?;
                self.fail_call(id, open, Status::UpdateFailed, outcome)
            }
            Outcome::Partial(..) | Outcome::Unknown(_) => {
                self.edit(id, |object| {
                    outcome.observed().into_iter().for_each(|observed| object.observe(observed.clone()));
                    object.distrust(Some(spec.inputs.clone()));
                    linger(object, &spec.edges);
                })?;
                if fault_of(outcome).kind == FaultKind::NotUpdatable
                    && self.pass.direction == Direction::Forward
                    && self.pass.unupdatable.insert(id.clone())
                {
                    let reason = format!("it has to be replaced: {}", fault_of(outcome));
                    return self.announce(id, Status::UpdateInProgress, Some(reason));
                }
                self.fail_call(id, open, Status::UpdateFailed, outcome)
            }
            Outcome::Refused(_) => self.fail_call(id, open, Status::UpdateFailed, outcome),
        }
    }

    fn end_delete(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        if *outcome == Outcome::Gone {
            let irreversible = self.object(id)?.spec.irreversible;
            self.count(id, Counted::Deleted);
            self.edit(id, forget)?;
            let reason = irreversible.then(|| "nothing can undo it, so it is only forgotten".to_owned());
            return self.announce(id, Status::DeleteComplete, reason);
        }
        let now = self.now;
        if let (Outcome::Refused(fault), None) = (outcome, &open.step)
            && fault.kind == FaultKind::HoldsData
        {
            self.edit(id, |object| {
                object.lifecycle = Lifecycle::Left;
                object.list_as_orphan(OrphanReason::Retained, &fault.message, now);
            })?;
            self.tally.retained += 1;
            return self.announce(id, Status::DeleteSkipped, Some(fault.message.clone()));
        }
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

    /// Records the outcome of the earlier call. The next step on the object starts from that.
    fn end_settle_call(&mut self, id: &ObjectId, open: &Open, action: &Action, outcome: &Outcome) -> Applied {
        let object = self.object(id)?;
        match (outcome, outcome.observed(), action) {
            (Outcome::Unknown(_), ..) => return self.fail_call(id, open, Status::UpdateFailed, outcome),
            (Outcome::Gone, ..) => {
                self.edit(id, forget)?;
                return self.announce(id, Status::DeleteComplete, None);
            }
            (_, Some(observed), Action::Update { to, .. }) if made_another(object, outcome) => {
                let spec = Spec { inputs: to.clone(), ..object.spec.clone() };
                self.discard_successor(id, open, &spec, observed)?;
            }
            (_, Some(observed), _) => self.edit(id, |object| object.observe(observed.clone()))?,
            (_, None, _) => {}
        }
        Ok(None)
    }

    /// Ends a release or a finish.
    fn end_release_or_finish(&mut self, id: &ObjectId, open: &Open, outcome: &Outcome) -> Applied {
        let now = self.now;
        let releasing = matches!(open.purpose, Purpose::Release);
        let object = self.object(id)?;
        if let Some(observed) = outcome.observed().filter(|_| releasing && made_another(object, outcome)) {
            // The script can only create a replacement, so the adopted resource is released unchanged.
            self.discard_successor(id, open, &object.spec.clone(), observed)?;
            self.edit(id, |object| object.adoption.iter_mut().for_each(|adoption| adoption.touched = false))?;
            return Ok(None);
        }
        let done = self.edit(id, |object| {
            match (outcome, object.adoption.clone().filter(|_| releasing)) {
                (Outcome::Applied(observed), Some(mut adoption)) => {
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
                    (object.lingering_edges, object.orphan, object.is_committed) = (Vec::new(), None, false);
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
        // The members' own events tell of their commit.
        let object = self.object(id)?;
        if done && !releasing && self.has_members(object) && !object.status.is_failed() {
            Ok(None)
        } else if done {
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

    /// Records the replacement that an update of `id` created.
    fn put_successor(
        &mut self,
        id: &ObjectId,
        open: &Open,
        spec: &Spec,
        observed: &Observed,
        condition: RecordState,
    ) -> Result<ObjectId, JournalError> {
        let mut successor = successor_of(self.object(id)?, ObjectId::new(open.token.as_str()), spec);
        successor.observe(observed.clone());
        (successor.condition, successor.changed) = (condition, self.now);
        let id = successor.id.clone();
        self.objects.put(successor);
        self.distrust_twins(&id)?;
        Ok(id)
    }

    /// Records an unwanted replacement, for cleanup to delete.
    fn discard_successor(
        &mut self,
        id: &ObjectId,
        open: &Open,
        spec: &Spec,
        observed: &Observed,
    ) -> Result<(), JournalError> {
        let made = self.put_successor(id, open, spec, observed, RecordState::HalfMade)?;
        self.edit(&made, |made| made.lifecycle = Lifecycle::Leaving(Disposition::Delete))
    }

    /// A new object with the physical id of one in use has overwritten that one.
    fn distrust_twins(&mut self, id: &ObjectId) -> Result<(), JournalError> {
        let object = self.object(id)?;
        let inputs = object.spec.inputs.clone();
        let is_sibling = |twin: &Object| {
            twin.is_in_use()
                && twin.logical_id() != object.logical_id()
                && self.pass.position(twin.logical_id()).is_some()
        };
        let has_sibling = self.objects.twins(object).any(is_sibling);
        if let (Namespace::Stack(site), true) = (&object.namespace, has_sibling) {
            // Two resources of one template that report the same id are distinct, so this one gets its own
            // namespace.
            let namespace = Namespace::Stack(Digest::of(&[site.as_str(), object.logical_id()]));
            self.edit(id, |object| {
                object.namespace = namespace;
                object.observed.take().into_iter().for_each(|observed| object.observe(observed));
            })?;
        }
        let twins = self.objects.twins(self.object(id)?).filter(|twin| self.pass.is_precious(twin));
        for twin in twins.map(|twin| twin.id.clone()).collect::<Vec<_>>() {
            self.edit(&twin, |twin| twin.distrust(Some(inputs.clone())))?;
        }
        Ok(())
    }

    pub fn stray(&self, id: &ObjectId, outcome: &Outcome, now: Timestamp) -> Option<Object> {
        let (open, object) = (self.open.get(id)?, self.objects.get(id)?);
        let spec = match &open.purpose {
            _ if matches!(outcome, Outcome::Refused(_)) => return None,
            // Members are fenced by this operation's lease, and list their own late calls.
            _ if self.has_members(object) => return None,
            // The original and its replacement share a name, so this late delete may have removed the
            // replacement.
            Purpose::Delete if open.step.is_some() => &object.spec,
            _ if *outcome == Outcome::Gone => return None,
            Purpose::Delete | Purpose::Finish | Purpose::SettleCall(_) => return None,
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
            stray.condition = RecordState::HalfMade;
        }
        let cause = "a call about it ended after its process had lost the stack to another";
        stray.list_as_orphan(OrphanReason::InDoubt, cause, now);
        Some(Object { lifecycle: Lifecycle::Left, changed: now, ..stray })
    }
}

fn successor_of(object: &Object, id: ObjectId, spec: &Spec) -> Object {
    Object {
        marked_as: Some(object.marker().clone()),
        marked_by: object.marked_by.clone(),
        generated_name: object.generated_name.clone(),
        status: Status::UpdateFailed,
        ..Object::new(id, object.type_name.clone(), object.namespace.clone(), spec.clone())
    }
}

fn record_create(object: &mut Object, open: &Open, outcome: &Outcome, now: Timestamp) {
    outcome.observed().into_iter().for_each(|observed| object.observe(observed.clone()));
    if object.is_in_use() && !matches!(outcome, Outcome::Unknown(_)) {
        object.orphan = None;
    }
    match outcome {
        Outcome::Applied(_) => object.condition = RecordState::Sound,
        Outcome::Partial(Some(observed), _) if observed.unfinished => {
            object.condition = RecordState::Mixed(Vec::new())
        }
        Outcome::Partial(..) => object.condition = RecordState::HalfMade,
        Outcome::Refused(_) => forget(object),
        _ => {
            object.condition =
                RecordState::Unsettled { token: open.token.clone(), checkpoint: open.checkpoint.clone() };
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
    object.condition = RecordState::Sound;
    object.observe(observed.clone());
}

fn linger(object: &mut Object, edges: &[ObjectId]) {
    object.lingering_edges.extend_from_slice(edges);
    object.lingering_edges.sort();
    object.lingering_edges.dedup();
}

fn forget(object: &mut Object) {
    (object.lifecycle, object.orphan) = (Lifecycle::Gone, None);
}

/// Whether an update created a replacement, complete or not, and left the original unchanged.
fn made_another(object: &Object, outcome: &Outcome) -> bool {
    match (outcome, &object.observed) {
        (Outcome::Replaced(_), _) => true,
        // Only a resource that reports its own id can fail under a different one.
        (Outcome::Partial(Some(new), _), Some(old)) => {
            // A stack's ARN changes when it first gets an account and a region, and its lineage does not.
            let [was, is] = [old, new].map(|it| Lineage::of_stack(&it.physical_id.to_string()));
            let is_same = old.physical_id.same_as(&new.physical_id) || (was.is_some() && was == is);
            matches!(object.namespace, Namespace::Stack(_)) && !is_same
        }
        _ => false,
    }
}

fn fault_of(outcome: &Outcome) -> Fault {
    let unexpected = || Fault::permanent("its provider gave an answer that does not fit the call");
    outcome.fault().cloned().unwrap_or_else(unexpected)
}
