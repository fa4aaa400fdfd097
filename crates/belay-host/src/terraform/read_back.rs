//! Reads what a rollback has restored, and reports each attribute that is not as it was.

use belay_core::Value;
use belay_core::provider::{Fault, Note, Unrestored};
use serde_json::Value as Json;

use super::attributes::{Attributes, plain};
use super::cli::TerraformCli;
use super::session::ModuleSession;
use super::state::{TfInstance, TfState, untyped};
use super::uncommitted::UncommittedWork;

/// `to` is the old configuration. Only a fault that may pass is returned: any other leaves the rollback unverified.
pub async fn read_back(session: &ModuleSession<'_>, to: &Value, work: &UncommittedWork) -> Result<(), Fault> {
    let shown = work.view(session.state()).show(session.state());
    let is_needed = work.overwritten.as_ref().is_some_and(|all| !all.is_empty())
        || shown.managed().any(|instance| work.made_types.contains(&instance.slot.type_name));
    let read = async {
        let mut tool = session.stage(to)?;
        tool.init(&shown, &work.pins, true).await?;
        match differences(&mut tool, &shown, work).await? {
            none if none.is_empty() => Ok(none),
            // A read may lag behind the write.
            _ => differences(&mut tool, &shown, work).await,
        }
    };
    let is_complete = work.overwritten.is_some() && !work.has_run_action;
    let found: Result<_, Fault> = if is_needed { read.await } else { Ok(Vec::new()) };
    session.cx.note(match found {
        Ok(mut differences) => {
            differences.extend(built_in_differences(session, &shown, work));
            Note::ReadBack { differences, is_complete }
        }
        Err(fault) if fault.may_pass() => return Err(fault),
        Err(fault) => {
            session.cx.note(Note::Message(format!("what was restored could not be read back: {fault}")));
            Note::ReadBack { differences: Vec::new(), is_complete: false }
        }
    });
    Ok(())
}

/// `terraform_data` passes no relay, so one that is made again gets whatever its lookups give today.
fn built_in_differences(
    session: &ModuleSession<'_>,
    shown: &TfState,
    work: &UncommittedWork,
) -> Vec<Unrestored> {
    let (secrets, mut found) = (session.secrets(), Vec::new());
    let input = |instance: &TfInstance| untyped(&instance.attributes()["input"]).clone();
    for (address, was) in &work.former_values {
        let Some(now) = shown.current(address).filter(|now| !work.may_follow(now)) else { continue };
        if input(was) != input(now) && !work.gone.is_left_by(&input(was), &input(now), false) {
            let is_sensitive = [was, now].iter().any(|it| !it.secrets().is_empty());
            let [before, now] = [was, now].map(|instance| {
                let mut value = Value::from(input(instance));
                secrets.mark(&mut value);
                value.secret_if(is_sensitive)
            });
            found.push(Unrestored { logical_id: address.clone(), path: vec!["input".into()], before, now });
        }
    }
    found
}

async fn differences(
    tool: &mut TerraformCli<'_>,
    shown: &TfState,
    work: &UncommittedWork,
) -> Result<Vec<Unrestored>, Fault> {
    let plan = tool.refresh(shown).await?;
    let (readings, secrets, mut found) = (plan.readings(), tool.secrets(), Vec::new());
    let mut report = |address: &str, path: Option<&String>, values: [Json; 2], is_sensitive: bool| {
        let mut values = values.map(Value::from);
        values.iter_mut().for_each(|value| secrets.mark(value));
        let is_secret = is_sensitive || values.iter().any(Value::has_secret);
        let [before, now] = values.map(|value| value.secret_if(is_secret));
        found.push(Unrestored {
            logical_id: address.to_owned(),
            path: path.cloned().into_iter().collect(),
            before,
            now,
        });
    };
    let overwritten = work.overwritten.clone().unwrap_or_default();
    for (address, was) in &overwritten {
        let Some(before): Option<&Attributes> = was.before.as_ref() else { continue };
        let (Some((now, sensitive)), Some(schemas)) =
            (readings.get(address.as_str()), tool.schemas.get(&was.provider))
        else {
            report(address, None, [plain(before.get("id")), Json::Null], was.sensitive.contains("id"));
            continue;
        };
        let members = schemas.resource(&was.type_name)?.members;
        let may_follow = shown.current(address).is_some_and(|instance| work.may_follow(instance));
        for name in was.unrestored(&members, now, &work.gone, may_follow) {
            let is_sensitive =
                was.sensitive.contains(name) || sensitive.contains(name) || members.0[name].has_sensitive();
            report(address, Some(name), [plain(before.get(name)), now[name].clone()], is_sensitive);
        }
    }
    // The delete of an addition takes along an older instance that is the same resource.
    for instance in shown.managed().filter(|it| work.made_types.contains(&it.slot.type_name)) {
        let address = instance.slot.address();
        if instance.key().deposed.is_none()
            && !readings.contains_key(address.as_str())
            && !overwritten.contains_key(&address)
        {
            report(&address, None, [instance.id().into(), Json::Null], false);
        }
    }
    Ok(found)
}
