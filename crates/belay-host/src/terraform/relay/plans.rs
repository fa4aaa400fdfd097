//! The calls that plan one resource. In a rollback they are steered to what was there before.

use belay_core::provider::Fault;
use bytes::Bytes;

use super::link::ProviderLink;
use super::lookup::find;
use super::schemas::ResourceSchema;
use super::values::{pack, unpack};
use super::wire::{PlanCall, PlanReply, Rpc, check, decode, edited, encode};
use crate::terraform::attributes::{Attributes, Cty};
use crate::terraform::journal::ChangeAnswer;
use crate::terraform::named_types::{finder_before_create, have_same_name};
use crate::terraform::steering::{Course, Steering, misses};

pub async fn plan(link: &ProviderLink, message: Bytes) -> Result<Bytes, Fault> {
    let call: PlanCall = decode(&message)?;
    let (Some(proposed), Some(config)) = (unpack(&call.proposed)?, unpack(&call.config)?) else {
        return link.plugin.call(Rpc::Plan, &message).await;
    };
    let Some(prior) = unpack(&call.prior)? else {
        let reply = link.plugin.call(Rpc::Plan, &message).await?;
        seek(link, &call.type_name, &reply).await?;
        return Ok(reply);
    };
    let schema = link.schemas.resource(&call.type_name)?;
    if schema.members.has_write_only(&config) {
        link.duties.findings().write_only.push((call.type_name.clone(), prior.to_json()));
    }
    match &link.duties.steering {
        Some(steering) => {
            PlannedUpdate { link, message, schema, prior, proposed, config }.steer(steering, call).await
        }
        None => link.plugin.call(Rpc::Plan, &message).await,
    }
}

/// If an earlier create of this resource got no answer, looks for what it made.
async fn seek(link: &ProviderLink, type_name: &str, reply: &Bytes) -> Result<(), Fault> {
    if link.duties.findings().sought.is_empty() {
        return Ok(());
    }
    let again = unpack(&decode::<PlanReply>(reply)?.planned)?.unwrap_or_default().to_json();
    let is_it =
        |(kind, it): &&(String, Attributes)| kind == type_name && have_same_name(kind, &it.to_json(), &again);
    // With the same name planned twice, this may be the wrong provider to ask.
    let sought: Vec<_> = link.duties.findings().sought.iter().filter(is_it).cloned().collect();
    let ([(_, planned)], Some(finder)) = (&sought[..], finder_before_create(type_name, &again)) else {
        return Ok(());
    };
    // What cannot be found stays in doubt.
    if let Ok(Some(state)) = find(link, type_name, finder, planned).await
        && state.text("id").is_some()
    {
        let schema_version = link.schemas.resource(type_name)?.version;
        let answer = ChangeAnswer {
            state: Some(state),
            has_failed: false,
            schema_version,
            private: None,
            identity: None,
        };
        link.duties.findings().found.push((type_name.to_owned(), planned.clone(), answer));
    }
    Ok(())
}

struct PlannedUpdate<'a> {
    link: &'a ProviderLink,
    message: Bytes,
    schema: ResourceSchema,
    prior: Attributes,
    proposed: Attributes,
    config: Attributes,
}

impl PlannedUpdate<'_> {
    async fn steer(&self, steering: &Steering, call: PlanCall) -> Result<Bytes, Fault> {
        let members = &self.schema.members;
        let aims = match steering.course(&call.type_name, members, &self.prior, &self.config) {
            Course::Aim(aims) => aims,
            Course::Keep => {
                let PlanCall { prior: planned, private, identity, .. } = call;
                let diagnostics = Vec::new();
                return Ok(encode(&PlanReply {
                    planned,
                    private,
                    diagnostics,
                    legacy_type_system: true,
                    identity,
                }));
            }
        };
        let (unsteered, planned) = self.ask(&Attributes::default()).await?;
        let mut values =
            planned.map(|planned| misses(members, &aims, &self.prior, &planned)).unwrap_or_default();
        let mut blanks = Attributes::default();
        while !values.0.is_empty() {
            let (reply, Some(planned)) = self.ask(&values).await? else { break };
            let mut missed = misses(members, &aims, &self.prior, &planned);
            missed.0.retain(|name, _| values.0.contains_key(name));
            if missed.0.is_empty() {
                steering.remember(&call.type_name, &self.prior, values);
                return Ok(edited(&reply, &PlanReply { legacy_type_system: true, ..PlanReply::default() }));
            }
            for (name, aim) in missed.0 {
                // To the older SDK no blocks mean "keep them", and one blank block may mean "remove them".
                let blank = members.0.get(&name).filter(|it| it.is_block).and_then(|it| it.shape.item());
                match blank.filter(|_| aim.as_array().is_none_or(Vec::is_empty)) {
                    Some(blank) if blanks.0.insert(name.clone(), Cty::Nil).is_none() => {
                        values.0.insert(name, Cty::Array(vec![blank.blank().to_cty()]))
                    }
                    // The state may hold a hash in place of the value. The read-back reports what stays.
                    _ => values.0.remove(&name),
                };
            }
        }
        steering.remember(&call.type_name, &self.prior, Attributes::default());
        Ok(unsteered)
    }

    /// Asks for a plan as if the configuration had `values`. There is no planned state if the provider refuses.
    async fn ask(&self, values: &Attributes) -> Result<(Bytes, Option<Attributes>), Fault> {
        let with_values = |attributes: &Attributes| {
            let mut attributes = attributes.clone();
            attributes.0.extend(values.0.clone());
            pack(&attributes)
        };
        let edit = PlanCall {
            proposed: with_values(&self.proposed),
            config: with_values(&self.config),
            ..PlanCall::default()
        };
        let answered = self.link.plugin.call(Rpc::Plan, &edited(&self.message, &edit)).await?;
        let reply: PlanReply = decode(&answered)?;
        let planned = unpack(&reply.planned)?.filter(|_| check(&reply.diagnostics).is_ok());
        Ok((answered, planned))
    }
}
