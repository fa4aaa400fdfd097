//! The steps that a plan showed, and the one rule for whether a step stays within them.

use std::collections::{BTreeMap, BTreeSet};

use belay_template::Value;
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::ids::Digest;
use crate::stored::is_default;

/// Each is more destructive than the one before, and includes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovedAction {
    #[default]
    Nothing,
    /// An update, or the create of a resource that does not exist.
    Update,
    Replace,
    DeleteFirst,
    LoseData,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    /// The most that may happen to each resource, by logical id.
    #[serde(rename = "allowed")]
    pub actions: BTreeMap<String, ApprovedAction>,
    /// The most that may happen to any other resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: ApprovedAction,
    /// The existing objects that may be deleted. `None` permits any, as every plan of format 0.1 did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes: Option<BTreeSet<Digest>>,
    /// The logical ids that may take over an existing resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imports: BTreeSet<String>,
    /// What was shown inside each resource that has parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previews: BTreeMap<String, Previewed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previewed {
    /// The resource gets a call even if its inputs are unchanged.
    pub has_work: bool,
    /// The provider's own plan, such as Terraform's.
    pub saved: Value,
    /// For a nested stack, a stack set, or one of a set's instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: Option<Approved>,
}

/// One step of a deployment, as far as a reviewer cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Create(&'a str),
    Change(&'a str, ApprovedAction),
    Import(&'a str),
    /// Of an object that existed before the deployment.
    Delete(&'a Digest),
}

impl Step<'_> {
    /// Completes "the resource has to be ...".
    fn participle(self) -> &'static str {
        match self {
            Step::Create(_) => "created",
            Step::Change(_, ApprovedAction::Nothing | ApprovedAction::Update) => "updated",
            Step::Change(_, ApprovedAction::Replace) => "replaced",
            Step::Change(_, ApprovedAction::DeleteFirst) => "deleted and made again",
            Step::Change(_, ApprovedAction::LoseData) => "deleted with its data",
            Step::Import(_) => "imported",
            Step::Delete(_) => "deleted",
        }
    }
}

impl Approved {
    pub fn nothing() -> Approved {
        Approved { unlisted: ApprovedAction::Nothing, deletes: Some(BTreeSet::new()), ..Approved::anything() }
    }

    /// Anything but an import, which nobody can approve without seeing whose resource it is.
    pub fn anything() -> Approved {
        Approved {
            actions: BTreeMap::new(),
            unlisted: ApprovedAction::LoseData,
            deletes: None,
            imports: BTreeSet::new(),
            previews: BTreeMap::new(),
        }
    }

    /// All that format 0.1 kept of a review, which limited only replacements.
    pub fn of_actions(mut actions: BTreeMap<String, ApprovedAction>) -> Approved {
        actions.values_mut().for_each(|action| *action = ApprovedAction::Update.max(*action));
        Approved { actions, unlisted: ApprovedAction::Update, ..Approved::anything() }
    }

    /// What was reviewed is what runs.
    pub fn permits(&self, step: Step<'_>) -> bool {
        match step {
            Step::Create(logical_id) => self.most(logical_id) >= ApprovedAction::Update,
            Step::Change(logical_id, action) => self.most(logical_id) >= action,
            Step::Import(logical_id) => self.imports.contains(logical_id),
            Step::Delete(object) => self.deletes.as_ref().is_none_or(|deletes| deletes.contains(object)),
        }
    }

    pub fn check(&self, step: Step<'_>) -> Result<(), Fault> {
        if self.permits(step) {
            return Ok(());
        }
        let hint = match step {
            Step::Change(_, ApprovedAction::DeleteFirst | ApprovedAction::LoseData) => {
                "pass `--allow-data-loss` to accept that"
            }
            _ => "deploy again to review that",
        };
        let message =
            format!("it turns out that it has to be {}, which the plan did not allow", step.participle());
        Err(Fault::permanent(message).with_detail(hint))
    }

    fn most(&self, logical_id: &str) -> ApprovedAction {
        self.actions.get(logical_id).copied().unwrap_or(self.unlisted)
    }

    /// What the stack inside the resource `key` may do.
    pub fn member(&self, key: &str) -> Approved {
        let previewed = self.previews.get(key);
        match previewed.and_then(|previewed| previewed.approved.clone()) {
            Some(approved) => approved,
            None if self.deletes.is_some() => Approved::nothing(),
            None => self.saved_by_0_1(key).map_or_else(Approved::anything, SavedReview::into_approved),
        }
    }

    /// The templates and modules that format 0.1 kept with a nested stack's review.
    pub fn captured_by_0_1(&self, key: &str) -> BTreeMap<String, Value> {
        self.saved_by_0_1(key).map(|saved| saved.captured).unwrap_or_default()
    }

