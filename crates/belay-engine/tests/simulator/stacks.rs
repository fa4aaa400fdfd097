//! One seed's life of a stack: deployments, returns to earlier revisions, a destroy, and a second life.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::model::{Dangling, OnFailure, OperationPolicy};
use fastrand::Rng;

use crate::accounts::home;
use crate::cloud::Properties;
use crate::design::{Child, Design, Kind, Link, NOTHING, Resource, Text, chosen_name};
use crate::edits::{Shape, TAKEN_NAME, one_in};
use crate::engine::{Command, Outcome};
use crate::expected::Expected;
use crate::faults::{Faults, no_faults};
use crate::refusals::{Certainty, NO_REFUSAL};
use crate::simulation::{Ending, Operation, Simulation};
use crate::snapshot::Snapshot;
use crate::template::{self, PATH};
use crate::verification::Verifier;
use crate::world::Work;

/// The stacks' names, which are their paths too.
pub const APP: &str = "app";
pub const IMPORTER: &str = "importer";
/// The path of a retained child once it has been deployed by itself.
const ON_ITS_OWN: &str = "own";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Deploy,
    /// The deployment after this one leaves an orphan in every stack.
    DeployFutureOrphans,
    RollBackTo,
    Destroy,
    DeployImporter,
    DestroyImporter,
    DeployRetainedChild,
}

pub struct StackLife {
    pub simulation: Simulation,
    /// Draws the designs and the options, and never the faults, so that faults do not change what is tried.
    rng: Rng,
    shape: Shape,
    edits: usize,
    design: Design,
    version: u32,
    /// The revisions of this life, by serial.
    revisions: Vec<(u64, Design, Expected)>,
    /// Draws the checks and the holds, if this life has any.
    verifying: Option<Rng>,
}

pub fn random_policy(rng: &mut Rng) -> OperationPolicy {
    OperationPolicy {
        allow_data_loss: rng.u8(..3) > 0,
        on_failure: if rng.u8(..5) == 0 { OnFailure::Keep } else { OnFailure::Rollback },
        dangling: (rng.u8(..4) == 0).then_some(Dangling::Delete),
        ..OperationPolicy::default()
    }
}

impl StackLife {
    pub fn new(seed: u64, shape: Shape, edits: usize) -> StackLife {
        let mut life = StackLife {
            simulation: Simulation::new(seed),
            rng: Rng::with_seed(seed),
            shape,
            edits,
            design: Design::default(),
            version: 0,
            revisions: Vec::new(),
            verifying: None,
        };
        life.plant(Kind::Named, Some(chosen_name(APP, TAKEN_NAME)), 1);
        life
    }

    /// Makes someone else's resource, and gives its id.
    fn plant(&mut self, kind: Kind, name: Option<String>, size: u32) -> String {
        let properties = Properties { address: format!("{APP}/Theirs"), name, size, ..Properties::default() };
        self.simulation.world.cloud().plant(kind, properties)
    }

    /// A step that has nothing to work on does nothing.
    pub async fn take(&mut self, step: Step, plant: impl FnOnce(usize) -> Faults) -> Ending {
        // The number in between is for a deployment that overtakes this one.
        self.version += 2;
        let Some((operation, design)) = self.operation(step) else { return Ending::default() };
        let ending = self.simulation.attempt(&operation, plant).await;
        if ending.committed.contains(APP) {
            match self.simulation.now.stacks.get(APP).and_then(|stack| stack.revision) {
                Some(serial) => self.revisions.push((serial, design.clone(), operation.goals[APP].clone())),
                None => self.revisions.clear(),
            }
            // The second life starts from the last design, so that it meets what the first one retained.
            if step != Step::Destroy {
                self.design = design;
            }
        }
        if ending.has_begun && !ending.committed.is_empty() {
            self.simulation.seen.extend(match step {
                Step::DeployImporter => Some("importer committed"),
                Step::DeployRetainedChild => Some("retained child deployed by itself"),
                _ => None,
            });
        }
        let world = &self.simulation.world;
        // The newest are enough, since each step checks its own.
        for operation in world.reader.operations(APP).await.into_iter().rev().take(4) {
            let is_told = world.cloud().notices.iter().rev().any(|notice| notice.contains(&operation));
            assert!(is_told, "nobody was told of the operation {operation}");
        }
        ending
    }

