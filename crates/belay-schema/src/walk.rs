//! Walks a value and its schema together, converting and checking.
//!
//! 1. A value is converted before it is checked, so all its spellings get the same findings.
//! 2. Null is a value not known yet. It fails no check, and settles no `if`, `not` or `oneOf`.
//! 3. Only the schema's plain structure gives errors. Its conditions are mostly cfn-lint's, and warn.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::choice::Choice;
use crate::finding::{Finding, FindingSeverity};
use crate::limits;
use crate::node::{Dependency, SchemaNode};
use crate::path::Path;
use crate::wording::{all, either, quoted, suggest};

const BY_CONDITION: &str = ", given the other settings";

pub fn conform(root: &SchemaNode, value: &mut Value, at: &Path) -> Vec<Finding> {
    let mut walk = SchemaWalk::new(root);
    walk.apply(root, value, at);
    walk.findings
}

struct SchemaWalk<'a> {
    root: &'a SchemaNode,
    findings: Vec<Finding>,
    /// False once a check has been skipped.
    complete: bool,
}

impl<'a> SchemaWalk<'a> {
    fn new(root: &'a SchemaNode) -> SchemaWalk<'a> {
        SchemaWalk { root, findings: Vec::new(), complete: true }
    }

    /// Whether the value fitted, or `None` if there is no telling.
    fn verdict(&self) -> Option<bool> {
        if self.findings.is_empty() { self.complete.then_some(true) } else { Some(false) }
    }

    /// Applies a schema to a copy of the value, and reports nothing.
    fn trial(&self, node: &SchemaNode, value: &Value, at: &Path) -> (SchemaWalk<'a>, Value) {
        let (mut walk, mut copy) = (SchemaWalk::new(self.root), value.clone());
        walk.apply(node, &mut copy, at);
        (walk, copy)
    }

    fn fits(&self, node: &SchemaNode, value: &Value, at: &Path) -> Option<bool> {
        self.trial(node, value, at).0.verdict()
    }

    /// Enters a value. Its type is chosen here, once, for all the schemas that apply to it.
    fn visit(&mut self, node: &SchemaNode, value: &mut Value, at: &Path) {
        if let Some(kinds) = node.allowed_kinds(self.root) {
            kinds.convert(value);
        }
        self.apply(node, value, at);
    }

    fn apply(&mut self, node: &SchemaNode, value: &mut Value, at: &Path) {
        if value.is_null() {
            self.complete = false;
            return;
        }
        if let Some(kinds) = node.allowed_kinds(self.root).filter(|kinds| !kinds.admit(value)) {
            let (complaint, hint) = kinds.mismatch(value);
            self.findings.push(Finding { severity: FindingSeverity::Error, ..at.warning(complaint, hint) });
            return;
        }
        let first = self.findings.len();
        match value {
            Value::Object(members) => self.object(node, members, at),
            Value::Array(items) => self.list(node, items, at),
            _ => {}
        }
        // To AWS a JSON document is free-form: a structure given for one is cfn-lint's.
        if node.kinds.is_some_and(|kinds| kinds.is_document()) {
            self.findings[first..].iter_mut().for_each(|finding| finding.severity = FindingSeverity::Warning);
        }
        for part in node.target(self.root).into_iter().chain(&node.all_of) {
            self.apply(part, value, at);
        }
        self.choose(Choice { forms: &node.any_of, exclusive: false, root: self.root }, value, at);
        self.choose(Choice { forms: &node.one_of, exclusive: true, root: self.root }, value, at);
        self.complete &= limits::check(node, value, at, &mut self.findings);
        self.conditions(node, value, at);
    }

    fn object(&mut self, node: &SchemaNode, members: &mut Map<String, Value>, at: &Path) {
        for name in node.required.iter().filter(|name| !members.contains_key(*name)) {
            // A default may stand in for it, and a demand made apart from the property's own
            // declaration is how cfn-lint patches one in.
            let certain = node.properties.get(name).is_some_and(|property| {
                property.default.is_none() && property.resolved(self.root).default.is_none()
            });
            let severity = if certain { FindingSeverity::Error } else { FindingSeverity::Warning };
            let message = format!("missing required property `{}`", Path::Key(at, name));
            self.findings
                .push(Finding { missing: Some(name.clone()), ..at.finding(severity, message, None) });
        }
        for (key, member) in members {
            let at = &Path::Key(at, key);
            match node.properties.get(key) {
                Some(property) => self.visit(property, member, at),
                None => self.unnamed(node, key, member, at),
            }
            if let Some(names) = &node.property_names {
                match self.fits(names, &key.as_str().into(), at) {
                    Some(true) => {}
                    Some(false) => self.bad_key(names.pattern.iter().map(|pattern| pattern.source()), at),
                    None => self.complete = false,
                }
            }
        }
    }

    /// A member that is not among the schema's `properties`.
    fn unnamed(&mut self, node: &SchemaNode, key: &str, member: &mut Value, at: &Path) {
        let mut matched = false;
        for (pattern, schema) in &node.pattern_properties {
            let matches = pattern.matches(key);
            self.complete &= matches.is_some();
            if matches.unwrap_or(node.is_closed() && !matched) {
                matched = true;
                self.visit(schema, member, at);
            }
        }
        if matched {
            return;
        }
        if let Some(schema) = node.additional() {
            self.visit(schema, member, at);
        } else if node.is_closed() {
            if let Some((_, schema)) = node.pattern_properties.first() {
                // AWS may let the key through, so its value is converted like its neighbours'.
                self.bad_key(node.pattern_properties.iter().map(|(pattern, _)| pattern.source()), at);
                self.visit(schema, member, at);
            } else {
                let hint = suggest(key, node.properties.keys());
                self.findings.push(at.finding(
                    FindingSeverity::Error,
                    format!("unknown property `{at}`"),
                    Some(hint),
                ));
            }
        }
    }

    fn bad_key<'p>(&mut self, patterns: impl ExactSizeIterator<Item = &'p str>, at: &Path) {
        let hint = (patterns.len() > 0).then(|| format!("keys must match {}", either(quoted(patterns))));
        let finding = at.warning("is not an allowed key", hint);
        // `propertyNames` tends to repeat `patternProperties`.
        if self.findings.last().is_none_or(|last| last.message != finding.message) {
            self.findings.push(finding);
        }
    }