    fn saved_by_0_1(&self, key: &str) -> Option<SavedReview> {
        serde_json::to_value(&self.previews.get(key)?.saved).and_then(serde_json::from_value).ok()
    }

    /// For a plan that was made under a stand-in name, which a provider's own plan may have taken in.
    pub fn forget_saved_plans(&mut self) {
        for previewed in self.previews.values_mut() {
            previewed.saved = Value::Null;
            previewed.approved.iter_mut().for_each(Approved::forget_saved_plans);
        }
    }

    /// Cuts a fresh plan's steps down to those that were `reviewed`, here and in every member.
    pub fn narrow_to(&mut self, reviewed: &Approved) {
        for (logical_id, action) in &mut self.actions {
            *action = reviewed.most(logical_id).min(*action);
        }
        for deletes in self.deletes.iter_mut() {
            deletes.retain(|object| reviewed.permits(Step::Delete(object)));
        }
        for (key, previewed) in &mut self.previews {
            let shown = reviewed.previews.get(key).map(|shown| &shown.saved).filter(|saved| !saved.is_null());
            match (&mut previewed.approved, shown) {
                (Some(approved), _) => *approved = reviewed.member(key),
                (None, Some(saved)) => previewed.saved = saved.clone(),
                (None, None) => {}
            }
        }
    }
}

/// A nested stack's review in format 0.1, which kept it as the provider's own plan.
#[derive(Deserialize)]
struct SavedReview {
    allowed: BTreeMap<String, ApprovedAction>,
    previews: BTreeMap<String, Value>,
    captured: BTreeMap<String, Value>,
}

impl SavedReview {
    fn into_approved(self) -> Approved {
        let previewed = |(key, saved)| (key, Previewed { has_work: true, saved, approved: None });
        Approved {
            previews: self.previews.into_iter().map(previewed).collect(),
            ..Approved::of_actions(self.allowed)
        }
    }
}

#[cfg(test)]
mod tests {
    use ApprovedAction::{LoseData, Replace, Update};
    use serde_json::json;

    use super::*;

    fn approved(actions: &[(&str, ApprovedAction)], deletes: &[&str]) -> Approved {
        Approved {
            actions: actions.iter().map(|&(name, action)| (name.to_owned(), action)).collect(),
            deletes: Some(deletes.iter().map(Digest::new).collect()),
            ..Approved::nothing()
        }
    }

    #[test]
    fn only_the_steps_that_were_shown_are_permitted() {
        let (shown, old, other) =
            (approved(&[("A", Update)], &["old"]), Digest::new("old"), Digest::new("other"));
        let cases = [
            (Step::Create("A"), true),
            (Step::Change("A", Update), true),
            (Step::Delete(&old), true),
            (Step::Change("A", Replace), false),
            (Step::Create("B"), false),
            (Step::Change("B", Update), false),
            (Step::Import("A"), false),
            (Step::Delete(&other), false),
        ];
        for (step, expected) in cases {
            assert_eq!(shown.permits(step), expected, "{step:?}");
        }
    }

    #[test]
    fn a_fresh_plan_keeps_only_what_both_have_at_every_depth() {
        let with_child = |child: Approved, own: Approved| {
            let previewed = Previewed { has_work: true, saved: Value::Null, approved: Some(child) };
            Approved { previews: [("Child".to_owned(), previewed)].into(), ..own }
        };
        let reviewed =
            with_child(approved(&[("C", Update)], &[]), approved(&[("A", Update), ("B", LoseData)], &["x"]));
        let mut fresh = with_child(
            approved(&[("C", Replace)], &["z"]),
            approved(&[("A", Replace), ("B", Update)], &["x", "y"]),
        );
        fresh.narrow_to(&reviewed);
        assert_eq!(
            fresh,
            with_child(approved(&[("C", Update)], &[]), approved(&[("A", Update), ("B", Update)], &["x"]))
        );
        assert_eq!(fresh.member("Unseen"), Approved::nothing());
    }

    #[test]
    fn a_review_of_format_0_1_still_limits_replacements() {
        let saved = json!({"allowed": {"A": "replace"}, "previews": {}, "captured": {}});
        let stored = json!({"allowed": {}, "previews": {"Child": {"has_work": true, "saved": saved}}});
        let child = serde_json::from_value::<Approved>(stored).unwrap().member("Child");
        assert!(
            child.permits(Step::Change("A", Replace)) && child.permits(Step::Delete(&Digest::new("any")))
        );
        assert!(!child.permits(Step::Change("B", Replace)));
    }
}
