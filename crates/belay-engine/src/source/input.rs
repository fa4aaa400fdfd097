//! What is to be deployed, and what comes with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_core::Value;
use belay_core::converge::PlanDiagnostic;
use belay_core::ids::Lineage;
use belay_core::model::{Capability, DesiredState, Options, Upload};
use belay_core::provider::PendingWrite;
use belay_core::review::{Approved, Sources};
use belay_core::sets::SetSource;
use belay_template::{
    Answers, Arguments, BoundTemplate, Diagnostic, Expr, Map, Outline, ParameterFile, Pseudo, Question,
    Resource, Template,
};

use super::secret_feeds::{DeclaredSecrets, conceal};
use crate::context::{Diagnostics, Error};

/// The logical id of a resource that is deployed by itself.
pub(crate) const WHOLE: &str = "Module";

/// Its property that holds the parameters.
pub(crate) const VARIABLES: &str = "Variables";

#[derive(Clone)]
pub struct Source {
    /// The name that messages use.
    pub(super) name: String,
    /// Where its relative paths start.
    pub(super) folder: PathBuf,
    pub(super) body: Body,
    pub(crate) extras: Extras,
}

/// What comes with a template, besides its parameters.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// Where these two are `None`, the stack keeps what it has.
    pub tags: Option<BTreeMap<String, String>>,
    pub topics: Option<Vec<String>>,
    capabilities: BTreeSet<Capability>,
    pub uploads: Vec<Upload>,
    origin: Value,
    /// The physical id to take over for each logical id.
    pub imports: BTreeMap<String, String>,
    /// The former logical id of each resource that has a new one.
    pub moves: BTreeMap<String, String>,
    /// The sources of a reviewed plan, which are not read again.
    pub sources: Sources,
    /// The most that a reviewed plan permits.
    pub approved: Option<Approved>,
    /// For a preview: what changes before the stack's turn, and so cannot be read yet.
    pub pending_writes: Vec<PendingWrite>,
    /// The source is an earlier revision, whose members must get the sources that they had then.
    pub is_earlier_revision: bool,
    /// The plan is only to be shown, so what is not there yet may come.
    pub is_preview: bool,
    /// For a stack whose ARN was promised before it is made.
    pub lineage: Option<Lineage>,
    /// The parameters that go back to their defaults.
    pub resets: BTreeSet<String>,
    /// The values that the stack was given earlier, for the parameters that are left out now.
    pub kept: Map,
    /// For a module: its variables, each with whether it is secret.
    variables: BTreeMap<String, bool>,
    pub secret_inputs: DeclaredSecrets,
    /// `None` leaves the termination protection as it is.
    pub protection: Option<bool>,
    /// As JSON. `None` leaves the stack policy as it is.
    pub stack_policy: Option<String>,
    /// The parameters that keep their last value, even if that was a default.
    pub previous: BTreeSet<String>,
    /// `kept` is its app's to say.
    pub has_fixed_kept: bool,
    /// A review has found its new names free. Each create looks again, as it does after a saved plan.
    pub has_free_names: bool,
    /// The stack is where the credentials lead, whatever it holds.
    pub is_placed: bool,
    /// By its new logical id, each resource that comes from another stack, with that stack's name.
    pub arrivals: BTreeMap<String, (String, belay_core::model::Object)>,
    /// Set for an app.
    pub app: Option<belay_core::model::AppState>,
}

#[derive(Clone)]
pub(super) enum Body {
    Template {
        text: String,
        template: Box<Template>,
        /// Each is text, which may be secret or unknown.
        parameters: Map,
    },
    /// Needs no binding: one resource by itself, or an earlier revision.
    Bound(Arc<DesiredState>),
}

