//! The few messages of Terraform's plugin protocols 5 and 6 that the relay reads or writes.
//!
//! A message is edited by appending fields to its bytes, since protobuf lets the last value win. So the fields
//! that belay does not know pass through.

use std::collections::HashMap;

use belay_core::provider::Fault;
use bytes::Bytes;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Five = 5,
    Six = 6,
}

/// The calls that the relay does more with than pass them on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rpc {
    GetSchema,
    GetIdentitySchemas,
    Configure,
    Read,
    ReadDataSource,
    Plan,
    Apply,
    InvokeAction,
    Stop,
}

impl Rpc {
    pub fn at(path: &str, protocol: Protocol) -> Option<Rpc> {
        use Rpc::{Apply, Configure, GetIdentitySchemas, GetSchema, InvokeAction, Plan, Stop};
        let intercepted = [GetSchema, GetIdentitySchemas, Configure, Plan, Apply, InvokeAction, Stop];
        intercepted.into_iter().find(|rpc| rpc.path(protocol) == path)
    }

    pub fn path(self, protocol: Protocol) -> String {
        let name = match (self, protocol) {
            (Rpc::GetSchema, Protocol::Five) => "GetSchema",
            (Rpc::GetSchema, Protocol::Six) => "GetProviderSchema",
            (Rpc::Configure, Protocol::Five) => "Configure",
            (Rpc::Configure, Protocol::Six) => "ConfigureProvider",
            (Rpc::Stop, Protocol::Five) => "Stop",
            (Rpc::Stop, Protocol::Six) => "StopProvider",
            (Rpc::GetIdentitySchemas, _) => "GetResourceIdentitySchemas",
            (Rpc::Read, _) => "ReadResource",
            (Rpc::ReadDataSource, _) => "ReadDataSource",
            (Rpc::Plan, _) => "PlanResourceChange",
            (Rpc::Apply, _) => "ApplyResourceChange",
            (Rpc::InvokeAction, _) => "InvokeAction",
        };
        format!("/tfplugin{}.Provider/{name}", protocol as u8)
    }
}

pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M, Fault> {
    M::decode(bytes.clone())
        .map_err(|error| Fault::permanent(format!("cannot understand a message of a provider: {error}")))
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// `original` with the fields that `edit` sets.
pub fn edited(original: &Bytes, edit: &impl Message) -> Bytes {
    [original.as_ref(), &edit.encode_to_vec()].concat().into()
}

/// A [`SchemaReply`] with only the types that are `wanted`, of every kind. All other fields stay as they are.
pub fn with_only_types(reply: &Bytes, wanted: impl Fn(&str) -> bool) -> Result<Bytes, DecodeError> {
    /// The maps of resources, data sources, ephemeral resources, lists and actions.
    const BY_TYPE: [u32; 5] = [2, 3, 8, 9, 11];
    #[derive(Clone, PartialEq, Message)]
    struct MapEntry {
        #[prost(string, tag = "1")]
        key: String,
    }
    let (mut rest, mut kept) = (reply.clone(), Vec::new());
    while !rest.is_empty() {
        let start = reply.len() - rest.len();
        let (tag, wire_type) = decode_key(&mut rest)?;
        let is_kept = match BY_TYPE.contains(&tag) {
            true => wanted(&MapEntry::decode_length_delimited(&mut rest)?.key),
            false => skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map(|()| true)?,
        };
        if is_kept {
            kept.extend_from_slice(&reply[start..reply.len() - rest.len()]);
        }
    }
    Ok(kept.into())
}

#[derive(Clone, PartialEq, Message)]
pub struct DynamicValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub msgpack: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub json: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct IdentityData {
    #[prost(message, optional, tag = "1")]
    pub data: Option<DynamicValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProviderDiagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
}

const ERROR: i32 = 1;

impl ProviderDiagnostic {
    pub fn of(fault: Fault) -> ProviderDiagnostic {
        ProviderDiagnostic {
            severity: ERROR,
            summary: fault.message,
            detail: fault.detail.unwrap_or_default(),
        }
    }
}

/// The first error among `diagnostics`.
pub fn check(diagnostics: &[ProviderDiagnostic]) -> Result<(), Fault> {
    match diagnostics.iter().find(|diagnostic| diagnostic.severity == ERROR) {
        Some(error) => Err(Fault::permanent(format!("{} {}", error.summary, error.detail).trim())),
        None => Ok(()),
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct PlanCall {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub proposed: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes = "bytes", tag = "5")]
    pub private: Bytes,
    #[prost(message, optional, tag = "8")]
    pub identity: Option<IdentityData>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PlanReply {
    #[prost(message, optional, tag = "1")]
    pub planned: Option<DynamicValue>,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<ProviderDiagnostic>,
    /// Makes Terraform accept a plan that departs from the configuration.
    #[prost(bool, tag = "5")]
    pub legacy_type_system: bool,
    #[prost(message, optional, tag = "7")]
    pub identity: Option<IdentityData>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplyCall {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub planned: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes = "bytes", tag = "5")]
    pub private: Bytes,
    #[prost(message, optional, tag = "7")]
    pub identity: Option<IdentityData>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplyReply {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "bytes", tag = "2")]
    pub private: Bytes,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<ProviderDiagnostic>,
    #[prost(message, optional, tag = "5")]
    pub identity: Option<IdentityData>,
}

/// Reading a resource and reading a data source begin alike.
#[derive(Clone, PartialEq, Message)]
pub struct ReadCall {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub subject: Option<DynamicValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReadReply {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<ProviderDiagnostic>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ActionEvent {
    #[prost(message, optional, tag = "2")]
    pub completed: Option<ActionCompleted>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ActionCompleted {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<ProviderDiagnostic>,
}

/// Each type's schema stays as bytes until it is needed, since a provider may have thousands.
#[derive(Clone, PartialEq, Message)]
pub struct SchemaReply {
    #[prost(map = "string, bytes", tag = "2")]
    pub resources: HashMap<String, Vec<u8>>,
    #[prost(map = "string, bytes", tag = "3")]
    pub data_sources: HashMap<String, Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<ProviderDiagnostic>,
    #[prost(message, optional, tag = "6")]
    pub capabilities: Option<ServerCapabilities>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServerCapabilities {
    /// A process works without having been asked for its schema.
    #[prost(bool, tag = "2")]
    pub get_provider_schema_optional: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct IdentitySchemasReply {
    #[prost(map = "string, message", tag = "1")]
    pub schemas: HashMap<String, IdentitySchema>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IdentitySchema {
    #[prost(int64, tag = "1")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireSchema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, optional, tag = "2")]
    pub block: Option<WireBlock>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireBlock {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<WireNestedBlock>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireNestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub block: Option<WireBlock>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

/// The fields of an attribute that both protocols share.
#[derive(Clone, PartialEq, Message)]
pub struct WireAttribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub type_json: Bytes,
    #[prost(bool, tag = "4")]
    pub required: bool,
    #[prost(bool, tag = "5")]
    pub optional: bool,
    #[prost(bool, tag = "6")]
    pub computed: bool,
    #[prost(bool, tag = "7")]
    pub sensitive: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireAttribute5 {
    #[prost(bool, tag = "10")]
    pub write_only: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireAttribute6 {
    #[prost(message, optional, tag = "10")]
    pub nested: Option<WireNestedType>,
    #[prost(bool, tag = "11")]
    pub write_only: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireNestedType {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}
