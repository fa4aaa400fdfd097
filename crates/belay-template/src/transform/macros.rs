//! Macros and `AWS::Serverless`, which run outside. Each call is a lookup, so a review and a revision keep its
//! answer.

use std::sync::Arc;

use serde_json::Value as Json;

use super::budget::ExpansionBudget;
use super::calls::MacroCall;
use super::expander::{Expander, TreePosition};
use super::graft::Grafter;
use super::include::depth;
use super::processed::for_macro;
use crate::bind::Reachability;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::gap::{TRANSFORM, is_gap};
use crate::limits::MAX_DEPTH;
use crate::question::{Question, TransformCall};
use crate::quoted::Quoted;
use crate::syntax::{self, Data, Entries, Node};
use crate::value::{MASK, Value};

const SERVERLESS_TYPES: &str = "AWS::Serverless::";

impl Expander<'_, '_> {
    /// Has a macro rewrite the whole template. Says whether that is done.
    pub(super) fn whole_template(&mut self, call: &MacroCall<'_>) -> bool {
        let root = Arc::clone(&self.source.root);
        let template = Node { span: call.entry.key_span, data: Data::Map(root.clone()) };
        if call.name == TransformCall::SERVERLESS && !uses_serverless(&root) {
            let sections = root.all().iter().filter(|section| &*section.key != "Globals");
            self.source.root = Arc::new(Entries::new(sections.cloned().collect()));
            return true;
        }
        let place =
            TreePosition { section: "Transform", depth: 1, reach: Reachability::Certain, is_included: false };
        let Some(answer) = (!self.source.is_open).then(|| self.invoke(call, &template, place)).flatten()
        else {
            return false;
        };
        let Some(sections) = answer.as_map() else {
            let message = format!("{} did not answer with a template", Quoted(call.name));
            let reason = "Template format error: unsupported structure.".to_owned();
            self.fault(Diagnostic::error(message).of(Kind::TransformFailed { reason }), call.entry.place());
            return false;
        };
        // The parameters have their values by now, so they stay as they were declared.
        let others =
            sections.all().iter().filter(|section| !matches!(&*section.key, "Parameters" | "Transform"));
        self.source.root =
            Arc::new(Entries::new(root.entry("Parameters").into_iter().chain(others).cloned().collect()));
        true
    }

    /// What a macro makes of the map that holds its `Fn::Transform`.
    pub(super) fn snippet(
        &mut self,
        call: &MacroCall<'_>,
        fragment: &Node,
        place: TreePosition,
    ) -> Option<Node> {
        if self.is_in_answer || place.section == "Parameters" {
            let outer = if self.is_in_answer { "a macro's answer" } else { "`Parameters`" };
            let error =
                Diagnostic::error(format!("the macro {} cannot be called in {outer}", Quoted(call.name)));
            self.fault(error.with_hint("write that part out"), call.entry.key_span);
            return None;
        }
        // The resource is left out whatever the macro would make of it.
        if place.reach == Reachability::Never {
            return Some(fragment.clone());
        }
        let answer = self.invoke(call, fragment, place)?;
        let was_in_answer = std::mem::replace(&mut self.is_in_answer, true);
        let expanded = self.node(&answer, place);
        self.is_in_answer = was_in_answer;
        Some(expanded)
    }

