//! Opening a call on an object, and what its provider is told.

use belay_template::{Retention, Value};

use super::entry::JournalError;
use super::state::{Applied, Open, Phase, Purpose, State};
use crate::converge::Direction;
use crate::group::{Verdict, verdict_when_released};
use crate::ids::{ObjectId, Token};
use crate::model::{Lifecycle, Object, RecordState, Spec, Status, UnsettledCall};
use crate::provider::{Action, Approval, Call, MemberApproval, Sibling, append_to};
use crate::review::{ApprovedAction, Sources};
use crate::signals::Signals;

impl State {
    pub fn open_create(&mut self, object: &Object) -> Applied {
        if self.objects.get(&object.id).is_some() {
            return Err(self.damaged(format!("the object {} exists already", object.id)));
        }
        let condition =
            RecordState::Unsettled { token: Token::new(self.fresh_id()), checkpoint: Value::Null };
        self.objects.put(Object { condition, lifecycle: Lifecycle::Spare, ..object.clone() });
        self.open_call(&object.id, Purpose::Create, Some(object.logical_id().to_owned()))
    }

    pub fn open_call(&mut self, id: &ObjectId, purpose: Purpose, step: Option<String>) -> Applied {
        let object = self.object(id)?;
        let (token, checkpoint) = match (&purpose, &object.condition) {
            (Purpose::Create | Purpose::Settle, RecordState::Unsettled { token, checkpoint }) => {
                (token.clone(), checkpoint.clone())
            }
            (Purpose::Settle, _) => {
                return Err(self.damaged(format!("the object {id} has nothing to settle")));
            }
            _ => match object.unsettled_call.as_deref().filter(|_| matches!(purpose, Purpose::SettleCall(_)))
            {
                Some(UnsettledCall { token, checkpoint, .. }) => (token.clone(), checkpoint.clone()),
                None => (Token::new(self.fresh_id()), Value::Null),
            },
        };
        let logical_id = object.logical_id();
        let (status, reason) = match &purpose {
            Purpose::Create => (
                self.status_for(logical_id, Status::CreateInProgress, Status::UpdateInProgress),
                self.objects.bound(logical_id).map(|_| "creating a replacement"),
            ),
            Purpose::Update { .. } => (Status::UpdateInProgress, None),
            Purpose::Release if self.has_members(object) => (Status::UpdateInProgress, None),
            Purpose::Release => {
                (Status::UpdateInProgress, Some("giving it back its properties from before the adoption"))
            }
            Purpose::Finish => (Status::UpdateInProgress, Some("finishing what waited for the commit")),
            Purpose::SettleCall(_) => {
                (Status::UpdateInProgress, Some("finding out what became of an earlier call"))
            }
            Purpose::Settle => (Status::DeleteInProgress, Some("finding out whether it was created")),
            Purpose::Delete => (
                Status::DeleteInProgress,
                step.is_some().then_some("it must go before its successor is made"),
            ),
        };
        let is_quiet = matches!(purpose, Purpose::Finish) && self.has_members(object);
        self.busy.extend(step.clone().map(|step| (step, id.clone())));
        if self.open.insert(id.clone(), Open { token, purpose, checkpoint, step }).is_some() {
            return Err(self.damaged(format!("the object {id} has a call open already")));
        }
        if is_quiet {
            return Ok(None);
        }
        self.announce(id, status, reason.map(String::from))
    }

    /// The call as its provider sees it, its checkpoint, and whether it is only to be settled.
    pub fn describe_call(&self, id: &ObjectId) -> Option<(Call, Value, bool)> {
        let (open, object) = (self.open.get(id)?, self.objects.get(id)?);
        let mut subject = object.subject(&self.stack.name);
        subject.stack_id = self.stack.id(None);
        let mut update = |spec: &Spec, repair| {
            subject.marks.logical_id = spec.logical_id.clone();
            let also =
                if let RecordState::Mixed(others) = &object.condition { others.clone() } else { Vec::new() };
            Action::Update { to: self.inputs_to_restore(object, &spec.inputs), also, repair }
        };
        let action = match &open.purpose {
            Purpose::Create | Purpose::Settle => Action::Create,
            Purpose::Update { spec, repair } => update(spec, *repair),
            Purpose::Release => update(&object.adoption.as_ref()?.spec, true),
            Purpose::Delete => Action::Delete,
            Purpose::Finish => Action::Finish,
            Purpose::SettleCall(action) => action.clone(),
        };
        let former = subject.marks.former.clone().filter(|_| matches!(open.purpose, Purpose::Release));
        if let Some((stack, object)) = former.clone() {
            let marks = &mut subject.marks;
            marks.former = Some((
                std::mem::replace(&mut marks.stack, stack),
                std::mem::replace(&mut marks.object, object),
            ));
        }
        let is_untried = if object.is_in_use() { !self.pass.is_precious(object) } else { object.untried };
        // A rollback's cleanup also retries the deletes that an earlier commit left.
        let undoing = self.pass.direction == Direction::Back && (action != Action::Delete || is_untried);
        let previewed = self.previewed(&subject.marks.logical_id).filter(|_| action != Action::Delete);
        if let Some(saved) = object.spec.name.as_ref().and_then(|name| self.predecessors.get(name))
            && action == Action::Create
        {
            subject.predecessors = saved.iter().map(|(_, checkpoint)| checkpoint.clone()).collect();
        }
        let approval = Approval {
            makes_room: action == Action::Delete && open.step.is_some(),
            preview: previewed.map_or(Value::Null, |previewed| previewed.saved.clone()),
            may_lose_data: self.may_lose_data(object, &subject.marks.logical_id),
            undoing,
            follows_commit: object.is_committed,
            unmarking: matches!(open.purpose, Purpose::Release)
                && subject.is_imported
                && object.marked_as.is_none()
                && former.is_none(),
            only_marks: self.operation.policy.migration.is_some() && object.is_being_imported(),
            snapshot_first: action == Action::Delete
                && (object.snapshot_first
                    || (object.is_in_use() && self.pass.retention(object) == Retention::Snapshot)),
            empties_buckets: self.operation.policy.empties_buckets,
            members: self.member_approval(object, &subject.marks.logical_id, &action),
        };
        let call = Call { token: open.token.clone(), subject, action, approval };
        Some((
            call,
            open.checkpoint.clone(),
            matches!(open.purpose, Purpose::Settle | Purpose::SettleCall(_)),
        ))
    }

