//! Finds the resources of a module that have been changed or deleted outside it.
//!
//! An attribute has drifted if it differs from the state, and the module's own code would change it back. Any other
//! may only mirror a separate resource, as a role's `managed_policy_arns` does its attachments.

use std::collections::BTreeMap;
use std::path::Path;

use belay_core::Value;
use belay_core::change::differences;
use belay_core::drift::Drift;
use belay_core::provider::{Context, Fault, Part, Subject};
use belay_core::redact::Secrets;

use super::cli::TerraformCli;
use super::config::Config;
use super::folder::PreviewGuard;
use super::plan::{TfAction, TfChange};
use super::record::ModuleRecord;
use super::shape::Members;
use super::state::{TfInstance, untyped};

pub async fn drift(run_dir: &Path, subject: &Subject, cx: &dyn Context) -> Result<Vec<(Part, Drift)>, Fault> {
    let Some(ledger) = ModuleRecord::of(subject)? else { return Ok(Vec::new()) };
    let mut guard = PreviewGuard::begin(run_dir, &ledger.folder).await?;
    guard.folder.credentials = cx.environment().await?;
    let mut tool = TerraformCli::new(&guard.folder, Config::new(&subject.inputs)?, ledger.secret_texts())?;
    tool.init(&ledger.state, &ledger.pins, true).await?;
    let plan = tool.plan(&ledger.state, &[]).await?;
    let (readings, secrets) = (plan.readings(), tool.secrets());
    let steps: BTreeMap<_, _> = plan.steps.iter().map(|step| (step.key(), step)).collect();
    let mut drifts = Vec::new();
    for instance in ledger.state.managed().filter(|it| it.key().deposed.is_none()) {
        let step =
            steps.get(&instance.key()).filter(|it| matches!(it.verb(), TfAction::Update | TfAction::Replace));
        let drift = match step.zip(tool.schemas.get(&instance.provider())) {
            _ if !readings.contains_key(instance.slot.address().as_str()) => Drift::Deleted,
            Some((step, schemas)) => {
                compare(instance, step, &schemas.resource(&step.slot.type_name)?.members, &secrets)
            }
            None => Drift::InSync,
        };
        let mut part = instance.part();
        secrets.mark(&mut part.physical_id);
        drifts.push((part, drift));
    }
    Ok(drifts)
}

fn compare(instance: &TfInstance, step: &TfChange, members: &Members, secrets: &Secrets) -> Drift {
    let (recorded, read, sensitive) = (instance.attributes(), &step.change.before, step.sensitive());
    let drifted = members.settable().filter(|(name, member)| {
        !member.shape.same(untyped(&recorded[name]), &read[name])
            && !member.shape.same(&read[name], &step.change.after[name])
    });
    let (mut expected, mut actual) = (BTreeMap::new(), BTreeMap::new());
    for (name, member) in drifted {
        let mut values = [untyped(&recorded[name]), &read[name]].map(|json| Value::from(json.clone()));
        values.iter_mut().for_each(|value| secrets.mark(value));
        let is_secret =
            sensitive.contains(name) || member.has_sensitive() || values.iter().any(Value::has_secret);
        let [old, new] = values.map(|value| value.secret_if(is_secret));
        expected.insert(name.clone(), old);
        actual.insert(name.clone(), new);
    }
    let (expected, actual) = (Value::Map(expected), Value::Map(actual));
    let differences = differences(&expected, &actual);
    if differences.is_empty() { Drift::InSync } else { Drift::Modified { actual, differences } }
}