    fn invoke(&mut self, call: &MacroCall<'_>, fragment: &Node, place: TreePosition) -> Option<Node> {
        let (span, params) = (call.entry.key_span, self.params(call, place)?);
        let parameters =
            Vec::from_iter(self.scope.parameters().map(|(name, value)| (name.to_owned(), value.clone())));
        let known: Value = parameters.iter().filter(|(_, value)| !value.has_unknown()).cloned().collect();
        // The translator leaves a reference that it cannot resolve. A macro may do anything with a missing value.
        let may_run =
            call.name == TransformCall::SERVERLESS || parameters.iter().all(|(_, it)| !it.has_unknown());
        if waits(fragment, self.source.has_extensions || !self.defers_loops) || !may_run {
            return None;
        }
        let question = Question::Transform(Box::new(TransformCall {
            name: call.name.to_owned(),
            fragment: for_macro(fragment, &mut self.scope, self.source.has_extensions),
            params: params.expose().to_string(),
            parameter_values: known.expose().to_string(),
        }));
        let answer = self.scope.bind(place.section, call.entry, place.reach, self.findings, |binder| {
            binder.answer(&question, span)
        });
        let text = match answer {
            Ok(answer) => answer.expose_text()?.into_owned(),
            Err(reason) => {
                let secrets = known.expose_secrets().into_iter().filter(|secret| !secret.is_empty());
                self.report_failure(
                    call,
                    secrets.fold(reason, |reason, secret| reason.replace(&secret, MASK)),
                );
                return None;
            }
        };
        // Inside a map, a lone string is read as JSON too.
        let read = syntax::read(&format!("{{\"fragment\":{text}}}")).map(|(root, _)| root);
        let answer = read.ok().and_then(|root| root.as_map()?.get("fragment").cloned());
        let Some(answer) = answer.filter(|answer| place.depth - 1 + depth(answer) <= MAX_DEPTH) else {
            let message = format!("the answer of {} is too large, or nested too deep", Quoted(call.name));
            self.fault(Diagnostic::over_limit(message), span);
            return None;
        };
        if self.budget.spend(text.len()).is_none() {
            self.fault(ExpansionBudget::exceeded(), span);
            return None;
        }
        Some(Grafter::new(fragment, &parameters).graft(&answer, Some(fragment), span))
    }

    /// `None` while they are not known.
    fn params(&mut self, call: &MacroCall<'_>, place: TreePosition) -> Option<Value> {
        let Some(params) = call.params else { return Some(Json::Object(Default::default()).into()) };
        let bound = self
            .scope
            .bind(place.section, call.entry, place.reach, self.findings, |binder| binder.expression(params));
        Some(bound?.known()).filter(|params| !params.has_unknown())
    }

    /// The translator gives one line for each fault, after a heading. Most name a resource.
    fn report_failure(&mut self, call: &MacroCall<'_>, reason: String) {
        let kind = Kind::TransformFailed { reason: reason.replace('\n', " ") };
        let is_list = call.name == TransformCall::SERVERLESS && reason.contains('\n');
        let causes = if is_list { Vec::from_iter(reason.lines().skip(1)) } else { vec![reason.as_str()] };
        for cause in causes {
            let span = place_of(cause, &self.source.root).unwrap_or(call.entry.place());
            self.fault(Diagnostic::error(cause).of(kind.clone()), span);
        }
    }
}

fn uses_serverless(root: &Entries) -> bool {
    let resources = root.get("Resources").and_then(Node::as_map).unwrap_or(Entries::EMPTY);
    let mut resources = resources.all().iter().filter_map(|entry| entry.value.as_map());
    resources.any(|keys| {
        keys.get("Connectors").is_some()
            || keys
                .get("Type")
                .and_then(Node::source_text)
                .is_some_and(|name| name.starts_with(SERVERLESS_TYPES))
    })
}

/// Whether the fragment still has a gap that must be filled before a macro sees it.
fn waits(node: &Node, counts_loops: bool) -> bool {
    match &node.data {
        Data::List(items) => items.iter().any(|item| waits(item, counts_loops)),
        Data::Map(map) => map.all().iter().any(|entry| {
            &*entry.key == TRANSFORM
                || (counts_loops && is_gap(&entry.key))
                || waits(&entry.value, counts_loops)
        }),
        _ => false,
    }
}

/// The resource that a message names as `id [Name]`, and in it the deepest key that the message mentions.
fn place_of(cause: &str, root: &Entries) -> Option<Span> {
    let named = cause.split_once("id [").and_then(|(_, rest)| rest.split_once(']'));
    let Some((logical_id, rest)) = named else {
        return root.entry("Globals").filter(|_| cause.contains("Globals")).map(|entry| entry.key_span);
    };
    let resource = root.get("Resources")?.as_map()?.origin_of(logical_id)?;
    let words = Vec::from_iter(rest.split(|letter: char| !letter.is_ascii_alphanumeric()));
    let mentioned = |node: &Node| {
        let own = node.as_map()?;
        words.iter().find_map(|word| own.entry(word)).map(|entry| entry.key_span)
    };
    let properties = resource.value.as_map().and_then(|keys| keys.get("Properties"));
    let events = properties.and_then(|properties| properties.as_map()?.get("Events"));
    Some(events.and_then(mentioned).or(properties.and_then(mentioned)).unwrap_or(resource.key_span))
}
