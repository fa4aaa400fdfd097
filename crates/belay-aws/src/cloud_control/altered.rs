//! Reads the attributes of another resource that a call has changed, such as a VPC's after a new address range.

use belay_core::Value;
use belay_core::provider::{Note, Outcome};

use super::model::LiveResource;
use super::quirks::{self, ALTERS};
use super::reader::ResourceReader;
use super::resource_type::CloudControlType;
use crate::base::Result;

/// `inputs` are those that the subject has, or had until it was deleted.
pub async fn report(
    ResourceReader { s, resource_type }: ResourceReader<'_>,
    inputs: &Value,
    outcome: &Outcome,
) -> Result<()> {
    let Some(altered) = quirks::of(ALTERS, resource_type.type_name()) else { return Ok(()) };
    let named = inputs.get(altered.named_by).and_then(Value::expose_text);
    let (Some(id), Some(schema)) = (named, belay_schema::get(altered.types[0])) else { return Ok(()) };
    let physical_id = Value::from(&*id);
    // No template can ask for the attributes of a resource that is not the stack's, and belay may not read it.
    let sharers = s.sharers(altered.types, &id).await?;
    if !sharers.iter().any(|it| it.stack == s.subject.marks.stack && it.physical_id.same_as(&physical_id)) {
        return Ok(());
    }
    let attributes = |live: &LiveResource| -> belay_template::Map {
        let read = |name: &&str| ((*name).to_owned(), live.model.get(name).cloned().unwrap_or_default());
        altered.attributes.iter().map(read).collect()
    };
    // A read that is up to date shows the new resource's own id or address.
    let own = outcome.observed().and_then(|observed| observed.attributes.as_map());
    let is_current = |live: &LiveResource| {
        let read = attributes(live);
        let mut shown = read.values().flat_map(|it| it.as_list().unwrap_or(std::slice::from_ref(it)));
        own.is_none_or(|own| shown.any(|shown| own.values().any(|own| own.same_as(shown))))
    };
    let other = CloudControlType::new(schema);
    if let Some(live) = (ResourceReader { s, resource_type: &other }).find_until(&id, is_current).await? {
        s.cx.note(Note::Attributes { physical_id, attributes: attributes(&live) });
    }
    Ok(())
}
