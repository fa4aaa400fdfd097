//! The stored form of an expression. What was once written must stay readable.
//!
//! It extends the stored form of a value, where a user's key that starts with `$` gets a second one:
//! `{"$Ref": id}`, `{"$Fn::GetAtt": [id, attribute]}`, `{"$Fn::Base64": argument}` if it takes one, and
//! `{"$Fn::Join": [arguments]}` for each other function. It nests no deeper than the template did,
//! but for a few levels at the leaves.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use crate::expr::Expr;
use crate::function::Function;
use crate::value::{SECRET_KEY, Value};

const REF: &str = "$Ref";
const GET_ATT: &str = "$Fn::GetAtt";

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Expr::Value(value) => value.serialize(serializer),
            Expr::List(items) => items.serialize(serializer),
            Expr::Map(map) => serializer.collect_map(map.iter().map(|(key, value)| {
                (format!("{}{key}", if key.starts_with('$') { "$" } else { "" }), value)
            })),
            Expr::Ref(resource) => serializer.collect_map([(REF, resource)]),
            Expr::GetAtt(resource, attribute) => serializer.collect_map([(GET_ATT, [resource, attribute])]),
            Expr::Call(function, arguments) => {
                let key = format!("${}", function.name());
                match arguments.as_slice() {
                    [argument] if function.is_unary() => serializer.collect_map([(key, argument)]),
                    _ => serializer.collect_map([(key, arguments)]),
                }
            }
        }
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Expr, D::Error> {
        read(Json::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

fn read(json: Json) -> Result<Expr, serde_json::Error> {
    let map = match json {
        Json::Array(items) => return read_all(items).map(Expr::list),
        Json::Object(map) => map,
        scalar => return Ok(Expr::Value(scalar.into())),
    };
    let is_single = map.len() == 1;
    let mut entries = Vec::with_capacity(map.len());
    for (key, value) in map {
        let key = match key.strip_prefix('$') {
            None => key,
            Some(escaped) if escaped.starts_with('$') => escaped.to_owned(),
            Some(_) if is_single => return read_mark(&key, value),
            Some(_) => return Err(Error::custom(format!("`{key}` has other keys beside it"))),
        };
        entries.push((key, read(value)?));
    }
    Ok(Expr::map(entries))
}

fn read_all(items: Vec<Json>) -> Result<Vec<Expr>, serde_json::Error> {
    items.into_iter().map(read).collect()
}

fn read_mark(mark: &str, content: Json) -> Result<Expr, serde_json::Error> {
    match (mark, Function::named(&mark[1..]), content) {
        (SECRET_KEY, _, content) => Ok(Expr::Value(Value::from(content).into_secret())),
        ("$unknown", ..) => Ok(Expr::UNKNOWN),
        (REF, _, Json::String(resource)) => Ok(Expr::Ref(resource)),
        (GET_ATT, _, content) => {
            serde_json::from_value(content).map(|(resource, attribute)| Expr::GetAtt(resource, attribute))
        }
        (_, Some(function), content) if function.is_unary() => Ok(Expr::Call(function, vec![read(content)?])),
        (_, Some(function), Json::Array(arguments)) => Ok(Expr::Call(function, read_all(arguments)?)),
        _ => Err(Error::custom(format!("`{mark}` is not an expression that this version of belay can read"))),
    }
}
