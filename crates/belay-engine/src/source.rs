//! What is to be deployed, and everything that can be found wrong with it offline.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use belay_core::Value;
use belay_core::converge::Objection;
use belay_core::model::Goal;
use belay_core::provider::Catalog;
use belay_template::{Arguments, Binding, Blueprint, Diagnostic, Expr, Pseudo, Resource, Template};

/// The logical id of a resource that is deployed by itself.
const WHOLE: &str = "Module";

pub struct Source {
    /// What messages call it.
    name: String,
    /// Where its relative paths start.
    folder: PathBuf,
    body: Body,
}

enum Body {
    Template {
        text: String,
        template: Box<Template>,
        parameters: BTreeMap<String, String>,
    },
    /// Needs no binding: one resource by itself, or an earlier revision.
    Goal(Arc<Goal>),
}

/// Errors and warnings, with the text that their spans index.
#[derive(Debug, Default)]
pub struct Findings {
    pub name: String,
    /// With its secrets blanked.
    pub text: String,
    /// False if the text may hold secrets that could not be found, so only line numbers may be shown.
    pub is_quotable: bool,
    pub diagnostics: Vec<Diagnostic>,
}

impl Findings {
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }
}

pub struct Checked {
    pub goal: Arc<Goal>,
    pub findings: Findings,
}

/// A goal, and what binding it asked for.
pub(crate) struct Bound {
    pub goal: Arc<Goal>,
    pub diagnostics: Vec<Diagnostic>,
    pub uses_account: bool,
    pub uses_region: bool,
    pub uses_stack_id: bool,
}

impl Source {
    pub fn template(
        name: String,
        bytes: &[u8],
        folder: PathBuf,
        parameters: BTreeMap<String, String>,
    ) -> Result<Source, Box<Findings>> {
        let failed = |text: String, diagnostics| {
            Box::new(Findings {
                name: name.clone(),
                is_quotable: !text.contains("NoEcho"),
                text,
                diagnostics,
            })
        };
        let text = belay_template::decode(bytes).map_err(|error| failed(String::new(), vec![error]))?;
        match Template::parse(&text) {
            Ok(template) => Ok(Source {
                name,
                folder,
                body: Body::Template { text, template: Box::new(template), parameters },
            }),
            Err(diagnostics) => Err(failed(text, diagnostics)),
        }
    }

    /// A stack that is one resource, whose attributes are its outputs.
    pub fn whole(
        name: String,
        folder: PathBuf,
        type_name: &str,
        properties: Value,
        parameters: Value,
    ) -> Source {
        let resource = Resource {
            logical_id: WHOLE.to_owned(),
            type_name: type_name.to_owned(),
            properties: Expr::Value(properties),
            metadata: Expr::Value(Value::Null),
            depends_on: Vec::new(),
            deletion_policy: Default::default(),
            update_replace_policy: Default::default(),
            creation_policy: Expr::default(),
            update_policy: Expr::default(),
            origins: BTreeMap::new(),
        };
        let blueprint = Blueprint { resources: vec![resource], outputs: Vec::new() };
        let goal = Goal { folder, parameters, blueprint, whole: Some(WHOLE.to_owned()), ..Goal::default() };
        Source::goal(name, Arc::new(goal))
    }

    pub(crate) fn goal(name: String, goal: Arc<Goal>) -> Source {
        Source { name, folder: goal.folder.clone(), body: Body::Goal(goal) }
    }

    /// Checks all that can be checked with no stack and no account. Parameters may be left out.
    pub fn check(&self, catalog: Arc<dyn Catalog>) -> Checked {
        let bound = self.bind(Pseudo::default(), true);
        let objections = belay_core::plan::check(bound.goal.clone(), &*catalog);
        Checked { goal: bound.goal, findings: self.findings(bound.diagnostics, objections) }
    }

    pub(crate) fn bind(&self, pseudo: Pseudo, allow_missing: bool) -> Bound {
        match &self.body {
            Body::Goal(goal) => {
                let (goal, diagnostics) = (goal.clone(), Vec::new());
                Bound { goal, diagnostics, uses_account: false, uses_region: false, uses_stack_id: false }
            }
            Body::Template { text, template, parameters } => {
                let arguments = Arguments {
                    parameters: parameters.clone(),
                    pseudo,
                    allow_missing,
                    ..Arguments::default()
                };
                let Binding {
                    blueprint,
                    parameters,
                    diagnostics,
                    uses_account,
                    uses_region,
                    uses_stack_id,
                    ..
                } = template.bind(&arguments);
                let goal = Goal {
                    text: Value::from(text.as_str()).secret_if(template.text_holds_secret()),
                    folder: self.folder.clone(),
                    description: template.description().map(String::from),
                    parameters: Value::Map(parameters),
                    blueprint,
                    ..Goal::default()
                };
                Bound { goal: Arc::new(goal), diagnostics, uses_account, uses_region, uses_stack_id }
            }
        }
    }

    /// Gives each objection its place in the text, and puts all in the order of the text.
    pub(crate) fn findings(&self, mut diagnostics: Vec<Diagnostic>, objections: Vec<Objection>) -> Findings {
        let template = if let Body::Template { text, template, .. } = &self.body {
            Some((text, template))
        } else {
            None
        };
        diagnostics.extend(objections.into_iter().map(|Objection { severity, path, message, hint }| {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            let span = template.and_then(|(_, template)| template.span_of(&path));
            Diagnostic { severity, hint, ..Diagnostic::error(message).at(span) }
        }));
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.map(|span| span.start));
        let text = match template.filter(|_| !diagnostics.is_empty()) {
            Some((text, template)) => blanked(text, template),
            None => String::new(),
        };
        Findings { name: self.name.clone(), text, is_quotable: true, diagnostics }
    }
}

/// The text with a star for each byte of a secret, so that every span stays where it is.
fn blanked(text: &str, template: &Template) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for span in template.secret_spans() {
        let secret = bytes.get_mut(span.start..span.end).into_iter().flatten();
        secret.filter(|byte| **byte != b'\n').for_each(|byte| *byte = b'*');
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
