//! The state of one binding, and how much a fault weighs where it is found.

use std::fmt;

use super::sections::Sections;
use crate::arguments::Pseudo;
use crate::blueprint::Origin;
use crate::diagnostic::{Diagnostic, Kind, Quoted, Span, clip};
use crate::expr::Expr;
use crate::function::{EvalError, refuse_dynamic_references};
use crate::graph::Edge;
use crate::limits::Budget;
use crate::report::Report;
use crate::value::Value;

/// Whether the text being bound takes effect. Nesting can only move down this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Certain,
    /// In a resource or output whose condition is unknown.
    IfPresent,
    /// In a branch of an `Fn::If` whose condition is unknown.
    IfTaken,
    Never,
}

pub(super) enum Step<'t> {
    Key(&'t str),
    Index(usize),
}

pub(super) struct Binder<'t> {
    pub text: &'t str,
    pub sections: Sections<'t>,
    pub pseudo: &'t Pseudo,
    pub report: Report,
    pub uses_account: bool,
    pub uses_region: bool,
    pub uses_stack_id: bool,
    budget: Budget,

    // By position in their sections, filled in as each is bound.
    pub parameters: Vec<Value>,
    pub conditions: Vec<Option<bool>>,
    pub resources: Vec<Reach>,

    // Where binding is, and what it has met there.
    pub section: &'static str,
    pub owner: &'t str,
    path: Vec<Step<'t>>,
    pub reach: Reach,
    pub edges: Vec<Edge>,
    pub origins: Vec<Origin>,
}

impl<'t> Binder<'t> {
    pub fn new(text: &'t str, sections: Sections<'t>, pseudo: &'t Pseudo, report: Report) -> Binder<'t> {
        Binder {
            text,
            sections,
            pseudo,
            report,
            uses_account: false,
            uses_region: false,
            uses_stack_id: false,
            budget: Budget::new(),
            parameters: Vec::new(),
            conditions: Vec::new(),
            resources: Vec::new(),
            section: "",
            owner: "",
            path: Vec::new(),
            reach: Reach::Certain,
            edges: Vec::new(),
            origins: Vec::new(),
        }
    }

    /// Starts on an entry of a section.
    pub fn enter(&mut self, section: &'static str, owner: &'t str, reach: Reach) {
        (self.section, self.owner, self.reach) = (section, owner, reach);
        self.edges.clear();
        self.origins.clear();
    }

    pub fn under<T>(&mut self, step: Step<'t>, bind: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let result = bind(self);
        self.path.pop();
        result
    }

    pub fn reaching<T>(&mut self, reach: Reach, bind: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.reach;
        self.reach = outer.max(reach);
        let result = bind(self);
        self.reach = outer;
        result
    }

    /// Such as "resource `Queue`".
    pub fn subject(&self) -> String {
        format!("{} {}", self.section.trim_end_matches('s').to_lowercase(), Quoted(self.owner))
    }

    /// Reports what is wrong whatever the arguments are.
    pub fn fault(&mut self, error: Diagnostic) -> Expr {
        self.report.add(if self.reach == Reach::Never { error.into_warning() } else { error });
        Expr::UNKNOWN
    }

    /// Reports what is wrong with these arguments. A condition may be there to guard against it.
    pub fn failure(&mut self, error: Diagnostic) -> Expr {
        if self.reach == Reach::Certain {
            self.report.add(error);
        }
        Expr::UNKNOWN
    }

    /// Reports a feature that belay lacks, which matters only where it is reached.
    pub fn unsupported(&mut self, error: Diagnostic) -> Expr {
        match self.reach {
            Reach::Certain => self.report.add(error),
            Reach::IfPresent | Reach::IfTaken => self.report.add(error.into_warning()),
            Reach::Never => {}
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
            EvalError::DynamicReference => self.unsupported(
                error
                    .of(Kind::Unsupported { feature: "dynamic references".into() })
                    .with_hint("pass the value as a parameter, with `NoEcho` if it is secret"),
            ),
            EvalError::TooLarge => {
                self.report.add(error.of(Kind::LimitExceeded));
                Expr::UNKNOWN
            }
        }
    }

    /// Admits a value that the template or its arguments supply.
    pub fn constant(&mut self, value: Value, span: Span) -> Expr {
        self.compute(span, |_| refuse_dynamic_references(&value).map(|()| Expr::Value(value)))
    }

    /// Pays for `bytes` about to be copied, and says whether the copy may go ahead.
    pub fn afford(&mut self, span: Span, bytes: impl FnOnce(&Self) -> usize) -> bool {
        if !self.budget.is_overspent() {
            let bytes = bytes(self);
            self.compute(span, |budget| Ok(budget.spend(bytes).map(|()| Expr::UNKNOWN)?));
        }
        !self.budget.is_overspent()
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Key(key) => f.write_str(clip(key)),
            Step::Index(index) => write!(f, "{index}"),
        }
    }
}
