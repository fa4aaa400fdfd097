//! A table's properties as a template gives them, and their form in the SDK.

use aws_sdk_dynamodb::types as sdk;
use serde::{Deserialize, Serialize};

use crate::base::Result;

pub const PROVISIONED: &str = "PROVISIONED";
pub const PAY_PER_REQUEST: &str = "PAY_PER_REQUEST";
pub const STANDARD_CLASS: &str = "STANDARD";
/// How DynamoDB writes "no limit" on requests.
const UNLIMITED: i64 = -1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TableProps {
    pub table_name: String,
    pub attribute_definitions: Vec<AttributeDefinition>,
    pub key_schema: Vec<KeyElement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub local_secondary_indexes: Vec<Index>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub global_secondary_indexes: Vec<Index>,
    pub billing_mode: Option<String>,
    #[serde(flatten)]
    pub capacity: Capacity,
    pub stream_specification: Option<Stream>,
    pub time_to_live_specification: Option<TimeToLive>,
    pub point_in_time_recovery_specification: Option<Backups>,
    #[serde(rename = "SSESpecification")]
    pub encryption: Option<SseSpecification>,
    pub table_class: Option<String>,
    pub deletion_protection_enabled: Option<bool>,
}

impl TableProps {
    pub fn billing(&self) -> &str {
        self.billing_mode.as_deref().unwrap_or(PROVISIONED)
    }

    pub fn class(&self) -> &str {
        self.table_class.as_deref().unwrap_or(STANDARD_CLASS)
    }

    pub fn is_protected(&self) -> bool {
        self.deletion_protection_enabled == Some(true)
    }

    pub fn global_index(&self, name: &str) -> Option<&Index> {
        self.global_secondary_indexes.iter().find(|index| index.index_name == name)
    }

    pub fn attributes(&self) -> Result<Vec<sdk::AttributeDefinition>> {
        let define = |attribute: &AttributeDefinition| {
            let named = sdk::AttributeDefinition::builder().attribute_name(&attribute.attribute_name);
            Ok(named.attribute_type(attribute.attribute_type.as_str().into()).build()?)
        };
        self.attribute_definitions.iter().map(define).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AttributeDefinition {
    pub attribute_name: String,
    pub attribute_type: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct KeyElement {
    pub attribute_name: String,
    pub key_type: String,
}

pub fn key_schema(keys: &[KeyElement]) -> Result<Option<Vec<sdk::KeySchemaElement>>> {
    let element = |key: &KeyElement| {
        let named = sdk::KeySchemaElement::builder().attribute_name(&key.attribute_name);
        Ok(Some(named.key_type(key.key_type.as_str().into()).build()?))
    };
    keys.iter().map(element).collect()
}

/// A local or a global index. A local one has no capacity of its own.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Index {
    pub index_name: String,
    pub key_schema: Vec<KeyElement>,
    pub projection: Projection,
    #[serde(flatten)]
    pub capacity: Capacity,
}

impl Index {
    /// Whether one can become the other without being built again.
    pub fn has_shape_of(&self, other: &Index) -> bool {
        let projected = |index: &Index| {
            let mut names = index.projection.non_key_attributes.clone();
            names.sort();
            (index.projection.projection_type.clone(), names)
        };
        self.key_schema == other.key_schema && projected(self) == projected(other)
    }

    pub fn local(&self) -> Result<sdk::LocalSecondaryIndex> {
        let index = sdk::LocalSecondaryIndex::builder().index_name(&self.index_name);
        Ok(index.set_key_schema(key_schema(&self.key_schema)?).projection(self.projection.sdk()).build()?)
    }

    pub fn global(&self) -> Result<sdk::GlobalSecondaryIndex> {
        Ok((sdk::GlobalSecondaryIndex::builder().index_name(&self.index_name))
            .set_key_schema(key_schema(&self.key_schema)?)
            .projection(self.projection.sdk())
            .set_provisioned_throughput(self.capacity.provisioned()?)
            .set_on_demand_throughput(self.capacity.limits())
            .build()?)
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Projection {
    pub projection_type: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub non_key_attributes: Vec<String>,
}

impl Projection {
    fn sdk(&self) -> sdk::Projection {
        (sdk::Projection::builder().set_projection_type(self.projection_type.as_deref().map(Into::into)))
            .set_non_key_attributes(Some(self.non_key_attributes.clone()).filter(|names| !names.is_empty()))
            .build()
    }
}

/// What a table or a global index may read and write.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Capacity {
    pub provisioned_throughput: Option<ProvisionedUnits>,
    pub on_demand_throughput: Option<OnDemandLimits>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ProvisionedUnits {
    pub read_capacity_units: i64,
    pub write_capacity_units: i64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct OnDemandLimits {
    pub max_read_request_units: Option<i64>,
    pub max_write_request_units: Option<i64>,
}

impl Capacity {
    /// Without the values that only spell out "none".
    pub fn plain(self) -> Capacity {
        let limits = self.on_demand_throughput.map(|limits| OnDemandLimits {
            max_read_request_units: limits.max_read_request_units.filter(|units| *units != UNLIMITED),
            max_write_request_units: limits.max_write_request_units.filter(|units| *units != UNLIMITED),
        });
        Capacity {
            provisioned_throughput: self
                .provisioned_throughput
                .filter(|units| *units != ProvisionedUnits::default()),
            on_demand_throughput: limits.filter(|limits| *limits != OnDemandLimits::default()),
        }
    }

    pub fn provisioned(self) -> Result<Option<sdk::ProvisionedThroughput>> {
        let throughput = self.plain().provisioned_throughput.map(|units| {
            (sdk::ProvisionedThroughput::builder().read_capacity_units(units.read_capacity_units))
                .write_capacity_units(units.write_capacity_units)
                .build()
        });
        Ok(throughput.transpose()?)
    }

    /// The limits for a create.
    pub fn limits(self) -> Option<sdk::OnDemandThroughput> {
        self.plain().on_demand_throughput.map(|limits| {
            (sdk::OnDemandThroughput::builder().set_max_read_request_units(limits.max_read_request_units))
                .set_max_write_request_units(limits.max_write_request_units)
                .build()
        })
    }

    /// The limits for an update, which keeps any that it does not mention.
    pub fn all_limits(self) -> sdk::OnDemandThroughput {
        let limits = self.on_demand_throughput.unwrap_or_default();
        sdk::OnDemandThroughput::builder()
            .max_read_request_units(limits.max_read_request_units.unwrap_or(UNLIMITED))
            .max_write_request_units(limits.max_write_request_units.unwrap_or(UNLIMITED))
            .build()
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Stream {
    pub stream_view_type: String,
}

impl Stream {
    pub fn sdk(&self) -> Result<sdk::StreamSpecification> {
        let enabled = sdk::StreamSpecification::builder().stream_enabled(true);
        Ok(enabled.stream_view_type(self.stream_view_type.as_str().into()).build()?)
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TimeToLive {
    pub enabled: bool,
    pub attribute_name: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Backups {
    pub point_in_time_recovery_enabled: bool,
    pub recovery_period_in_days: Option<i32>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SseSpecification {
    #[serde(rename = "SSEEnabled")]
    pub enabled: bool,
    #[serde(rename = "SSEType")]
    pub kind: Option<String>,
    #[serde(rename = "KMSMasterKeyId")]
    pub key: Option<String>,
}

impl SseSpecification {
    pub fn sdk(&self) -> sdk::SseSpecification {
        (sdk::SseSpecification::builder().enabled(self.enabled))
            .set_sse_type(self.kind.as_deref().map(Into::into))
            .set_kms_master_key_id(self.key.clone())
            .build()
    }
}
