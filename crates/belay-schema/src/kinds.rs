//! The JSON types that a schema allows, and CloudFormation's conversions between them.

use serde::Deserialize;
use serde_json::{Number, Value};

use crate::wording;

/// A set of JSON types.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Kinds(u8);

const STRING: u8 = 1;
const INTEGER: u8 = 1 << 1;
const NUMBER: u8 = 1 << 2;
const BOOLEAN: u8 = 1 << 3;
const ARRAY: u8 = 1 << 4;
const OBJECT: u8 = 1 << 5;
const NULL: u8 = 1 << 6;

/// Each type with its name in a schema and in a message.
const NAMES: [(u8, &str, &str); 7] = [
    (STRING, "string", "a string"),
    (INTEGER, "integer", "a whole number"),
    (NUMBER, "number", "a number"),
    (BOOLEAN, "boolean", "a boolean"),
    (ARRAY, "array", "a list"),
    (OBJECT, "object", "an object"),
    (NULL, "null", "null"),
];

/// Up to here, a float holds every whole number exactly.
const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

impl TryFrom<Value> for Kinds {
    type Error = String;

    fn try_from(types: Value) -> Result<Kinds, String> {
        let names = types.as_array().map_or(std::slice::from_ref(&types), Vec::as_slice);
        names.iter().try_fold(Kinds::default(), |kinds, name| {
            let known = NAMES.iter().find(|(_, known, _)| name == known);
            known.map(|(bit, ..)| Kinds(kinds.0 | bit)).ok_or_else(|| format!("unknown type {name}"))
        })
    }
}

impl Kinds {
    pub const OBJECT: Kinds = Kinds(OBJECT);
    pub const STRING: Kinds = Kinds(STRING);
    pub const ARRAY: Kinds = Kinds(ARRAY);

    pub fn includes(self, other: Kinds) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn or(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }

    fn has(self, any_of: u8) -> bool {
        self.0 & any_of != 0
    }

    /// Whether the value fits as it is.
    pub fn admit(self, value: &Value) -> bool {
        match value {
            Value::Null => true,
            Value::Number(number) if !number.is_f64() => self.has(INTEGER | NUMBER),
            _ => self.has(bit(value)),
        }
    }

    /// Whether this is a JSON document, which may be written as an object or as text.
    pub fn is_document(self) -> bool {
        self.0 == OBJECT | STRING
    }

    /// Brings a scalar to the one form that all its spellings share. What cannot be converted stays.
    pub fn convert(self, value: &mut Value) {
        let converted = match &*value {
            // Where there is a choice, text wins: it alone keeps both `007` and `7`.
            Value::Bool(_) | Value::Number(_) if self.has(STRING) => Some(value.to_string().into()),
            Value::Number(number) if number.is_f64() => number.as_f64().and_then(plainest).map(Value::Number),
            Value::String(text) => self.document(text).or_else(|| self.scalar(text)),
            _ => None,
        };
        if let Some(converted) = converted.filter(|converted| self.admit(converted)) {
            *value = converted;
        }
    }

    fn document(self, text: &str) -> Option<Value> {
        // A place that takes any value, such as an environment variable, means JSON text as text.
        let takes_any_value = self.has(STRING) && self.has(INTEGER | NUMBER | BOOLEAN);
        if !self.has(OBJECT) || takes_any_value || !text.trim_start().starts_with('{') {
            return None;
        }
        // A null in the text is a real one. Unpacked, it would pass for a value that is not known yet.
        serde_json::from_str(text).ok().filter(|document| !self.has(STRING) || is_known(document))
    }

    fn scalar(self, text: &str) -> Option<Value> {
        if self.has(STRING) {
            None
        } else if text.eq_ignore_ascii_case("true") {
            Some(true.into())
        } else if text.eq_ignore_ascii_case("false") {
            Some(false.into())
        } else {
            let whole =
                text.parse::<i64>().map(Number::from).or_else(|_| text.parse::<u64>().map(Number::from));
            whole.ok().or_else(|| plainest(text.parse().ok()?)).map(Value::Number)
        }
    }

    /// Says why a value does not fit, as the rest of a sentence about it, with a hint.
    pub fn mismatch(self, value: &Value) -> (String, Option<String>) {
        let wanted = wording::either(Kinds(self.0 & !NULL).names());
        let hint = match value {
            Value::Array(_) if self.has(STRING) && !self.has(OBJECT) => {
                Some("pick one item with `Fn::Select`, or join them with `Fn::Join`")
            }
            _ if self.0 == ARRAY => Some("put a single item in a list too: `[item]`"),
            Value::String(_) if self.has(OBJECT) => Some("text is accepted only if it holds a JSON object"),
            _ if self.has(BOOLEAN) => Some("write `true` or `false`"),
            _ => None,
        };
        let found = Kinds(bit(value)).names().next().unwrap_or_default();
        let complaint = match value {
            Value::String(_) if self.has(INTEGER | NUMBER | BOOLEAN) => {
                format!("must be {wanted}, and its text does not read as one")
            }
            Value::Number(_) if self.has(INTEGER) => format!("must be {wanted} that fits in 64 bits"),
            _ => format!("must be {wanted}, not {found}"),
        };
        (complaint, hint.map(String::from))
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.iter().filter(move |(bit, ..)| self.has(*bit)).map(|(.., name)| *name)
    }
}

fn bit(value: &Value) -> u8 {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(_) => NUMBER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

/// Makes 5.0 equal to 5. Infinity and NaN have no JSON form.
fn plainest(number: f64) -> Option<Number> {
    if number.fract() == 0.0 && number.abs() < EXACT {
        Some((number as i64).into())
    } else {
        Number::from_f64(number)
    }
}

/// Whether no part of a value is still to be worked out.
pub fn is_known(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().all(is_known),
        Value::Object(members) => members.values().all(is_known),
        _ => true,
    }
}