    fn list(&mut self, node: &SchemaNode, items: &mut [Value], at: &Path) {
        for (index, item) in items.iter_mut().enumerate() {
            let at = &Path::Index(at, index);
            if let Some(schema) = &node.items {
                self.visit(schema, item, at);
            }
            if let Some(schema) = node.prefix_items.get(index) {
                self.advise(schema, item, at, " at this place in the list");
            }
        }
        if let Some(wanted) = &node.contains {
            let verdicts: Vec<_> = items.iter().map(|item| self.fits(wanted, item, at)).collect();
            if verdicts.iter().all(|verdict| *verdict == Some(false)) {
                self.findings.push(at.warning("lacks an item of a kind that it needs", involved(wanted)));
            }
            self.complete &= verdicts.contains(&Some(true));
        }
    }

    /// Converts by the form that the value comes nearest to, and reports what is wrong by that form.
    fn choose(&mut self, choice: Choice, value: &mut Value, at: &Path) {
        let mut trials = Vec::new();
        for form in choice.forms {
            if form.allowed_kinds(self.root).is_some_and(|kinds| !kinds.admit(value)) {
                continue;
            }
            let trial = self.trial(form, value, at);
            let settled = !choice.exclusive && trial.0.verdict() == Some(true);
            trials.push(trial);
            if settled {
                break;
            }
        }
        let count = |verdict| trials.iter().filter(|(walk, _)| walk.verdict() == verdict).count();
        let (fitting, open) = (count(Some(true)), count(None));
        let Some((mut nearest, converted)) = trials.into_iter().min_by_key(|(walk, _)| walk.distance(at))
        else {
            if let Some(form) = choice.forms.first() {
                self.apply(form, value, at);
            }
            return;
        };
        *value = converted;
        if fitting > 1 {
            nearest.findings.push(choice.ambiguity(at));
        } else if fitting + open == 0 {
            choice.explain(value, at, &mut nearest.findings);
        }
        self.complete &= open == 0 || (fitting > 0 && !choice.exclusive);
        self.findings.append(&mut nearest.findings);
    }

    /// How far a value is from a form. No errors is best, since one acceptable form is enough.
    /// Otherwise faults deep inside count for less than those that show it to be the wrong form.
    fn distance(&self, at: &Path) -> (bool, usize, usize) {
        let refused = self.findings.iter().any(|finding| finding.severity == FindingSeverity::Error);
        let shallow = self.findings.iter().filter(|finding| finding.path.len() <= at.steps().len() + 1);
        (refused, shallow.count(), self.findings.len())
    }

    fn conditions(&mut self, node: &SchemaNode, value: &Value, at: &Path) {
        if let Some(forbidden) = &node.not {
            match self.fits(forbidden, value, at) {
                Some(true) => {
                    self.findings.push(at.warning("has a setting that is not allowed", involved(forbidden)))
                }
                Some(false) => {}
                None => self.complete = false,
            }
        }
        if let Some(condition) = &node.condition {
            let verdict = self.fits(condition, value, at);
            self.complete &= verdict.is_some();
            let branch = verdict.and_then(|holds| if holds { &node.then } else { &node.otherwise }.as_ref());
            if let Some(branch) = branch {
                self.advise(branch, value, at, BY_CONDITION);
            }
        }
        for (name, dependency) in &node.dependencies {
            if let (Dependency::Like(schema), Some(_)) = (dependency, value.get(name)) {
                self.advise(schema, value, at, &format!(", since `{name}` is set"));
            }
        }
    }

    /// Applies a schema that may only warn and converts nothing.
    fn advise(&mut self, node: &SchemaNode, value: &Value, at: &Path, reason: &str) {
        let (walk, _) = self.trial(node, value, at);
        self.complete &= walk.complete;
        self.findings.extend(walk.findings.into_iter().map(|finding| {
            let message = finding.message.trim_end_matches(BY_CONDITION).to_owned() + reason;
            Finding { severity: FindingSeverity::Warning, message, ..finding }
        }));
    }
}

/// A hint that names the properties which a rule is about.
fn involved(rule: &SchemaNode) -> Option<String> {
    let (mut names, mut pending) = (BTreeSet::new(), vec![rule]);
    while let Some(node) = pending.pop() {
        names.extend(node.required.iter().chain(node.properties.keys()));
        pending.extend(node.companions());
    }
    (!names.is_empty()).then(|| format!("the rule is about {}", all(quoted(names))))
}
