//! What a name refers to: a parameter, a resource or a condition.

use super::binder::{Binder, Reachability};
use crate::arguments::Pseudo;
use crate::bound_template::Origin;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::expr::Expr;
use crate::gap::has_gap;
use crate::graph::Edge;
use crate::quoted::{Quoted, clip};
use crate::syntax::{Entries, Node};

impl Binder<'_> {
    /// `None` is `AWS::NoValue`.
    pub fn reference(&mut self, name: &str, span: Span) -> Option<Expr> {
        if name == "AWS::NoValue" {
            return None;
        }
        let is_reached = self.reach != Reachability::Never;
        if let Some(value) = self.arguments.pseudo.get(name) {
            self.uses_account |= is_reached && name == "AWS::AccountId";
            self.uses_stack_id |= is_reached && name == "AWS::StackId";
            self.uses_region |=
                is_reached && matches!(name, "AWS::Region" | "AWS::Partition" | "AWS::URLSuffix");
            return Some(Expr::Value(value));
        }
        if let Some(position) = self.sections.parameters.position(name) {
            if !self.charge_budget(span, |binder| binder.parameters[position].weight()) {
                return Some(Expr::UNKNOWN);
            }
            self.note(Origin::Parameter(name.to_owned()));
            return Some(Expr::Value(self.parameters[position].clone()));
        }
        if !self.depend_on(name, span, true) {
            return Some(Expr::UNKNOWN);
        }
        self.note(Origin::Ref(name.to_owned()));
        Some(Expr::Ref(name.to_owned()))
    }

    /// `attribute` is `None` if it is not known.
    pub fn attribute(&mut self, resource: &str, attribute: Option<&str>, span: Span) -> Expr {
        if self.sections.resources.position(resource).is_none() && !self.may_be_declared_later(resource) {
            let error =
                self.undeclared(resource, false).of(Kind::UndeclaredResource { name: clip(resource).into() });
            return self.fault(error.at(span));
        }
        let (true, Some(attribute)) = (self.depend_on(resource, span, false), attribute) else {
            return Expr::UNKNOWN;
        };
        self.note(Origin::Attribute(resource.to_owned(), attribute.to_owned()));
        Expr::GetAtt(resource.to_owned(), attribute.to_owned())
    }

    fn note(&mut self, origin: Origin) {
        if self.reach != Reachability::Never {
            self.origins.push(origin);
        }
    }

    /// Adds the edge for an item of `DependsOn`.
    pub fn wait_for(&mut self, name: &str, span: Span) {
        match self.sections.resources.position(name) {
            Some(to)
                if self.resources[to] == Reachability::IfPresent && self.reach != Reachability::Never =>
            {
                self.edges.push(Edge { to, span, tentative: true });
            }
            _ => {
                self.depend_on(name, span, false);
            }
        }
    }

    /// Adds an edge, or else reports why there can be none.
    fn depend_on(&mut self, name: &str, span: Span, may_be_parameter: bool) -> bool {
        let Some(to) = self.sections.resources.position(name) else {
            if !self.may_be_declared_later(name) {
                let error = self.undeclared(name, may_be_parameter);
                self.fault(error.at(span));
            }
            return false;
        };
        if self.precedes_resources() {
            let message = format!("{} refers to the resource {}", self.subject(), Quoted(name));
            let hint = "this is decided before any resource exists, so use a parameter";
            let kind = Kind::UndeclaredName { section: self.section, name: clip(name).into() };
            self.fault(Diagnostic::error(message).of(kind).at(span).with_hint(hint));
            return false;
        }
        if self.resources[to] == Reachability::Never {
            self.failure(self.switched_off(to, span));
            return false;
        }
        if self.sections.resources.all()[to].value.as_map().is_some_and(lacks_type_for_now) {
            return false;
        }
        if self.reach != Reachability::Never {
            self.edges.push(Edge { to, span, tentative: self.reach == Reachability::IfTaken });
        }
        true
    }

    fn precedes_resources(&self) -> bool {
        self.is_ahead || matches!(self.section, "Conditions" | "Rules")
    }

    /// Whether a transform may yet declare a resource of this name.
    pub fn may_be_declared_later(&mut self, name: &str) -> bool {
        !self.precedes_resources()
            && self.sections.parameters.get(name).is_none()
            && self.may_grow("Resources", self.sections.resources)
    }

    pub fn undeclared(&mut self, name: &str, may_be_parameter: bool) -> Diagnostic {
        let (resources, parameters) = (self.sections.resources, self.sections.parameters);
        let is_parameter = parameters.get(name).is_some();
        let what = if is_parameter { "is a parameter, not a resource" } else { "is not declared" };
        let others = Pseudo::NAMES.into_iter().chain(parameters.keys()).take_while(|_| may_be_parameter);
        let owner = self.owner;
        let nearest =
            self.report.speller.nearest(name, others.chain(resources.keys()).filter(|&key| key != owner));
        Diagnostic::error(format!("{} refers to {}, which {what}", self.subject(), Quoted(name)))
            .of(Kind::UndeclaredName { section: self.section, name: clip(name).into() })
            .suggesting(nearest)
    }

    fn switched_off(&self, position: usize, span: Span) -> Diagnostic {
        let target = &self.sections.resources.all()[position];
        let message = format!("{} refers to {}, which is switched off", self.subject(), Quoted(&target.key));
        let error = Diagnostic::error(message)
            .of(Kind::SwitchedOff { section: self.section, resource: clip(&target.key).into() })
            .at(span)
            .with_hint("give both the same `Condition`, or put the reference inside an `Fn::If`");
        match target.value.as_map().and_then(|keys| keys.get("Condition")) {
            Some(condition) => error.and(condition.span, "this condition is false"),
            None => error,
        }
    }

    /// The value of the condition that `name` names: `None` if it is unknown or faulty.
    pub fn condition(&mut self, name: &Node, kind: fn(String) -> Kind) -> Option<bool> {
        let declared = self.sections.conditions;
        let Some(text) = name.source_text() else {
            let error = Diagnostic::error("expected the name of a condition").at(name.span);
            self.fault(error.with_hint("declare it under `Conditions`, and write just its name here"));
            return None;
        };
        let Some(position) = declared.position(text) else {
            if self.may_grow("Conditions", declared) {
                return None;
            }
            let message =
                format!("{} uses the condition {}, which is not declared", self.subject(), Quoted(text));
            let nearest = self.report.speller.nearest(text, declared.keys());
            self.fault(
                Diagnostic::error(message).of(kind(clip(text).into())).at(name.span).suggesting(nearest),
            );
            return None;
        };
        self.conditions[position]
    }

    /// Whether the resource or output with these keys is switched on.
    pub fn presence(&mut self, keys: &Entries) -> Reachability {
        let unknown = |condition| Kind::UnknownCondition { condition };
        match keys.get("Condition").map_or(Some(true), |name| self.condition(name, unknown)) {
            Some(true) => Reachability::Certain,
            Some(false) => Reachability::Never,
            None => Reachability::IfPresent,
        }
    }
}

/// Whether a resource with these keys waits for a transform to give its type.
pub(super) fn lacks_type_for_now(keys: &Entries) -> bool {
    keys.get("Type").is_none() && has_gap(keys)
}
