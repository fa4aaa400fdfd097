//! Names the shapes that an operation had, for the coverage check.

use belay_core::change::{ChangeKind, Grade};

use crate::design::SET_RESOURCE;
use crate::engine::Command;
use crate::judge::Judge;
use crate::review::Review;
use crate::simulation::Operation;

pub fn in_plan(
    operation: &Operation,
    review: &Review,
    is_committed: bool,
    has_outside_changed: bool,
) -> Vec<&'static str> {
    // The logical ids of nested stacks begin with `C`.
    let depths =
        review.lines.iter().filter_map(|line| Some(line.address.rsplit_once('/')?.0.matches("/C").count()));
    let depth = depths.max().unwrap_or(0);
    let has_grade = |grade| review.lines.iter().any(|line| line.grade == grade);
    let either = |committed, rolled_back| if is_committed { committed } else { rolled_back };
    those_that_apply([
        (true, either("committed", "rolled back")),
        (depth >= 1, either("child committed", "child rolled back")),
        (depth >= 2, either("grandchild committed", "grandchild rolled back")),
        (review.has(ChangeKind::Import), either("import committed", "import rolled back")),
        (review.has(ChangeKind::Adopt), "adoption"),
        (review.has(ChangeKind::Replace), "replacement"),
        (review.has(ChangeKind::MayReplace), "replacement through a reference"),
        (review.has(ChangeKind::MayDelete), "undecided condition"),
        (has_grade(Grade::Irreversible), "graded irreversible"),
        (has_grade(Grade::LosesData), "graded loses-data"),
        (has_outside_changed && operation.is_saved, "saved plan after an outside change"),
        (has_outside_changed && depth >= 1 && is_committed, "child after an outside change"),
        (
            matches!(operation.command, Command::RollBackTo { .. }) && depth >= 1 && is_committed,
            "rollback --to in a child",
        ),
    ])
}

pub fn in_cloud(
    Judge { before, after, log, .. }: &Judge<'_>,
    is_committed: bool,
    has_overwritten: bool,
) -> Vec<&'static str> {
    let has_set = log.iter().any(|effect| effect.resource.properties.address.contains(SET_RESOURCE));
    let is_remade = |(address, id): (&String, &String)| {
        after.at(address).is_some_and(|now| now.incarnation != before.resources[id].incarnation)
    };
    those_that_apply([
        (!is_committed && has_overwritten, "change by hand restored"),
        (has_set && is_committed, "set resource committed"),
        (has_set && !is_committed, "set resource rolled back"),
        (!is_committed && before.ids.iter().any(is_remade), "made again by a rollback"),
    ])
}

pub fn those_that_apply(shapes: impl IntoIterator<Item = (bool, &'static str)>) -> Vec<&'static str> {
    shapes.into_iter().filter_map(|(applies, shape)| applies.then_some(shape)).collect()
}
