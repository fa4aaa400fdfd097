//! Creating, redefining and deleting a set.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::ids::Digest;
use belay_core::model::{Capability, DesiredState, Options, STACK_TYPE};
use belay_core::sets::{AutoDeployment, Definition, Permissions, SetSource, StackSet};
use belay_core::{Map, Value};
use belay_template::{Answers, Kind, Pseudo, Question};

use super::handle::{StackSets, overtaken};
use crate::context::locate::check_name;
use crate::context::{ApiErrorCode, Error, Result};
use crate::planning::capture;
use crate::planning::guards::{check_capabilities, check_confinement};
use crate::source::files::is_local;
use crate::source::offline::LocalAccess;
use crate::source::package::has_local_paths;
use crate::source::{Checked, Source};

const MOST_SETS: usize = 1000;

/// The fields of `CreateStackSet` and `UpdateStackSet`. `None` keeps the present value.
#[derive(Default)]
pub struct SetRequest {
    pub source: Option<Source>,
    pub tags: Option<BTreeMap<String, String>>,
    pub capabilities: Option<BTreeSet<Capability>>,
    pub description: Option<String>,
    pub is_service_managed: Option<bool>,
    /// Unlike the others, this goes back to the usual one unless it is given again.
    pub administration_role: Option<String>,
    pub execution_role: Option<String>,
    pub is_managed: Option<bool>,
    pub auto: Option<AutoDeployment>,
}

/// The source of one instance. An override of a parameter that the template no longer has is left out.
pub(super) fn source_of(name: &str, definition: &Definition, overrides: &Value) -> Result<Source> {
    let Definition { set_source, parameters, options, .. } = definition;
    let source = match set_source {
        SetSource::Module(desired) => {
            let overrides = overrides.as_map().cloned().unwrap_or_default();
            return Ok(Source::desired(name.to_owned(), desired.clone()).with_values(overrides));
        }
        SetSource::Template { text, folder } => Source::template(
            name.to_owned(),
            text.expose_text().unwrap_or_default().as_bytes(),
            folder.clone(),
            BTreeMap::new(),
        ),
    };
    let source = source.map_err(Error::Template)?;
    let (mut values, mut overrides): (Map, Map) =
        (parameters.as_map().cloned().unwrap_or_default(), overrides.as_map().cloned().unwrap_or_default());
    if !overrides.is_empty() {
        let declared = source.parameter_names();
        overrides.retain(|name, _| declared.contains(name));
    }
    values.extend(overrides);
    Ok(source
        .with_values(values)
        .with_tags(options.tags.clone())
        .with_capabilities(options.capabilities.clone()))
}

impl StackSets {
    /// Deploys nothing. The token's digest of the request identifies a repeat.
    pub async fn create(
        &self,
        name: &str,
        request: &SetRequest,
        token: Option<(String, Digest)>,
    ) -> Result<StackSet> {
        let set = StackSet { token, ..self.draft(name, request).await? };
        if self.list()?.iter().filter(|other| !other.is_deleted).count() >= MOST_SETS {
            return Err(ApiErrorCode::LimitExceeded
                .because(format!("An account can have at most {MOST_SETS} stack sets in a region")));
        }
        if self.cx.store(|store, _| store.add_set(&set, self.fence.as_ref()))? {
            return Ok(set);
        }
        let same_token =
            |other: &StackSet| other.token.as_ref().zip(set.token.as_ref()).is_some_and(|(a, b)| a.0 == b.0);
        match self.find(name)?.filter(same_token) {
            Some(other) if other.token == set.token && other.version == set.version => Ok(other),
            Some(_) => Err(ApiErrorCode::CreatedButModified
                .because(format!("StackSet {name} was created, but has been modified since"))),
            None => Err(ApiErrorCode::NameTaken.because(format!("StackSet name {name} already exists"))),
        }
    }

    /// A new set, not yet recorded.
    pub(super) async fn draft(&self, name: &str, request: &SetRequest) -> Result<StackSet> {
        check_name(name)?;
        let missing = || Error::invalid("Either Template URL or Template Body must be specified.");
        let (set_source, parameters) = request.source.as_ref().ok_or_else(missing)?.set_source();
        let set = StackSet {
            id: format!("{name}:{}", self.cx.uuid()),
            name: name.to_owned(),
            home: self.home.clone(),
            created: self.cx.host.now(),
            is_deleted: false,
            version: 0,
            description: None,
            definition: Definition { edition: 0, set_source, parameters, options: Options::default() },
            permissions: Permissions::default(),
            is_managed: false,
            auto: None,
            units: BTreeMap::new(),
            via: Vec::new(),
            token: None,
            drift_counts: None,
        };
        self.revise(set, request).await
    }

