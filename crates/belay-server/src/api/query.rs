//! Decodes a form whose names spell out lists and structures: `Tags.member.1.Key`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};

use serde::de::DeserializeOwned;

use super::fault::{ApiError, Result};

pub(super) struct QueryForm(BTreeMap<String, String>);

/// The structure at one path of a query.
#[derive(Clone)]
pub(super) struct Input<'a> {
    fields: &'a BTreeMap<String, String>,
    /// Empty, or else it ends in a dot.
    prefix: String,
}

impl QueryForm {
    pub fn parse(in_url: &[u8], body: &[u8]) -> QueryForm {
        QueryForm(
            form_urlencoded::parse(in_url)
                .chain(form_urlencoded::parse(body))
                .map(|(k, v)| (k.into(), v.into()))
                .collect(),
        )
    }

    /// The first step of each field's name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| name.split('.').next().unwrap_or(name))
    }

    pub fn root(&self) -> Input<'_> {
        Input { fields: &self.0, prefix: String::new() }
    }
}

impl<'a> Input<'a> {
    pub fn within(&self, name: &str) -> Input<'a> {
        Input { fields: self.fields, prefix: format!("{}{name}.", self.prefix) }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let from = self.fields.range::<str, _>((Bound::Included(self.prefix.as_str()), Bound::Unbounded));
        from.map_while(|(name, _)| name.strip_prefix(&self.prefix))
    }

    /// Every name and value of the request, by which a repeat of it is known.
    pub fn whole(&self) -> Vec<&'a str> {
        self.fields.iter().flat_map(|(name, value)| [name.as_str(), value]).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some() || self.within(name).names().next().is_some()
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.fields.get(&format!("{}{name}", self.prefix)).map(String::as_str)
    }

    pub fn string(&self, name: &str) -> Option<String> {
        self.text(name).map(String::from)
    }

    /// CloudFormation's error for a value that its model rules out.
    pub fn violation(&self, name: &str, constraint: &str) -> ApiError {
        let value = self.text(name).map_or("null".to_owned(), |value| format!("'{value}'"));
        let lowered = |step: &str| {
            step.chars().take(1).flat_map(char::to_lowercase).chain(step.chars().skip(1)).collect::<String>()
        };
        let path: Vec<_> = format!("{}{name}", self.prefix).split('.').map(lowered).collect();
        ApiError::invalid(format!(
            "1 validation error detected: Value {value} at '{}' failed to satisfy constraint: Member must {constraint}",
            path.join(".")
        ))
    }

    pub fn required(&self, name: &str) -> Result<&'a str> {
        self.text(name).ok_or_else(|| self.violation(name, "not be null"))
    }

    /// Text of at most `longest` bytes, and not empty.
    pub fn bounded(&self, name: &str, longest: usize) -> Result<Option<&'a str>> {
        match self.text(name) {
            Some("") => Err(self.violation(name, "have length greater than or equal to 1")),
            Some(text) if text.len() > longest => {
                Err(self.violation(name, &format!("have length less than or equal to {longest}")))
            }
            text => Ok(text),
        }
    }

    pub fn maybe_flag(&self, name: &str) -> Result<Option<bool>> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.maybe_flag(name)?.unwrap_or(false))
    }

    pub fn number(&self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let parse = |text: &str| match text.parse::<i64>() {
            Ok(number) if number < (*range.start()).into() => {
                Err(format!("have value greater than or equal to {}", range.start()))
            }
            Ok(number) => u32::try_from(number)
                .ok()
                .filter(|n| range.contains(n))
                .ok_or(format!("have value less than or equal to {}", range.end())),
            Err(_) => Err("be a whole number".to_owned()),
        };
        self.text(name).map(parse).transpose().map_err(|constraint| self.violation(name, &constraint))
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let found = choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| Some(*choice));
        found.ok_or_else(|| self.violation(name, &format!("satisfy enum value set: [{}]", names())))
    }

    /// One of the variants of a type that is stored under CloudFormation's names.
    pub fn variant<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            serde_json::from_value(text.into()).map_err(|error| error.to_string().replace('`', ""))
        };
        let refused = |error: String| {
            let names =
                error.rsplit_once("expected ").map_or("", |(_, names)| names.trim_start_matches("one of "));
            self.violation(name, &format!("satisfy enum value set: [{}]", names.replace(" or ", ", ")))
        };
        self.text(name).map(parse).transpose().map_err(refused)
    }

    /// The path of each item, in order. An empty list is sent as `Name=`, and an absent one not at all.
    fn items(&self, name: &str, kind: &str) -> Result<Option<Vec<String>>> {
        let (list, mut indexes) = (self.within(name), BTreeSet::new());
        for rest in list.names() {
            let index = rest.strip_prefix(kind).and_then(|rest| rest.strip_prefix('.')?.split('.').next());
            let index =
                index.and_then(|text| text.parse::<u32>().ok().filter(|index| index.to_string() == text));
            indexes.insert(index.ok_or_else(|| {
                ApiError::invalid(format!("{}{rest} is not an item of a list", list.prefix))
            })?);
        }
        match self.text(name) {
            Some(text) if !text.is_empty() => Err(self.violation(name, "be a list")),
            None if indexes.is_empty() => Ok(None),
            _ => Ok(Some(indexes.into_iter().map(|index| format!("{name}.{kind}.{index}")).collect())),
        }
    }

    pub fn list(&self, name: &str) -> Result<Option<Vec<Input<'a>>>> {
        Ok(self.items(name, "member")?.map(|paths| paths.iter().map(|path| self.within(path)).collect()))
    }

    pub fn maybe_texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let texts =
            |paths: Vec<String>| paths.iter().map(|path| self.required(path).map(String::from)).collect();
        self.items(name, "member")?.map(texts).transpose()
    }

    pub fn texts<C: FromIterator<String>>(&self, name: &str) -> Result<C> {
        Ok(self.maybe_texts(name)?.into_iter().flatten().collect())
    }

    pub fn variants<T: DeserializeOwned, C: FromIterator<T>>(&self, name: &str) -> Result<C> {
        self.items(name, "member")?
            .iter()
            .flatten()
            .filter_map(|path| self.variant(path).transpose())
            .collect()
    }

    pub fn map(&self, name: &str) -> Result<BTreeMap<&'a str, &'a str>> {
        let entry =
            |path: &String| Ok((self.within(path).required("key")?, self.within(path).required("value")?));
        self.items(name, "entry")?.iter().flatten().map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(form: &str) -> std::result::Result<Option<Vec<String>>, String> {
        QueryForm::parse(b"", form.as_bytes()).root().maybe_texts("A").map_err(|fault| fault.message)
    }

    #[test]
    fn an_empty_list_is_not_an_absent_one() {
        assert_eq!(texts("AB.member.1=x"), Ok(None));
        assert_eq!(texts("A="), Ok(Some(Vec::new())));
    }

    #[test]
    fn items_come_in_the_order_of_their_numbers() {
        assert_eq!(
            texts("A.member.10=c&A.member.2=b+%26&A.member.1=a"),
            Ok(Some(vec!["a".into(), "b &".into(), "c".into()]))
        );
    }

    #[test]
    fn nothing_of_a_malformed_list_is_dropped() {
        for form in
            ["A=x", "A.1=x", "A.member.01=x", "A.member.x=y", "A.member.99999999999=x", "A.member.1.B=x"]
        {
            assert!(texts(form).is_err(), "{form}");
        }
    }
}
