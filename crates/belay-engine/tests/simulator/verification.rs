//! What stands between an operation and its commit: a check, a bake, and a person.

use belay_core::Value;
use belay_core::provider::Fault;
use belay_core::verification::{CheckCommand, Verification};
use fastrand::Rng;

use crate::cloud::Cloud;
use crate::edits::one_in;
use crate::faults::FailingResource;
use crate::layout::address_path;
use crate::simulation::Operation;
use crate::template::PATH;

pub const APPROVED: &str = "approved by a person";
pub const REJECTED: &str = "rejected by a person";

/// What the order of the waves is judged by.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The resource at this address was created or updated.
    Written(String),
    /// The stack or the app with this path passed a check.
    Passed(String),
    /// A person said to commit this wave.
    Approved(usize),
}

/// Makes the checks of one stack fail, from some round on.
#[derive(Clone, Debug)]
pub struct FailingCheck {
    stack: FailingResource,
    passes_left: usize,
    /// Once it has fired, an address in that stack.
    pub failed: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Verifier {
    pub has_check: bool,
    pub bake_seconds: u64,
    pub holds: bool,
    pub failing_check: Option<FailingCheck>,
    /// The person rolls back this wave, and commits those before it.
    pub rejected_wave: Option<usize>,
}

impl Verifier {
    /// For an operation that checks so many `stacks`, each by itself.
    pub fn random(rng: &mut Rng, stacks: usize) -> Verifier {
        let (bake_seconds, holds) = ([0, 0, 3][rng.usize(..3)], rng.bool());
        let failing_check = one_in(rng, 4).then(|| FailingCheck {
            stack: FailingResource::new(rng.usize(..stacks), false),
            passes_left: usize::from(bake_seconds > 0),
            failed: None,
        });
        let rejected_wave = (holds && one_in(rng, 3)).then(|| rng.usize(..stacks.min(2)));
        Verifier { has_check: true, bake_seconds, holds, failing_check, rejected_wave }
    }

    /// With a check that passes, and a person who commits or does not.
    pub fn holding(commits: bool) -> Verifier {
        Verifier {
            has_check: true,
            holds: true,
            rejected_wave: (!commits).then_some(0),
            ..Verifier::default()
        }
    }
}

impl Operation {
    pub fn verified_by(mut self, verifier: Verifier) -> Operation {
        let command = CheckCommand { script: "check".into(), label: "`check`".into(), folder: "/".into() };
        self.policy.verification = Verification {
            commands: Vec::from_iter(verifier.has_check.then_some(command)),
            bake_seconds: verifier.bake_seconds,
            hold: verifier.holds,
            ..Verification::default()
        };
        Operation { verifier, ..self }
    }
}

impl Cloud {
    /// The check knows what it checks from the new outputs that it is given.
    pub fn run_check(&mut self, environment: &[(String, Value)]) -> Result<(), Fault> {
        let is_path = |name: &str| name.starts_with("BELAY_OUTPUT_") && name.ends_with(PATH);
        let (_, path) = environment.iter().find(|(name, _)| is_path(name)).expect("a check gets the outputs");
        let path = address_path(&path.to_string()).to_owned();
        if let Some(check) = &mut self.faults.failing_check
            && check.stack.fails(&path)
        {
            if check.passes_left == 0 {
                check.failed = Some(format!("{path}/check"));
                self.seen.insert("failed check");
                return Err(Fault::permanent("a planted failure"));
            }
            check.passes_left -= 1;
        }
        self.note(Event::Passed(path));
        Ok(())
    }
}
