//! Chooses, for each call, between a type's direct handler and Cloud Control.
//!
//! The choice follows from the inputs and the checkpoint, so a call that is settled goes the way it went before. Both ways
//! give a resource the same physical id and ownership tags, and the handler's rules name it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::change::Grade;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, NameSeed, Observed, Outcome, Ownership, Problem, Provider,
    Rules, Subject, TypeTraits, UpdateLimit,
};
use belay_core::{Map, Value};
use belay_schema::Schema;

use super::provider::CloudControl;
use super::quirks::{self, DELETED_BY_HANDLER};
use super::requests::has_begun;
use super::resource_type::{keys, same};
use crate::base::is_unhonoured;

pub struct Routed {
    pub direct: Arc<dyn Provider>,
    pub generic: CloudControl,
}

impl Routed {
    fn is_direct<'a>(&self, inputs: impl IntoIterator<Item = &'a Value>) -> bool {
        // What the handler reads back can go beyond the schema, as the hash of a function's code does.
        let is_property = |problem: &Problem| {
            problem.path.first().is_some_and(|name| self.schema().property(&[name]).is_some())
        };
        let needs_more = |problem: &Problem| is_unhonoured(problem) && is_property(problem);
        !inputs.into_iter().any(|inputs| self.direct.check(inputs).iter().any(needs_more))
    }

    fn for_inputs<'a>(&self, inputs: impl IntoIterator<Item = &'a Value>) -> &dyn Provider {
        if self.is_direct(inputs) { &*self.direct } else { &self.generic }
    }

    /// The handler can neither set nor remove a property that it does not know, but it can leave one alone. That
    /// is better than Cloud Control's update, which would send a function's code again.
    fn updates_directly(&self, all: &[&Value]) -> bool {
        let is_constant = |name: &str| all.iter().all(|inputs| same(inputs.get(name), all[0].get(name)));
        let only_retags =
            keys(all.iter().copied()).into_iter().all(|name| name == "Tags" || is_constant(name));
        let problems = all.iter().flat_map(|inputs| self.direct.check(inputs));
        // The handler would write an object whole, without the member that it does not know.
        let is_left_alone =
            |problem: Problem| only_retags || matches!(&problem.path[..], [name] if is_constant(name));
        self.is_direct(all.iter().copied()) || problems.filter(is_unhonoured).all(is_left_alone)
    }

    fn for_call(&self, call: &Journaled, cx: &dyn Context) -> &dyn Provider {
        let inputs = &call.subject.inputs;
        let is_direct = match &call.action {
            _ if has_begun(&cx.checkpoint()) => false,
            Action::Update { .. } if call.approval.only_marks => true,
            Action::Update { to, also, repair } => {
                let all = Vec::from_iter([inputs, to].into_iter().chain(also));
                if *repair { self.is_direct(all) } else { self.updates_directly(&all) }
            }
            Action::Delete if quirks::among(DELETED_BY_HANDLER, &self.traits().type_name) => true,
            _ => self.is_direct([inputs]),
        };
        if is_direct { &*self.direct } else { &self.generic }
    }

    /// The handler can find a resource by its name even where Cloud Control needs an ARN.
    async fn require_free_name(&self, subject: &Subject, cx: &dyn Context) -> Result<(), Fault> {
        match self.direct.inspect(&Subject { observed: None, ..subject.clone() }, cx).await? {
            Some(found) if found.ownership != Ownership::Ours => {
                Err(Fault::not_ours(&found.observed.physical_id.to_string(), &found.ownership))
            }
            _ => Ok(()),
        }
    }
}

impl Rules for Routed {
    fn traits(&self) -> &TypeTraits {
        self.direct.traits()
    }

    fn schema(&self) -> &Schema {
        self.direct.schema()
    }

    fn attributes(&self) -> Vec<&str> {
        self.direct.attributes()
    }

    fn normalize(&self, inputs: Value, folder: &Path) -> Value {
        self.direct.normalize(inputs, folder)
    }

    fn with_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        self.direct.with_tags(inputs, tags)
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let problems = self.direct.check(inputs);
        if problems.iter().any(is_unhonoured) { self.generic.check(inputs) } else { problems }
    }

    fn generate_name(&self, seed: NameSeed<'_>, inputs: &Value) -> String {
        self.direct.generate_name(seed, inputs)
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        self.direct.identity(inputs)
    }

    fn import_id(&self, inputs: &Value) -> Option<String> {
        self.direct.import_id(inputs)
    }

    fn own_part(&self, inputs: &Value, found: Value) -> Value {
        self.direct.own_part(inputs, found)
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        let mut properties = self.direct.replacing(old, new);
        if !self.is_direct([old, new]) {
            properties.extend(self.generic.replacing(old, new));
        }
        properties
    }

    fn irreversible(&self, inputs: &Value) -> Option<String> {
        self.direct.irreversible(inputs)
    }

    fn one_way_update(&self, old: &Value, new: &Value) -> Option<(Grade, String)> {
        self.direct.one_way_update(old, new)
    }

    fn update_limit(&self, old: &Value, new: &Value) -> Option<UpdateLimit> {
        if self.updates_directly(&[old, new]) { None } else { self.generic.update_limit(old, new) }
    }

    fn changes_permissions(&self, observed: &Observed) -> bool {
        self.direct.changes_permissions(observed)
    }

    fn deletion_protection(&self, inputs: &Value) -> Option<String> {
        self.direct.deletion_protection(inputs)
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        self.direct.foresee(inputs, before, attribute)
    }
}

#[async_trait]
impl Provider for Routed {
    async fn inspect(&self, subject: &Subject, cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let provider =
            if subject.observed.is_none() { &*self.direct } else { self.for_inputs([&subject.inputs]) };
        provider.inspect(subject, cx).await
    }

    async fn is_empty(&self, subject: &Subject, cx: &dyn Context) -> Result<Option<bool>, Fault> {
        self.direct.is_empty(subject, cx).await
    }

    async fn displaced(&self, subject: &Subject, to: &Value, cx: &dyn Context) -> Result<Map, Fault> {
        let provider: &dyn Provider =
            if self.updates_directly(&[&subject.inputs, to]) { &*self.direct } else { &self.generic };
        provider.displaced(subject, to, cx).await
    }

    async fn unmanaged(&self, subject: &Subject, cx: &dyn Context) -> Result<Vec<String>, Fault> {
        self.direct.unmanaged(subject, cx).await
    }

    async fn check_offered(&self, inputs: &Value) -> Result<(), Fault> {
        if self.is_direct([inputs]) { Ok(()) } else { self.generic.require_endpoint().await }
    }

    async fn screen(&self, subjects: &[&Subject], cx: &dyn Context) -> Vec<bool> {
        self.direct.screen(subjects, cx).await
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        let subject = &call.subject;
        let is_fresh = call.action == Action::Create && cx.checkpoint().is_null();
        if is_fresh
            && !subject.named_by_belay
            && !self.is_direct([&subject.inputs])
            && let Err(fault) = self.require_free_name(subject, cx).await
        {
            return Outcome::Refused(fault);
        }
        self.for_call(call, cx).perform(call, cx).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.for_call(call, cx).settle(call, cx).await
    }
}
