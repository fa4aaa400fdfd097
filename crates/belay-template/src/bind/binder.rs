//! The state of one binding, and which faults count as errors where.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use super::sections::Sections;
use super::source::TemplateTree;
use crate::arguments::Arguments;
use crate::bound_template::Origin;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::expr::Expr;
use crate::function::EvalError;
use crate::gap::has_gap;
use crate::graph::Edge;
use crate::limits::Budget;
use crate::question::Question;
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;
use crate::syntax::Entries;
use crate::value::Value;

/// Whether the text being bound takes effect. Nesting can only move down this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reachability {
    Certain,
    /// In a resource or output whose condition is unknown.
    IfPresent,
    /// In a branch of an `Fn::If` whose condition is unknown.
    IfTaken,
    Never,
}

pub(crate) enum PathStep<'t> {
    Key(&'t str),
    Index(usize),
}

/// The state that one binder passes to the next.
#[derive(Default)]
pub(crate) struct BindState {
    pub report: DiagnosticList,
    pub(super) questions: BTreeSet<Question>,
    pub(super) uses_account: bool,
    pub(super) uses_region: bool,
    pub(super) uses_stack_id: bool,
    pub(super) budget: Budget,
}

impl BindState {
    pub fn new(report: DiagnosticList) -> BindState {
        BindState { report, ..BindState::default() }
    }

    /// Whether anything has been looked up since this was last asked.
    pub fn take_has_asked(&mut self) -> bool {
        !std::mem::take(&mut self.questions).is_empty()
    }
}

pub(crate) struct Binder<'t> {
    pub source: &'t TemplateTree<'t>,
    pub sections: Sections<'t>,
    pub arguments: &'t Arguments,
    /// The binder evaluates an expression for a transform, before the main binding.
    pub is_ahead: bool,
    pub is_partial: bool,
    pub questions: BTreeSet<Question>,
    /// Whether each map in which a name was not found has a gap, by the map's address.
    gaps: HashMap<*const Entries, bool>,
    pub report: DiagnosticList,
    pub uses_account: bool,
    pub uses_region: bool,
    pub uses_stack_id: bool,
    budget: Budget,

    // By position in their sections, filled in as each is bound.
    pub parameters: Vec<Value>,
    pub conditions: Vec<Option<bool>>,
    pub resources: Vec<Reachability>,

    // The current position in the template, and the references found there.
    pub section: &'static str,
    pub owner: &'t str,
    path: Vec<PathStep<'t>>,
    pub reach: Reachability,
    pub edges: Vec<Edge>,
    pub origins: Vec<Origin>,
}

