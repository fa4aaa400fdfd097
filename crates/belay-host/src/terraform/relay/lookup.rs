//! Looks for a resource by the name that it is to have, through its own configured provider.

use std::path::Path;

use belay_core::provider::Fault;

use super::link::ProviderLink;
use super::values::{pack, unpack};
use super::wire::{ReadCall, ReadReply, Rpc, check, decode, encode};
use crate::terraform::attributes::{Attributes, Cty};
use crate::terraform::named_types::{Finder, fill, means_not_found};
use crate::terraform::stored::cannot;

/// The resource that has the name in `planned`. An error means that there may be one.
pub async fn find(
    link: &ProviderLink,
    type_name: &str,
    finder: Finder,
    planned: &Attributes,
) -> Result<Option<Attributes>, Fault> {
    let mut stub = planned.known();
    let id = match finder {
        Finder::Id(pattern) => fill(pattern, &planned.to_json()),
        Finder::DataSource(_) | Finder::Filter(..) => {
            match ask_data_source(link, type_name, finder, planned).await? {
                Some(id) => id,
                None => return Ok(None),
            }
        }
        Finder::File(name) => {
            // A relative path leads to the working folder, which holds only belay's copy of the module.
            let path = Path::new(planned.text(name).unwrap_or_default());
            let is_outside = path.is_absolute() && !path.starts_with(&link.duties.working_folder);
            let exists = is_outside && path.try_exists().map_err(cannot("look for", path))?;
            return Ok(exists.then_some(stub));
        }
    };
    stub.0.insert("id".to_owned(), id.into());
    read(link, Rpc::Read, type_name, &stub).await
}

async fn ask_data_source(
    link: &ProviderLink,
    type_name: &str,
    finder: Finder,
    planned: &Attributes,
) -> Result<Option<String>, Fault> {
    let mut config = link.schemas.data_source(type_name)?.members.blank();
    if let Finder::Filter(name, attribute) = finder {
        let values = Cty::Array(vec![planned.get(attribute).clone()]);
        let filter = Attributes([("name".to_owned(), name.into()), ("values".to_owned(), values)].into());
        config.0.insert("filter".to_owned(), Cty::Array(vec![filter.to_cty()]));
    }
    let arguments = if let Finder::DataSource(arguments) = finder { arguments } else { &[] };
    for &name in arguments.iter().chain(&["region"]) {
        if let (Some(argument), Some(value)) = (config.0.get_mut(name), planned.text(name)) {
            *argument = value.into();
        }
    }
    match read(link, Rpc::ReadDataSource, type_name, &config).await {
        Ok(found) => Ok(found.and_then(|found| found.text("id").map(String::from))),
        Err(fault) if means_not_found(&fault.message) => Ok(None),
        Err(fault) => Err(fault),
    }
}

async fn read(
    link: &ProviderLink,
    rpc: Rpc,
    type_name: &str,
    subject: &Attributes,
) -> Result<Option<Attributes>, Fault> {
    let call = ReadCall { type_name: type_name.to_owned(), subject: pack(subject) };
    let reply: ReadReply = decode(&link.plugin.call(rpc, &encode(&call)).await?)?;
    check(&reply.diagnostics)?;
    unpack(&reply.state)
}
