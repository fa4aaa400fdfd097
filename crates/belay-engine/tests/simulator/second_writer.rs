//! Someone else who tries to change each stack while an operation is running, interrupted or stuck.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use belay_core::machine::OrphanView;
use belay_core::model::{OperationPolicy, OrphanReason};

use crate::design::{Design, Kind, Link, NOTHING, Resource};
use crate::engine::{Command, Outcome, SET, StackView};
use crate::seeds::trace;
use crate::snapshot::Snapshot;
use crate::stacks::APP;
use crate::template::{self, PATH};
use crate::world::World;

/// What is tried on every stack. A stack with orphans also gets a sweep or a dismissal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Sweep,
    Dismiss,
    Deploy,
    Destroy,
    Push,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Once this crash point has been passed.
    At(usize),
    /// After every write, with each command in turn. It then tries only what must be refused, so that the orphans last.
    Throughout,
}

impl Writer {
    pub const ALL: [Writer; 5] =
        [Writer::Sweep, Writer::Dismiss, Writer::Deploy, Writer::Destroy, Writer::Push];

    fn refused(self) -> &'static str {
        match self {
            Writer::Sweep => "sweep refused",
            Writer::Dismiss => "dismissal refused",
            Writer::Deploy => "second deployment refused",
            Writer::Destroy => "second destroy refused",
            Writer::Push => "push refused",
        }
    }
}

pub struct SecondWriter<'a> {
    world: &'a World,
    timing: Timing,
    writer: Cell<Writer>,
    /// The ARNs of the children that stay in their family whichever way the operation goes.
    children: BTreeSet<String>,
    /// The states that were pulled before the operation, by stack name.
    states: BTreeMap<String, String>,
}

impl<'a> SecondWriter<'a> {
    pub async fn new(
        world: &'a World,
        (timing, writer): (Timing, Writer),
        before: &Snapshot,
        children: BTreeSet<String>,
    ) -> SecondWriter<'a> {
        let mut states = BTreeMap::new();
        for stack in before.stacks.values().filter(|_| writer == Writer::Push || timing == Timing::Throughout)
        {
            let state = world.belay_at(stack.place.clone()).pull(&stack.name).await;
            states.extend(state.map(|state| (stack.name.clone(), state)));
        }
        SecondWriter { world, timing, writer: Cell::new(writer), children, states }
    }

    /// Gives the orphans that it was let to sweep or dismiss.
    pub async fn try_every_stack(&self) -> Vec<OrphanView> {
        let mut stacks = self.world.reader.stacks();
        // A sweep that is let through takes time, so the stacks that must refuse go first.
        stacks.sort_by_key(|stack| (!stack.is_prepared, !stack.has_open_operation));
        let (writer, mut removed) = (self.writer.get(), Vec::new());
        if self.timing == Timing::Throughout {
            self.writer.set(Writer::ALL[(writer as usize + 1) % Writer::ALL.len()]);
        }
        for stack in stacks {
            if stack.is_being_destroyed && stack.outputs.contains_key(template::VERSION) {
                self.try_to_import(&stack).await;
            }
            removed.extend(self.try_on(&stack, writer).await);
            if !matches!(writer, Writer::Sweep | Writer::Dismiss) {
                removed.extend(self.try_on(&stack, Writer::Sweep).await);
            }
        }
        removed
    }

    fn command(&self, stack: &StackView, writer: Writer) -> Option<Command> {
        let name = stack.name.clone();
        Some(match writer {
            Writer::Sweep => Command::Sweep { stack: Some(name), retained: true },
            Writer::Dismiss => {
                let is_retained_resource = |orphan: &OrphanView| {
                    orphan.stack == name
                        && orphan.reason == OrphanReason::Retained
                        && orphan.type_name.starts_with("Sim")
                };
                let orphan = self.world.reader.orphans().into_iter().find(is_retained_resource)?;
                Command::Dismiss { stack: name, orphan: orphan.id.to_string() }
            }
            Writer::Deploy => deployment(name, Resource::new(Kind::Anonymous)),
            Writer::Destroy => Command::Destroy { stack: name },
            Writer::Push => Command::Push { state: self.states.get(&name)?.clone(), stack: name },
        })
    }

    async fn try_on(&self, stack: &StackView, writer: Writer) -> Vec<OrphanView> {
        let Some(command) = self.command(stack, writer) else { return Vec::new() };
        let belay = self.world.belay_at(stack.place.clone());
        let planned = belay.plan(command, &OperationPolicy::default()).await;
        let orphans = planned.as_ref().map(|planned| planned.orphans()).unwrap_or_default();
        let is_about_orphans = matches!(writer, Writer::Sweep | Writer::Dismiss);

        // Planning may have taken time, so the stack is read again. None passes before the apply begins.
        let Some(stack) = self.world.reader.stacks().into_iter().find(|now| now.arn == stack.arn) else {
            return Vec::new();
        };
        let is_child =
            self.children.contains(&stack.arn) && matches!(writer, Writer::Deploy | Writer::Destroy);
        let must_refuse = stack.is_prepared || stack.has_open_operation || is_child;
        let may_go_ahead = is_about_orphans && self.timing != Timing::Throughout;
        if (is_about_orphans && orphans.is_empty() && planned.is_ok()) || !(must_refuse || may_go_ahead) {
            return Vec::new();
        }
        trace(|| format!("--- a second writer: {writer:?} on {stack:?}"));
        let outcome = match planned {
            Ok(planned) => belay.apply(planned).await,
            Err(why) => Outcome::Refused(why),
        };
        trace(|| format!("--- the second writer: {outcome:?}"));
        if must_refuse {
            assert!(
                matches!(outcome, Outcome::Refused(_)),
                "a {writer:?} ended as {outcome:?} on {stack:#?}"
            );
            self.world.saw(writer.refused());
            self.world.saw(match () {
                () if !stack.is_prepared => "busy stack refused a writer",
                () if stack.name.starts_with(&format!("StackSet-{SET}")) => {
                    "prepared instance refused a writer"
                }
                () => "prepared child refused a writer",
            });
            if stack.is_prepared && is_about_orphans {
                self.world.saw("prepared stack kept its orphans");
            }
            return Vec::new();
        }
        self.world.saw("second writer let in");
        if writer == Writer::Dismiss && outcome == Outcome::Succeeded {
            // A dismissal says that someone has dealt with the resource by hand.
            for id in orphans.iter().filter_map(|orphan| orphan.physical_id.as_ref()) {
                self.world.cloud().resources.remove(id);
            }
        }
        orphans
    }

    /// A stack whose destroy has begun exports nothing.
    async fn try_to_import(&self, exporter: &StackView) {
        if exporter.outputs[PATH] != APP {
            return;
        }
        let importer = Resource { uses: vec![Link::Import], ..Resource::new(Kind::Anonymous) };
        let (belay, policy) = (&self.world.reader, OperationPolicy::default());
        let planned = belay.plan(deployment("late-importer".into(), importer), &policy).await;
        assert!(planned.is_err(), "a stack can import from one whose destroy has begun");
        if exporter.outputs[template::LINK] != NOTHING {
            self.world.saw("import from a destroyed stack refused");
        }
    }
}

fn deployment(stack: String, resource: Resource) -> Command {
    let template = template::write(&Design::of_one("Second", resource), "second", 0).outermost;
    Command::Deploy { stack, template, imports: BTreeMap::new() }
}
