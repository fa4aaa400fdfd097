//! Everything that can be found wrong with a source with no stack and no account.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_core::companion::CompanionPlan;
use belay_core::converge::PlanDiagnostic;
use belay_core::model::DesiredState;
use belay_core::provider::Catalog;
use belay_core::verification::Verification;
use belay_core::{Map, Question, Value};
use belay_template::{Answers, Diagnostic, Pseudo, TransformCall, VERIFY};

use super::files::{is_local, read_local};
use super::input::{BoundSource, Source};
use super::package::package_offline;
use super::transforms::serverless;
use crate::context::Diagnostics;

/// An include may be followed by the translator, and that by another include.
const MOST_ROUNDS: usize = 4;

pub struct Checked {
    pub desired: Arc<DesiredState>,
    pub findings: Diagnostics,
}

/// What a check may use of this machine.
#[derive(Clone, Copy)]
pub(crate) struct LocalAccess {
    pub files: bool,
    pub translator: bool,
}

impl LocalAccess {
    const ALL: LocalAccess = LocalAccess { files: true, translator: true };
}

impl Source {
    /// With the parameters as they are given, and else their defaults. Those with neither are unknown.
    pub fn check(&self, catalog: Arc<dyn Catalog>) -> Checked {
        self.check_within(catalog, LocalAccess::ALL)
    }

    pub(crate) fn check_within(&self, catalog: Arc<dyn Catalog>, access: LocalAccess) -> Checked {
        self.check_assuming(catalog, access, &Map::new())
    }

    /// As [`Source::check`], but what is wrong only under a default is a warning, since it may yet be overridden.
    pub fn validate(&self, catalog: Arc<dyn Catalog>) -> Checked {
        self.validate_within(catalog, LocalAccess::ALL)
    }

    pub(crate) fn validate_within(&self, catalog: Arc<dyn Catalog>, access: LocalAccess) -> Checked {
        let mut checked = self.check_assuming(catalog.clone(), access, &Map::new());
        let parameters = self.outline().into_iter().flat_map(|outline| outline.parameters);
        let open: Map =
            parameters.filter(|it| it.default.is_some()).map(|it| (it.name, Value::Unknown)).collect();
        if open.is_empty() || !checked.findings.has_errors() {
            return checked;
        }
        let Checked { desired, findings } = self.check_assuming(catalog, access, &open);
        // With a loop or a transform that waits for a parameter, that check has seen too little to excuse anything.
        if desired.bound_template.resources.len() < checked.desired.bound_template.resources.len() {
            return checked;
        }
        let certain: BTreeSet<_> =
            findings.diagnostics.iter().filter(|it| it.is_error()).map(|it| it.span).collect();
        for diagnostic in
            checked.findings.diagnostics.iter_mut().filter(|it| it.is_error() && !certain.contains(&it.span))
        {
            let message = format!("with the parameters' defaults, {}", diagnostic.message);
            *diagnostic = Diagnostic { message, ..diagnostic.clone().into_warning() };
        }
        checked
    }

    fn check_assuming(&self, catalog: Arc<dyn Catalog>, access: LocalAccess, assumed: &Map) -> Checked {
        let mut answers = Answers::new();
        let mut bound = self.bind_with(Pseudo::default(), &answers, true, assumed);
        for _ in 0..MOST_ROUNDS {
            let answer = |question: &Question| match question {
                _ if answers.contains_key(question) => None,
                Question::Document(path) if access.files && is_local(path) => {
                    Some((question.clone(), read_local(&self.folder().join(path))))
                }
                Question::Transform(call) if access.translator && call.name == TransformCall::SERVERLESS => {
                    Some((question.clone(), serverless::expand_offline(call, self.folder())))
                }
                _ => None,
            };
            let more = Vec::from_iter(bound.questions.iter().filter_map(answer));
            if more.is_empty() {
                break;
            }
            answers.extend(more);
            bound = self.bind_with(Pseudo::default(), &answers, true, assumed);
        }
        let transforms = self.outline().map(|outline| outline.transforms).unwrap_or_default();
        if bound.is_partial && transforms.iter().any(|name| !name.starts_with("AWS::")) {
            let warning =
                Diagnostic::warning("a macro needs an account to run, so what it makes was not checked");
            bound.diagnostics.push(warning.with_hint("`belay plan` runs it"));
        }
        let findings = self.offline(&bound, catalog, access.files);
        Checked { desired: bound.desired, findings }
    }

    /// What binding found, and what planning can find without the cloud.
    pub(crate) fn offline(
        &self,
        bound: &BoundSource,
        catalog: Arc<dyn Catalog>,
        may_read_files: bool,
    ) -> Diagnostics {
        let mut desired = DesiredState::clone(&bound.desired);
        let mut issues = package_offline(&mut desired, may_read_files);
        let declared = Verification::default().add_declared(&desired.bound_template.verify, &desired.folder);
        issues.extend(
            declared.err().map(|problem| PlanDiagnostic::error(&["Metadata", VERIFY], problem, None)),
        );
        route(&mut desired, "", false, &*catalog);
        issues.extend(belay_core::plan::check(Arc::new(desired), &*catalog));
        self.findings(bound.diagnostics.clone(), issues)
    }
}

/// Chooses the resources that go in the companion of the stack.
pub(crate) fn route(desired: &mut DesiredState, stack: &str, has_signal_server: bool, catalog: &dyn Catalog) {
    desired.companion =
        CompanionPlan::of(stack, &mut desired.bound_template, has_signal_server, &|name, declaration| {
            catalog.companion(name)?.companion_need(declaration)
        });
}
