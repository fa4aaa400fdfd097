//! A snapshot of an AWS organization, the accounts that a request selects, and the result of an account gate.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Organization {
    pub management: String,
    /// Each unit's parent. A root has none.
    pub units: BTreeMap<String, Option<String>>,
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub parent: String,
    pub is_suspended: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccountSelection {
    pub accounts: Vec<String>,
    pub units: Vec<String>,
    pub filter: Option<Filter>,
}

/// How a selection's list of accounts combines with the accounts of its units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Filter {
    None,
    Intersection,
    Difference,
    Union,
}

impl AccountSelection {
    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.units.is_empty()
    }

    /// Whether the selection includes `account`, which is or is not in one of the selection's units.
    pub fn admits(&self, account: &str, is_in_unit: bool) -> bool {
        let is_named = || self.accounts.iter().any(|named| named == account);
        match self.filter.unwrap_or(Filter::Union) {
            _ if self.units.is_empty() => is_named(),
            Filter::None => is_in_unit,
            Filter::Intersection => is_in_unit && is_named(),
            Filter::Difference => is_in_unit && !is_named(),
            Filter::Union => is_in_unit || is_named(),
        }
    }
}

impl Organization {
    /// Whether `inner` is `outer`, or lies anywhere below it.
    pub fn encloses(&self, outer: &str, inner: &str) -> bool {
        let ancestors = std::iter::successors(Some(inner), |unit| self.units.get(*unit)?.as_deref());
        ancestors.take(self.units.len() + 1).any(|unit| unit == outer)
    }

    /// The accounts at any depth of a unit. The management account is never a target.
    pub fn accounts_in(&self, unit: &str) -> BTreeSet<String> {
        let is_in = |(account, member): &(&String, &Member)| {
            **account != self.management && self.encloses(unit, &member.parent)
        };
        self.members.iter().filter(is_in).map(|(account, _)| account.clone()).collect()
    }

    /// Each selected account, with the unit that it is selected through.
    pub fn select(&self, selection: &AccountSelection) -> BTreeMap<String, String> {
        let members = self.members.iter().filter(|(account, _)| **account != self.management);
        let chosen = members.filter_map(|(account, member)| {
            let unit = selection.units.iter().find(|unit| self.encloses(unit, &member.parent));
            selection
                .admits(account, unit.is_some())
                .then(|| (account.clone(), unit.unwrap_or(&member.parent).clone()))
        });
        chosen.collect()
    }

    /// Whether the selection includes an instance that was created through the unit `through`. If the account
    /// has left that unit since, the unit and those above it still select the instance.
    pub fn reaches(&self, selection: &AccountSelection, account: &str, through: Option<&str>) -> bool {
        let places =
            self.members.get(account).map(|member| member.parent.as_str()).into_iter().chain(through);
        let mut pairs = places.flat_map(|place| selection.units.iter().map(move |unit| (unit, place)));
        selection.admits(account, pairs.any(|(unit, place)| self.encloses(unit, place)))
    }
}

/// The result of the account's gate function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub status: GateStatus,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum GateStatus {
    Succeeded,
    Failed,
    Skipped,
}
