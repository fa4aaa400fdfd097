//! The stacks of an app as its plan finds them: where each is, what it is now, and what its template says.

use std::path::Path;

use belay_core::converge::PlanDiagnostic;
use belay_core::ids::Place;
use belay_core::model::{MemberSettings, Object};
use belay_core::provider::Observed;
use belay_core::review::Sources;
use belay_core::{Map, Value};
use belay_store::StackRecord;
use belay_template::{Reference, Resource};

use super::address::{EARLY, Routes, StackAddress, text};
use super::load;
use super::survey::{StackSurvey, survey};
use crate::context::{AppDraft, EngineContext, Error, Result, locate};
use crate::source::given::EarlierParameters;

pub(super) struct FoundMember {
    pub key: String,
    /// Its properties, as far as they are known.
    pub inputs: Value,
    pub name: String,
    pub place: Option<Place>,
    /// The stack, if it exists.
    pub record: Option<StackRecord>,
    /// Whether the app has that stack already.
    pub is_own: bool,
    /// It leaves the app, and goes on as it is.
    pub is_retained: bool,
    pub settings: MemberSettings,
    pub sources: Sources,
    /// `None` for one that leaves the app.
    pub survey: Option<StackSurvey>,
}

pub(super) fn issue(key: &str, property: &str, message: String, hint: Option<String>) -> PlanDiagnostic {
    PlanDiagnostic::error(&["Resources", key, "Properties", property], format!("`{key}`: {message}"), hint)
}

/// The attribute under which a stack's resource has one of its exports. No output's name has a colon.
pub(super) fn export_attribute(name: &str) -> String {
    format!("Export:{name}")
}

/// The `own` outputs of a stack, and the exports among those of its `family`.
pub(super) fn attributes<'a>(
    own: &belay_core::model::Outputs,
    family: impl Iterator<Item = &'a belay_core::model::Outputs>,
) -> Value {
    let exports = family
        .flatten()
        .filter_map(|(_, it)| Some((export_attribute(&it.export_name.expose_text()?), it.value.clone())));
    own.iter().map(|(name, output)| (name.clone(), output.value.clone())).chain(exports).collect()
}

/// The stack as its app records it.
pub(super) fn observe(cx: &EngineContext, record: &StackRecord) -> Result<Observed> {
    let inside = cx.store(|store, host| store.descendants(&record.key, host))?;
    let family =
        [record].into_iter().chain(&inside).map(|record| cx.store(|store, _| store.stack(&record.key)));
    let family = family.collect::<belay_store::Result<Vec<_>>>()?;
    let attributes = attributes(family[0].next_outputs(), family.iter().map(|stack| stack.next_outputs()));
    Ok(Observed {
        attributes,
        reference: record.stack.name.as_str().into(),
        ..Observed::new(family[0].id(None))
    })
}

/// The properties that say which stack it is, with the default for its name and one spelling for its source.
pub(super) fn settle(
    resource: &mut Resource,
    folder: &Path,
    is_read: bool,
) -> std::result::Result<Value, Box<PlanDiagnostic>> {
    let (key, mut inputs) = (resource.logical_id.clone(), super::survey::early_value(&resource.properties));
    let is_unusable =
        |name: &&str| inputs.get(name).is_some_and(|it| it.has_secret() || it.expose_text().is_none());
    if let Some(name) = EARLY.into_iter().find(is_unusable) {
        let message = format!("`{name}` must be plain text, and known before any stack is deployed");
        return Err(Box::new(issue(&key, name, message, Some("use a parameter of the app".into()))));
    }
    let failed = |property, error: Error| Box::new(issue(&key, property, error.to_string(), error.hint()));
    let name = text(&inputs, "Name").unwrap_or_else(|| key.clone());
    locate::check_name(&name).map_err(|error| failed("Name", error))?;
    let path =
        text(&inputs, "Source").ok_or_else(|| failed("Source", Error::invalid("it needs a `Source`")))?;
    let path = if is_read {
        path
    } else {
        load::resolve(&folder.join(path)).map_err(|error| failed("Source", error))?.display().to_string()
    };
    for (property, text) in [("Name", name), ("Source", path)] {
        resource.set_property(property, Some(belay_template::Expr::Value(text.into())));
    }
    inputs = super::survey::early_value(&resource.properties);
    Ok(inputs)
}

