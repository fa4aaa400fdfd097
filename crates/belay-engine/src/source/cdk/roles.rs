//! The roles that `cdk bootstrap` makes, which are all that many pipelines may assume.

use belay_core::arn::Arn;

use crate::context::{EngineContext, Result};

/// Each may hold `${AWS::AccountId}`, `${AWS::Partition}` and `${AWS::Region}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AssemblyRoles {
    pub(crate) deploy: Option<String>,
    pub(crate) execution: Option<String>,
}

impl AssemblyRoles {
    /// Under the first of these that can be assumed: the execution role by way of the deploy role, or by itself.
    /// The deploy role alone comes after the caller's own credentials, since by default it may make no resource.
    pub(crate) async fn assume(&self, cx: &EngineContext) -> Result<EngineContext> {
        if self.deploy.is_none() && self.execution.is_none() {
            return Ok(cx.clone());
        }
        let here = cx.cloud().accounts.place().await?;
        let filled = |role: &Option<String>| {
            let role = role.as_ref()?.replace("${AWS::AccountId}", &here.account);
            Some(role.replace("${AWS::Partition}", &here.partition).replace("${AWS::Region}", &here.region))
        };
        let (deploy, execution) = (filled(&self.deploy), filled(&self.execution));
        let abroad =
            deploy.clone().filter(|role| Arn::parse(role).is_some_and(|role| role.account != here.account));
        for chain in [vec![deploy, execution.clone()], vec![execution], vec![abroad]] {
            let under = cx.trying(&chain.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default()).await;
            if !under.credentials.via.is_empty() {
                return Ok(under);
            }
        }
        Ok(cx.clone())
    }
}
