//! The checks that need only a value and its own schema. They all warn: cfn-lint adds many such
//! limits from other sources, and a service may accept more than they say.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::finding::Finding;
use crate::kinds::is_known;
use crate::node::{Dependency, SchemaNode};
use crate::path::Path;
use crate::wording::{all, either, quoted};

/// Returns whether every check could be made.
pub fn check(node: &SchemaNode, value: &Value, at: &Path, findings: &mut Vec<Finding>) -> bool {
    let mut limits = LimitChecker { node, at, findings, complete: true };
    limits.among(value, node.constant.as_slice(), str::eq);
    limits.among(value, &node.allowed, str::eq);
    limits.among(value, &node.enum_case_insensitive, str::eq_ignore_ascii_case);
    match value {
        Value::String(text) => limits.text(text),
        Value::Number(number) => number.as_f64().into_iter().for_each(|number| limits.number(number)),
        Value::Array(items) => limits.list(items),
        Value::Object(members) => limits.object(members),
        Value::Null | Value::Bool(_) => {}
    }
    limits.complete
}

struct LimitChecker<'a> {
    node: &'a SchemaNode,
    at: &'a Path<'a>,
    findings: &'a mut Vec<Finding>,
    complete: bool,
}

impl LimitChecker<'_> {
    fn warn(&mut self, complaint: String) {
        self.findings.push(self.at.warning(complaint, None));
    }

    fn among(&mut self, value: &Value, allowed: &[Value], same: fn(&str, &str) -> bool) {
        if allowed.is_empty() {
            return;
        }
        self.complete &= is_known(value);
        let spelling = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let equal = |candidate: &Value| match (candidate, value) {
            (Value::String(a), Value::String(b)) => same(a, b),
            (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
            // A schema with no `type` has converted nothing.
            _ => candidate == value || spelling(candidate) == spelling(value),
        };
        if is_known(value) && !allowed.iter().any(equal) {
            let hint = format!("expected {}", either(quoted(allowed.iter().map(spelling))));
            self.findings.push(self.at.warning("is not one of the allowed values", Some(hint)));
        }
    }

    fn count(&mut self, count: usize, least: Option<f64>, most: Option<f64>, [one, many]: [&str; 2]) {
        let too_few = least.filter(|least| (count as f64) < *least).map(|least| ("least", least));
        let too_many = most.filter(|most| count as f64 > *most).map(|most| ("most", most));
        if let Some((end, limit)) = too_few.or(too_many) {
            self.warn(format!("must have at {end} {limit} {}", if limit == 1.0 { one } else { many }));
        }
    }

    fn text(&mut self, text: &str) {
        let node = self.node;
        self.complete &= node.format.is_none();
        self.count(text.chars().count(), node.min_length, node.max_length, ["character", "characters"]);
        let Some(pattern) = &node.pattern else { return };
        match pattern.matches(text) {
            Some(true) => {}
            Some(false) => {
                let hint = format!("the pattern is `{}`", pattern.source());
                self.findings.push(self.at.warning("does not match its pattern", Some(hint)));
            }
            None => self.complete = false,
        }
    }

    fn number(&mut self, number: f64) {
        let node = self.node;
        // Decimal steps have no exact binary form.
        let off_step = |step: &f64| (number / step - (number / step).round()).abs() > 1e-6;
        let broken = [
            ("at least", node.minimum.filter(|limit| number < *limit)),
            ("at most", node.maximum.filter(|limit| number > *limit)),
            ("more than", node.exclusive_minimum.filter(|limit| number <= *limit)),
            ("less than", node.exclusive_maximum.filter(|limit| number >= *limit)),
            ("a multiple of", node.multiple_of.filter(off_step)),
        ];
        for (relation, limit) in broken {
            if let Some(limit) = limit {
                self.warn(format!("must be {relation} {limit}"));
            }
        }
    }

    fn list(&mut self, items: &[Value]) {
        let node = self.node;
        self.count(items.len(), node.min_items, node.max_items, ["item", "items"]);
        if node.max_unique_items.is_some() {
            let different: HashSet<_> = items.iter().filter(|item| is_known(item)).collect();
            self.count(different.len(), None, node.max_unique_items, ["distinct item", "distinct items"]);
        }
        if node.unique_items {
            self.distinct(items, "repeats an earlier item", |item| Some(vec![item]));
        }
        if !node.unique_keys.is_empty() {
            let complaint = format!("has the same {} as an earlier item", all(quoted(&node.unique_keys)));
            self.distinct(items, &complaint, |item| {
                node.unique_keys.iter().map(|key| item.get(key)).collect()
            });
        }
    }

    fn distinct<'v>(
        &mut self,
        items: &'v [Value],
        complaint: &str,
        identity: impl Fn(&'v Value) -> Option<Vec<&'v Value>>,
    ) {
        if items.len() < 2 {
            return;
        }
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let Some(parts) = identity(item) else { continue };
            if !parts.iter().copied().all(is_known) {
                self.complete = false;
            } else if !seen.insert(parts) {
                self.findings.push(Path::Index(self.at, index).warning(complaint, None));
            }
        }
    }

    fn object(&mut self, members: &Map<String, Value>) {
        let node = self.node;
        let is_set = |name: &&String| members.contains_key(*name);
        self.count(members.len(), node.min_properties, node.max_properties, ["entry", "entries"]);
        if !node.required_or.is_empty() && node.required_or.iter().filter(is_set).count() == 0 {
            self.warn(format!("needs at least one of {}", either(quoted(&node.required_or))));
        }
        if !node.required_xor.is_empty() && node.required_xor.iter().filter(is_set).count() != 1 {
            self.warn(format!("needs exactly one of {}", either(quoted(&node.required_xor))));
        }
        let listed = node.dependencies.iter().filter_map(|(name, dependency)| match dependency {
            Dependency::Names(names) => Some((name, names)),
            Dependency::Like(_) => None,
        });
        for (name, needed) in listed.chain(&node.dependent_required).filter(|(name, _)| is_set(name)) {
            for other in needed.iter().filter(|other| !is_set(other)) {
                self.findings.push(Path::Key(self.at, name).warning(format!("needs `{other}` too"), None));
            }
        }
        for (name, excluded) in node.dependent_excluded.iter().filter(|(name, _)| is_set(name)) {
            // Both sides usually state the exclusion, and once is enough.
            let said = |other: &String| {
                other < name && node.dependent_excluded.get(other).is_some_and(|back| back.contains(name))
            };
            for other in excluded.iter().filter(|other| is_set(other) && !said(other)) {
                let complaint = format!("cannot be set together with `{other}`");
                self.findings.push(Path::Key(self.at, name).warning(complaint, None));
            }
        }
    }
}