/// A desired state, and what binding it asked for.
#[derive(Default)]
pub(crate) struct BoundSource {
    pub desired: Arc<DesiredState>,
    pub diagnostics: Vec<Diagnostic>,
    pub uses_account: bool,
    pub uses_region: bool,
    pub uses_stack_id: bool,
    pub questions: BTreeSet<Question>,
    /// A loop or an include hangs on an unknown, so resources may be missing.
    pub is_partial: bool,
}

impl Source {
    pub fn template(
        name: String,
        bytes: &[u8],
        folder: PathBuf,
        parameters: BTreeMap<String, String>,
    ) -> Result<Source, Box<Diagnostics>> {
        Source::parsed(name, bytes, folder, parameters, Template::parse)
    }

    pub(super) fn parsed(
        name: String,
        bytes: &[u8],
        folder: PathBuf,
        parameters: BTreeMap<String, String>,
        parse: fn(&str) -> Result<Template, Vec<Diagnostic>>,
    ) -> Result<Source, Box<Diagnostics>> {
        let failed = |text: String, diagnostics| {
            Box::new(Diagnostics {
                name: name.clone(),
                is_quotable: !text.contains("NoEcho"),
                text,
                diagnostics,
                causes: Vec::new(),
            })
        };
        let text = belay_template::decode(bytes).map_err(|error| failed(String::new(), vec![error]))?;
        match parse(&text) {
            Ok(template) => Ok(Source {
                name,
                folder,
                body: Body::Template {
                    text,
                    template: Box::new(template),
                    parameters: parameters.into_iter().map(|(name, text)| (name, text.into())).collect(),
                },
                extras: Extras::default(),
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
        let resource = Resource::new(WHOLE, type_name, Expr::Value(properties));
        let bound_template = BoundTemplate { resources: vec![resource], ..BoundTemplate::default() };
        let desired = DesiredState {
            folder,
            given: Some(names_in(&parameters)),
            parameters,
            bound_template,
            whole: Some(WHOLE.to_owned()),
            ..DesiredState::default()
        };
        Source::desired(name, Arc::new(desired))
    }

    pub(crate) fn desired(name: String, desired: Arc<DesiredState>) -> Source {
        Source { name, folder: desired.folder.clone(), body: Body::Bound(desired), extras: Extras::default() }
    }

    /// Declares the variables of a module, each with whether it is secret.
    #[must_use]
    pub fn with_variables(self, variables: BTreeMap<String, bool>) -> Source {
        Source { extras: Extras { variables, ..self.extras }, ..self }
    }

    #[must_use]
    pub fn with_protection(self, protection: Option<bool>) -> Source {
        Source { extras: Extras { protection, ..self.extras }, ..self }
    }

    /// Takes from a parameters file all but its values. Its tags win over those that the source has.
    #[must_use]
    pub fn with_settings(mut self, file: &ParameterFile) -> Source {
        if let Some(tags) = &file.tags {
            self.extras.tags.get_or_insert_default().extend(tags.clone());
        }
        (self.extras.stack_policy, self.extras.previous) = (file.stack_policy.clone(), file.previous.clone());
        self
    }

    /// Has these parameters go back to their defaults, whatever they were given earlier.
    pub fn resetting(self, resets: BTreeSet<String>) -> Result<Source, Error> {
        let declared = self.parameter_names();
        if let Some(name) = resets.iter().find(|name| !declared.contains(name)) {
            let hint = match belay_template::nearest(name, declared.iter().map(String::as_str)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "a parameter that is no longer declared needs no reset".to_owned(),
            };
            return Err(Error::refused(format!("{} has no parameter `{name}` to reset", self.name), hint));
        }
        Ok(Source { extras: Extras { resets, ..self.extras }, ..self })
    }

    /// Takes from `earlier` each parameter that it declares, and that is neither given nor reset.
    /// Returns those, with the secret ones marked.
    pub fn keep(&mut self, earlier: &Map) -> Value {
        let is_given = |name: &String| match &self.body {
            Body::Template { parameters, .. } => parameters.contains_key(name),
            Body::Bound(desired) => desired.parameters.get(name).is_some(),
        };
        let mut names = if earlier.is_empty() { Vec::new() } else { self.parameter_names() };
        names.retain(|name| !is_given(name) && !self.extras.resets.contains(name));
        let kept = |name: String| {
            let value =
                earlier.get(&name)?.clone().secret_if(self.extras.variables.get(&name) == Some(&true));
            Some((name, value))
        };
        self.extras.kept = names.into_iter().filter_map(kept).collect();
        if self.extras.kept.is_empty() { Value::Null } else { self.marked(self.extras.kept.clone()) }
    }

    /// The parameters that are given, now or earlier.
    fn given(&self, now: Option<&Map>) -> Map {
        self.extras
            .kept
            .iter()
            .chain(now.into_iter().flatten())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// What needs no binding, with the variables that it keeps.
    fn completed(&self, desired: &Arc<DesiredState>) -> Arc<DesiredState> {
        let Extras { kept, secret_inputs, .. } = &self.extras;
        let mut desired = desired.clone();
        if let Some(app) = &self.extras.app {
            let desired = Arc::make_mut(&mut desired);
            desired.app = Some(Arc::new(app.clone()));
            if let Some(tags) = self.extras.tags.as_ref().filter(|_| !self.extras.is_earlier_revision) {
                desired.options.tags.clone_from(tags);
            }
        }
        if !self.extras.origin.is_null() {
            Arc::make_mut(&mut desired).origin = self.extras.origin.clone();
        }
        if !kept.is_empty() {
            let all = self.given(desired.parameters.as_map());
            set_variables(Arc::make_mut(&mut desired), all);
        }
        for (logical_id, paths) in secret_inputs {
            let declared = Arc::make_mut(&mut desired).secret_inputs.entry(logical_id.clone());
            declared.or_default().extend(paths.iter().cloned());
        }
        desired
    }

    /// Sets parameters whose values may be secret or unknown.
    #[must_use]
    pub fn with_values(mut self, values: Map) -> Source {
        match &mut self.body {
            Body::Template { parameters, .. } => parameters.extend(values),
            Body::Bound(desired) if desired.whole.is_some() && !values.is_empty() => {
                let all = desired
                    .parameters
                    .as_map()
                    .cloned()
                    .unwrap_or_default()
                    .into_iter()
                    .chain(values)
                    .collect();
                set_variables(Arc::make_mut(desired), all);
            }
            Body::Bound(_) => {}
        }
        self
    }

    #[must_use]
    pub fn with_tags(self, tags: BTreeMap<String, String>) -> Source {
        Source { extras: Extras { tags: Some(tags), ..self.extras }, ..self }
    }

    #[must_use]
    pub fn with_topics(self, topics: Vec<String>) -> Source {
        Source { extras: Extras { topics: Some(topics), ..self.extras }, ..self }
    }

    #[must_use]
    pub fn with_capabilities(self, capabilities: BTreeSet<Capability>) -> Source {
        Source { extras: Extras { capabilities, ..self.extras }, ..self }
    }

    /// Files that must be in S3 before it is deployed.
    #[must_use]
    pub fn with_uploads(self, uploads: Vec<Upload>) -> Source {
        Source { extras: Extras { uploads, ..self.extras }, ..self }
    }

    /// Imports the resource with each physical id under that logical id.
    #[must_use]
    pub fn with_imports(self, imports: BTreeMap<String, String>) -> Source {
        Source { extras: Extras { imports, ..self.extras }, ..self }
    }

    /// Has it planned with what was read for a review, and held to what that `approved`.
    pub(crate) fn reviewed(self, sources: Sources, approved: Option<Approved>) -> Source {
        Source { extras: Extras { sources, approved, ..self.extras }, ..self }
    }

    pub(crate) fn with_origin(self, origin: Value) -> Source {
        Source { extras: Extras { origin, ..self.extras }, ..self }
    }

    /// For a plan that is only shown: an export that is not there yet counts as unknown.
    #[must_use]
    pub fn previewing(self) -> Source {
        Source { extras: Extras { is_preview: true, ..self.extras }, ..self }
    }

    pub(crate) fn after(self, pending_writes: &[PendingWrite]) -> Source {
        Source { extras: Extras { pending_writes: pending_writes.to_vec(), ..self.extras }, ..self }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// What a stack set keeps of it, and the parameters that were given, with the secret ones marked.
    pub(crate) fn set_source(&self) -> (SetSource, Value) {
        match &self.body {
            Body::Bound(desired) => {
                let desired = self.completed(desired);
                (SetSource::Module(desired.clone()), desired.parameters.clone())
            }
            Body::Template { parameters, .. } => {
                let text = self.text();
                (
                    SetSource::Template { text, folder: self.folder.clone() },
                    self.marked(self.given(Some(parameters))),
                )
            }
        }
    }

    /// The template's text, which is marked if it holds a secret.
    pub(crate) fn text(&self) -> Value {
        self.bind(Pseudo::default(), &Answers::new(), true).desired.text.clone()
    }

    /// Marks the values of the parameters that are `NoEcho`, or that feed a secret input.
    pub(crate) fn marked(&self, values: Map) -> Value {
        let bound = self.bind(Pseudo::default(), &Answers::new(), true).desired;
        let fed = bound.parameters.as_map().into_iter().flatten().filter(|(_, value)| value.has_secret());
        let secret: BTreeSet<_> = self
            .outline()
            .into_iter()
            .flat_map(|outline| outline.parameters)
            .filter(|each| each.is_secret)
            .map(|each| each.name)
            .chain(fed.map(|(name, _)| name.clone()))
            .collect();
        values
            .into_iter()
            .map(|(name, value)| (name.clone(), value.secret_if(secret.contains(&name))))
            .collect()
    }

    /// `None` for a source that is not a template.
    pub fn outline(&self) -> Option<Outline> {
        if let Body::Template { template, .. } = &self.body { Some(template.outline()) } else { None }
    }

    pub fn parameter_names(&self) -> Vec<String> {
        let parameters = self.outline().into_iter().flat_map(|outline| outline.parameters);
        parameters.map(|each| each.name).chain(self.extras.variables.keys().cloned()).collect()
    }

    pub fn tags(&self) -> Option<&BTreeMap<String, String>> {
        self.extras.tags.as_ref()
    }

    /// Takes the settings that it does not give from `kept`.
    pub(crate) fn inherit(&mut self, kept: &Options) {
        self.extras.tags.get_or_insert_with(|| kept.tags.clone());
        self.extras.topics.get_or_insert_with(|| kept.notification_arns.clone());
    }

    pub(crate) fn bind(&self, pseudo: Pseudo, answers: &Answers, allow_missing: bool) -> BoundSource {
        self.bind_with(pseudo, answers, allow_missing, &Map::new())
    }

    /// The parameters in `assumed` have those values, unless they are given.
    pub(super) fn bind_with(
        &self,
        pseudo: Pseudo,
        answers: &Answers,
        allow_missing: bool,
        assumed: &Map,
    ) -> BoundSource {
        let (text, template, given) = match &self.body {
            Body::Bound(desired) => {
                return BoundSource { desired: self.completed(desired), ..BoundSource::default() };
            }
            Body::Template { text, template, parameters } => (text, template, self.given(Some(parameters))),
        };
        let given: &Map = &assumed.clone().into_iter().chain(given).collect();
        let Extras { tags, topics, capabilities, uploads, origin, secret_inputs, .. } = &self.extras;
        let notification_arns = topics.clone().unwrap_or_default();
        let those = |test: fn(&Value) -> bool| {
            given.iter().filter(move |(_, value)| test(value)).map(|(name, _)| name.clone())
        };
        let mut arguments = Arguments {
            parameters: given
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), value.expose_text()?.into())))
                .collect(),
            pseudo: Pseudo { notification_arns: notification_arns.clone(), ..pseudo },
            allow_missing,
            unknown: those(Value::has_unknown).collect(),
            secret: those(Value::has_secret).collect(),
            answers: answers.clone(),
        };
        let mut binding = template.bind(&arguments);
        let feeds = conceal(&mut binding, secret_inputs);
        if !feeds.parameters.is_empty() {
            arguments.secret.extend(feeds.parameters);
            binding = template.bind(&arguments);
            conceal(&mut binding, secret_inputs);
        }
        // The text may hold such a secret as a default, or in pieces and escapes that no search would find.
        let is_given = |text: &String| arguments.parameters.values().any(|given| given == text);
        let is_secret = template.text_holds_secret() || !feeds.texts.iter().all(is_given);
        let resolved = Some(binding.resolved_parameters).filter(|resolved| !resolved.is_empty());
        let desired = DesiredState {
            text: Value::from(text.as_str()).secret_if(is_secret),
            processed: binding.processed.map(Value::from).unwrap_or_default().secret_if(is_secret),
            folder: self.folder.clone(),
            description: template.description().map(String::from),
            parameters: Value::Map(binding.parameters),
            resolved_parameters: resolved.map(Value::Map).unwrap_or_default(),
            bound_template: binding.bound_template,
            options: Options {
                tags: tags.clone().unwrap_or_default(),
                notification_arns,
                capabilities: capabilities.clone(),
            },
            uploads: uploads.clone(),
            undecided: binding.undecided,
            origin: origin.clone(),
            given: Some(given.keys().cloned().collect()),
            secret_inputs: secret_inputs.clone(),
            app: self.extras.app.clone().map(Arc::new),
            ..DesiredState::default()
        };
        BoundSource {
            desired: Arc::new(desired),
            diagnostics: binding.diagnostics,
            uses_account: binding.uses_account,
            uses_region: binding.uses_region,
            uses_stack_id: binding.uses_stack_id,
            questions: binding.questions,
            is_partial: binding.is_partial,
        }
    }

    /// Gives each objection its place in the text, and puts all in the order of the text.
    pub(crate) fn findings(
        &self,
        mut diagnostics: Vec<Diagnostic>,
        issues: Vec<PlanDiagnostic>,
    ) -> Diagnostics {
        let template = if let Body::Template { text, template, .. } = &self.body {
            Some((text, template))
        } else {
            None
        };
        let causes = issues.iter().filter(|each| each.is_error()).map(|each| each.cause.clone()).collect();
        diagnostics.extend(issues.into_iter().map(
            |PlanDiagnostic { severity, path, message, hint, .. }| {
                let path: Vec<_> = path.iter().map(String::as_str).collect();
                let span = template.and_then(|(_, template)| template.span_of(&path));
                Diagnostic {
                    severity,
                    hint,
                    kind: belay_template::Kind::Objection,
                    ..Diagnostic::error(message).at(span)
                }
            },
        ));
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.map(|span| span.start));
        let text = match template.filter(|_| !diagnostics.is_empty()) {
            Some((text, template)) => blanked(text, template),
            None => String::new(),
        };
        Diagnostics { name: self.name.clone(), text, is_quotable: true, diagnostics, causes }
    }
}

fn set_variables(module: &mut DesiredState, variables: Map) {
    module.parameters = Value::Map(variables);
    module.given = Some(names_in(&module.parameters));
    for resource in &mut module.bound_template.resources {
        resource.set_property(VARIABLES, Some(Expr::Value(module.parameters.clone())));
    }
}

fn names_in(parameters: &Value) -> BTreeSet<String> {
    parameters.as_map().into_iter().flat_map(Map::keys).cloned().collect()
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
