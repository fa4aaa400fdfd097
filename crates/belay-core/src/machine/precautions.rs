//! What the driver must look at before a call, and after it: data that would be lost, and changes made by hand.

use belay_template::Value;

use super::state::{Phase, Purpose, State};
use crate::change::Grade;
use crate::converge::Direction;
use crate::model::{Disposition, Lifecycle, Object, Task};
use crate::provider::{Action, Call, Subject};

#[derive(Default)]
pub struct Precautions {
    /// The call is made only if these are empty.
    pub at_risk: Vec<AtRisk>,
    /// Read the resource before the update, for a rollback to go back to.
    pub reads_first: bool,
    /// If that finds it gone, fail the update: the plan showed no new, empty resource.
    pub must_exist: bool,
    /// Read it after the update, and compare.
    pub reads_back: bool,
}

pub struct AtRisk {
    pub type_name: String,
    pub subject: Subject,
    /// It never belonged to a revision, so it counts as empty unless it is seen to hold data.
    pub is_new: bool,
}

impl State {
    pub fn precautions(&self, object: &Object, call: &Call) -> Precautions {
        let Some((rules, open)) =
            self.catalog.provider_of_call(&object.type_name, call).zip(self.open.get(&object.id))
        else {
            return Precautions::default();
        };
        let is_forward = self.phase == Phase::Forward;
        let lacks_consent = |object: &Object| !self.has_consent_for(object.logical_id());
        let at_risk: Vec<&Object> = match (&open.purpose, &call.action) {
            (Purpose::Delete, _) => {
                let dependencies = object.spec.edges.iter().filter_map(|edge| self.objects.present(edge));
                let emptied = dependencies.filter(|dependency| {
                    let is_doomed = dependency.lifecycle == Lifecycle::Leaving(Disposition::Delete);
                    let is_guarded =
                        if is_doomed { self.keeps_data(dependency) } else { lacks_consent(dependency) };
                    is_guarded && lacks_consent(object) && rules.empties(&dependency.spec.inputs)
                });
                emptied.chain(self.keeps_data(object).then_some(object)).collect()
            }
            // After the commit it would be too late to keep the stack on the original.
            (Purpose::Create, _) if is_forward => (self.objects.bound(object.logical_id()).into_iter())
                .filter(|old| self.pass.disposition(old) == Disposition::Delete && self.keeps_data(old))
                .collect(),
            (Purpose::Update { .. }, Action::Update { to, .. }) if is_forward && lacks_consent(object) => {
                let one_way = rules.one_way_update(&object.spec.inputs, to);
                one_way.iter().filter(|(grade, _)| *grade == Grade::LosesData).map(|_| object).collect()
            }
            _ => Vec::new(),
        };
        let is_one_way = matches!(open.purpose, Purpose::Update { .. });
        let at_risk =
            at_risk.into_iter().filter(|each| is_one_way || self.holds_data(each)).map(|each| AtRisk {
                type_name: each.type_name.clone(),
                subject: each.subject(&self.stack.name),
                is_new: if each.is_in_use() { !self.pass.is_precious(each) } else { each.untried },
            });
        let is_readable = matches!(open.purpose, Purpose::Update { .. })
            && rules.traits().is_readable
            && rules.traits().scope.is_aws();
        let reads_first = is_readable
            && is_forward
            && object.before.is_none()
            && (self.pass.serves_as(object).is_some() || object.moved_from().is_some());
        Precautions {
            at_risk: at_risk.collect(),
            reads_first,
            must_exist: reads_first && self.holds_data(object) && lacks_consent(object),
            reads_back: is_readable && self.phase == Phase::Restoring,
        }
    }

    fn holds_data(&self, object: &Object) -> bool {
        object.observed.is_some()
            && object.is_whole()
            && self
                .catalog
                .provider(&object.type_name)
                .is_some_and(|rules| rules.traits().holds_data && !rules.traits().has_parts)
    }

    /// Whether the command, by what it is or by its options, accepts the loss of this resource's data.
    pub fn has_consent_for(&self, logical_id: &str) -> bool {
        let policy = &self.operation.policy;
        match self.operation.task {
            Task::Sweep { .. } => true,
            Task::Destroy { .. } if !policy.keeps_data => true,
            _ => !self.is_consent_withdrawn() && policy.consents_to(logical_id),
        }
    }

    fn is_consent_withdrawn(&self) -> bool {
        self.is_superseded && self.pass.direction == Direction::Forward
    }

    /// Whether the object may be deleted only while it is empty.
    pub fn keeps_data(&self, object: &Object) -> bool {
        let had_consent = match object.lifecycle {
            Lifecycle::Bound | Lifecycle::Spare => self.pass.is_expendable(object),
            // Deleting what the stack left behind earlier takes an option of its own.
            Lifecycle::Left | Lifecycle::Gone => return false,
            Lifecycle::Leaving(_) => !object.keeps_data,
        };
        !self.has_consent_for(object.logical_id())
            && (!had_consent || (self.is_consent_withdrawn() && !object.snapshot_first))
    }

    /// The inputs that a rollback gives the object: the template's, but for what someone had changed.
    pub fn inputs_to_restore(&self, object: &Object, inputs: &Value) -> Value {
        let goes_back = self.pass.direction == Direction::Back
            || object.lifecycle == Lifecycle::Leaving(Disposition::Release);
        let (Some(before), Some(inputs), true) = (&object.before, inputs.as_map(), goes_back) else {
            return inputs.clone();
        };
        let mut restored = inputs.clone();
        restored.extend(before.clone());
        restored.retain(|_, value| !value.is_null());
        Value::Map(restored)
    }
}