    fn may_lose_data(&self, object: &Object, logical_id: &str) -> bool {
        // Admission has checked the consent for each part that the plan graded so.
        let was_shown = self
            .previewed(logical_id)
            .and(self.approved())
            .is_some_and(|approved| approved.actions.get(logical_id) == Some(&ApprovedAction::LoseData));
        self.has_consent_for(logical_id)
            || (!self.has_members(object) && (self.phase != Phase::Forward || was_shown))
    }

    /// This stack is the holder of the stacks inside `object`, and here gives them its verdict.
    fn member_approval(&self, object: &Object, logical_id: &str, action: &Action) -> MemberApproval {
        if !self.has_members(object) {
            return MemberApproval::default();
        }
        let verdict = match action {
            _ if object.is_committed => Some(Verdict::Commit),
            Action::Finish if object.lifecycle == Lifecycle::Bound => Some(Verdict::Commit),
            Action::Finish => Some(verdict_when_released(object.untried)),
            Action::Update { .. } if self.pass.direction == Direction::Back => Some(Verdict::Restore),
            Action::Create | Action::Update { .. } | Action::Delete => None,
        };
        let sources = self.pass.desired.members.get(logical_id).cloned().unwrap_or_else(|| Sources {
            captured: self
                .approved()
                .map(|approved| approved.captured_by_0_1(logical_id))
                .unwrap_or_default(),
            ..Sources::default()
        });
        MemberApproval {
            sources,
            approved: self.approved().map(|approved| approved.member(logical_id)),
            verdict,
        }
    }

    /// What an open create must wait for besides its call.
    pub fn signals(&self, id: &ObjectId) -> Option<Signals> {
        let open = self.open.get(id).filter(|open| matches!(open.purpose, Purpose::Create))?;
        let resource =
            self.pass.resource(open.step.as_ref()?).filter(|_| self.operation.policy.api.awaits_signals)?;
        if self.pass.desired.companion.resources.contains_key(&resource.logical_id) {
            return None;
        }
        let policy = resource.creation_policy.evaluate(&|reference| self.resolve(reference)).ok()?;
        Signals::of(&policy).ok()?
    }

    pub fn siblings(&self, of: &Object) -> Vec<Sibling> {
        let sibling = |object: &Object| Sibling {
            inputs: match self.open.get(&object.id).map(|open| &open.purpose) {
                Some(Purpose::Update { spec, .. }) => spec.inputs.clone(),
                _ => object.spec.inputs.clone(),
            },
            memo: object.observed.as_ref().map_or(Value::Null, |observed| observed.memo.clone()),
            is_in_use: object.is_in_use(),
        };
        self.objects
            .iter()
            .filter(|other| other.type_name == of.type_name && other.id != of.id)
            .map(sibling)
            .collect()
    }

    pub fn no_call(&self, id: &ObjectId) -> JournalError {
        self.damaged(format!("the object {id} has no call open"))
    }

    pub fn append(&mut self, id: &ObjectId, data: &Value) -> Applied {
        let Some(open) = self.open.get_mut(id) else { return Err(self.no_call(id)) };
        append_to(&mut open.checkpoint, data.clone());
        Ok(None)
    }

    pub fn checkpoint(&mut self, id: &ObjectId, data: &Value) -> Applied {
        let Some(open) = self.open.get_mut(id) else { return Err(self.no_call(id)) };
        open.checkpoint = data.clone();
        if let (Purpose::Delete, Some(_)) = (&open.purpose, &open.step)
            && let Some(name) = self.objects.get(id).and_then(|object| object.spec.name.clone())
        {
            let saved = self.predecessors.entry(name).or_default();
            saved.retain(|(earlier, _)| earlier != id);
            saved.push((id.clone(), data.clone()));
        }
        Ok(None)
    }
}