    /// The set as the request would leave it, one version on. A new source makes a new edition.
    pub(super) async fn revise(&self, mut set: StackSet, request: &SetRequest) -> Result<StackSet> {
        let was_service_managed = set.permissions.is_service_managed;
        let is_service_managed = request.is_service_managed.unwrap_or(was_service_managed);
        if is_service_managed != was_service_managed {
            if !self.rollouts().instances(&set, None, 1)?.is_empty() {
                return Err(Error::invalid(
                    "PermissionModel cannot be changed while the stack set has stack instances",
                ));
            }
            (set.auto, set.units, set.permissions.execution_role) = (None, BTreeMap::new(), None);
        }
        if request.is_managed.is_some_and(|is_managed| is_managed != set.is_managed) {
            self.require_idle(&set)?;
        }
        set.permissions = Permissions {
            is_service_managed,
            administration_role: request.administration_role.clone(),
            execution_role: request.execution_role.clone().or(set.permissions.execution_role),
        };
        set.description = request.description.clone().or(set.description);
        set.is_managed = request.is_managed.unwrap_or(set.is_managed);
        set.auto = request.auto.clone().or(set.auto);
        (set.version, set.via) = (set.version + 1, self.cx.credentials.via.clone());
        self.check_permissions(&set).await?;

        let definition = &mut set.definition;
        definition.options.tags =
            request.tags.clone().unwrap_or(std::mem::take(&mut definition.options.tags));
        definition.options.capabilities =
            request.capabilities.clone().unwrap_or(std::mem::take(&mut definition.options.capabilities));
        if let Some(source) = &request.source {
            ((definition.set_source, definition.parameters), definition.edition) =
                (source.set_source(), set.version);
            self.check_definition(&set)?;
        }
        // A module's files are read once, so that every instance gets the same, whoever deploys it.
        if let SetSource::Module(desired) = &mut set.definition.set_source
            && let Some(issue) = capture(&self.cx, desired).await.pop()
        {
            return Err(Error::Refused { message: issue.message, hint: issue.hint });
        }
        Ok(set)
    }

    async fn check_permissions(&self, set: &StackSet) -> Result<()> {
        let Permissions { is_service_managed, administration_role, .. } = &set.permissions;
        let is_foreign = |role: &String| {
            !role.starts_with(&format!("arn:{}:iam::{}:role/", self.home.partition, self.home.account))
        };
        let problem = match (is_service_managed, &set.auto) {
            (false, _) if self.is_delegated => {
                "A delegated administrator can work only with the SERVICE_MANAGED permission model"
            }
            (false, Some(_)) => "AutoDeployment is supported only with the SERVICE_MANAGED permission model",
            (false, None) if administration_role.as_ref().is_some_and(is_foreign) => {
                "AdministrationRoleARN must be a role of the caller's account"
            }
            (false, None) => return Ok(()),
            (true, _) if administration_role.is_some() => {
                "AdministrationRoleARN is not supported with the SERVICE_MANAGED permission model"
            }
            (true, None) => {
                return self.require_access().await.and(Err(Error::invalid(
                    "AutoDeployment is required with the SERVICE_MANAGED permission model",
                )));
            }
            (true, Some(auto)) if self.leads_to(set, &auto.depends_on)? => {
                "AutoDeployment.DependsOn must not lead back to the stack set"
            }
            (true, Some(_)) => return self.require_access().await,
        };
        Err(Error::invalid(problem))
    }

    fn leads_to(&self, set: &StackSet, dependencies: &[String]) -> Result<bool> {
        dependencies.iter().try_for_each(|arn| self.require_live(arn).map(drop))?;
        let (mut open, mut seen) = (dependencies.to_vec(), BTreeSet::new());
        while let Some(arn) = open.pop() {
            let other = self.find(&arn)?.filter(|other| seen.insert(other.id.clone()));
            open.extend(other.and_then(|other| other.auto).into_iter().flat_map(|auto| auto.depends_on));
        }
        Ok(seen.contains(&set.id))
    }

