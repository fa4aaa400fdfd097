//! The template after its transforms, as JSON for people to read.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::arguments::Arguments;
use crate::bind::{BindState, EarlyBinder, Reachability, TemplateTree};
use crate::diagnostic::Span;
use crate::parameter::secret_spans;
use crate::syntax::{Data, Entries, Node};
use crate::value::MASK;

pub(crate) fn processed(source: &TemplateTree<'_>, arguments: &Arguments) -> String {
    let scope = EarlyBinder::new(source.clone(), arguments);
    let parameters = source.root.get("Parameters").and_then(Node::as_map).unwrap_or(Entries::EMPTY);
    let secrets = parameters.all().iter().flat_map(|entry| secret_spans(&entry.value)).collect();
    // Binding has already reported the faults and the lookups of all the text that is reached.
    let mut writer = JsonWriter { scope, secrets, ignored: BindState::default(), json: String::new() };
    writer.map(&source.root);
    writer.json
}

/// Writes by hand, since `serde_json` would sort the keys.
struct JsonWriter<'a> {
    scope: EarlyBinder<'a>,
    secrets: BTreeSet<Span>,
    ignored: BindState,
    json: String,
}

impl JsonWriter<'_> {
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
            (None, _) => self.json += &node.to_json().to_string(),
        }
    }

    fn map(&mut self, map: &Entries) {
        self.json.push('{');
        for (index, entry) in map.all().iter().enumerate() {
            self.json += &format!("{}{}:", if index == 0 { "" } else { "," }, Json::from(&*entry.key));
            self.node(&entry.value);
        }
        self.json.push('}');
    }

    /// What a function of the language extensions gives, if that is known and no secret.
    fn result(&mut self, node: &Node) -> Option<Json> {
        let call = node.as_single().filter(|call| matches!(&*call.key, "Fn::Length" | "Fn::ToJsonString"))?;
        let expr = self.scope.bind("Resources", call, Reachability::Certain, &mut self.ignored, |binder| {
            binder.expression(node)
        });
        let value = expr?.known();
        (!value.has_unknown() && !value.has_secret()).then(|| value.expose())
    }
}
