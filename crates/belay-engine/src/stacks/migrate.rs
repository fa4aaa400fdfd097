//! Takes a stack over from CloudFormation, as one deployment that imports every resource. Its cleanup has
//! CloudFormation let go.

use std::collections::BTreeMap;

use belay_core::change::{Change, ChangeKind};
use belay_core::model::{LiveStack, OperationPolicy, STACK_TYPE};
use belay_core::provider::Scope;
use belay_core::review::Sources;
use belay_core::{Question, Value};
use belay_template::ParameterFile;

use super::deploy::{Deployed, Reviewer, finish_first};
use super::handle::Stacks;
use crate::context::{EngineContext, Error, Progress, Result, RunControl, locate};
use crate::source::Source;
use crate::source::files::working_folder;
use crate::{planning, recovery};

impl Stacks {
    /// `hidden` are the values of the `NoEcho` parameters, which CloudFormation does not tell.
    pub async fn migrate(
        &self,
        name: &str,
        hidden: BTreeMap<String, String>,
        mut policy: OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<Deployed> {
        let cx = &self.cx;
        locate::check_name(name)?;
        if let Some(earlier) = self.finish_earlier(name, &policy, reviewer, control).await? {
            return Ok(earlier);
        }
        let live = control.unless_stopped(read(cx, name)).await?;
        live.warnings.iter().for_each(|warning| control.tell(Progress::Warning(warning)));
        policy.migration = Some(Box::new(live.migration()));
        let located = planning::prepare_placed(cx, name, source(&live, hidden)?).await?;
        let (mut plan, warnings) =
            control.unless_stopped(planning::plan(cx, located, policy, control)).await?;
        check_only_imports(cx, &plan.summary.changes)?;
        reviewer.warn(&warnings);
        reviewer.approve(&mut plan).await?;
        control.unless_stopped(async { Ok(cx.cloud().publisher.rehearse_release(&live).await?) }).await?;
        self.deploy(plan, control).await
    }

    /// The end of a migration that was cut short, unless that leaves the stack to CloudFormation.
    async fn finish_earlier(
        &self,
        name: &str,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<Option<Deployed>> {
        let located = locate::locate(&self.cx, name, true).await?;
        let Some(record) = located.live().filter(|record| !record.stack.is_spent()) else { return Ok(None) };
        let was_migration = self.cx.store(|store, _| store.last_policy(&record.key))?.migration.is_some();
        let is_unfinished = record.stack.pending.is_some() || !recovery::interrupted(&located).is_empty();
        if !was_migration || !is_unfinished {
            return Err(Error::refused(
                format!("this state has a stack `{name}` already"),
                format!("`belay show {name}` shows it"),
            ));
        }
        let last =
            finish_first(&self.cx, std::slice::from_ref(record), policy, reviewer, control).await?.pop();
        Ok(last.filter(|report| !report.stack.is_spent()).map(|report| Deployed::Ran(Box::new(report))))
    }
}

async fn read(cx: &EngineContext, name: &str) -> Result<LiveStack> {
    let place = cx.cloud().accounts.place().await?;
    let missing = || {
        Error::refused(
            format!("CloudFormation has no stack `{name}` in {place}"),
            "choose its account and region with `--profile` and `--region`",
        )
    };
    let live = cx.cloud().lookup.live_stack(name).await?.ok_or_else(missing)?;
    let mut obstacles = Vec::from_iter(live.family().into_iter().flat_map(|stack| stack.obstacles.clone()));
    for child in live.family().into_iter().skip(1) {
        if locate::locate(cx, &child.name, true).await?.live().is_some_and(|record| !record.stack.is_spent())
        {
            obstacles.push(format!("this state has a stack `{}` already", child.name));
        }
    }
    match obstacles.is_empty() {
        true => Ok(live),
        false => Err(Error::refused(
            format!("`{name}` cannot be migrated: {}", obstacles.join("; ")),
            "nothing was changed",
        )),
    }
}

fn source(live: &LiveStack, hidden: BTreeMap<String, String>) -> Result<Source> {
    if let Some(name) = hidden.keys().find(|name| !live.hidden_parameters.contains(name)) {
        let message =
            format!("`{name}` is no `NoEcho` parameter of the stack, and a migration changes no value");
        return Err(Error::refused(message, "leave it out, and deploy the new value afterwards"));
    }
    if let Some(name) = live.hidden_parameters.iter().find(|name| !hidden.contains_key(*name)) {
        let message = format!("CloudFormation does not tell the value of `{name}`, which is `NoEcho`");
        return Err(Error::refused(
            message,
            format!("give the value that it has now, with `--parameters` or `-p {name}=VALUE`"),
        ));
    }
    let source = Source::template(live.name.clone(), live.template.as_bytes(), working_folder(), hidden)
        .map_err(Error::Template)?;
    // A parameter that has its default goes on following the template's.
    let outline = source.outline().unwrap_or_default();
    let mut given = live.parameters.clone();
    given.retain(|name, value| {
        !outline
            .parameters
            .iter()
            .any(|it| it.name == *name && it.default.as_deref() == value.expose_text().as_deref())
    });
    Ok(source
        .with_values(given)
        .with_tags(live.tags.clone())
        .with_topics(live.topics.clone())
        .with_protection(Some(live.is_protected))
        .with_settings(&ParameterFile { stack_policy: live.stack_policy.clone(), ..ParameterFile::default() })
        .reviewed(sources(live), None))
}

/// What CloudFormation read when it deployed the stack, which may be otherwise by now.
fn sources(live: &LiveStack) -> Sources {
    let mut read = Sources::default();
    for (parameter, value) in &live.resolved_parameters {
        if let Some(name) = live.parameters.get(parameter).and_then(Value::expose_text) {
            read.answers.record(
                &Question::Parameter { name: name.into(), is_secure: false },
                value.clone(),
                false,
            );
        }
    }
    for (logical_id, child) in &live.children {
        let text = Value::from(child.template.as_str());
        let is_secret =
            belay_template::Template::parse(&child.template).is_ok_and(|it| it.text_holds_secret());
        read.captured.insert(logical_id.clone(), Value::from_iter([("Template", text.secret_if(is_secret))]));
        read.members.insert(logical_id.clone(), sources(child));
    }
    read
}

/// Refuses a plan that would make or change anything.
fn check_only_imports(cx: &EngineContext, changes: &[Change]) -> Result<()> {
    for Change { logical_id, type_name, kind, parts, properties, .. } in changes {
        let is_record =
            cx.catalog.provider(type_name).is_some_and(|rules| rules.traits().scope == Scope::Record);
        let problem = match kind {
            _ if is_record => continue,
            ChangeKind::Create if type_name == STACK_TYPE && !parts.is_empty() => {
                check_only_imports(cx, parts)?;
                continue;
            }
            ChangeKind::Import if properties.is_empty() => continue,
            ChangeKind::Import => "its properties cannot all be known beforehand",
            _ => "the template has it, but the stack in CloudFormation does not",
        };
        let message = format!("`{logical_id}` cannot be migrated as it is: {problem}");
        return Err(Error::refused(
            message,
            "nothing was changed; `belay import` takes over resources one by one",
        ));
    }
    Ok(())
}
