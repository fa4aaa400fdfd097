//! Which dynamic references a plan reads now, and which must wait until their resource's turn.

use std::sync::Arc;

use belay_template::{Question, Value};

use super::{Draft, Planner};
use crate::converge::{OUTPUTS, PlanDiagnostic, answer_key};
use crate::provider::Fault;

impl Planner<'_> {
    /// `changing` has the types of what the owner depends on and this plan changes.
    pub(super) fn ask(&self, owner: &str, questions: &[Question], changing: &[&str], draft: &mut Draft) {
        let may_be_written = |question: &Question| changing.iter().any(|name| question.is_written_by(name));
        if questions.is_empty() || questions.iter().any(may_be_written) {
            return;
        }
        match self.unanswered.get(owner) {
            None => draft.questions.push((owner.to_owned(), questions.to_vec())),
            // What it waits for may yet make the answer.
            Some(_) if !changing.is_empty() || self.policy.fails_late => {}
            Some(fault) => {
                let path = if owner == OUTPUTS { &["Outputs"][..] } else { &["Resources", owner][..] };
                draft.issues.push(PlanDiagnostic::error(path, &fault.message, fault.detail.clone()));
            }
        }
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
