//! The network interfaces that Lambda leaves in a VPC, which keep subnets and security groups from being deleted.

use std::collections::BTreeSet;

use crate::base::{Api, AwsSession, QueryClient, Result};

const DESCRIPTION: &str = "AWS Lambda VPC ENI";
/// EC2's filter for the resources of a type, by the type.
const FILTERS: [(&str, &str); 2] =
    [("AWS::EC2::SecurityGroup", "group-id"), ("AWS::EC2::Subnet", "subnet-id")];

pub struct LambdaInterface {
    id: String,
    pub groups: BTreeSet<String>,
    pub is_detached: bool,
}

impl LambdaInterface {
    /// Those that pass an EC2 `filter`, such as `subnet-id`.
    pub async fn list(
        s: &AwsSession<'_, QueryClient>,
        filter: &str,
        value: &str,
    ) -> Result<Vec<LambdaInterface>> {
        let parameters = [("Filter.1.Name", filter), ("Filter.1.Value.1", value)];
        let answer = s.read(|| s.client.send(Api::EC2, "DescribeNetworkInterfaces", &parameters)).await?;
        let all = answer.list("networkInterfaceSet").iter();
        let lambdas =
            all.filter(|it| it.text_of("description").is_some_and(|it| it.starts_with(DESCRIPTION)));
        let found = lambdas.map(|it| LambdaInterface {
            id: it.text_of("networkInterfaceId").unwrap_or_default().to_owned(),
            groups: it
                .list("groupSet")
                .iter()
                .filter_map(|it| it.text_of("groupId"))
                .map(String::from)
                .collect(),
            is_detached: it.text_of("status") == Some("available"),
        });
        Ok(found.collect())
    }

    /// Lambda may get there first, or take it into use again.
    pub async fn delete(&self, s: &AwsSession<'_, QueryClient>) -> Result<()> {
        let parameters = [("NetworkInterfaceId", self.id.as_str())];
        let request = s.write(|| s.client.send(Api::EC2, "DeleteNetworkInterface", &parameters));
        request.unless(&["InUse", "NotFound"]).await.map(drop)
    }
}

/// Deletes the detached ones that hold up the delete of a subnet or a security group. Lambda cannot, once the
/// function's role has gone.
pub async fn clear_away(s: &AwsSession<'_, QueryClient>, type_name: &str, id: &str) -> Result<()> {
    for (_, filter) in FILTERS.iter().filter(|(of, _)| *of == type_name) {
        for interface in LambdaInterface::list(s, filter, id).await?.iter().filter(|it| it.is_detached) {
            interface.delete(s).await?;
        }
    }
    Ok(())
}
