//! Translates between a template's properties and the SDK's types.
//!
//! One table for each type gives the request, the read and the list of what is honoured, so that the three
//! cannot disagree.

use aws_sdk_s3::types::Tag;
use aws_smithy_types::date_time::{DateTime, Format};
use aws_smithy_types::error::operation::BuildError;
use serde_json::{Value as Json, json};

use crate::base::{AwsFailure, Result};

pub trait SdkShape: Sized {
    /// `None` if `json`, which is not null, asks for nothing. An error never quotes a value.
    fn parse(json: &Json) -> Result<Option<Self>>;

    fn show(&self) -> Json;

    /// The honoured paths below it, in the form of [`AwsType::HONOURED`](crate::base::AwsType::HONOURED).
    fn paths() -> Vec<String> {
        Vec::new()
    }
}

/// The key of a type whose properties a template writes among those of its parent.
pub const INLINE: &str = "";

pub fn field<T: SdkShape>(json: &Json, key: &str) -> Result<Option<T>> {
    if key == INLINE {
        let given =
            T::paths().iter().filter_map(|path| path.split('.').next()).any(|key| !json[key].is_null());
        return if given { T::parse(json) } else { Ok(None) };
    }
    match &json[key] {
        Json::Null => Ok(None),
        value => T::parse(value).map_err(|failure| {
            AwsFailure::permanent(format!("`{key}`: {}", belay_core::provider::Fault::from(failure)))
        }),
    }
}

/// An object from its keys and values, without the null ones.
pub fn object(fields: impl IntoIterator<Item = (&'static str, Json)>) -> Json {
    let mut map = serde_json::Map::new();
    for field in fields {
        match field {
            (_, Json::Null) => {}
            (INLINE, Json::Object(inner)) => map.extend(inner),
            (key, value) => drop(map.insert(key.to_owned(), value)),
        }
    }
    map.into()
}

pub fn paths_at<T: SdkShape>(key: &str) -> Vec<String> {
    match T::paths() {
        below if key == INLINE => below,
        below if below.is_empty() => vec![key.to_owned()],
        below => below.iter().map(|path| format!("{key}.{path}")).collect(),
    }
}

/// [`paths_at`] for the type of a field.
pub fn field_paths<S, T: SdkShape>(key: &str, _field: fn(&S) -> &T) -> Vec<String> {
    paths_at::<T>(key)
}

pub fn expected(what: &str) -> AwsFailure {
    AwsFailure::permanent(format!("expected {what}"))
}

/// What a builder gives: some can fail, and some cannot.
pub trait Built<T> {
    fn built(self) -> Result<T>;
}

impl<T> Built<T> for T {
    fn built(self) -> Result<T> {
        Ok(self)
    }
}

impl<T> Built<T> for std::result::Result<T, BuildError> {
    fn built(self) -> Result<T> {
        Ok(self?)
    }
}

/// Each row is a property, the SDK's field for it, and the builder's method that sets the field.
macro_rules! structs {
    ($($name:ty { $($key:expr => $field:ident, $set:ident;)* })*) => {$(
        #[allow(deprecated, reason = "templates still use S3's older form of rules")]
        impl $crate::s3::shape::SdkShape for $name {
            fn parse(json: &serde_json::Value) -> $crate::base::Result<Option<Self>> {
                json.as_object().ok_or_else(|| $crate::s3::shape::expected("an object"))?;
                let builder = Self::builder()$(.$set($crate::s3::shape::field(json, $key)?))*;
                $crate::s3::shape::Built::<Self>::built(builder.build()).map(Some)
            }

            fn show(&self) -> serde_json::Value {
                $crate::s3::shape::object([$(($key, $crate::s3::shape::SdkShape::show(&self.$field))),*])
            }

            fn paths() -> Vec<String> {
                let paths: &[Vec<String>] = &[$($crate::s3::shape::field_paths($key, |it: &Self| &it.$field)),*];
                paths.concat()
            }
        }
    )*};
}

/// The SDK's enumerations. `spell` turns a word into the form that S3 takes.
macro_rules! words {
    ($($name:ty),* $(,)?) => { $crate::s3::shape::words!($($name),*; str::to_owned); };
    ($($name:ty),*; $spell:path) => {$(
        impl $crate::s3::shape::SdkShape for $name {
            fn parse(json: &serde_json::Value) -> $crate::base::Result<Option<Self>> {
                let word = <String as $crate::s3::shape::SdkShape>::parse(json)?;
                Ok(word.map(|word| $spell(&word).as_str().into()))
            }

            fn show(&self) -> serde_json::Value {
                $spell(self.as_str()).into()
            }
        }
    )*};
}

pub(super) use {structs, words};

structs! {
    Tag {
        "Key" => key, set_key;
        "Value" => value, set_value;
    }
}

macro_rules! scalars {
    ($($name:ty: $what:literal, $parse:expr, $show:expr;)*) => {$(
        impl SdkShape for $name {
            fn parse(json: &Json) -> Result<Option<Self>> {
                let parse: fn(&Json) -> Option<Self> = $parse;
                parse(json).map(Some).ok_or_else(|| expected($what))
            }

            fn show(&self) -> Json {
                let show: fn(&Self) -> Json = $show;
                show(self)
            }
        }
    )*};
}

scalars! {
    String: "text", |json| json.as_str().map(str::to_owned), |text| json!(text);
    bool: "true or false", Json::as_bool, |flag| json!(flag);
    i32: "a whole number below 2^31", |json| json.as_i64()?.try_into().ok(), |number| json!(number);
    // Templates write sizes as text.
    i64: "a number of bytes", |json| json.as_str()?.parse().ok(), |size| json!(size.to_string());
    DateTime: "a time such as 2030-01-01T00:00:00Z",
        |json| DateTime::from_str(json.as_str()?, Format::DateTime).ok(),
        |time| json!(time.fmt(Format::DateTime).ok());
}

impl<T: SdkShape> SdkShape for Option<T> {
    fn parse(json: &Json) -> Result<Option<Self>> {
        T::parse(json).map(Some)
    }

    fn show(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::show)
    }

    fn paths() -> Vec<String> {
        T::paths()
    }
}

impl<T: SdkShape> SdkShape for Vec<T> {
    fn parse(json: &Json) -> Result<Option<Self>> {
        let items = json.as_array().ok_or_else(|| expected("a list"))?;
        items.iter().filter_map(|item| T::parse(item).transpose()).collect::<Result<_>>().map(Some)
    }

    fn show(&self) -> Json {
        self.iter().map(T::show).collect()
    }

    fn paths() -> Vec<String> {
        T::paths()
    }
}
