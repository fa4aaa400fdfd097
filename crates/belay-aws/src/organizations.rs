//! AWS Organizations, and the account gate.

use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_organizations::Client;
use belay_core::organization::{Gate, GateStatus, Member, Organization};
use belay_core::outside::Organizations;
use belay_core::provider::Fault;

use crate::base::{AwsRequest, Connection};

const PRINCIPAL: &str = "member.org.stacksets.cloudformation.amazonaws.com";
const GATE: &str = "AWSCloudFormationStackSetAccountGate";

pub(crate) struct AwsOrganizations(pub Arc<Connection>);

/// Every page of a listing.
macro_rules! all {
    ($request:expr, $items:ident) => {
        async {
            let (request, mut items, mut token) = ($request, Vec::new(), None);
            loop {
                let page =
                    AwsRequest::read(None, || request.clone().set_next_token(token.clone()).send()).await?;
                items.extend(page.$items.unwrap_or_default());
                if page.next_token.is_none() || page.next_token == token {
                    break Ok::<_, crate::base::AwsFailure>(items);
                }
                token = page.next_token;
            }
        }
    };
}

#[async_trait]
impl Organizations for AwsOrganizations {
    async fn management(&self) -> Result<Option<String>, Fault> {
        let client: Client = self.0.client().await?;
        let answer = AwsRequest::read(None, || client.describe_organization().send())
            .unless(&["AWSOrganizationsNotInUseException"]);
        Ok(answer.await?.and_then(|answer| answer.organization?.master_account_id))
    }

    async fn organization(&self) -> Result<Organization, Fault> {
        let client: Client = self.0.client().await?;
        let management =
            self.management().await?.ok_or_else(|| Fault::permanent("the account is in no organization"))?;
        let mut organization = Organization { management, ..Organization::default() };
        let mut open: Vec<_> = all!(client.list_roots(), roots)
            .await?
            .into_iter()
            .filter_map(|root| Some((root.id?, None)))
            .collect();
        while let Some((unit, parent)) = open.pop() {
            if organization.units.insert(unit.clone(), parent).is_some() {
                continue;
            }
            let children =
                all!(client.list_organizational_units_for_parent().parent_id(&unit), organizational_units)
                    .await?;
            open.extend(children.into_iter().filter_map(|child| Some((child.id?, Some(unit.clone())))));
            for account in all!(client.list_accounts_for_parent().parent_id(&unit), accounts).await? {
                #[allow(deprecated, reason = "older endpoints give no `State`")]
                let states = [
                    account.state().map(|state| state.as_str()),
                    account.status().map(|status| status.as_str()),
                ];
                let member = Member {
                    parent: unit.clone(),
                    is_suspended: states.into_iter().flatten().any(|state| state != "ACTIVE"),
                };
                organization.members.extend(account.id.map(|id| (id, member)));
            }
        }
        Ok(organization)
    }

    async fn trusts_stack_sets(&self) -> Result<bool, Fault> {
        let client: Client = self.0.client().await?;
        let trusted =
            all!(client.list_aws_service_access_for_organization(), enabled_service_principals).await?;
        Ok(trusted.iter().any(|each| each.service_principal() == Some(PRINCIPAL)))
    }

    async fn is_delegate(&self, account: &str) -> Result<bool, Fault> {
        let client: Client = self.0.client().await?;
        let listing = || client.list_delegated_administrators();
        let delegates = match all!(listing().service_principal(PRINCIPAL), delegated_administrators).await {
            // An emulator may not know the principal. AWS does.
            Err(failure) if failure.is(&["InvalidInputException"]) => {
                all!(listing(), delegated_administrators).await?
            }
            delegates => delegates?,
        };
        Ok(delegates.iter().any(|delegate| delegate.id() == Some(account)))
    }

    async fn gate(&self) -> Gate {
        let said = |status, reason: String| Gate { status, reason: Some(reason) };
        let asked = async {
            let lambda: aws_sdk_lambda::Client = self.0.client().await?;
            AwsRequest::read(None, || lambda.invoke().function_name(GATE).send()).await
        };
        let answer = match asked.await {
            Ok(answer) => answer,
            Err(failure) if failure.is(&["ResourceNotFoundException"]) => {
                let arn = |place: belay_core::ids::Place| {
                    format!(
                        "arn:{}:lambda:{}:{}:function:{GATE}",
                        place.partition, place.region, place.account
                    )
                };
                return said(
                    GateStatus::Skipped,
                    format!("Function not found: {}", self.0.place().await.map_or(GATE.to_owned(), arn)),
                );
            }
            Err(failure) => {
                let status = if failure.is(&["AccessDenied", "AccessDeniedException"]) {
                    GateStatus::Skipped
                } else {
                    GateStatus::Failed
                };
                return said(status, Fault::from(failure).message);
            }
        };
        let body = answer
            .payload
            .and_then(|payload| serde_json::from_slice::<serde_json::Value>(payload.as_ref()).ok());
        let body = body.filter(|_| answer.function_error.is_none()).unwrap_or_default();
        match body["Status"].as_str() {
            Some("SUCCEEDED") => Gate { status: GateStatus::Succeeded, reason: None },
            Some("FAILED") => said(
                GateStatus::Failed,
                body["Reason"].as_str().unwrap_or("the function answered FAILED").to_owned(),
            ),
            _ => said(
                GateStatus::Failed,
                "the function answered with no Status of SUCCEEDED or FAILED".to_owned(),
            ),
        }
    }
}
