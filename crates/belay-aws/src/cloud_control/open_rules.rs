//! The rules that open a security group to the whole internet, and that no resource of the store asks for.

use belay_core::Value;

use super::reader::ResourceReader;
use super::shared_lists::{describe_rule, is_open_to_all};
use crate::base::Result;

pub async fn unmanaged(
    reader @ ResourceReader { s, resource_type }: ResourceReader<'_>,
) -> Result<Vec<String>> {
    let (Some(list), Some(id)) = (resource_type.shared_list("SecurityGroupIngress"), reader.recorded())
    else {
        return Ok(Vec::new());
    };
    let Some(live) = reader.find(&id).await? else { return Ok(Vec::new()) };
    let mut open = list.others(&live.model, &[&s.subject.inputs]);
    open.retain(|rule| is_open_to_all(rule));
    if open.is_empty() {
        return Ok(Vec::new());
    }
    let mut askers = s.sharers(&["AWS::EC2::SecurityGroupIngress"], &id).await?;
    if let Some(name) = s.subject.inputs.get("GroupName").and_then(Value::expose_text) {
        askers.extend(s.sharers(&["AWS::EC2::SecurityGroupIngress"], &name).await?);
    }
    open.retain(|rule| !askers.iter().any(|asker| list.is(&asker.inputs, rule, &[])));
    Ok(open.into_iter().map(|rule| format!("ingress rule {}", describe_rule(rule))).collect())
}
