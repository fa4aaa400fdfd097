//! Apps: stacks that commit together.
//!
//! An app has a record like a stack's, whose resources are its stacks. So it is planned, journaled, held and
//! recovered as one. Its name is one that no stack can have.

use std::collections::{BTreeMap, BTreeSet};

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::ids::Lineage;

const APP_PREFIX: &str = "app:";
const GROUP_SUFFIX: &str = "+dependencies";

/// The name of a record that stands for several stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppName<'a> {
    App(&'a str),
    /// A CDK stack and those that it depends on, which stand alone again once their one deployment has ended.
    WithDependencies(&'a str),
}

impl<'a> AppName<'a> {
    /// `None` for the name of a stack.
    pub fn parse(record: &'a str) -> Option<AppName<'a>> {
        let app = record.strip_prefix(APP_PREFIX).map(AppName::App);
        app.or(record.strip_suffix(GROUP_SUFFIX).map(AppName::WithDependencies))
    }

    /// As the user gave it.
    pub fn bare(self) -> &'a str {
        let (AppName::App(name) | AppName::WithDependencies(name)) = self;
        name
    }

    pub fn record(self) -> String {
        match self {
            AppName::App(name) => format!("{APP_PREFIX}{name}"),
            AppName::WithDependencies(name) => format!("{name}{GROUP_SUFFIX}"),
        }
    }

    pub fn lasts(self) -> bool {
        matches!(self, AppName::App(_))
    }
}

/// What a deployment of an app knows of its stacks, besides their properties.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppState {
    /// By key, with those that leave.
    pub stacks: BTreeMap<String, MemberSettings>,
    /// The stacks that follow a changed export in this same deployment.
    pub peers: BTreeSet<Lineage>,
    /// The serial of each stack that joins, by its ARN.
    pub joining: BTreeMap<String, u64>,
    /// The stacks' alarms, by each way to name one: the key of its stack, and its logical id.
    pub alarms: BTreeMap<String, (String, String)>,
    /// The keys of the stacks whose templates name alarms to watch.
    pub watching: BTreeSet<String>,
    /// Some export's name is known only once its stack is deployed.
    pub has_late_exports: bool,
    /// The key of the stack that the command named, whose outputs and logical ids need no prefix.
    pub named: Option<String>,
    /// What the command asks for each of the stacks. It is handed on to them, and not kept here.
    #[serde(skip)]
    pub protection: Option<bool>,
    #[serde(skip)]
    pub stack_policy: Option<String>,
    /// For `--each`: the place in the order of the one stack to deploy. Past the last, stacks may leave.
    pub only: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberSettings {
    /// Maps of the parameters that the command gives, and of those that keep an earlier value.
    pub values: Value,
    pub kept: Value,
    pub resets: BTreeSet<String>,
    pub previous: BTreeSet<String>,
    pub tags: Option<BTreeMap<String, String>>,
    pub topics: Option<Vec<String>>,
    pub protection: Option<bool>,
    pub stack_policy: Option<String>,
    pub imports: BTreeMap<String, String>,
    /// The former logical id of each resource that has a new one in the same stack.
    pub moves: BTreeMap<String, String>,
    /// The resources that come from another stack, by their new logical ids.
    pub arrivals: BTreeMap<String, Arrival>,
    /// Where each resource goes that moves to another stack.
    pub departures: BTreeMap<String, String>,
    /// It stays as it is in this deployment.
    pub is_frozen: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub stack_id: String,
    pub logical_id: String,
}

/// What an operation on one of an app's stacks, or on a stack nested in that, knows of the app.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppMembership {
    /// The ARN of the app's record.
    pub id: String,
    /// [`AppState::peers`], without the stack itself.
    pub peers: BTreeSet<Lineage>,
}

/// One stack of an app, as an operation on the app has left it.
#[derive(Clone, Debug, PartialEq)]
pub struct AppMember {
    pub key: String,
    pub stack_id: String,
    /// The keys of the stacks that go before it.
    pub needs: Vec<String>,
}

impl AppMember {
    /// Those among an app's `objects`, each after the stacks that it needs.
    pub fn all(objects: &[&super::Object]) -> Vec<AppMember> {
        let place: BTreeMap<_, _> = objects.iter().enumerate().map(|(at, object)| (&object.id, at)).collect();
        let needs = |object: &&super::Object| {
            Vec::from_iter(object.spec.edges.iter().filter_map(|edge| place.get(edge).copied()))
        };
        let edges: Vec<_> = objects.iter().map(needs).collect();
        let mut order = belay_template::dependency_order(edges.clone());
        // The edges of a deployment that is half way can form a cycle.
        if order.len() < objects.len() {
            order = (0..objects.len()).collect();
        }
        let key = |at: &usize| objects[*at].logical_id().to_owned();
        let member = |at| {
            Some(AppMember {
                key: key(&at),
                stack_id: objects[at].physical_id()?,
                needs: edges[at].iter().map(key).collect(),
            })
        };
        order.into_iter().filter_map(member).collect()
    }
}
