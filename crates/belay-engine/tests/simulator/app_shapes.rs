//! Names the shapes that a deployment of an app had, for the coverage check.

use crate::accounts::REGIONS;
use crate::design::Link;
use crate::layout::{Layout, SHOP};
use crate::shapes::those_that_apply;
use crate::snapshot::Snapshot;

pub fn of(
    (old, new): (&Layout, &Layout),
    (before, after): (&Snapshot, &Snapshot),
    is_committed: bool,
) -> Vec<&'static str> {
    let address = |key: &str| format!("{SHOP}/{key}");
    let moves_data = |between_stacks: bool| {
        let mut moves = new.moves(old).filter(|(_, from, to)| (from.stack != to.stack) == between_stacks);
        moves.any(|(key, ..)| new.keeps(old, key) && after.at(&address(key)).is_some_and(|it| it.has_data))
    };
    if new.members.len() == 1 || new.members.values().any(|member| member.is_alone) {
        return those_that_apply([(
            is_committed && new.moves(old).count() > 0,
            "rename in a single stack committed",
        )]);
    }
    let staying = || old.members.iter().filter_map(|(stack, was)| Some((was, new.members.get(stack)?)));
    let leaving = || old.members.iter().filter(|(stack, _)| !new.members.contains_key(*stack));
    let has_heir = leaving().any(|(_, was)| new.members.values().any(|member| member.key == was.key));
    let is_turned = old.needs().into_iter().any(|(reader, writer)| new.needs().contains(&(writer, reader)));
    let has_new_id =
        |key: &str| old.homes.contains_key(key) && before.id_at(&address(key)) != after.id_at(&address(key));
    let is_given_anew = |user: &String, link: &Link| {
        let stack = &new.homes[user].stack;
        matches!(link, Link::Resource(key) if has_new_id(key) && new.homes[key].stack != *stack && !new.would_import(stack, key))
    };
    let mut users = new.design.resources.iter();
    let either = |committed, rolled_back| if is_committed { committed } else { rolled_back };
    those_that_apply([
        (true, either("app committed", "app rolled back")),
        (moves_data(true), either("data moved to another stack", "move rolled back")),
        (moves_data(false), either("data renamed in its stack", "rename rolled back")),
        (staying().any(|(was, _)| was.is_alone), either("stack joined", "join rolled back")),
        (leaving().count() > 0, either("stack left", "leaving rolled back")),
        (staying().any(|(was, now)| was.key != now.key), either("new key committed", "new key rolled back")),
        (has_heir, either("new name committed", "new name rolled back")),
        (
            new.members.values().any(|member| member.region != REGIONS[0]),
            either("far stack committed", "far stack rolled back"),
        ),
        (is_turned && is_committed, "order turned round"),
        (
            new.homes.keys().any(|key| has_new_id(key) && old.is_exported(key) && new.is_exported(key)),
            "export in use changed",
        ),
        (users.any(|(user, it)| it.uses.iter().any(|link| is_given_anew(user, link))), "parameter changed"),
    ])
}
