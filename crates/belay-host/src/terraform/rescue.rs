//! Recovers the instances that an apply created and no record holds whole, or says that it cannot.
//!
//! One whose provisioners may not have run is tainted. So is one that is imported, since that restores only what
//! the provider can read.

use belay_core::Value;
use belay_core::provider::{Fault, Note};
use serde_json::{Value as Json, json};

use super::cli::TerraformCli;
use super::plan::{TfAction, TfChange};
use super::replay::UnsavedInstance;
use super::session::ModuleSession;
use super::state::{TfInstance, TfState};

/// Types that exist only in the state, for the sake of their provisioners. Importing one would
/// lose the values that its destroy-time provisioners read, so it is rebuilt from a plan.
const STATE_ONLY: [&str; 2] = ["terraform_data", "null_resource"];

pub async fn rescue(session: &mut ModuleSession<'_>, inputs: &Value) -> Result<(), Fault> {
    if session.record.lost.is_empty() {
        return Ok(());
    }
    let mut lost = std::mem::take(&mut session.record.lost);
    let mut why = "it cannot be imported".to_owned();
    let pins = session.record.ledger.pins.clone();
    let rescued = match session.tool(inputs, &pins, false).await {
        Ok((mut tool, _)) => recover_instances(&mut tool, &mut session.record.ledger.state, &mut lost).await,
        Err(fault) => Err(fault),
    };
    if let Err(fault) = rescued {
        why = format!("importing it failed: {fault}");
    }
    let secrets = session.secrets();
    for UnsavedInstance { part, begun, .. } in lost {
        let cause = match (begun, part.physical_id.is_null()) {
            (false, _) => "Terraform was to create it, and the record of how far it got is lost".to_owned(),
            (true, true) => "its create was under way, and no result came back".to_owned(),
            (true, false) => {
                format!("Terraform created it and was killed before saving its state, and {why}")
            }
        };
        let mut note = Note::InDoubt { part, cause };
        secrets.redact_note(&mut note);
        session.cx.note(note);
    }
    session.save().await
}

/// Moves what it can from `lost` into `state`.
async fn recover_instances(
    tool: &mut TerraformCli<'_>,
    state: &mut TfState,
    lost: &mut Vec<UnsavedInstance>,
) -> Result<(), Fault> {
    let mut found = Vec::new();
    let is_state_only = |it: &UnsavedInstance| it.begun && STATE_ONLY.contains(&it.part.type_name.as_str());
    let mut failure = Ok(());
    // Nothing is tainted until every instance is back, so that a plan can work out their dependents.
    let mut known =
        state.without(&state.keys(|it| lost.iter().any(|lost| lost.part.address == it.slot.address())));
    for UnsavedInstance { part, .. } in lost.iter().filter(|it| !is_state_only(it)) {
        let Some(id) = part.physical_id.expose_text() else { continue };
        if let Ok(imported) = tool.import(&known, &part.address, &id).await {
            found.extend(imported.current(&part.address).map(|instance| (instance.clone(), false)));
            known = imported;
        }
    }
    if let Err(fault) = seek(tool, &known, lost).await.map(|sought| found.extend(sought)) {
        failure = Err(fault);
    }
    let needs_id = tool.config.mentions("self.id");
    let mut rest: Vec<_> =
        lost.iter().filter(|it| is_state_only(it) && !(needs_id && it.part.physical_id.is_null())).collect();
    while !rest.is_empty() {
        let plan = match tool.plan(&known, &["-refresh=false"]).await {
            Ok(plan) => plan,
            Err(fault) => {
                failure = Err(fault);
                break;
            }
        };
        let count = rest.len();
        rest.retain(|UnsavedInstance { part, is_complete, .. }| {
            let step = plan.steps.iter().find(|step| step.slot.address() == part.address);
            let Some(instance) = step.and_then(|step| rebuild(step, &part.physical_id)) else { return true };
            known.instances.push(instance.clone());
            found.push((instance, *is_complete));
            false
        });
        if rest.len() == count {
            break;
        }
    }
    for (mut instance, is_whole) in found {
        let key = instance.key();

        lost.retain(|it| it.part.address != key.address);
        state.instances.iter_mut().filter(|old| old.key() == key).for_each(TfInstance::depose);
        instance.set_tainted(!is_whole);
        state.instances.push(instance);
    }
    failure
}

/// Looks for what the unanswered creates made, through a plan in which the relay meets their providers.
/// Each comes with whether an update can complete it.
async fn seek(
    tool: &mut TerraformCli<'_>,
    known: &TfState,
    lost: &[UnsavedInstance],
) -> Result<Vec<(TfInstance, bool)>, Fault> {
    tool.findings.sought =
        lost.iter().filter_map(|it| Some((it.part.type_name.clone(), it.sought.clone()?))).collect();
    if tool.findings.sought.is_empty() {
        return Ok(Vec::new());
    }
    // A half-made instance would be replaced, and the names that depend on it would be unknown.
    let mut known = known.clone();
    known.instances.iter_mut().for_each(|instance| instance.set_tainted(false));
    let plan = tool.plan(&known, &["-refresh=false"]).await;
    let (steps, findings) = (plan?.planned_steps(), std::mem::take(&mut tool.findings));
    let found = |unsaved: &UnsavedInstance| {
        let (.., answer) = findings.found.iter().find(|(type_name, planned, _)| {
            *type_name == unsaved.part.type_name && Some(planned) == unsaved.sought.as_ref()
        })?;
        let step = steps.iter().find(|step| step.slot.address() == unsaved.part.address)?;
        let mut instance = TfInstance::new(step.slot.clone(), &step.provider, &step.provider_config);
        answer.write_into(&mut instance.own);
        Some((instance, !step.has_provisioner))
    };
    Ok(lost.iter().filter_map(found).collect())
}

/// `None` while a value that its provisioners may read is unknown.
fn rebuild(step: &TfChange, id: &Value) -> Option<TfInstance> {
    let planned = Some(step.change.after()).filter(|_| step.verb() == TfAction::Create)?;
    let given = |name| Some(planned.get(name).cloned().unwrap_or_default()).filter(|it| !it.has_unknown());
    let id = id.expose_text().unwrap_or("unknown".into());
    let attributes = if step.slot.type_name == "null_resource" {
        json!({"id": id, "triggers": given("triggers")?.expose()})
    } else {
        let [input, triggers] =
            [given("input")?, given("triggers_replace")?].map(|value| given_id(value.expose()));
        json!({"id": id, "input": input, "output": input, "triggers_replace": triggers})
    };
    let mut instance = TfInstance::new(step.slot.clone(), &step.provider_name, "");
    instance.own.set("schema_version", 0);
    instance.own.set("attributes", attributes);
    Some(instance)
}

fn given_id(value: Json) -> Json {
    if value.is_null() { value } else { json!({"type": type_of(&value), "value": value}) }
}

fn type_of(value: &Json) -> Json {
    match value {
        Json::Null | Json::String(_) => json!("string"),
        Json::Bool(_) => json!("bool"),
        Json::Number(_) => json!("number"),
        Json::Array(items) => json!(["tuple", items.iter().map(type_of).collect::<Json>()]),
        Json::Object(map) => {
            json!(["object", map.iter().map(|(name, item)| (name, type_of(item))).collect::<Json>()])
        }
    }
}
