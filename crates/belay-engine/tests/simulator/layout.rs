//! How an app spreads one design over its stacks. `layout_edits` changes it, and `app_files` writes it.
//!
//! A resource's address, such as `shop/R1`, does not name its stack. So the judge follows it through every move, and
//! holds all the stacks to one verdict.

use std::collections::{BTreeMap, BTreeSet};

use crate::accounts::REGIONS;
use crate::design::{Design, Kind, Link, NOTHING, Resource, Text};
use crate::expected::Expected;
use crate::outside::Outside;

/// The app's name, and its path.
pub const SHOP: &str = "shop";
/// Stands between a resource's key in the design and the rest of a later logical id.
pub const RENAMED: &str = "Renamed";

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// In the app file.
    pub key: String,
    pub region: &'static str,
    /// Whether it reads the stacks of its own region through exports, and not through parameters.
    pub imports: bool,
    /// It need not rise with the app's, so that a stack can have nothing to do.
    pub version: u32,
    /// It was deployed by itself, and has not joined the app.
    pub is_alone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Home {
    pub stack: String,
    pub logical_id: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub design: Design,
    /// By stack name.
    pub members: BTreeMap<String, Member>,
    /// By key in the design.
    pub homes: BTreeMap<String, Home>,
}

pub fn member_path(stack: &str) -> String {
    format!("{SHOP}#{stack}")
}

/// The path in the addresses of a stack's resources: its app's, or else its own.
pub fn address_path(path: &str) -> &str {
    path.split_once('#').map_or(path, |(app, _)| app)
}

pub fn design_key(logical_id: &str) -> &str {
    logical_id.split_once(RENAMED).map_or(logical_id, |(key, _)| key)
}

fn linked_key(link: &Link) -> Option<&String> {
    if let Link::Resource(key) = link { Some(key) } else { None }
}

/// The keys of the resources whose physical ids it takes.
fn linked_keys(resource: &Resource) -> impl Iterator<Item = &String> {
    resource.uses.iter().chain(&resource.parent).filter_map(linked_key)
}

impl Member {
    pub fn new(key: &str, version: u32) -> Member {
        Member { key: key.to_owned(), region: REGIONS[0], imports: false, version, is_alone: false }
    }
}

impl Layout {
    pub fn add(&mut self, stack: &str, key: &str, resource: Resource) {
        self.design.resources.insert(key.to_owned(), resource);
        self.homes.insert(key.to_owned(), Home { stack: stack.to_owned(), logical_id: key.to_owned() });
    }

    pub fn keys_in(&self, stack: &str) -> Vec<String> {
        self.homes.iter().filter(|(_, home)| home.stack == stack).map(|(key, _)| key.clone()).collect()
    }

    /// Each stack that reads from another, with that other.
    pub fn needs(&self) -> BTreeSet<(&str, &str)> {
        let stack = |key: &String| self.homes[key].stack.as_str();
        let mut needs = BTreeSet::new();
        for (key, resource) in &self.design.resources {
            let read = if let Text::Attribute(other) = &resource.text { Some(other) } else { None };
            needs.extend(linked_keys(resource).chain(read).map(|other| (stack(key), stack(other))));
        }
        needs.retain(|(reader, writer)| reader != writer);
        needs
    }

    /// Whether the stack would get the physical id of the resource from an export.
    pub fn would_import(&self, stack: &str, key: &str) -> bool {
        let (reader, writer) = (&self.members[stack], &self.homes[key].stack);
        reader.imports && stack != writer && reader.region == self.members[writer].region
    }

    pub fn is_exported(&self, key: &str) -> bool {
        self.design.resources.iter().any(|(user, resource)| {
            linked_keys(resource).any(|used| used == key) && self.would_import(&self.homes[user].stack, key)
        })
    }

    /// Whether every plan can tell that the resource is the same one as in `old`.
    pub fn keeps(&self, old: &Layout, key: &str) -> bool {
        let Some((was, now)) = old.design.resources.get(key).zip(self.design.resources.get(key)) else {
            return false;
        };
        now.kind != Kind::Scripted
            && (was.kind, was.size, was.name, &was.parent) == (now.kind, now.size, now.name, &now.parent)
            && now.parent.iter().filter_map(linked_key).all(|parent| self.keeps(old, parent))
    }

    /// Each resource that has a new home, with its former one and its new one.
    pub fn moves<'a>(&'a self, old: &'a Layout) -> impl Iterator<Item = (&'a String, &'a Home, &'a Home)> {
        let homes = self.homes.iter().filter_map(|(key, to)| Some((key, old.homes.get(key)?, to)));
        homes.filter(|(_, from, to)| from != to)
    }

    /// What a deployment that starts from `old` must leave.
    pub fn expected(&self, old: &Layout, outside: &Outside) -> Expected {
        let address = |key: &String| format!("{SHOP}/{key}");
        let versions = self.members.iter().map(|(stack, member)| (member_path(stack), member.version));
        let members: BTreeMap<_, _> = versions.collect();
        Expected {
            version: members.values().max().copied(),
            children: members.keys().map(|path| (path.clone(), false)).collect(),
            members,
            homes: self.homes.iter().map(|(key, home)| (address(key), home.clone())).collect(),
            kept: self.homes.keys().filter(|key| self.keeps(old, key)).map(address).collect(),
            ..Expected::of(&self.design, SHOP, 0, outside, NOTHING)
        }
    }
}