    fn operation(&mut self, step: Step) -> Option<(Operation, Design)> {
        let destroy = |stack: &str| {
            Operation::new(
                Command::Destroy { stack: stack.into() },
                [(stack.to_owned(), Expected::default())],
            )
        };
        Some(match step {
            Step::Deploy => self.edit(false),
            Step::DeployFutureOrphans => self.edit(true),
            Step::RollBackTo => {
                let in_force = self.simulation.now.version(APP);
                let earlier = self.revisions.iter().filter(|(.., expected)| expected.version != in_force);
                let (revision, design, expected) = self.rng.choice(earlier.collect::<Vec<_>>())?.clone();
                let operation = Operation::new(
                    Command::RollBackTo { stack: APP.into(), revision },
                    [(APP.into(), expected)],
                );
                (Operation { policy: random_policy(&mut self.rng), ..operation }, design)
            }
            Step::Destroy => (destroy(APP), Design::default()),
            Step::DestroyImporter => (destroy(IMPORTER), Design::default()),
            Step::DeployImporter => (self.importer(), Design::default()),
            Step::DeployRetainedChild => {
                let now = &self.simulation.now;
                let child =
                    now.retained_stacks.iter().find(|stack| !now.is_in_a_retained_stack(&stack.arn))?;
                let (name, design) = (child.name.clone(), Design::of_one("Own", Resource::new(Kind::Named)));
                // The new template drops all that the child held.
                let policy = OperationPolicy { allow_data_loss: true, ..OperationPolicy::default() };
                (Operation { policy, ..self.deployment(&name, ON_ITS_OWN, &design, BTreeMap::new()) }, design)
            }
        })
    }

    fn edit(&mut self, has_future_orphans: bool) -> (Operation, Design) {
        let is_second_life = self.revisions.is_empty() && self.design != Design::default();
        let design =
            self.design.edited(&mut self.rng, self.shape, if is_second_life { 1 } else { self.edits });
        self.simulation.world.cloud().outside.change(&mut self.rng, 4);
        let imports = if self.rng.u8(..4) == 0 { self.plant_to_import(&design) } else { BTreeMap::new() };
        let later = design.edited(&mut self.rng, self.shape, self.edits);
        let deployed = if has_future_orphans { design.with_future_orphans() } else { design.clone() };
        let operation = Operation {
            policy: random_policy(&mut self.rng),
            is_saved: self.rng.bool(),
            later_templates: template::write(&later, APP, self.version).nested,
            ..self.deployment(APP, APP, &deployed, imports)
        };
        let outside = self.simulation.world.cloud().outside.clone();
        self.simulation.sources.insert(self.version, (deployed, outside));
        let is_overtaken = self.rng.u8(..24) == 0;
        let meanwhile =
            is_overtaken.then(|| self.simulation.adding_a_resource(APP, APP, self.version - 1)).flatten();
        let verifier =
            self.verifying.as_mut().and_then(|rng| one_in(rng, 4).then(|| Verifier::random(rng, 1)));
        (Operation { meanwhile, ..operation }.verified_by(verifier.unwrap_or_default()), design)
    }

    /// Finds a resource that the design adds, and makes someone else's that fits it.
    fn plant_to_import(&mut self, design: &Design) -> BTreeMap<String, String> {
        let now = &self.simulation.now;
        let is_free =
            |number| !self.simulation.world.cloud().resources.contains_key(&chosen_name(APP, number));
        let fits = |(id, resource): &(&String, &Resource)| {
            now.at(&format!("{APP}/{id}")).is_none()
                && (resource.parent.is_none() && resource.condition.is_none())
                && resource.name.map_or(resource.kind == Kind::Anonymous, is_free)
        };
        let Some((id, resource)) = design.resources.iter().find(fits) else { return BTreeMap::new() };
        let name = resource.name.map(|number| chosen_name(APP, number));
        [(id.clone(), self.plant(resource.kind, name, resource.size))].into()
    }

    /// The importer uses the export itself, or in a child.
    fn importer(&mut self) -> Operation {
        let user = Resource {
            uses: vec![Link::Import],
            text: Text::Plain(self.version),
            ..Resource::new(Kind::Anonymous)
        };
        let mut design = Design::of_one("R0", user);
        if self.rng.bool() {
            design = Design { children: [("C0".into(), Child::new(design))].into(), ..Design::default() };
        }
        let has_export = self.simulation.in_force(APP).export.is_some();
        // A child's export may come from a sibling, so a plan cannot rule it out.
        let certainty = if design.children.is_empty() { Certainty::Yes } else { Certainty::Maybe };
        let refusal = if has_export { NO_REFUSAL } else { (certainty, "refused: no such export") };
        Operation { refusal, ..self.deployment(IMPORTER, IMPORTER, &design, BTreeMap::new()) }
    }

