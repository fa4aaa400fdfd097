//! Resources that come from another stack of the app, and stacks that join an app.
//!
//! Both are taken in as an import is: a rollback lets them go again, and never deletes them.

use std::collections::HashSet;

use super::Planner;
use crate::change::{Change, ChangeKind};
use crate::companion;
use crate::converge::PlanDiagnostic;
use crate::ids::ObjectId;
use crate::model::{Adoption, Lifecycle, MovedFrom, Namespace, Object, Spec};

impl Planner<'_> {
    /// Takes in a stack that has been on its own. `object` stands for it.
    pub fn join(&mut self, object: Object) {
        let spec = object.spec.clone();
        let adoption = Adoption {
            spec,
            lifecycle: Lifecycle::Gone,
            orphan: None,
            touched: false,
            former: None,
            moved_from: None,
        };
        let mut object = Object { adoption: Some(Box::new(adoption)), changed: self.now, ..object };
        object.distrust(None);
        self.note_object(object);
    }

    /// Plans to move `original`, a resource of the stack `from`, to this logical id.
    pub fn receive(&mut self, logical_id: &str, from: &str, original: Object) {
        // An earlier attempt, whose failure was kept, has it already.
        if self.objects.iter().any(|own| own.moved_from().is_some_and(|moved| moved.object == original.id)) {
            return;
        }
        match self.received(logical_id, from, &original) {
            Ok(object) => self.note_object(object),
            Err(problem) => {
                let message = format!(
                    "cannot move `{}` of `{from}` to `{logical_id}`: {problem}",
                    original.logical_id()
                );
                self.issues.push(PlanDiagnostic::error(&["Resources", logical_id], message, None));
            }
        }
    }

    fn received(&self, logical_id: &str, from: &str, original: &Object) -> Result<Object, String> {
        let resource = self.pass.resource(logical_id).ok_or(format!("the template has no `{logical_id}`"))?;
        let rules =
            self.catalog.provider(&original.type_name).filter(|_| resource.type_name == original.type_name);
        let rules = rules.ok_or(format!("it is a {}", original.type_name))?;
        let is_reachable = match (&original.namespace, &self.site.place) {
            (Namespace::Region(home), place) => Some(home) == place.as_ref(),
            (Namespace::Account(home), place) => {
                place.as_ref().is_some_and(|place| place.account == home.account)
            }
            _ => true,
        };
        let problem = match () {
            () if self.objects.bound(logical_id).is_some() => {
                "the stack has a resource of that logical id already"
            }
            () if !is_reachable => "the two stacks are not in the same account and region",
            () if rules.traits().has_parts => {
                "a module, a nested stack or a stack set moves only within its stack"
            }
            () if companion::holds(&original.spec.inputs)
                || self.pass.desired.companion.resources.contains_key(logical_id) =>
            {
                "it lives in a companion stack"
            }
            () if !original.is_whole()
                || original.is_unsettled()
                || original.is_unfinished()
                || original.superseded =>
            {
                "its last change was not finished"
            }
            () => "",
        };
        if !problem.is_empty() {
            return Err(problem.to_owned());
        }
        let (marks, is_tagged) =
            (original.subject(from).marks, rules.traits().is_readable && rules.traits().scope.is_aws());
        let spec = Spec { edges: Vec::new(), ..original.spec.clone() };
        let namespace = match (&original.namespace, self.site.place.clone()) {
            (Namespace::Account(_), Some(place)) => Namespace::Account(place),
            (namespace, _) => namespace.clone(),
        };
        let id = ObjectId::new(format!("{}-moved-{logical_id}", self.id));
        let mut object = Object {
            // What cannot be given new ownership tags goes on under its old ones.
            marked_as: (!is_tagged).then(|| marks.object.clone()),
            marked_by: (!is_tagged).then(|| marks.stack.clone()),
            aliases: original.aliases.clone(),
            host: original.host.clone(),
            generated_name: original.generated_name.clone(),
            observed: original.observed.clone(),
            claim: original.claim.clone(),
            condition: original.condition.clone(),
            adoption: Some(Box::new(Adoption {
                spec: spec.clone(),
                lifecycle: Lifecycle::Gone,
                orphan: None,
                touched: false,
                former: is_tagged.then_some((marks.stack, marks.object)),
                moved_from: Some(MovedFrom { stack: from.to_owned(), object: original.id.clone() }),
            })),
            status: original.status,
            changed: self.now,
            ..Object::new(
                id,
                original.type_name.clone(),
                namespace,
                Spec { logical_id: logical_id.to_owned(), ..spec },
            )
        };
        if is_tagged {
            object.distrust(None);
        }
        Ok(object)
    }

    /// The stack that a resource leaves forgets it, so the other must keep that very resource. `covered` has the
    /// objects that this stack's own resources account for.
    pub(super) fn check_arrivals(
        &self,
        changes: &[Change],
        covered: &HashSet<&ObjectId>,
    ) -> Vec<PlanDiagnostic> {
        let replaced: HashSet<_> = (changes.iter())
            .filter(|change| {
                matches!(change.kind, ChangeKind::Replace | ChangeKind::MayReplace | ChangeKind::Create)
            })
            .map(|change| change.logical_id.as_str())
            .collect();
        let issue = |object: &Object| {
            let logical_id = object.logical_id();
            let (message, hint) = match self.pass.departures.get(logical_id) {
                Some(to) if object.is_in_use() && covered.contains(&object.id) => (
                    format!("cannot move `{logical_id}` to `{to}`: a resource of this stack needs its name"),
                    "give that resource another name",
                ),
                _ if object.moved_from().is_some() && replaced.contains(logical_id) => (
                    format!("cannot move `{logical_id}` here: its new properties may replace it"),
                    "keep the properties that cannot be changed in place, or do not move it",
                ),
                _ => return None,
            };
            Some(PlanDiagnostic::error(&["Resources", logical_id], message, Some(hint.to_owned())))
        };
        self.objects.iter().filter_map(issue).collect()
    }
}
