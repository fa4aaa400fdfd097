//! The source of one stack of an app. It is read once, and from then on comes with the review.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use belay_core::model::{MODULE_TYPE, MemberSettings};
use belay_core::review::Sources;
use belay_core::{Map, Question, Value};

use super::address::{StackAddress, text};
use crate::context::{EngineContext, Error, Result};
use crate::source::cdk::Assembly;
use crate::source::files::{read_local, resolved};
use crate::source::{Source, VARIABLES, WHOLE};

/// One spelling for each source, which is also the one that a stack deployed alone has.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        _ if !path.exists() => Err(Error::refused(
            format!("{} does not exist", path.display()),
            "a relative path starts at the app file's folder",
        )),
        (Some(folder), Some(file)) if !path.is_dir() => Ok(resolved(folder)?.join(file)),
        _ => resolved(path),
    }
}

/// Adds the template, or the module's files, to `sources` unless they have them.
pub(super) async fn read(cx: &EngineContext, path: &str, sources: &mut Sources) -> Result<()> {
    let document = Question::Document(path.to_owned());
    if sources.answers.get(&document).is_some() || sources.captured.contains_key(WHOLE) {
        return Ok(());
    }
    if !Path::new(path).is_dir() {
        // Until it is bound, nothing tells whether the text holds a secret.
        sources.answers.record(&document, read_local(Path::new(path)).map_err(Error::invalid)?, true);
        return Ok(());
    }
    if Assembly::is_at(Path::new(path)) {
        return Err(Error::refused(
            "a CDK app cannot be one stack of another app",
            "give its folder to `belay app deploy`",
        ));
    }
    let modules =
        cx.catalog.provider(MODULE_TYPE).ok_or_else(|| Error::invalid("this belay runs no modules"))?;
    sources.captured.insert(WHOLE.to_owned(), modules.capture(&Value::from_iter([("Source", path)])).await?);
    Ok(())
}

/// From what [`read`] has read.
pub(super) fn source(
    cx: &EngineContext,
    inputs: &Value,
    settings: &MemberSettings,
    sources: &Sources,
) -> Result<Source> {
    let path = text(inputs, "Source").unwrap_or_default();
    let given = [inputs.get("Parameters"), Some(&settings.values)]
        .into_iter()
        .flatten()
        .filter_map(Value::as_map)
        .flatten();
    let values: Map = given.map(|(name, value)| (name.clone(), value.clone())).collect();
    let source = match (sources.answers.get(&Question::Document(path.clone())), sources.captured.get(WHOLE)) {
        (Some(text), _) => template(path, &text, values)?
            .with_tags(tags(inputs, "Tags"))
            .with_uploads(sources.uploads.clone()),
        (None, Some(_)) if inputs.get("Tags").is_some() => {
            let hint = "pass them as a variable, for the provider's `default_tags`";
            return Err(Error::refused("a Terraform module takes no `Tags`", hint));
        }
        (None, Some(captured)) => module(cx, path, captured, values),
        (None, None) => return Err(Error::invalid(format!("{path} was not read when the app was planned"))),
    };
    let mut source = source.with_member_settings(settings).reviewed(sources.clone(), None);
    // A module takes none.
    source.extras.tags.iter_mut().for_each(|own| own.extend(tags(inputs, super::address::APP_TAGS)));
    source.extras.is_placed = StackAddress::of(inputs).is_placed();
    Ok(source)
}

fn template(path: String, text: &Value, values: Map) -> Result<Source> {
    let folder = Path::new(&path).parent().map(PathBuf::from).unwrap_or_default();
    let text = text.expose_text().unwrap_or_default();
    let source = Source::template(path, text.as_bytes(), folder, BTreeMap::new()).map_err(Error::Template)?;
    let values = values.into_iter().map(|(name, value)| match as_text(&value) {
        Some(text) => Ok((name, text)),
        None => Err(Error::refused(
            format!("the parameter `{name}` is given a map"),
            "a template takes text, or a list of texts",
        )),
    });
    Ok(source.with_values(values.collect::<Result<_>>()?))
}

/// A template takes a list as text with commas.
fn as_text(value: &Value) -> Option<Value> {
    if value.has_unknown() {
        return Some(Value::Unknown);
    }
    let plain = Value::from(value.expose());
    let items = plain.as_list().unwrap_or(std::slice::from_ref(&plain)).iter().map(Value::expose_text);
    Some(Value::from(items.collect::<Option<Vec<_>>>()?.join(",")).secret_if(value.has_secret()))
}

fn module(cx: &EngineContext, path: String, captured: &Value, values: Map) -> Source {
    let declared =
        cx.catalog.provider(MODULE_TYPE).map(|rules| rules.variables(captured)).unwrap_or_default();
    let marked = |(name, value): (String, Value)| {
        let value = value.into_text().secret_if(declared.get(&name) != Some(&false));
        (name, value)
    };
    let variables = Value::Map(values.into_iter().map(marked).collect());
    let properties = Value::from_iter([("Source", path.as_str().into()), (VARIABLES, variables.clone())]);
    Source::whole(path.clone(), path.into(), MODULE_TYPE, properties, variables).with_variables(declared)
}

fn tags(inputs: &Value, property: &str) -> BTreeMap<String, String> {
    let tags = inputs.get(property).and_then(Value::as_map).into_iter().flatten();
    tags.filter_map(|(key, value)| Some((key.clone(), value.expose_text()?.into_owned()))).collect()
}
