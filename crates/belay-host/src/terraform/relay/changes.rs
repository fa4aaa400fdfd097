//! The calls that change something. Each is recorded before the provider sees it, and its result before
//! Terraform does.

use std::sync::atomic::Ordering;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_core::provider::Fault;
use bytes::Bytes;

use super::link::ProviderLink;
use super::lookup::find;
use super::schemas::ResourceSchema;
use super::values::{pack, unpack};
use super::wire::{
    ActionCompleted, ActionEvent, ApplyCall, ApplyReply, ProviderDiagnostic, Rpc, check, decode, edited,
    encode,
};
use crate::terraform::attributes::Attributes;
use crate::terraform::journal::{ApplyRecord, AskedChange, ChangeAnswer};
use crate::terraform::named_types::{finder_before_create, have_same_name, name_of};

pub async fn apply(link: &ProviderLink, mut message: Bytes) -> Result<Bytes, Fault> {
    let call: ApplyCall = decode(&message)?;
    let schema = link.schemas.resource(&call.type_name)?;
    let number = match admit(link, &call, &schema).await {
        Ok(number) => number,
        Err(fault) => {
            let ApplyCall { prior: state, private, identity, .. } = call;
            let diagnostics = vec![ProviderDiagnostic::of(fault)];
            return Ok(encode(&ApplyReply { state, private, diagnostics, identity }));
        }
    };
    if let (Some(steering), Some(prior), Some(mut config)) =
        (&link.duties.steering, unpack(&call.prior)?, unpack(&call.config)?)
    {
        config.0.extend(steering.planned_with(&call.type_name, &prior).0);
        message = edited(&message, &ApplyCall { config: pack(&config), ..ApplyCall::default() });
    }
    let answered = link.plugin.call(Rpc::Apply, &message).await?;
    let reply: ApplyReply = decode(&answered)?;
    let identity = unpack(&reply.identity.and_then(|identity| identity.data))?;
    let answer = ChangeAnswer {
        state: unpack(&reply.state)?,
        has_failed: check(&reply.diagnostics).is_err(),
        schema_version: schema.version,
        private: (!reply.private.is_empty()).then(|| STANDARD.encode(&reply.private)),
        identity: identity.map(|identity| (schema.identity_version, identity.to_state())),
    };
    // With no journal, Terraform's own state is the only place left for the result.
    if link.duties.record(ApplyRecord::Answered { call: number, answer }).await.is_err() {
        link.duties.is_stopping.store(true, Ordering::SeqCst);
    }
    Ok(answered)
}

/// Records the call's intent, and gives its number.
async fn admit(link: &ProviderLink, call: &ApplyCall, schema: &ResourceSchema) -> Result<u64, Fault> {
    let (prior, planned) = (unpack(&call.prior)?, unpack(&call.planned)?);
    let was_free = match (&prior, &planned) {
        (None, Some(planned)) => refuse_takeover(link, &call.type_name, planned).await?,
        _ => false,
    };
    check_not_stopping(link)?;
    let number = link.duties.calls.fetch_add(1, Ordering::SeqCst);
    let is_one_way = unpack(&call.config)?.is_some_and(|config| schema.members.has_write_only(&config));
    let type_name = call.type_name.clone();
    let asked = AskedChange { call: number, type_name, prior, planned, was_free, is_one_way };
    link.duties.record(ApplyRecord::Asked(asked)).await?;
    Ok(number)
}

/// Fails if someone else's resource has the planned name. Says whether the name is known to be free.
async fn refuse_takeover(link: &ProviderLink, type_name: &str, planned: &Attributes) -> Result<bool, Fault> {
    let wanted = planned.to_json();
    let Some(finder) = finder_before_create(type_name, &wanted) else { return Ok(false) };
    let name = name_of(type_name, &wanted).unwrap_or_default().join(", ");
    let found = find(link, type_name, finder, planned).await.map_err(|fault| {
        Fault::permanent(format!("cannot tell whether someone else's `{name}` exists, so it was not created"))
            .with_detail(fault.message)
    })?;
    let held = &mut link.duties.findings().held;
    let Some(found) = found.as_ref().map(Attributes::to_json) else {
        held.push((type_name.to_owned(), wanted));
        return Ok(true);
    };
    if held.iter().any(|(kind, own)| kind == type_name && have_same_name(type_name, own, &found)) {
        return Ok(false);
    }
    Err(Fault::permanent(format!("`{name}` already exists and is not this module's; it was left alone"))
        .with_detail("give the resource another name, or take that one over with an `import` block"))
}

/// The reply that ends an action without running it. `None` if it may run, which is then on record.
pub async fn intercept_action(link: &ProviderLink) -> Option<Bytes> {
    let diagnostics = if link.duties.is_undoing {
        Vec::new()
    } else {
        let admitted = async {
            check_not_stopping(link)?;
            link.duties.record(ApplyRecord::Invoked).await
        };
        vec![ProviderDiagnostic::of(admitted.await.err()?)]
    };
    Some(encode(&ActionEvent { completed: Some(ActionCompleted { diagnostics }) }))
}

fn check_not_stopping(link: &ProviderLink) -> Result<(), Fault> {
    if link.duties.is_stopping.load(Ordering::SeqCst) {
        return Err(Fault::interrupted("it was not started, since the deployment is stopping"));
    }
    Ok(())
}
