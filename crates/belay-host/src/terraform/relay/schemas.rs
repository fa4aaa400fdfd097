//! A provider's schemas, which are fetched once for the life of the process, since one can take seconds.

use std::collections::{BTreeMap, HashMap};

use belay_core::provider::Fault;
use bytes::Bytes;

use super::wire::{
    IdentitySchemasReply, Protocol, SchemaReply, WireAttribute, WireAttribute5, WireAttribute6, WireBlock,
    WireSchema, check, decode,
};
use crate::terraform::shape::{Members, TfMember, TfShape};

pub struct ProviderSchemas {
    pub protocol: Protocol,
    /// The provider's replies, as they came. One that has no identities gave no second.
    pub reply: Bytes,
    pub identities_reply: Option<Bytes>,
    parsed: SchemaReply,
    identities: IdentitySchemasReply,
}

pub struct ResourceSchema {
    pub version: i64,
    pub identity_version: i64,
    pub members: Members,
}

impl ProviderSchemas {
    pub fn new(protocol: Protocol, reply: Bytes, identities_reply: Option<Bytes>) -> Result<Self, Fault> {
        let parsed: SchemaReply = decode(&reply)?;
        check(&parsed.diagnostics)?;
        let identities = identities_reply.as_ref().map(decode).transpose()?.unwrap_or_default();
        Ok(ProviderSchemas { protocol, reply, identities_reply, parsed, identities })
    }

    /// Whether each process must be asked for its schema before it works.
    pub fn must_be_asked(&self) -> bool {
        !self.parsed.capabilities.as_ref().is_some_and(|it| it.get_provider_schema_optional)
    }

    pub fn resource(&self, type_name: &str) -> Result<ResourceSchema, Fault> {
        self.among(&self.parsed.resources, type_name)
    }

    pub fn data_source(&self, type_name: &str) -> Result<ResourceSchema, Fault> {
        self.among(&self.parsed.data_sources, type_name)
    }

    fn among(&self, all: &HashMap<String, Vec<u8>>, type_name: &str) -> Result<ResourceSchema, Fault> {
        let absent = || Fault::permanent(format!("its provider has no schema for `{type_name}`"));
        let schema: WireSchema = decode(&Bytes::copy_from_slice(all.get(type_name).ok_or_else(absent)?))?;
        Ok(ResourceSchema {
            version: schema.version,
            identity_version: self.identities.schemas.get(type_name).map_or(0, |it| it.version),
            members: self.block(schema.block.unwrap_or_default())?,
        })
    }

    fn block(&self, block: WireBlock) -> Result<Members, Fault> {
        let mut members = self.attributes(&block.attributes)?;
        for nested in block.blocks {
            let shape = nest(nested.nesting, self.block(nested.block.unwrap_or_default())?);
            // The schema cannot say whether the provider fills a block in, and some do.
            let member = TfMember {
                shape,
                is_settable: true,
                is_computed: true,
                is_block: true,
                ..TfMember::default()
            };
            members.0.insert(nested.name, member);
        }
        Ok(members)
    }

    fn attributes(&self, attributes: &[Bytes]) -> Result<Members, Fault> {
        let mut members = BTreeMap::new();
        for bytes in attributes {
            let attribute: WireAttribute = decode(bytes)?;
            let WireAttribute6 { nested, write_only } = match self.protocol {
                Protocol::Five => {
                    WireAttribute6 { nested: None, write_only: decode::<WireAttribute5>(bytes)?.write_only }
                }
                Protocol::Six => decode(bytes)?,
            };
            let shape = match nested {
                Some(nested) => nest(nested.nesting, self.attributes(&nested.attributes)?),
                None => TfShape::of_type(&serde_json::from_slice(&attribute.type_json).unwrap_or_default()),
            };
            let member = TfMember {
                shape,
                is_settable: attribute.required || attribute.optional,
                is_computed: attribute.computed,
                is_sensitive: attribute.sensitive,
                is_write_only: write_only,
                is_block: false,
            };
            members.insert(attribute.name, member);
        }
        Ok(Members(members))
    }
}

/// `nesting` is the protocol's `NestingMode`.
fn nest(nesting: i32, members: Members) -> TfShape {
    let object = TfShape::Object(members);
    match nesting {
        2 => TfShape::List(object.into()),
        3 => TfShape::Set(object.into()),
        4 => TfShape::Map(object.into()),
        _ => object,
    }
}
