//! Random edits to an app: resources change and move, and stacks come, go and are renamed.

use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::accounts::REGIONS;
use crate::design::{Kind, Link, Resource};
use crate::edits::{Shape, one_in};
use crate::layout::{Home, Layout, Member, RENAMED};

/// How many tries are given to finding a layout that the rules allow.
const MOST_TRIES: usize = 10_000;

impl Layout {
    /// A layout of so many `stacks`, all in the app, that can be deployed on top of this one.
    pub fn edited(&self, rng: &mut Rng, stacks: &RangeInclusive<usize>, version: u32) -> Layout {
        let mut tries = (0..MOST_TRIES).map(|_| self.edited_freely(rng, *stacks.end() > 1, version));
        let is_allowed = |new: &Layout| {
            let mut alone = self.members.iter().filter(|(_, member)| member.is_alone);
            stacks.contains(&new.members.len())
                && !new.has_cycle()
                // A later edit may have removed the parent of a resource that has moved.
                && new.moves(self).all(|(key, from, to)| from.stack == to.stack || new.keeps(self, key))
                && alone.all(|(stack, _)| new.members.contains_key(stack))
        };
        tries.find(is_allowed).expect("some edit is allowed").joined(rng, version)
    }

    /// With every stack in the app, and some at the new version.
    pub fn joined(mut self, rng: &mut Rng, version: u32) -> Layout {
        let certain = rng.usize(..self.members.len());
        for (index, member) in self.members.values_mut().enumerate() {
            member.is_alone = false;
            if index == certain || one_in(rng, 3) {
                member.version = version;
            }
        }
        self
    }

    /// With one more stack, which is on its own and reads from no other. Gives its name too.
    pub fn with_lone_stack(&self, rng: &mut Rng, version: u32) -> Option<(Layout, String)> {
        let mut free = (0..9).map(|number| format!("R{number}")).filter(|key| !self.homes.contains_key(key));
        let (data, user, mut layout) = (free.next()?, free.next()?, self.clone());
        let stack = layout.add_member(rng, true, version);
        layout.members.get_mut(&stack)?.is_alone = true;
        let uses = vec![Link::Resource(data.clone())];
        layout.add(&stack, &data, Resource::new(Kind::Named));
        layout.add(&stack, &user, Resource { uses, ..Resource::new(Kind::Tokened) });
        Some((layout, stack))
    }

    fn edited_freely(&self, rng: &mut Rng, is_app: bool, version: u32) -> Layout {
        let mut new = self.clone();
        let edits = if self.members.is_empty() { 7 } else { rng.usize(1..5) };
        new.design = self.design.edited(rng, Shape::FLAT, edits);
        while new.members.len() < 1 + usize::from(is_app) || (is_app && one_in(rng, 3)) {
            new.add_member(rng, is_app, version);
        }
        new.house_resources(rng);
        for _ in 0..rng.usize(..3) {
            let Some(key) = rng.choice(new.homes.keys()).cloned() else { break };
            let (from, to) = (new.homes[&key].stack.clone(), new.any_stack(rng));
            match rng.u8(..if is_app { 8 } else { 1 }) {
                0 => new.rename(self, &key, version),
                1..5 => {
                    if new.move_to(self, &key, &to) && rng.bool() {
                        new.rename(self, &key, version);
                    }
                }
                5 => new.empty_into(self, &from, &to),
                6 => new.members.get_mut(&from).expect("it is a home").key.push('x'),
                _ => {
                    // A new `Name` under the same key is another stack.
                    let renamed = format!("{from}-{version}");
                    new.members.insert(renamed.clone(), Member { version, ..new.members[&from].clone() });
                    new.empty_into(self, &from, &renamed);
                    new.members.remove(&from);
                }
            }
        }
        new.members.retain(|stack, _| new.homes.values().any(|home| home.stack == *stack));
        new
    }

    fn any_stack(&self, rng: &mut Rng) -> String {
        rng.choice(self.members.keys()).expect("there is a stack").clone()
    }

    fn add_member(&mut self, rng: &mut Rng, may_be_far: bool, version: u32) -> String {
        let number = format!("{version}n{}", self.members.len());
        let member = Member {
            region: REGIONS[usize::from(may_be_far && one_in(rng, 5))],
            imports: !one_in(rng, 3),
            ..Member::new(&format!("Key{number}"), version)
        };
        self.members.insert(format!("stack{number}"), member);
        format!("stack{number}")
    }

    /// Gives each new resource a home. No two keys share a chosen name, since stacks do not hand names to each other.
    fn house_resources(&mut self, rng: &mut Rng) {
        self.homes.retain(|key, _| self.design.resources.contains_key(key));
        for (key, resource) in self.design.resources.clone() {
            let number: u8 = key[1..].parse().expect("a key is `R` and a digit");
            let name = resource.name.map(|name| number * 10 + name % 10);
            // A stack must have a resource whichever way its conditions go.
            self.design.resources.insert(key.clone(), Resource { name, condition: None, ..resource });
            let home = Home { stack: self.any_stack(rng), logical_id: key.clone() };
            self.homes.entry(key).or_insert(home);
        }
    }

    /// The model's scripts know a resource by its logical id, so theirs stay.
    fn rename(&mut self, old: &Layout, key: &str, version: u32) {
        let kind = self.design.resources[key].kind;
        if kind != Kind::Scripted && old.design.resources.get(key).is_some_and(|was| was.kind == kind) {
            self.homes.get_mut(key).expect("it has a home").logical_id = format!("{key}{RENAMED}{version}");
        }
    }

    /// Says whether the rules allow it.
    fn move_to(&mut self, old: &Layout, key: &str, stack: &str) -> bool {
        let is_allowed = old.homes.get(key).is_none_or(|from| {
            self.keeps(old, key) && old.members[&from.stack].region == self.members[stack].region
        });
        if is_allowed {
            self.homes.get_mut(key).expect("it has a home").stack = stack.to_owned();
        }
        is_allowed
    }

    /// What cannot move is removed.
    fn empty_into(&mut self, old: &Layout, from: &str, to: &str) {
        for key in self.keys_in(from) {
            if !self.move_to(old, &key, to) {
                self.design.remove(&key);
                self.homes.remove(&key);
            }
        }
    }

    fn has_cycle(&self) -> bool {
        let mut needs = self.needs();
        for _ in &self.members {
            let waiting: Vec<_> = needs.iter().map(|(reader, _)| *reader).collect();
            needs.retain(|(_, writer)| waiting.contains(writer));
        }
        !needs.is_empty()
    }
}
