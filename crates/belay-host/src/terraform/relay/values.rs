//! Attributes in the protocol's envelope.

use belay_core::provider::Fault;

use super::wire::DynamicValue;
use crate::terraform::attributes::Attributes;

/// `None` for a resource that does not exist.
pub fn unpack(value: &Option<DynamicValue>) -> Result<Option<Attributes>, Fault> {
    match value {
        Some(value) if !value.msgpack.is_empty() => Attributes::unpack(&value.msgpack),
        Some(value) if !value.json.is_empty() && value.json != "null" => {
            Err(Fault::permanent("the provider sends its values as JSON, which belay cannot record"))
        }
        _ => Ok(None),
    }
}

pub fn pack(attributes: &Attributes) -> Option<DynamicValue> {
    Some(DynamicValue { msgpack: attributes.pack().into(), ..DynamicValue::default() })
}