fn in_use<'a>(objects: &'a [Object], record: &StackRecord) -> Option<&'a Object> {
    let is_it = |object: &&Object| {
        object.physical_id().and_then(|id| belay_core::ids::Lineage::of_stack(&id)).as_ref()
            == Some(&record.stack.lineage)
    };
    objects.iter().filter(|object| object.is_in_use()).find(is_it)
}

pub(super) async fn find(
    app: &EngineContext,
    routes: &Routes,
    draft: &AppDraft<'_>,
    resource: &Resource,
) -> Result<FoundMember> {
    let key = resource.logical_id.clone();
    // Another stack's output is taken to stay as it is. That guess only finds the order; the plan has the values.
    let guess = |reference: Reference<'_>| {
        let object = draft.objects.iter().find(|it| it.logical_id() == reference.resource && it.is_in_use());
        Ok(object.and_then(|object| object.output(reference.attribute).ok()).unwrap_or(Value::Unknown))
    };
    let inputs = resource
        .properties
        .evaluate(&guess)
        .unwrap_or_else(|_| super::survey::early_value(&resource.properties));
    let address = StackAddress::of(&inputs);
    let cx = &routes.reach(app, &address).await?;
    let located = locate::locate(cx, &address.name, draft.stack.place.is_some()).await?;
    let record =
        located.live().filter(|record| !record.stack.is_spent() && !record.stack.is_in_review()).cloned();
    let object = record.as_ref().and_then(|record| in_use(draft.objects, record));

    let mut sources = draft.desired.members.get(&key).cloned().unwrap_or_default();
    load::read(cx, &text(&inputs, "Source").unwrap_or_default(), &mut sources).await?;
    let mut settings =
        draft.desired.app.as_ref().and_then(|app| app.stacks.get(&key)).cloned().unwrap_or_default();
    (settings.arrivals, settings.departures, settings.moves, settings.is_frozen) = Default::default();
    if let Some(app) = &draft.desired.app {
        settings.protection = app.protection.or(settings.protection);
        settings.stack_policy = app.stack_policy.clone().or(settings.stack_policy);
    }
    let mut source = load::source(cx, &inputs, &settings, &sources)?;
    if draft.is_earlier_revision {
        settings.imports.clear();
        source.keep(settings.kept.as_map().unwrap_or(&Map::new()));
    } else if let Some(record) = &record {
        // What the app file gave and gives no more goes back to its default.
        let given = object.and_then(|object| object.spec.inputs.get("Parameters")?.as_map());
        source.extras.resets.extend(given.into_iter().flat_map(Map::keys).cloned());
        EarlierParameters::of(cx, &record.key)?.pass_to(&mut source)?;
        settings.kept = source.marked(source.extras.kept.clone());
    } else {
        EarlierParameters::default().pass_to(&mut source)?;
    }
    let survey = Some(survey(cx, &address.name, located.place.as_ref(), source).await?);
    let is_own = object.is_some();
    Ok(FoundMember {
        key,
        inputs,
        name: address.name,
        place: located.place,
        record,
        is_own,
        is_retained: false,
        settings,
        sources,
        survey,
    })
}

/// The stacks that the app has, and that are not among those that it is to have.
pub(super) fn leaving(
    cx: &EngineContext,
    draft: &AppDraft<'_>,
    staying: &[FoundMember],
) -> Result<Vec<FoundMember>> {
    let (objects, resources) = (draft.objects, &draft.desired.bound_template.resources);
    let policy = |object: &Object| {
        let successor = resources.iter().find(|it| it.logical_id == object.logical_id());
        successor.map_or(object.spec.deletion_policy, |successor| successor.update_replace_policy)
    };
    let kept = Vec::from_iter(
        staying.iter().filter_map(|member| Some(&in_use(objects, member.record.as_ref()?)?.id)),
    );
    let mut found = Vec::new();
    for object in objects.iter().filter(|object| object.is_in_use() && !kept.contains(&&object.id)) {
        let record = object.physical_id().map(|id| locate::by_id(cx, &id)).transpose()?.flatten();
        found.extend(record.filter(|record| !record.stack.is_deleted()).map(|record| FoundMember {
            key: object.logical_id().to_owned(),
            inputs: object.spec.inputs.clone(),
            name: record.stack.name.clone(),
            place: record.stack.place.clone(),
            record: Some(record),
            is_own: true,
            is_retained: policy(object).retains(),
            settings: MemberSettings::default(),
            sources: Sources::default(),
            survey: None,
        }));
    }
    Ok(found)
}
