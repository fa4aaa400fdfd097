//! Binds the resources, and puts them in dependency order.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::binder::{Binder, PathStep, Reachability};
use super::expressions::as_call;
use super::names::lacks_type_for_now;
use super::policies::{self, default_deletion_policy};
use super::sections::is_declaration;
use crate::bound_template::{Origin, Resource, no_properties};
use crate::diagnostic::{Diagnostic, Kind};
use crate::expr::Expr;
use crate::gap::has_gap;
use crate::graph::Graph;
use crate::quoted::clip;
use crate::syntax::{Entries, MapEntry, Node};
use crate::value::Value;

/// CloudFormation takes the last two, and does nothing with them.
const KEYS: [&str; 11] = [
    "Type",
    "Properties",
    "Condition",
    "DependsOn",
    "Metadata",
    "DeletionPolicy",
    "UpdateReplacePolicy",
    "CreationPolicy",
    "UpdatePolicy",
    "Description",
    "Version",
];

type Origins = BTreeMap<String, Vec<Origin>>;

impl<'t> Binder<'t> {
    pub fn bind_resources(&mut self) -> Vec<Resource> {
        let declared = self.sections.resources;
        let entries = declared.all();
        for entry in entries {
            self.enter("Resources", &entry.key, Reachability::Certain);
            let presence = self.presence(entry.value.as_map().unwrap_or(Entries::EMPTY));
            self.resources.push(presence);
        }
        let (mut bound, edges): (Vec<Option<Resource>>, Vec<_>) = (entries.iter().enumerate())
            .map(|(position, entry)| {
                self.enter("Resources", &entry.key, self.resources[position]);
                (self.resource(entry).filter(|_| self.reach != Reachability::Never), take(&mut self.edges))
            })
            .unzip();

        let graph = Graph::new(edges);
        let mut order = graph.order();
        if order.len() < entries.len() {
            graph.cycles("Resources", declared).into_iter().for_each(|error| self.report.add(error));
            order = (0..entries.len()).collect();
        }
        let is_bound: Vec<bool> = bound.iter().map(Option::is_some).collect();
        let finish = |position: usize| {
            let targets = graph.edges(position).iter().filter(|edge| is_bound[edge.to]);
            let mut depends_on: Vec<String> = targets.map(|edge| entries[edge.to].key.to_string()).collect();
            depends_on.sort_unstable();
            Some(Resource { depends_on, ..bound[position].take()? })
        };
        order.into_iter().filter_map(finish).collect()
    }

