//! The parsed text. Clones are shallow, so an alias costs no more than a pointer.

use std::borrow::Cow;
use std::sync::Arc;

use crate::diagnostic::Span;
use crate::value::Value;

#[derive(Clone)]
pub(crate) struct Node {
    pub span: Span,
    pub data: Data,
}

/// Scalars keep their source text.
#[derive(Clone)]
pub(crate) enum Data {
    Null,
    Bool(bool, Arc<str>),
    /// Unquoted, so a number if it prints back as written.
    Plain(Arc<str>),
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<Entries>),
}

#[derive(Clone)]
pub(crate) struct MapEntry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Node,
}

/// A map in source order.
pub(crate) struct Entries {
    /// The first `unique` have distinct keys. The rest repeat one of those.
    entries: Vec<MapEntry>,
    unique: usize,
    /// Positions sorted by key. Empty for a map small enough to scan.
    index: Vec<usize>,
}

const SCANNED: usize = 8;

impl Entries {
    pub const EMPTY: &Entries = &Entries { entries: Vec::new(), unique: 0, index: Vec::new() };

    /// Of entries with one key, the first counts.
    pub fn new(mut entries: Vec<MapEntry>) -> Entries {
        let sorted = |entries: &[MapEntry]| {
            let mut index: Vec<usize> = (0..entries.len()).collect();
            index.sort_by_key(|&position| &*entries[position].key);
            index
        };
        let mut index = sorted(&entries);
        let mut repeats: Vec<usize> = index
            .windows(2)
            .filter(|two| entries[two[0]].key == entries[two[1]].key)
            .map(|two| two[1])
            .collect();
        let unique = entries.len() - repeats.len();
        if !repeats.is_empty() {
            repeats.sort_unstable();
            let mut numbered: Vec<_> = entries.into_iter().enumerate().collect();
            numbered.sort_by_cached_key(|(position, _)| repeats.binary_search(position).is_ok());
            entries = numbered.into_iter().map(|(_, entry)| entry).collect();
            index = sorted(&entries[..unique]);
        }
        entries.shrink_to_fit();
        Entries { entries, unique, index: if unique > SCANNED { index } else { Vec::new() } }
    }

    /// Lets the last entry of each key count, in the place of the first.
    pub fn with_last_of_each(mut self) -> Entries {
        for repeat in self.unique..self.entries.len() {
            if let Some(position) = self.position(&self.entries[repeat].key) {
                self.entries.swap(position, repeat);
            }
        }
        self
    }

    /// The entry of this name, or else the one that a transform made it from, as `Api` for `ApiRole`.
    pub fn origin_of(&self, name: &str) -> Option<&MapEntry> {
        let starts = (1..=name.len().min(255)).rev().filter_map(|length| name.get(..length));
        starts.into_iter().find_map(|start| self.entry(start))
    }

    pub fn all(&self) -> &[MapEntry] {
        &self.entries[..self.unique]
    }

    pub fn repeats(&self) -> &[MapEntry] {
        &self.entries[self.unique..]
    }

    pub fn with_repeats(&self) -> &[MapEntry] {
        &self.entries
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.all().iter().map(|entry| &*entry.key)
    }

    pub fn position(&self, key: &str) -> Option<usize> {
        if self.index.is_empty() {
            return self.keys().position(|candidate| candidate == key);
        }
        let found = self.index.binary_search_by_key(&key, |&position| &self.entries[position].key);
        found.ok().map(|rank| self.index[rank])
    }

    pub fn entry(&self, key: &str) -> Option<&MapEntry> {
        self.position(key).map(|position| &self.entries[position])
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// Like `get`, but a key with nothing after it counts as absent.
    pub fn filled(&self, key: &str) -> Option<&Node> {
        self.get(key).filter(|node| !node.is_null())
    }
}

impl MapEntry {
    /// Where to point for a fault in the value: a list or map may run for pages, so at its key.
    pub fn place(&self) -> Span {
        if self.value.source_text().is_some() { self.value.span } else { self.key_span }
    }
}

impl Node {
    pub fn list(items: impl IntoIterator<Item = Node>, span: Span) -> Node {
        Node { span, data: Data::List(items.into_iter().collect()) }
    }

    pub fn map(entries: Entries, span: Span) -> Node {
        Node { span, data: Data::Map(Arc::new(entries)) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null)
    }

    pub fn is_empty(&self) -> bool {
        match &self.data {
            Data::Null => true,
            Data::List(items) => items.is_empty(),
            Data::Map(map) => map.all().is_empty(),
            _ => false,
        }
    }

    pub fn as_map(&self) -> Option<&Entries> {
        if let Data::Map(map) = &self.data { Some(map) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Node]> {
        if let Data::List(items) = &self.data { Some(items) } else { None }
    }

    /// A list's items, or else the node alone.
    pub fn one_or_many(&self) -> &[Node] {
        self.as_list().unwrap_or(std::slice::from_ref(self))
    }

    /// The only entry of a map, which is how a function is written.
    pub fn as_single(&self) -> Option<&MapEntry> {
        if let [entry] = self.as_map()?.all() { Some(entry) } else { None }
    }

    /// A scalar as it was written.
    pub fn source_text(&self) -> Option<&str> {
        match &self.data {
            Data::Bool(_, text) | Data::Plain(text) | Data::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A scalar as CloudFormation turns it into a string: `yes` is `true`.
    pub fn text(&self) -> Option<&str> {
        match self.data {
            Data::Bool(flag, _) => Some(if flag { "true" } else { "false" }),
            _ => self.source_text(),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.data {
            Data::List(items) => items.iter().map(Node::to_json).collect(),
            Data::Map(map) => map.all().iter().map(|entry| (&*entry.key, entry.value.to_json())).collect(),
            _ => self.scalar().unwrap_or_default().expose(),
        }
    }

    /// The number that an unquoted decimal with trailing zeros stands for, such as `19.90`.
    pub fn decimal(&self) -> Option<serde_json::Number> {
        let Data::Plain(text) = &self.data else { return None };
        let (whole, fraction) = text.split_once('.').filter(|(_, fraction)| fraction.ends_with('0'))?;
        number(&format!("{whole}.{:0<1}", fraction.trim_end_matches('0')))
    }

    pub fn scalar(&self) -> Option<Value> {
        Some(match &self.data {
            Data::Bool(flag, _) => Value::Bool(*flag),
            Data::Plain(text) => number(text).map_or_else(|| Value::from(&**text), Value::Number),
            _ => Value::from(self.source_text()?),
        })
    }
}

fn number(text: &str) -> Option<serde_json::Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        return None;
    }
    text.parse().ok().filter(|number: &serde_json::Number| number.to_string() == text)
}

impl Data {
    pub fn text(text: Cow<'_, str>) -> Data {
        Data::Text(text.into())
    }

    /// The booleans of YAML 1.1, but for `y` and `n`: `N` is a DynamoDB type.
    pub fn spellings(flag: bool) -> [&'static str; 9] {
        if flag {
            ["true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"]
        } else {
            ["false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"]
        }
    }

    pub fn unquoted(text: &str) -> Data {
        let spells = |&flag: &bool| text.len() <= "false".len() && Data::spellings(flag).contains(&text);
        match [true, false].into_iter().find(spells) {
            Some(flag) => Data::Bool(flag, text.into()),
            None if matches!(text, "" | "~" | "null" | "Null" | "NULL") => Data::Null,
            None => Data::Plain(text.into()),
        }
    }
}
