//! Plans for resources that have parts, which only their providers can see into.

use belay_template::Value;

use super::data::mark_parts_at_risk;
use super::query::Query;
use super::{Draft, Planner};
use crate::change::{Change, ChangeKind, Grade};
use crate::converge::{Decision, DesiredResource, PlanDiagnostic};
use crate::model::Object;
use crate::provider::{Fault, Part, Preview, Proposal, Rules};
use crate::redact::Secrets;

impl Planner<'_> {
    /// The preview that fits the resource as it is now wanted. If there is none, asks for it.
    pub(super) fn preview_of(
        &self,
        wanted: &DesiredResource<'_>,
        decision: &Decision<'_>,
        draft: &mut Draft,
    ) -> Option<&Preview> {
        let existing = match decision {
            _ if !wanted.rules.traits().has_parts => return None,
            Decision::Reuse(reuse) => Some(reuse.object),
            Decision::Adopt(object) => Some(*object),
            Decision::Create(_) | Decision::Clear(_) => None,
            Decision::Refuse(_) => return None,
        };
        let resource = wanted.resource;
        let pending_writes = match wanted.rules.traits().has_members {
            true => self.writes_before(resource, &draft.changes),
            false => Vec::new(),
        };
        let fits = |(query, _): &&(Query, Preview)| {
            query.inputs == wanted.inputs && query.pending_writes == pending_writes
        };
        let (preview, queries) = (self.previews.get(&resource.logical_id).filter(fits), &mut draft.queries);
        // Unknown inputs may become known through another preview, so that one comes first.
        if preview.is_none() && (queries.is_empty() || !wanted.inputs.has_unknown()) {
            queries.push(Query {
                logical_id: resource.logical_id.clone(),
                type_name: resource.type_name.clone(),
                inputs: wanted.inputs.clone(),
                existing: existing.map(|object| object.subject(&self.name)),
                pending_writes,
                has_call: !matches!(decision, Decision::Reuse(reuse) if !reuse.call),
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
            replace: match self.pass.desired.whole.as_ref() == Some(&query.logical_id) {
                true => self.policy.replace.clone(),
                false => crate::model::paths_inside(&self.policy.replace, &query.logical_id),
            },
            sources: self.pass.desired.members.get(&query.logical_id),
            pending_writes: &query.pending_writes,
            has_call: query.has_call,
        }
    }

    pub fn learn_preview(&mut self, query: Query, answer: Result<Preview, Fault>) {
        let secrets = query.secrets();
        let mut preview = answer.unwrap_or_else(|mut fault| {
            secrets.mask_fault(&mut fault);
            let path = ["Resources", query.logical_id.as_str()];
            if !self.policy.api.fails_late {
                self.issues.push(PlanDiagnostic::error(&path, fault.message, fault.detail));
            }
            Preview { attributes: Value::Unknown, has_work: true, ..Preview::default() }
        });
        secrets.mark(&mut preview.attributes);
        mark_parts(&secrets, &mut preview.parts);
        self.previews.insert(query.logical_id.clone(), (query, preview));
    }

    /// Puts a preview into the resource's change.
    pub(super) fn add_parts(&self, change: &mut Change, preview: &Preview, rules: &dyn Rules) {
        let captured = self.pass.desired.captured.get(&change.logical_id);
        let is_captured =
            |path: &[String]| path.first().is_some_and(|top| captured.and_then(|map| map.get(top)).is_some());
        change.properties.retain(|property| !is_captured(&property.difference.path));
        change.grade = preview.parts.iter().map(|part| part.grade).fold(change.grade, Grade::max);
        change.notes.extend(preview.notes.iter().cloned());
        let mut parts = preview.parts.clone();
        mark_parts_at_risk(&mut parts, rules);
        change.parts.append(&mut parts);
    }
}

fn mark_parts(secrets: &Secrets, parts: &mut [Change]) {
    for part in parts {
        [&mut part.physical_id, &mut part.before, &mut part.after]
            .into_iter()
            .for_each(|it| secrets.mark(it));
        for property in &mut part.properties {
            secrets.mark(&mut property.difference.old);
            secrets.mark(&mut property.difference.new);
        }
        mark_parts(secrets, &mut part.parts);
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
