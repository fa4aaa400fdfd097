//! `AWS::EC2::VPNGatewayRoutePropagation`

use std::time::Duration;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Observed, Problem, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::base::{
    Api, AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, QueryClient,
    Result, Tags, Xml,
};

const GATEWAY: &str = "VpnGatewayId";
const TABLES: &str = "RouteTableIds";

pub struct RoutePropagation;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PropagationProps {
    vpn_gateway_id: String,
    route_table_ids: Vec<String>,
}

impl AwsType for RoutePropagation {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[GATEWAY, TABLES];

    fn traits() -> TypeTraits {
        TypeTraits {
            attachment: true,
            ..TypeTraits::new("AWS::EC2::VPNGatewayRoutePropagation", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let is_empty = inputs.get(TABLES).and_then(Value::as_list).is_some_and(<[_]>::is_empty);
        Vec::from_iter(
            is_empty.then(|| Problem::new(&[TABLES], "it names no route table").with_hint("add one")),
        )
    }

    fn identity(inputs: &Value) -> Option<Value> {
        Some(Value::List(vec![inputs.get(GATEWAY)?.clone(), inputs.get(TABLES)?.clone()]))
    }

    /// The propagation is found by its route tables, so an update in place must keep one of them throughout.
    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        let [before, after] =
            [old, new].map(|it| it.get(TABLES).and_then(Value::as_list).unwrap_or_default());
        let keeps_table = before.iter().any(|table| after.iter().any(|it| it.same_as(table)));
        let keeps_gateway = old.get(GATEWAY).zip(new.get(GATEWAY)).is_some_and(|(old, new)| old.same_as(new));
        let kept = [(GATEWAY, keeps_gateway), (TABLES, keeps_table)];
        kept.into_iter().filter(|(_, is_kept)| !is_kept).map(|(name, _)| name.to_owned()).collect()
    }
}

#[async_trait]
impl Handler for RoutePropagation {
    type Props = PropagationProps;
    /// The properties, with only the route tables that do get the gateway's routes.
    type State = PropagationProps;

    const PROOF: OwnershipProof = OwnershipProof::Untagged;
    const TAKEN: &[&str] = &[];

    async fn find(
        s: &AwsSession<'_, QueryClient>,
        props: &PropagationProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<PropagationProps>>> {
        let mut live = PropagationProps { route_table_ids: Vec::new(), ..props.clone() };
        for table in &props.route_table_ids {
            if propagates(s, &props.vpn_gateway_id, table).await? {
                live.route_table_ids.push(table.clone());
            }
        }
        Ok((!live.route_table_ids.is_empty()).then(|| Existing::new(observed(s, id), Tags::new(), live)))
    }

    async fn create(s: &AwsSession<'_, QueryClient>, props: &PropagationProps, _: &Tags) -> Result<Observed> {
        for table in props.route_table_ids.iter().take(1) {
            enable(s, &props.vpn_gateway_id, table).await?;
        }
        Ok(observed(s, None))
    }

    async fn complete(
        s: &AwsSession<'_, QueryClient>,
        props: &PropagationProps,
        made: Observed,
    ) -> Result<Observed> {
        for table in props.route_table_ids.iter().skip(1) {
            enable(s, &props.vpn_gateway_id, table).await?;
        }
        Ok(made)
    }

    async fn converge(
        s: &AwsSession<'_, QueryClient>,
        seen: &Existing<PropagationProps>,
        change: &PropsChange<'_, PropagationProps>,
    ) -> Result<Observed> {
        let gateway = &change.to.vpn_gateway_id;
        for table in &change.to.route_table_ids {
            enable(s, gateway, table).await?;
        }
        for table in change.dropped(|props| &props.route_table_ids) {
            disable(s, gateway, table).await?;
        }
        Ok(seen.observed.clone())
    }

    async fn delete(
        s: &AwsSession<'_, QueryClient>,
        props: &PropagationProps,
        _: &Existing<PropagationProps>,
    ) -> Result<()> {
        for table in &props.route_table_ids {
            disable(s, &props.vpn_gateway_id, table).await?;
        }
        Ok(())
    }

    async fn read(_: &AwsSession<'_, QueryClient>, seen: &Existing<PropagationProps>) -> Result<Json> {
        Ok(json!({GATEWAY: seen.state.vpn_gateway_id, TABLES: seen.state.route_table_ids}))
    }
}

/// EC2 gives a propagation no id, and its route tables change, so belay uses the object's id.
fn observed(s: &AwsSession<'_, QueryClient>, id: Option<&str>) -> Observed {
    let id = id.unwrap_or(s.subject.marks.object.as_str());
    Observed::new(id).with("Id", id)
}

async fn propagates(s: &AwsSession<'_, QueryClient>, gateway: &str, table: &str) -> Result<bool> {
    let parameters = [("Filter.1.Name", "route-table-id"), ("Filter.1.Value.1", table)];
    let answer = s.read(|| s.client.send(Api::EC2, "DescribeRouteTables", &parameters)).await?;
    Ok(answer.list("propagatingVgwSet").iter().any(|item: &Xml| item.text_of("gatewayId") == Some(gateway)))
}

async fn enable(s: &AwsSession<'_, QueryClient>, gateway: &str, table: &str) -> Result<()> {
    let parameters = [("GatewayId", gateway), ("RouteTableId", table)];
    // The ends of `Gateway.NotAttached` and `InvalidRouteTableID.NotFound`.
    let is_too_new = |failure: &AwsFailure| failure.is(&["NotAttached", "NotFound"]);
    let request = s.write(|| s.client.send(Api::EC2, "EnableVgwRoutePropagation", &parameters));
    request.retry_while(is_too_new, Duration::from_secs(60), "the gateway to be attached").await.map(drop)
}

async fn disable(s: &AwsSession<'_, QueryClient>, gateway: &str, table: &str) -> Result<()> {
    let parameters = [("GatewayId", gateway), ("RouteTableId", table)];
    let request = s.write(|| s.client.send(Api::EC2, "DisableVgwRoutePropagation", &parameters));
    request.unless(&["NotFound"]).await.map(drop)
}
