//! `AWS::ElasticLoadBalancingV2::ListenerCertificate`. A certificate on a listener is the subject's if the listener
//! lacked it just before belay added it.

use std::collections::BTreeSet;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, Scope, TypeTraits};
use serde_json::json;

use crate::base::{Api, AwsFailure, AwsSession, AwsType, DirectCalls, QueryClient, Result, UpdateInputs};

const LISTENER: &str = "ListenerArn";
const CERTIFICATES: &str = "Certificates";

pub struct ListenerCertificate;

impl AwsType for ListenerCertificate {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[LISTENER, CERTIFICATES];

    fn traits() -> TypeTraits {
        TypeTraits {
            attachment: true,
            ..TypeTraits::new("AWS::ElasticLoadBalancingV2::ListenerCertificate", Scope::Region)
        }
    }
}

#[async_trait]
impl DirectCalls for ListenerCertificate {
    type Kind = ListenerCertificate;

    async fn inspect(s: &AwsSession<'_, QueryClient>) -> Result<Option<Found>> {
        let Some(live) = listed(s).await?.filter(|_| s.subject.observed.is_some()) else { return Ok(None) };
        let own = Vec::from_iter(
            arns(&s.subject.inputs)
                .filter(|arn| live.contains(arn))
                .map(|arn| json!({"CertificateArn": arn})),
        );
        let properties = json!({LISTENER: listener(s), CERTIFICATES: own}).into();
        Ok((!own.is_empty()).then(|| Found {
            ownership: s.ownership_by_record(),
            observed: observed(s),
            properties,
        }))
    }

    async fn create(s: &AwsSession<'_, QueryClient>) -> Result<Observed> {
        let made = converge(s, &[], &s.subject.inputs).await?;
        made.ok_or_else(|| AwsFailure::permanent("its listener does not exist"))
    }

    async fn update(s: &AwsSession<'_, QueryClient>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        converge(s, &update.earlier, update.to).await
    }

    async fn delete(s: &AwsSession<'_, QueryClient>) -> Result<()> {
        let own = Vec::from_iter(s.subject.observed.as_ref().map(|_| &s.subject.inputs));
        converge(s, &own, &Value::Null).await.map(drop)
    }
}

/// `None` if the listener is gone.
async fn converge(
    s: &AwsSession<'_, QueryClient>,
    earlier: &[&Value],
    to: &Value,
) -> Result<Option<Observed>> {
    let Some(live) = listed(s).await? else { return Ok(None) };
    let own = BTreeSet::from_iter(earlier.iter().flat_map(|inputs| arns(inputs)));
    let wanted = BTreeSet::from_iter(arns(to));
    if s.cx.checkpoint().is_null() {
        s.found_nothing();
        if let Some(taken) = wanted.difference(&own).find(|arn| live.contains(*arn)) {
            return Err(Fault::not_ours(taken, &Ownership::Unmarked).into());
        }
        s.cx.save(Value::Bool(true)).await?;
    }
    s.settle(s.is_unsettled());
    s.report(observed(s));
    let added = wanted.difference(&live).map(|arn| ("AddListenerCertificates", arn));
    let removed = own
        .difference(&wanted)
        .filter(|arn| live.contains(*arn))
        .map(|arn| ("RemoveListenerCertificates", arn));
    let listener = listener(s);
    for (action, arn) in Vec::from_iter(added.chain(removed)) {
        let parameters = [(LISTENER, listener.as_str()), ("Certificates.member.1.CertificateArn", arn)];
        s.write(|| s.client.send(Api::ELB, action, &parameters)).await?;
    }
    Ok(Some(observed(s)))
}

/// Without the default certificate, which is the listener's own.
async fn listed(s: &AwsSession<'_, QueryClient>) -> Result<Option<BTreeSet<String>>> {
    let pages = match s
        .connection
        .query_pages(Api::ELB, "DescribeListenerCertificates", &[(LISTENER, &listener(s))], "Marker")
        .await
    {
        Err(failure) if failure.is(&["ListenerNotFound"]) => return Ok(None),
        pages => pages?,
    };
    let added = pages
        .iter()
        .flat_map(|page| page.list(CERTIFICATES))
        .filter(|it| it.text_of("IsDefault") != Some("true"));
    Ok(Some(added.filter_map(|it| it.text_of("CertificateArn")).map(String::from).collect()))
}

fn listener(s: &AwsSession<'_, QueryClient>) -> String {
    s.subject.inputs.get(LISTENER).and_then(Value::expose_text).unwrap_or_default().into_owned()
}

fn arns(inputs: &Value) -> impl Iterator<Item = String> {
    let certificates = inputs.get(CERTIFICATES).and_then(Value::as_list).unwrap_or_default();
    certificates.iter().filter_map(|it| Some(it.get("CertificateArn")?.expose_text()?.into_owned()))
}

/// The service has no id for it.
fn observed(s: &AwsSession<'_, QueryClient>) -> Observed {
    s.made_up_id()
}
