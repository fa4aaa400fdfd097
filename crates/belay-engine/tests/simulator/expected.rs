//! What a design asks for, worked out without belay: every resource at every depth, by its address.

use std::collections::{BTreeMap, BTreeSet};

use crate::accounts::ACCOUNTS;
use crate::design::{Condition, Design, Kind, Link, NOTHING, SECRET, SET_RESOURCE, Text, chosen_name};
use crate::layout::Home;
use crate::outside::Outside;
use crate::template::instance_path;

#[derive(Clone, Debug, PartialEq)]
pub struct ExpectedResource {
    pub kind: Kind,
    pub name: Option<String>,
    pub size: u32,
    pub value: String,
    pub label: String,
    /// These two hold addresses, or `NOTHING`.
    pub uses: Vec<String>,
    pub parent: Option<String>,
    pub retain: bool,
    pub retain_replaced: bool,
    pub spells_out_delete: bool,
}

/// The default is a stack that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expected {
    pub version: Option<u32>,
    pub resources: BTreeMap<String, ExpectedResource>,
    /// The resources whose condition a plan may be unable to evaluate, whether they come to exist or not.
    pub undecided: BTreeMap<String, ExpectedResource>,
    /// The path of each nested stack, and whether it is to be retained.
    pub children: BTreeMap<String, bool>,
    /// The address whose physical id is exported.
    pub export: Option<String>,
    /// For an app: the version of each of its stacks, by path.
    pub members: BTreeMap<String, u32>,
    /// For an app: the stack and the logical id that each address has.
    pub homes: BTreeMap<String, Home>,
    /// For an app: the addresses that must have the same physical resource as before, wherever they have moved.
    pub kept: BTreeSet<String>,
}

/// One stack of a family, with what its parent passes to it.
#[derive(Clone)]
struct Scope<'a> {
    design: &'a Design,
    path: String,
    outside: &'a Outside,
    imported: &'a str,
    input: String,
    passed: String,
    /// Whether `passed` comes from a resource's attribute.
    is_passed_late: bool,
    exists: bool,
    is_undecided: bool,
}

impl Expected {
    /// `imported` is the address whose physical id another stack exports.
    pub fn of(design: &Design, path: &str, version: u32, outside: &Outside, imported: &str) -> Expected {
        let scope = Scope {
            design,
            path: path.to_owned(),
            outside,
            imported,
            input: NOTHING.into(),
            passed: String::new(),
            is_passed_late: false,
            exists: true,
            is_undecided: false,
        };
        let export = design.output.as_ref().map(|link| scope.link(link));
        let mut expected = Expected { version: Some(version), export, ..Expected::default() };
        scope.add_to(&mut expected);
        expected
    }

    /// Whether a policy keeps the resource that is at the address, once `new` has no more use for it.
    pub fn retains(&self, address: &str, new: &Expected) -> bool {
        let keeps_child = |(path, retain): (&String, &bool)| {
            *retain && is_under(address, path) && !new.children.contains_key(path)
        };
        let old = &self.resources[address];
        match new.resources.get(address) {
            // A resource of another type is no replacement, so the policy for a removal holds too.
            Some(successor) => successor.retain_replaced || (successor.kind != old.kind && old.retain),
            None => old.retain || self.children.iter().any(keeps_child),
        }
    }

    /// Whether this revision consents to lose the data at the address, on the way to `new`.
    pub fn gives_up(&self, address: &str, new: &Expected) -> bool {
        let old = &self.resources[address];
        let is_replaced = new.resources.get(address).is_some_and(|successor| successor.kind == old.kind);
        old.spells_out_delete && !if is_replaced { old.retain_replaced } else { old.retain }
    }
}

impl<'a> Scope<'a> {
    fn add_to(&self, expected: &mut Expected) {
        for (id, resource) in &self.design.resources {
            let each = ExpectedResource {
                kind: resource.kind,
                name: resource.name.map(|number| chosen_name(&self.path, number)),
                size: resource.size,
                value: self.text(&resource.text),
                label: resource.label(),
                uses: resource.uses.iter().map(|link| self.link(link)).collect(),
                parent: resource.parent.as_ref().map(|link| self.link(link)),
                retain: resource.retain,
                retain_replaced: resource.retain_replaced,
                spells_out_delete: resource.spells_out_delete(),
            };
            if self.is_undecided(resource.condition) {
                expected.undecided.insert(self.address(id), each.clone());
            }
            if self.holds(resource.condition) {
                expected.resources.insert(self.address(id), each);
            }
        }
        for (id, child) in &self.design.children {
            let scope = self.child(id);
            expected.children.extend(scope.exists.then(|| (scope.path.clone(), child.retain)));
            scope.add_to(expected);
        }
        if let Some(set) = &self.design.set {
            for region in &set.regions {
                let path = instance_path(&self.address(SET_RESOURCE), ACCOUNTS[0], region);
                Scope { design: &set.design, path, ..self.clone() }.add_to(expected);
            }
        }
    }

    fn address(&self, id: &str) -> String {
        format!("{}/{id}", self.path)
    }

    fn child(&self, id: &str) -> Scope<'a> {
        let child = &self.design.children[id];
        Scope {
            design: &child.design,
            path: self.address(id),
            input: child.input.as_ref().map_or(NOTHING.into(), |link| self.link(link)),
            passed: self.text(&child.text),
            is_passed_late: match child.text {
                Text::Attribute(_) => true,
                Text::Passed => self.is_passed_late,
                _ => false,
            },
            exists: self.holds(child.condition),
            is_undecided: self.is_undecided(child.condition),
            ..*self
        }
    }

    fn holds(&self, condition: Option<Condition>) -> bool {
        self.exists
            && condition.is_none_or(|condition| match condition {
                Condition::Switch => !self.outside.is_switched_off,
                Condition::Passed => self.passed == "plain-1",
            })
    }

    fn is_undecided(&self, condition: Option<Condition>) -> bool {
        self.is_undecided || (condition == Some(Condition::Passed) && self.is_passed_late)
    }

    fn link(&self, link: &Link) -> String {
        match link {
            Link::Resource(id) => self.address(id),
            Link::Output(id) => {
                let child = self.child(id);
                child.design.output.as_ref().map_or(NOTHING.into(), |link| child.link(link))
            }
            Link::Input => self.input.clone(),
            Link::Import => self.imported.to_owned(),
        }
    }

    fn text(&self, text: &Text) -> String {
        match text {
            Text::Plain(number) => format!("plain-{number}"),
            Text::Secret(number) => format!("{SECRET}-{number}"),
            Text::Parameter => self.outside.parameter(),
            Text::Dynamic => self.outside.dynamic(),
            Text::Included => self.outside.included(),
            Text::Attribute(id) => self.text(&self.design.resources[id].text),
            Text::Passed => self.passed.clone(),
        }
    }
}

/// Whether the address is in the stack with this path, at any depth.
pub fn is_under(address: &str, path: &str) -> bool {
    address.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'))
}
