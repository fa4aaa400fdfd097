//! Which dynamic references a plan reads now, and which must wait until their resource's turn.

use std::collections::HashSet;
use std::sync::Arc;

use belay_template::{Question, Resource, Value};

use super::{Draft, Planner};
use crate::change::{Change, ChangeKind};
use crate::converge::{OUTPUTS, PlanDiagnostic};
use crate::provider::{Fault, PendingWrite};
use crate::review::answer_key;

impl Planner<'_> {
    /// `changing` has the types of the owner's dependencies that this plan changes.
    pub(super) fn ask(&self, owner: &str, questions: &[Question], changing: &[&str], draft: &mut Draft) {
        let may_be_written = |question: &Question| {
            changing.iter().any(|name| question.is_written_by(name))
                || self.pending_writes.iter().any(|write| write.affects(question))
        };
        if questions.is_empty() || questions.iter().any(may_be_written) {
            return;
        }
        match self.unanswered.get(owner) {
            None => draft.questions.push((owner.to_owned(), questions.to_vec())),
            // A dependency may yet create the value that the reference names.
            Some(_) if !changing.is_empty() || self.policy.api.fails_late => {}
            Some(fault) => {
                let path = if owner == OUTPUTS { &["Outputs"][..] } else { &["Resources", owner][..] };
                draft.issues.push(PlanDiagnostic::error(path, &fault.message, fault.detail.clone()));
            }
        }
    }

    /// What the deployment writes before the turn of `resource`, going by the `changes` planned so far.
    pub(super) fn writes_before(&self, resource: &Resource, changes: &[Change]) -> Vec<PendingWrite> {
        let (mut earlier, mut open) = (HashSet::new(), Vec::from_iter(&resource.depends_on));
        while let Some(name) = open.pop() {
            if earlier.insert(name) {
                open.extend(self.pass.resource(name).into_iter().flat_map(|resource| &resource.depends_on));
            }
        }
        let mut writes = self.pending_writes.clone();
        let mut open: Vec<_> = changes.iter().filter(|change| earlier.contains(&change.logical_id)).collect();
        while let Some(change) = open.pop() {
            open.extend(&change.parts);
            writes.extend(pending_write(change));
        }
        writes
    }

    pub fn learn_answers(&mut self, owner: String, answers: Result<Vec<(Question, Value)>, Fault>) {
        match answers {
            Ok(answers) => {
                let answers = answers.into_iter().map(|(question, value)| (answer_key(&question), value));
                Arc::make_mut(&mut self.pass.desired).resolved.entry(owner).or_default().extend(answers);
            }
            Err(fault) => drop(self.unanswered.insert(owner, fault)),
        }
    }
}

fn pending_write(change: &Change) -> Option<PendingWrite> {
    // Deletes come after the commit, and so after every read.
    let writes = !matches!(change.kind, ChangeKind::Record | ChangeKind::Delete | ChangeKind::Retain);
    if !writes || !Question::may_be_written_by(&change.type_name) {
        return None;
    }
    let renamed = change.properties.iter().find(|property| property.difference.path == ["Name"]);
    let name = match renamed.map_or(&change.physical_id, |property| &property.difference.new) {
        // Nothing can ask for a name that is yet to be generated.
        Value::Null => Some(String::new()),
        name => name.expose_text().map(String::from),
    };
    Some(PendingWrite { type_name: change.type_name.clone(), name })
}
