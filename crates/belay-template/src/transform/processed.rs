//! A template as JSON: after its transforms for people to read, or on its way to a macro.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::arguments::Arguments;
use crate::bind::{BindState, EarlyBinder, Reachability, TemplateTree};
use crate::diagnostic::Span;
use crate::parameter::secret_spans;
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::MASK;

pub(crate) fn processed(source: &TemplateTree<'_>, arguments: &Arguments) -> String {
    let mut scope = EarlyBinder::new(source.clone(), arguments);
    let parameters = source.root.get("Parameters").and_then(Node::as_map).unwrap_or(Entries::EMPTY);
    let secrets = parameters.all().iter().flat_map(|entry| secret_spans(&entry.value)).collect();
    let mut writer = JsonWriter { secrets, ..JsonWriter::new(&mut scope, source.has_extensions) };
    writer.map(&source.root);
    writer.json
}

/// With secrets in clear.
pub(super) fn for_macro(fragment: &Node, scope: &mut EarlyBinder<'_>, has_extensions: bool) -> String {
    let mut writer = JsonWriter::new(scope, has_extensions);
    writer.node(fragment);
    writer.json
}

/// Writes by hand, since `serde_json` would sort the keys.
struct JsonWriter<'a, 's> {
    scope: &'s mut EarlyBinder<'a>,
    secrets: BTreeSet<Span>,
    /// The language extensions replace each function whose arguments are known by its value.
    folds: bool,
    /// Binding reports the faults and the lookups of all the text that is reached.
    ignored: BindState,
    json: String,
}

impl<'a, 's> JsonWriter<'a, 's> {
    fn new(scope: &'s mut EarlyBinder<'a>, folds: bool) -> JsonWriter<'a, 's> {
        JsonWriter {
            scope,
            secrets: BTreeSet::new(),
            folds,
            ignored: BindState::default(),
            json: String::new(),
        }
    }

    fn node(&mut self, node: &Node) {
        match (self.result(node), &node.data) {
            _ if self.secrets.contains(&node.span) => self.json += &Json::from(MASK).to_string(),
            (Some(result), _) => self.json += &result.to_string(),
            (None, Data::Map(map)) => self.map(map),
            (None, Data::List(items)) => {
                self.json.push('[');
                for (index, item) in items.iter().enumerate() {
                    self.json += if index == 0 { "" } else { "," };
                    self.node(item);
                }
                self.json.push(']');
            }
            (None, Data::Plain(text)) if node.decimal().is_some() => self.json += text,
            (None, _) => self.json += &node.to_json().to_string(),
        }
    }

    fn map(&mut self, map: &Entries) {
        self.json.push('{');
        for (index, entry) in map.all().iter().enumerate() {
            self.json += &format!("{}{}:", if index == 0 { "" } else { "," }, Json::from(&*entry.key));
            self.value(entry);
        }
        self.json.push('}');
    }

    fn value(&mut self, entry: &MapEntry) {
        let dotted = entry.value.source_text().and_then(|text| text.split_once('.'));
        match (&*entry.key, entry.value.as_list(), dotted) {
            // Macros expect the long form, which is what CloudFormation makes of the short tag.
            ("Fn::GetAtt", _, Some(pair)) => self.json += &serde_json::json!(pair).to_string(),
            ("DependsOn", Some([only]), _) if self.folds => self.node(only),
            _ => self.node(&entry.value),
        }
    }

    /// What a function gives, if that follows from the parameters alone, and is no secret.
    fn result(&mut self, node: &Node) -> Option<Json> {
        let is_folded = |call: &&MapEntry| {
            &*call.key == "Ref"
                || (call.key.starts_with("Fn::") && !matches!(&*call.key, "Fn::If" | "Fn::Base64"))
        };
        let call = node.as_single().filter(|_| self.folds).filter(is_folded)?;
        let expr = self.scope.bind("Resources", call, Reachability::Certain, &mut self.ignored, |binder| {
            binder.expression(node)
        });
        let (has_asked, value) = (self.ignored.take_has_asked(), expr?.known());
        (!has_asked && !value.has_unknown() && !value.has_secret()).then(|| value.expose())
    }
}
