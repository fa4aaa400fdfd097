//! The source of an app: an app file, or stacks of a CDK assembly.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use belay_core::model::{AppName, AppState, DesiredState, MEMBER_TYPE, MemberSettings};
use belay_core::review::Sources;
use belay_core::{Question, Value};
use belay_template::{Expr, Resource, Retention, Template};

use super::deployment_order::StackSource;
use super::input::{Body, Source};
use crate::context::Diagnostics;

impl Source {
    pub fn app_file(
        name: String,
        bytes: &[u8],
        folder: PathBuf,
        parameters: BTreeMap<String, String>,
    ) -> Result<Source, Box<Diagnostics>> {
        let mut source = Source::parsed(name, bytes, folder, parameters, Template::parse_app)?;
        source.extras.app = Some(AppState::default());
        Ok(source)
    }

    /// The same text read as an app file, if it is one.
    pub fn or_app_file(self) -> Result<Source, Box<Diagnostics>> {
        match &self.body {
            Body::Template { text, template, parameters } if template.is_app_file() => Ok(Source::app_file(
                self.name.clone(),
                text.as_bytes(),
                self.folder.clone(),
                BTreeMap::new(),
            )?
            .with_values(parameters.clone())),
            _ => Ok(self),
        }
    }

    /// The templates and modules that an app file names, as far as no missing parameter hides them.
    pub fn member_paths(&self) -> Vec<PathBuf> {
        let desired = self.bind(Default::default(), &Default::default(), true).desired;
        let path = |stack: &Resource| {
            let properties = stack
                .properties
                .evaluate(&|_| Ok(Value::Unknown))
                .ok()
                .filter(|_| stack.type_name == MEMBER_TYPE)?;
            Some(self.folder.join(&*properties.get("Source")?.expose_text()?))
        };
        desired
            .bound_template
            .resources
            .iter()
            .filter_map(path)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The app of these CDK stacks, each of which comes after those that it needs.
    pub(crate) fn of_stacks(name: AppName<'_>, stacks: Vec<StackSource>) -> Source {
        let named = stacks.last().filter(|_| !name.lasts()).map(|stack| stack.key.clone());
        let (mut app, mut moves) = (AppState { named, ..AppState::default() }, BTreeMap::new());
        let folder = stacks.iter().map(|stack| &stack.source.folder).min().cloned().unwrap_or_default();
        let mut desired = DesiredState { folder, ..DesiredState::default() };
        for StackSource { key, needs, name: stack, mut source, account, region, roles } in stacks {
            let file = std::path::Path::new(&source.name).file_name().unwrap_or_default();
            let path = source.folder.join(file).display().to_string();
            let mut sources = Sources { uploads: source.extras.uploads.clone(), ..Sources::default() };
            sources.answers.record(&Question::Document(path.clone()), source.text(), false);
            let properties = [
                ("Name", Some(stack)),
                ("Source", Some(path)),
                ("Region", region),
                ("Account", account),
                ("DeployRole", roles.deploy),
                ("ExecutionRole", roles.execution),
            ];
            let properties =
                properties.into_iter().filter_map(|(name, text)| Some((name, Value::from(text?))));
            let mut resource = Resource::new(&key, MEMBER_TYPE, Expr::Value(properties.collect()));
            resource.depends_on = needs;
            resource.depends_on.retain(|key| desired.members.contains_key(key));
            resource.depends_on.sort();
            if !name.lasts() {
                // Nothing that befalls the record of one deployment may destroy a stack that was deployed.
                resource.deletion_policy = Retention::RetainExceptOnCreate;
            }
            moves.append(&mut source.extras.moves);
            desired.bound_template.resources.push(resource);
            desired.members.insert(key.clone(), sources);
            app.stacks.insert(key, source.member_settings());
        }
        let mut source = Source::desired(name.bare().to_owned(), Arc::new(desired));
        (source.extras.app, source.extras.moves) = (Some(app), moves);
        source
    }

    fn member_settings(self) -> MemberSettings {
        let values = match &self.body {
            Body::Template { parameters, .. } => self.marked(parameters.clone()),
            Body::Bound(desired) => desired.parameters.clone(),
        };
        let extras = self.extras;
        MemberSettings {
            values,
            resets: extras.resets,
            previous: extras.previous,
            tags: extras.tags,
            topics: extras.topics,
            protection: extras.protection,
            stack_policy: extras.stack_policy,
            imports: extras.imports,
            ..MemberSettings::default()
        }
    }

    /// Takes all from its app but the values of its parameters.
    pub(crate) fn with_member_settings(mut self, settings: &MemberSettings) -> Source {
        let MemberSettings {
            resets, previous, tags, topics, protection, stack_policy, imports, moves, ..
        } = settings.clone();
        let extras = &mut self.extras;
        (extras.resets, extras.previous, extras.imports, extras.moves) = (resets, previous, imports, moves);
        (extras.protection, extras.stack_policy, extras.topics) = (protection, stack_policy, topics);
        extras.tags = tags.or(extras.tags.take());
        self
    }

    pub fn is_app(&self) -> bool {
        self.extras.app.is_some()
    }
}