impl<'t> Binder<'t> {
    pub fn new(
        source: &'t TemplateTree<'t>,
        sections: Sections<'t>,
        arguments: &'t Arguments,
        findings: BindState,
    ) -> Binder<'t> {
        let BindState { report, questions, uses_account, uses_region, uses_stack_id, budget } = findings;
        Binder {
            source,
            sections,
            arguments,
            is_ahead: false,
            is_partial: false,
            questions,
            gaps: HashMap::new(),
            report,
            uses_account,
            uses_region,
            uses_stack_id,
            budget,
            parameters: Vec::new(),
            conditions: Vec::new(),
            resources: Vec::new(),
            section: "",
            owner: "",
            path: Vec::new(),
            reach: Reachability::Certain,
            edges: Vec::new(),
            origins: Vec::new(),
        }
    }

    pub fn into_findings(self) -> BindState {
        let Binder { report, questions, uses_account, uses_region, uses_stack_id, budget, .. } = self;
        BindState { report, questions, uses_account, uses_region, uses_stack_id, budget }
    }

    /// Whether a transform may yet add keys to `map`, which is or is in `section`. A transform cannot
    /// wait for its own section, or it would wait for ever.
    pub fn may_grow(&mut self, section: &str, map: &'t Entries) -> bool {
        let is_own = self.is_ahead && self.section == section;
        self.source.is_open || (!is_own && *self.gaps.entry(map).or_insert_with(|| has_gap(map)))
    }

    /// Whether what is being bound here is a value of a resource or output, and not a function's argument.
    pub fn is_finished_value(&self) -> bool {
        let is_call = |step: &PathStep<'_>| matches!(step, PathStep::Key(key) if key.starts_with("Fn::") && *key != "Fn::If");
        matches!(self.section, "Resources" | "Outputs") && !self.is_ahead && !self.path.iter().any(is_call)
    }

    /// Whether what is being bound here is part of a JSON document, where a number is no text.
    pub fn is_in_json(&self) -> bool {
        let is_call = |step: &&PathStep<'_>| matches!(step, PathStep::Key(key) if key.starts_with("Fn::") && *key != "Fn::If");
        if let Some(call) = self.path.iter().rfind(is_call) {
            return matches!(call, PathStep::Key("Fn::ToJsonString"));
        }
        let steps = self.path.iter().map(ToString::to_string).filter(|step| step != "Fn::If");
        let type_name =
            self.sections.resources.get(self.owner).and_then(|it| it.as_map()?.get("Type")?.text());
        let properties = type_name.and_then(belay_schema::get).and_then(|schema| schema.property(&[""; 0]));
        match (Vec::from_iter(steps).split_first(), properties) {
            (Some((section, path)), Some(properties)) => {
                section == "Properties" && properties.leads_into_json(path)
            }
            _ => false,
        }
    }

    /// Starts on an entry of a section.
    pub fn enter(&mut self, section: &'static str, owner: &'t str, reach: Reachability) {
        (self.section, self.owner, self.reach) = (section, owner, reach);
        self.edges.clear();
        self.origins.clear();
    }

    pub fn under<T>(&mut self, step: PathStep<'t>, bind: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let result = bind(self);
        self.path.pop();
        result
    }

    pub fn reaching<T>(&mut self, reach: Reachability, bind: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.reach;
        self.reach = outer.max(reach);
        let result = bind(self);
        self.reach = outer;
        result
    }

    /// Such as "resource `Queue`".
    pub fn subject(&self) -> String {
        if self.is_ahead {
            return Quoted(self.owner).to_string();
        }
        format!("{} {}", self.section.trim_end_matches('s').to_lowercase(), Quoted(self.owner))
    }

    /// Reports a fault that does not depend on the arguments.
    pub fn fault(&mut self, error: Diagnostic) -> Expr {
        self.report.add(if self.reach == Reachability::Never { error.into_warning() } else { error });
        Expr::UNKNOWN
    }

    /// Reports a fault that these arguments cause, unless a condition may guard against it.
    pub fn failure(&mut self, error: Diagnostic) -> Expr {
        if self.reach == Reachability::Certain {
            self.report.add(error);
        }
        Expr::UNKNOWN
    }

    pub fn misused(&mut self, function: &'static str, usage: &str, span: Span) -> Expr {
        let error = Diagnostic::error(format!("`{function}` takes {usage}"));
        self.fault(error.of(Kind::BadArguments { function }).at(span))
    }

    pub fn null(&mut self, span: Span) -> Expr {
        let steps: String = self.path.iter().map(|step| format!("/{step}")).collect();
        let path = format!("/{}/{}{steps}", self.section, clip(self.owner));
        let error = Diagnostic::error(format!("{} is null, which templates do not allow", Quoted(&path)))
            .with_hint("give it a value, or remove it; an empty string is written \"\"");
        self.fault(error.of(Kind::NullValue { path }).at(span))
    }

    /// Runs a computation within the budget, and reports its failure.
    pub fn compute(&mut self, span: Span, work: impl FnOnce(&mut Budget) -> Result<Expr, EvalError>) -> Expr {
        if self.budget.is_overspent() {
            return Expr::UNKNOWN;
        }
        let cause = match work(&mut self.budget) {
            Ok(expr) => return expr,
            Err(cause) => cause,
        };
        let error = Diagnostic::error(cause.to_string()).at(span);
        let misuse = |function| Kind::BadArguments { function };
        match cause {
            EvalError::Arguments(function) => self.fault(error.of(misuse(function.name()))),
            EvalError::NotText(_) => self.fault(error),
            EvalError::Value(function, _) => self.failure(error.of(misuse(function.name()))),
            EvalError::Unresolved(_) => self.failure(error),
            EvalError::TooLarge => {
                self.report.add(error.of(Kind::LimitExceeded));
                Expr::UNKNOWN
            }
        }
    }

    /// Charges the budget for `bytes` about to be copied, and returns whether the copy may go ahead.
    pub fn charge_budget(&mut self, span: Span, bytes: impl FnOnce(&Self) -> usize) -> bool {
        if !self.budget.is_overspent() {
            let bytes = bytes(self);
            self.compute(span, |budget| Ok(budget.spend(bytes).map(|()| Expr::UNKNOWN)?));
        }
        !self.budget.is_overspent()
    }
}

impl fmt::Display for PathStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PathStep::Key(key) => f.write_str(clip(key)),
            PathStep::Index(index) => write!(f, "{index}"),
        }
    }
}
