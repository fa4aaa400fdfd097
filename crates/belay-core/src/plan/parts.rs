//! Plans for resources that have parts, which only their providers can see into.

use belay_template::Value;

use super::Planner;
use crate::change::{Change, ChangeKind, Grade};
use crate::converge::{Decision, DesiredResource, PlanDiagnostic, Refusal};
use crate::model::Object;
use crate::provider::{Fault, Part, Preview, Proposal, Subject};
use crate::redact::Secrets;

/// A question for a provider's `preview`.
pub struct Query {
    pub logical_id: String,
    pub type_name: String,
    pub inputs: Value,
    existing: Option<Subject>,
}

impl Query {
    pub fn secrets(&self) -> Secrets {
        Secrets::within(self.existing.iter().map(|existing| &existing.inputs).chain([&self.inputs]))
    }
}

impl Planner<'_> {
    /// The preview that fits the resource as it is now wanted. If there is none, asks for it.
    pub(super) fn preview_of(
        &self,
        wanted: &DesiredResource<'_>,
        decision: &Decision<'_>,
        queries: &mut Vec<Query>,
    ) -> Option<&Preview> {
        let existing = match decision {
            _ if !wanted.rules.traits().has_parts => return None,
            Decision::Reuse(reuse) => Some(reuse.object),
            Decision::Adopt(object) => Some(*object),
            Decision::Create(_) | Decision::Clear(_) => None,
            Decision::Refuse(_) => return None,
        };
        let resource = wanted.resource;
        let preview = self.previews.get(&resource.logical_id).filter(|(inputs, _)| *inputs == wanted.inputs);
        // What it refers to may become known through an earlier preview, so those come first.
        if preview.is_none() && (queries.is_empty() || !wanted.inputs.has_unknown()) {
            queries.push(Query {
                logical_id: resource.logical_id.clone(),
                type_name: resource.type_name.clone(),
                inputs: wanted.inputs.clone(),
                existing: existing.map(|object| object.subject(&self.name)),
            });
        }
        preview.map(|(_, preview)| preview)
    }

    pub fn proposal<'q>(&'q self, query: &'q Query) -> Proposal<'q> {
        Proposal {
            stack: &self.name,
            logical_id: &query.logical_id,
            existing: query.existing.as_ref(),
            inputs: &query.inputs,
            take_over: self.policy.take_over_state,
        }
    }

    pub fn learn_preview(&mut self, query: Query, answer: Result<Preview, Fault>) {
        let secrets = query.secrets();
        let mut preview = answer.unwrap_or_else(|mut fault| {
            secrets.mask_fault(&mut fault);
            let path = ["Resources", query.logical_id.as_str()];
            if !self.policy.fails_late {
                self.issues.push(PlanDiagnostic::error(&path, fault.message, fault.detail));
            }
            Preview { attributes: Value::Unknown, has_work: true, ..Preview::default() }
        });
        secrets.mark(&mut preview.attributes);
        for part in &mut preview.parts {
            secrets.mark(&mut part.physical_id);
            for property in &mut part.properties {
                secrets.mark(&mut property.difference.old);
                secrets.mark(&mut property.difference.new);
            }
        }
        self.previews.insert(query.logical_id, (query.inputs, preview));
    }

    /// Puts a preview into the resource's change, and objects if it would lose data without leave.
    pub(super) fn add_parts(&self, change: &mut Change, preview: &Preview) -> Option<Refusal> {
        let captured = self.pass.desired.captured.get(&change.logical_id);
        let is_captured =
            |path: &[String]| path.first().is_some_and(|top| captured.and_then(|map| map.get(top)).is_some());
        change.properties.retain(|property| !is_captured(&property.difference.path));
        change.grade = preview.parts.iter().map(|part| part.grade).fold(change.grade, Grade::max);
        change.notes.extend(preview.notes.iter().cloned());
        change.parts = preview.parts.clone();

        let losing = change.parts.iter().filter(|part| part.grade == Grade::LosesData);
        let losing: Vec<_> = losing.map(|part| part.logical_id.as_str()).collect();
        (!losing.is_empty() && !self.policy.allow_data_loss).then(|| {
            let message = format!(
                "`{}` would be deleted before the commit, so a rollback could not bring its data back",
                losing.join("`, `")
            );
            let hint = "pass `--allow-data-loss` to accept that".to_owned();
            Refusal { message, hint }
        })
    }
}

/// The parts that go with an object that leaves its stack.
pub(super) fn parts_leaving(object: &Object, kind: ChangeKind) -> Vec<Change> {
    let change = |part: &Part| Change {
        physical_id: part.physical_id.clone(),
        ..Change::new(&part.address, &part.type_name, kind)
    };
    object.observed.iter().flat_map(|observed| &observed.parts).map(change).collect()
}
