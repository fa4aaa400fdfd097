//! The `Mappings` section, and look-ups in it.

use super::binder::{Binder, Reachability};
use super::sections::is_declaration;
use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::expr::Expr;
use crate::gap::has_gap;
use crate::quoted::{Quoted, clip};
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::{MASK, Value};

impl<'t> Binder<'t> {
    pub fn check_mappings(&mut self) {
        for mapping in self.sections.mappings.all().iter().filter(|entry| is_declaration(entry)) {
            for row in self.members(mapping) {
                for cell in self.members(row).into_iter().filter(|cell| is_too_deep(&cell.value)) {
                    let message = format!("{} must be a string or a list of strings", Quoted(&cell.key));
                    let error = Diagnostic::error(message).of(Kind::MappingTooDeep).at(cell.key_span);
                    self.report
                        .add(error.with_hint("a mapping has two levels of keys, and holds no functions"));
                }
            }
        }
    }

    fn members<'a>(&mut self, entry: &'a MapEntry) -> Vec<&'a MapEntry> {
        let Some(map) = entry.value.as_map() else {
            let error = Diagnostic::error(format!("{} must be a map", Quoted(&entry.key)))
                .of(Kind::MappingTooShallow { key: clip(&entry.key).into() })
                .with_hint("a mapping has two levels of keys");
            self.report.add(error.at(entry.key_span));
            return Vec::new();
        };
        map.all().iter().filter(|member| is_declaration(member)).collect()
    }

    /// `None` is a `DefaultValue` of `AWS::NoValue`.
    pub fn find_in_map(&mut self, argument: &'t Node, span: Span) -> Option<Expr> {
        let (keys, default) = match argument.as_list() {
            Some([map, top, second]) => ([map, top, second], None),
            Some([map, top, second, last])
                if last.as_single().is_some_and(|entry| &*entry.key == "DefaultValue") =>
            {
                if !self.allows("`DefaultValue` in `Fn::FindInMap`", last.span) {
                    return Some(Expr::UNKNOWN);
                }
                ([map, top, second], last.as_single())
            }
            _ => {
                return Some(self.misused(
                    "Fn::FindInMap",
                    "a list of three: a mapping's name and two keys",
                    span,
                ));
            }
        };
        let keys = keys.map(|node| {
            let key = self.early_scalar(node, "a key of `Fn::FindInMap`");
            (key.unwrap_or_else(|| "".into()), node.span)
        });
        let found = self.look_up(&keys, default.is_some(), span);
        let Some(default) = default else { return found };
        let reach = match found {
            None => Reachability::Certain,
            Some(Expr::Value(Value::Unknown)) => Reachability::IfTaken,
            Some(_) => Reachability::Never,
        };
        let default = self.reaching(reach, |binder| binder.value_of(default));
        found.or(default.map(|default| match default {
            Expr::Value(value) => Expr::Value(value.secret_if(keys.iter().any(|(key, _)| key.has_secret()))),
            other => other,
        }))
    }

    /// `keys` are the mapping's name and its two keys: scalars, or unknown. `None` calls for the default.
    fn look_up(&mut self, keys: &[(Value, Span); 3], has_default: bool, span: Span) -> Option<Expr> {
        let is_secret = keys.iter().any(|(key, _)| key.has_secret());
        let mut level = Some(self.sections.mappings);
        let mut found = None;
        for (depth, (key, key_span)) in keys.iter().enumerate() {
            let (Some(entries), Some(text)) = (level, key.expose_text()) else { return Some(Expr::UNKNOWN) };
            let Some(node) = entries.get(&text).or_else(|| boolean_key(entries, &text)) else {
                if self.may_grow("Mappings", entries) {
                    return Some(Expr::UNKNOWN);
                }
                if has_default && depth > 0 {
                    return None;
                }
                let [map, top_key, second_key] = keys.each_ref().map(|(key, _)| shown(key));
                let message = match depth {
                    0 => format!("there is no mapping {}", Quoted(&map)),
                    1 => format!("mapping {} has no key {}", Quoted(&map), Quoted(&top_key)),
                    _ => format!(
                        "mapping {} has no key {} under {}",
                        Quoted(&map),
                        Quoted(&second_key),
                        Quoted(&top_key)
                    ),
                };
                let nearest =
                    if is_secret { None } else { self.report.speller.nearest(&text, entries.keys()) };
                let error = Diagnostic::error(message).of(Kind::MissingMapping { map, top_key, second_key });
                let error = error.at(*key_span).suggesting(nearest);
                return Some(if depth == 0 { self.fault(error) } else { self.failure(error) });
            };
            (level, found) = (node.as_map(), Some(node));
        }
        let mut value = Value::Unknown;
        self.charge_budget(span, |_| {
            value = found.and_then(cell_value).unwrap_or(Value::Unknown);
            value.weight()
        });
        Some(Expr::Value(value.secret_if(is_secret)))
    }
}

fn shown(key: &Value) -> String {
    if key.has_secret() { MASK.to_owned() } else { clip(&key.to_string()).to_owned() }
}

/// Keys keep their spelling, but the `yes` that looks one up has become `true` by now.
fn boolean_key<'a>(entries: &'a Entries, text: &str) -> Option<&'a Node> {
    Data::spellings(text.parse().ok()?).into_iter().find_map(|spelling| entries.get(spelling))
}

fn is_too_deep(cell: &Node) -> bool {
    cell.one_or_many().iter().any(|item| item.source_text().is_none() && !item.as_map().is_some_and(has_gap))
}

fn cell_value(node: &Node) -> Option<Value> {
    match node.as_list() {
        Some(items) => items.iter().map(Node::scalar).collect::<Option<_>>().map(Value::List),
        None => node.scalar(),
    }
}