    /// Uploads the nested templates too.
    fn deployment(
        &self,
        stack: &str,
        path: &str,
        design: &Design,
        imports: BTreeMap<String, String>,
    ) -> Operation {
        let templates = template::write(design, path, self.version);
        let outside = &mut self.simulation.world.cloud().outside;
        outside.templates.extend(templates.nested);
        let exported = self.simulation.in_force(APP).export.unwrap_or(NOTHING.into());
        let goal = Expected::of(design, path, self.version, outside, &exported);
        let command = Command::Deploy { stack: stack.into(), template: templates.outermost, imports };
        Operation::new(command, [(path.to_owned(), goal)])
    }

    /// Pulls the state and pushes it to an empty store, which must then know the whole family.
    async fn move_to_a_new_store(&mut self) {
        let Simulation { world, now, seen, deployed, .. } = &mut self.simulation;
        let state = world.reader.pull(APP).await.expect("a stack at rest can be pulled");
        world.replace_store();
        let planned =
            world.reader.plan(Command::Push { stack: APP.into(), state }, &OperationPolicy::default()).await;
        let outcome = world.run(Work::Apply(planned.expect("a push needs no plan"), home()), None).await;
        assert_eq!(outcome, Ok(Outcome::Succeeded));
        *now = Snapshot::take(world);
        now.assert_holds(APP, &deployed[APP]);
        now.assert_accounted_for();
        seen.extend((now.stacks.len() > 1).then_some("family moved to a new store"));
    }

    /// Destroys and sweeps everything, which must leave only what is someone else's.
    async fn clean_up(&mut self) {
        let now = &self.simulation.now;
        let is_alone = now.stacks.values().all(|stack| stack.outputs[PATH].starts_with(APP));
        if now.stacks.contains_key(APP)
            && is_alone
            && now.orphans.is_empty()
            && now.retained_stacks.is_empty()
            && self.design.set.is_none()
        {
            self.move_to_a_new_store().await;
        }
        for step in [Step::DestroyImporter, Step::Destroy] {
            self.take(step, no_faults).await;
        }
        let now = &self.simulation.now;
        if let Some(stack) = now.stacks.values().chain(&now.retained_stacks).find(|stack| !stack.has_parent) {
            let destroy = Command::Destroy { stack: stack.name.clone() };
            self.simulation.sweep_everything().await;
            let operation = Operation::new(destroy, [(ON_ITS_OWN.into(), Expected::default())]);
            self.simulation.attempt(&operation, no_faults).await;
        }
        self.simulation.sweep_everything().await;
        self.simulation.assert_nothing_is_left();
    }
}

/// A whole life under random faults. Gives all that came up in it.
pub async fn run_at_random(seed: u64) -> BTreeSet<&'static str> {
    use Step::{Deploy, DeployImporter, DeployRetainedChild, Destroy, DestroyImporter, RollBackTo};
    let rng = &mut Rng::with_seed(seed.rotate_left(32) ^ 0x5eed);
    let shape = Shape {
        depth: [0, 0, 1, 2][seed as usize % 4],
        has_set: seed % 16 == 5,
        exports: seed.is_multiple_of(5),
        ..Shape::FLAT
    };
    let mut life = StackLife::new(seed, shape, 5);
    life.verifying = Some(Rng::with_seed(seed ^ 0xc4ec));
    let first = if rng.u8(..3) == 0 { Step::DeployFutureOrphans } else { Deploy };
    let mut steps = vec![
        first,
        Deploy,
        Deploy,
        if rng.bool() { RollBackTo } else { Deploy },
        DeployRetainedChild,
        Destroy,
        Deploy,
    ];
    if shape.exports {
        steps.insert(rng.usize(4..6), DestroyImporter);
        steps.insert(1, DeployImporter);
    }
    for step in steps {
        life.take(step, |changes| Faults::random(rng, changes)).await;
    }
    life.clean_up().await;
    life.simulation.seen
}