    /// Leaves the resource's edges in `self.edges`.
    fn resource(&mut self, entry: &'t MapEntry) -> Option<Resource> {
        if !is_declaration(entry) {
            return None;
        }
        let resource = || clip(&entry.key).to_owned();
        let Some(keys) = entry.value.as_map() else {
            let error = Diagnostic::error(format!("{} must be a map with a `Type`", self.subject()));
            self.report.add(error.of(Kind::ResourceNotAMap { resource: resource() }).at(entry.key_span));
            return None;
        };
        keys.all().iter().for_each(|entry| self.check_resource_key(entry));
        for target in keys.filled("DependsOn").map_or(&[][..], Node::one_or_many) {
            match target.source_text() {
                None if target.as_map().is_some_and(has_gap) => {}
                Some(name) => self.wait_for(name, target.span),
                None => {
                    let error = Diagnostic::error("`DependsOn` takes a resource's name, or a list of them");
                    self.fault(error.at(target.span).with_hint("write just the name, with no function"));
                }
            }
        }
        let mut origins = Origins::new();
        let properties = keys.filled("Properties").and_then(|node| {
            self.under(PathStep::Key("Properties"), |binder| binder.properties(node, &mut origins))
        });
        let metadata = keys.entry("Metadata").filter(|entry| !entry.value.is_null());
        self.origins.clear();
        let metadata = metadata.and_then(|entry| self.value_of(entry)).unwrap_or_default();
        let metadata_origins = BTreeSet::from_iter(take(&mut self.origins)).into_iter().collect();
        let deletion_policy = self.retention(keys, "DeletionPolicy");
        let update_replace_policy = self.retention(keys, "UpdateReplacePolicy");
        let creation_policy = self.policy(keys, "CreationPolicy", policies::CREATION);
        let update_policy = self.policy(keys, "UpdatePolicy", policies::UPDATE);
        self.is_partial |= has_gap(keys) && self.reach != Reachability::Never;
        if lacks_type_for_now(keys) {
            return None;
        }
        let Some(type_name) = keys.get("Type").and_then(Node::source_text).filter(|name| !name.is_empty())
        else {
            let error = Diagnostic::error(format!("{} needs a `Type`, as a plain string", self.subject()));
            self.report.add(error.of(Kind::MissingType { resource: resource() }).at(entry.key_span));
            return None;
        };
        let properties =
            properties.unwrap_or_else(|| if has_gap(keys) { Expr::UNKNOWN } else { no_properties() });
        let explicit_delete = Some(crate::bound_template::ExplicitDelete {
            on_removal: deletion_policy == Some(crate::bound_template::Retention::Delete),
            on_replacement: update_replace_policy == Some(crate::bound_template::Retention::Delete),
        });
        let deletion_policy =
            deletion_policy.unwrap_or_else(|| default_deletion_policy(type_name, &properties));
        Some(Resource {
            logical_id: entry.key.to_string(),
            type_name: type_name.to_owned(),
            properties,
            metadata,
            depends_on: Vec::new(),
            deletion_policy,
            update_replace_policy: update_replace_policy.unwrap_or_default(),
            explicit_delete,
            creation_policy,
            update_policy,
            origins,
            metadata_origins,
            substituted: substituted(keys),
        })
    }

    fn check_resource_key(&mut self, entry: &MapEntry) {
        let key = &*entry.key;
        if is_declaration(entry) && !KEYS.contains(&key) {
            let error = self.report.unknown_key(key, entry.key_span, "a resource", &KEYS);
            self.report.add(error.of(Kind::UnknownResourceKey { key: clip(key).into() }));
        }
    }

    fn properties(&mut self, node: &'t Node, origins: &mut Origins) -> Option<Expr> {
        match (as_call(node), node.as_map()) {
            (Some(call), _) if &*call.key == "Fn::If" => match self.choose(call, Binder::expression) {
                Some(branch) => self.properties(branch, origins),
                None => Some(Expr::UNKNOWN),
            },
            (None, Some(map)) => {
                let members = map.all().iter().filter_map(|entry| self.property(entry, origins)).collect();
                Some(if has_gap(map) { Expr::UNKNOWN } else { Expr::map(members) })
            }
            _ => Some(match self.expression(node)? {
                expr @ (Expr::Value(Value::Map(_) | Value::Unknown) | Expr::Map(_)) => expr,
                _ => {
                    let message = format!("`Properties` of {} must be a map", self.subject());
                    self.fault(Diagnostic::error(message).at(node.span))
                }
            }),
        }
    }

    fn property(&mut self, entry: &'t MapEntry, origins: &mut Origins) -> Option<(String, Expr)> {
        self.origins.clear();
        let (name, value) = self.member(entry)?;
        self.origins.sort_unstable();
        self.origins.dedup();
        if !self.origins.is_empty() {
            origins.insert(name.clone(), self.origins.to_vec());
        }
        Some((name, value))
    }
}

fn substituted(resource: &Entries) -> Vec<String> {
    fn has_plain_sub(node: &Node) -> bool {
        let is_plain = |entry: &MapEntry| &*entry.key == "Fn::Sub" && entry.value.source_text().is_some();
        match (node.as_map(), node.as_list()) {
            (Some(map), _) => map.all().iter().any(|entry| is_plain(entry) || has_plain_sub(&entry.value)),
            (_, items) => items.unwrap_or_default().iter().any(has_plain_sub),
        }
    }
    let properties = resource.get("Properties").and_then(Node::as_map).unwrap_or(Entries::EMPTY);
    properties
        .all()
        .iter()
        .filter(|entry| has_plain_sub(&entry.value))
        .map(|entry| entry.key.to_string())
        .collect()
}