    /// Refuses now what would fail in every account.
    fn check_definition(&self, set: &StackSet) -> Result<()> {
        let source = source_of("template", &set.definition, &Value::Null)?;
        let Checked { desired, mut findings } = source.check_within(
            self.cx.catalog.clone(),
            LocalAccess { files: !self.policy.api.is_confined, translator: true },
        );
        // Through the API, what is wrong with a resource fails its instances. A type may be newer than this belay.
        findings.diagnostics.retain(|each| !(self.policy.api.fails_late && each.kind == Kind::Objection));
        let outline = source.outline().unwrap_or_default();
        let missing = outline
            .parameters
            .iter()
            .filter(|each| each.default.is_none() && set.definition.parameters.get(&each.name).is_none());
        let missing: Vec<_> = missing.map(|each| each.name.as_str()).collect();
        let is_nested = outline.resources.iter().any(|(_, type_name)| type_name == STACK_TYPE);
        if findings.has_errors() {
            return Err(Error::Template(Box::new(findings)));
        } else if !missing.is_empty() {
            return Err(Error::invalid(format!("Parameters: [{}] must have values", missing.join(", "))));
        } else if let Some(issue) = check_confinement(&desired, &self.policy, &*self.cx.catalog).pop() {
            return Err(Error::invalid(issue.message));
        }
        if self.policy.api.needs_capabilities
            && set.permissions.is_service_managed
            && (is_nested || !outline.transforms.is_empty())
        {
            return Err(Error::invalid(
                "Templates with transforms or nested stacks are not supported with the SERVICE_MANAGED permission model",
            ));
        }
        if self.policy.api.needs_capabilities
            && !outline.transforms.is_empty()
            && !desired.options.capabilities.contains(&Capability::AutoExpand)
        {
            return Err(Error::Capability(Capability::AutoExpand));
        }
        check_capabilities(&desired, &self.policy)
    }

    /// Whether deploying it takes this machine's files or commands.
    pub(super) fn needs_host(&self, set: &StackSet) -> Result<bool> {
        if self.policy.api.is_confined {
            return Ok(false);
        }
        let source = source_of("template", &set.definition, &Value::Null)?;
        let desired = source.check(self.cx.catalog.clone()).desired;
        let confined = belay_core::model::OperationPolicy::cloudformation(true);
        let questions = source.bind(Pseudo::default(), &Answers::new(), true).questions;
        let reads_files =
            questions.iter().any(|each| matches!(each, Question::Document(path) if is_local(path)))
                || desired.bound_template.resources.iter().any(|resource| resource.type_name == STACK_TYPE)
                || has_local_paths(&desired);
        Ok(reads_files || !check_confinement(&desired, &confined, &*self.cx.catalog).is_empty())
    }

    /// Whether the options or the template have a command to run before a commit.
    pub(super) fn has_check_commands(&self, set: &StackSet) -> Result<bool> {
        let desired = source_of("template", &set.definition, &Value::Null)?
            .bind(Pseudo::default(), &Answers::new(), true)
            .desired;
        let mut wanted = self.policy.verification.clone();
        // What is wrong with the template's checks fails each instance's plan.
        wanted.add_declared(&desired.bound_template.verify, &desired.folder).ok();
        Ok(!wanted.commands.is_empty() && !self.policy.api.is_confined)
    }

    /// A set that does not exist needs no deleting.
    pub fn delete(&self, name_or_id: &str) -> Result<()> {
        let Some(set) = self.find(name_or_id)?.filter(|set| !set.is_deleted) else { return Ok(()) };
        self.require_idle(&set)?;
        if !self.rollouts().instances(&set, None, 1)?.is_empty() {
            return Err(ApiErrorCode::SetNotEmpty.because(format!("StackSet {} is not empty", set.name)));
        }
        let deleted = StackSet { is_deleted: true, version: set.version + 1, ..set };
        self.cx
            .store(|store, _| store.replace_set(&deleted, self.fence.as_ref()))
            .map_err(|error| overtaken(&deleted, error))
    }

    /// The set's template and parameters, as a stack's desired state has them.
    pub fn as_desired_state(set: &StackSet) -> DesiredState {
        let text = if let SetSource::Template { text, .. } = &set.definition.set_source {
            text.clone()
        } else {
            Value::Null
        };
        let source = source_of("template", &set.definition, &Value::Null).ok();
        let bound =
            source.map(|source| source.bind(Pseudo::default(), &Answers::new(), true)).unwrap_or_default();
        let mut parameters = bound.desired.parameters.as_map().cloned().unwrap_or_default();
        parameters.retain(|_, value| !value.has_unknown());
        parameters.extend(set.definition.parameters.as_map().cloned().unwrap_or_default());
        DesiredState {
            text,
            parameters: Value::Map(parameters),
            options: set.definition.options.clone(),
            ..DesiredState::default()
        }
    }
}
