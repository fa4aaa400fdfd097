//! Whether an operation may start on a stack.
//!
//! The store asks inside the transaction that takes the lease, so no answer can go stale. Whoever
//! wants to refuse early asks the same function as a dry run.

use super::rejection::Rejection;
use crate::data_loss::DataLoss;
use crate::ids::Place;
use crate::model::{
    Holder, Lifecycle, Namespace, Object, Operation, Pending, Site, Stack, Task, is_stack_type,
};
use crate::outside::Owner;
use crate::review::{Approved, ApprovedAction, Step};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Idle,
    Running(Owner),
    /// An operation is open, and its owner is dead or has let its lease run out.
    Interrupted,
}

impl LeaseState {
    pub fn require_idle(&self, stack: &Stack) -> Result<(), Rejection> {
        let stack = stack.name.clone();
        match self {
            LeaseState::Idle => Ok(()),
            LeaseState::Running(owner) => Err(Rejection::Busy { stack, owner: owner.clone() }),
            LeaseState::Interrupted => Err(Rejection::Interrupted { stack }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Deploy,
    Destroy,
    /// A commit, a rollback or a cleanup of an earlier operation, or the record of a declined destroy.
    Conclude,
    Sweep,
    Dismiss,
    Push,
    /// Taking over an interrupted operation, which was admitted when it began.
    Resume,
    /// Deciding about the stack without an operation, as by stopping one or setting its protection.
    Steer,
}

/// The operation that asks to start, and who asks for it.
#[derive(Clone, Debug)]
pub struct Applicant<'a> {
    pub intent: Intent,
    /// The parent or the rollout that asks. `None` for a user.
    pub holder: Option<Holder>,
    /// Where the credentials lead, if the operation calls the cloud.
    pub credentials: Option<&'a Place>,
    /// The host that would do the work, if the operation may use one.
    pub site: Option<&'a Site>,
    /// The caller may not use this host's files or run commands on it.
    pub is_confined: bool,
    /// The steps that lose data without consent.
    pub losses: Vec<&'a DataLoss>,
    /// The steps of a deployment.
    pub approved: Option<&'a Approved>,
}

impl<'a> Applicant<'a> {
    /// A user, of whose credentials and host nothing is known yet.
    pub fn user(intent: Intent) -> Applicant<'a> {
        Applicant {
            intent,
            holder: None,
            credentials: None,
            site: None,
            is_confined: false,
            losses: Vec::new(),
            approved: None,
        }
    }

    pub fn of(
        operation: &'a Operation,
        credentials: Option<&'a Place>,
        losses: &'a [DataLoss],
    ) -> Applicant<'a> {
        let Operation { task, policy, site, .. } = operation;
        Applicant {
            intent: match task {
                Task::Deploy(_) => Intent::Deploy,
                Task::Destroy { .. } => Intent::Destroy,
                Task::Commit(_) | Task::Rollback { .. } | Task::Cleanup { .. } | Task::Decline { .. } => {
                    Intent::Conclude
                }
                Task::Sweep { .. } => Intent::Sweep,
                Task::Dismiss { .. } => Intent::Dismiss,
            },
            holder: policy.membership.holder(),
            credentials,
            site: Some(site),
            is_confined: policy.api.is_confined,
            losses: losses.iter().filter(|loss| !policy.consents_to(&loss.resource)).collect(),
            approved: if let Task::Deploy(deployment) = task { Some(&deployment.approved) } else { None },
        }
    }

    pub fn uses_host(&self) -> bool {
        self.site.is_some_and(|site| site.uses_host)
    }

    /// Whether the stack's own parent asks.
    pub fn is_parent_of(&self, stack: &Stack) -> bool {
        stack.parent.as_ref().is_some_and(|parent| self.holder == Some(Holder::Parent(parent.id.clone())))
    }

    pub fn check_consent(&self) -> Result<(), Rejection> {
        let Some(first) = self.losses.first() else { return Ok(()) };
        let messages: Vec<_> = self.losses.iter().map(|loss| loss.message.as_str()).collect();
        Err(Rejection::NoConsent { message: messages.join("\n"), hint: first.hint.clone() })
    }
}

/// What the store knows of the stack.
pub struct Admission<'a> {
    pub stack: &'a Stack,
    pub lease: &'a LeaseState,
    pub is_protected: bool,
    /// The name of the parent that [`manages`] it. The store need not look if that parent asks.
    pub parent: Option<&'a str>,
    /// The objects that the operation may touch. The store need not read them unless it uses a host.
    pub objects: &'a [Object],
}

pub fn admit(applicant: &Applicant<'_>, admission: &Admission<'_>) -> Result<(), Rejection> {
    let (intent, stack) = (applicant.intent, admission.stack);
    let name = || stack.name.clone();
    check_holder(applicant, admission)?;

    check_place(stack, applicant.credentials)?;
    match intent {
        Intent::Destroy if admission.is_protected => return Err(Rejection::Protected { stack: name() }),
        Intent::Deploy if stack.pending == Some(Pending::Destroy) => {
            return Err(Rejection::PartlyDestroyed { stack: name() });
        }
        Intent::Deploy if stack.blocks_deployment() => {
            return Err(Rejection::PartlyCreated { stack: name() });
        }
        _ => {}
    }
    applicant.check_consent()?;
    if applicant.uses_host() && applicant.is_confined {
        return Err(Rejection::Untrusted);
    }
    match (intent, admission.lease) {
        (Intent::Steer, _) | (Intent::Resume, LeaseState::Interrupted) => {}
        (_, lease) => lease.require_idle(stack)?,
    }
    check_host(applicant, admission)
}

/// Credentials for another account or region never touch a stack's resources, even to read them.
pub fn check_place(stack: &Stack, credentials: Option<&Place>) -> Result<(), Rejection> {
    match stack.place.as_ref().zip(credentials).filter(|(home, here)| home != here) {
        Some((home, here)) => Err(Rejection::OtherPlace {
            stack: stack.name.clone(),
            home: Box::new(home.clone()),
            here: here.to_string(),
        }),
        None => Ok(()),
    }
}

/// Only its parent changes a nested stack, and only its holder touches a prepared one.
fn check_holder(applicant: &Applicant<'_>, admission: &Admission<'_>) -> Result<(), Rejection> {
    let (intent, stack) = (applicant.intent, admission.stack);
    // A nested stack's orphans are its own.
    let concerns_parent = !matches!(intent, Intent::Sweep | Intent::Dismiss);
    match (admission.parent, &stack.holder) {
        _ if intent == Intent::Resume => Ok(()),
        (Some(parent), _) if concerns_parent && !applicant.is_parent_of(stack) => {
            Err(Rejection::Nested { stack: stack.name.clone(), parent: parent.to_owned() })
        }
        (_, Some(Holder::Person))
            if applicant.holder.is_none() && matches!(intent, Intent::Conclude | Intent::Steer) =>
        {
            Ok(())
        }
        (_, Some(Holder::Person)) => Err(Rejection::HeldForPerson { stack: stack.name.clone() }),
        (_, Some(holder)) if applicant.holder.as_ref() != Some(holder) || intent == Intent::Push => {
            Err(Rejection::Held { stack: stack.name.clone(), holder: holder.to_string() })
        }
        _ => Ok(()),
    }
}

/// The host of a local command whose `Update` or `Delete` the operation may run.
pub fn command_host<'a>(object: &'a Object, applicant: &Applicant<'_>) -> Option<&'a String> {
    let has_delete = !object.spec.irreversible;
    let may_run = match (applicant.intent, applicant.approved) {
        (Intent::Deploy, Some(approved)) => {
            approved.permits(Step::Change(object.logical_id(), ApprovedAction::Update))
                || (has_delete && approved.permits(Step::Delete(&object.review_key())))
        }
        (Intent::Destroy, _) => has_delete && !object.spec.deletion_policy.retains(),
        (Intent::Sweep, _) => has_delete,
        (Intent::Conclude, _) => has_delete && !object.is_in_use(),
        _ => false,
    };
    object.host.as_ref().filter(|_| may_run)
}

/// Keeps an operation off the files and the commands of another host.
fn check_host(applicant: &Applicant<'_>, admission: &Admission<'_>) -> Result<(), Rejection> {
    let Some(site) = applicant.site.filter(|site| site.uses_host) else { return Ok(()) };

    let stack = admission.stack;
    let is_unfinished = stack.pending.is_some() || applicant.intent == Intent::Resume;
    let with_files = admission.objects.iter().filter_map(|object| match &object.namespace {
        Namespace::Host(host) => Some(host),
        _ => None,
    });
    let with_commands = admission.objects.iter().filter_map(|object| command_host(object, applicant));
    let mut hosts = stack
        .host
        .iter()
        .filter(|_| is_unfinished && !stack.is_portable)
        .chain(with_files)
        .chain(with_commands);
    match hosts.find(|host| **host != site.host && !site.is_any_host) {
        Some(host) => Err(Rejection::OtherHost { stack: stack.name.clone(), host: host.clone() }),
        None => Ok(()),
    }
}

/// Whether a parent with these objects has `child` as a resource, and so alone may change it.
pub fn manages(objects: &[Object], child: &Stack) -> bool {
    let id = child.id(None);
    // The parent learns a new child's id only when its create ends.
    let is_child = |object: &Object| object.physical_id().is_none_or(|known| known == id);
    child.is_in_review()
        || objects.iter().any(|object| {
            is_stack_type(&object.type_name) && object.lifecycle != Lifecycle::Left && is_child(object)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{Lineage, Timestamp, Token};
    use crate::model::{Parent, RolloutId};

    const CHANGES: [Intent; 7] = [
        Intent::Deploy,
        Intent::Destroy,
        Intent::Conclude,
        Intent::Sweep,
        Intent::Dismiss,
        Intent::Push,
        Intent::Steer,
    ];

    fn stack() -> Stack {
        Stack::new("app".into(), Lineage::new("1"), Timestamp(0))
    }

    fn idle(stack: &Stack) -> Admission<'_> {
        Admission { stack, lease: &LeaseState::Idle, is_protected: false, parent: None, objects: &[] }
    }

    #[test]
    fn a_prepared_member_admits_only_its_holder() {
        let rollout = |number| Some(Holder::Rollout(RolloutId { set: "base:1".into(), number }));
        let stack = Stack { holder: rollout(1), ..stack() };
        for (intent, holder) in CHANGES.into_iter().flat_map(|intent| [(intent, None), (intent, rollout(2))])
        {
            let answer = admit(&Applicant { holder, ..Applicant::user(intent) }, &idle(&stack));
            assert!(matches!(answer, Err(Rejection::Held { .. })), "{intent:?}: {answer:?}");
        }
        assert_eq!(
            admit(&Applicant { holder: rollout(1), ..Applicant::user(Intent::Conclude) }, &idle(&stack)),
            Ok(())
        );
    }

    #[test]
    fn others_may_only_sweep_or_dismiss_in_a_nested_stack() {
        let parent = Parent { id: "root".into(), root_id: "root".into(), depth: 1, call: Token::new("") };
        let stack = Stack { parent: Some(parent), ..stack() };
        let admission = Admission { parent: Some("root"), ..idle(&stack) };
        let admitted = |holder: Option<Holder>| -> Vec<_> {
            let is_admitted = |intent: &Intent| {
                admit(&Applicant { holder: holder.clone(), ..Applicant::user(*intent) }, &admission).is_ok()
            };
            CHANGES.into_iter().filter(is_admitted).collect()
        };
        assert_eq!(admitted(None), [Intent::Sweep, Intent::Dismiss]);
        assert_eq!(admitted(Some(Holder::Parent("root".into()))), CHANGES);
    }

    #[test]
    fn each_guard_refuses_by_its_own_name() {
        let place =
            |region: &str| Place { partition: "aws".into(), account: "1".into(), region: region.into() };
        let stack = Stack {
            place: Some(place("east")),
            host: Some("there".into()),
            pending: Some(Pending::Cleanup),
            ..stack()
        };
        let (west, site) = (place("west"), Site { host: "here".into(), uses_host: true, ..Site::default() });
        let loss =
            DataLoss { resource: "Table".into(), message: "it loses data".into(), hint: String::new() };
        let (deploy, destroy) = (|| Applicant::user(Intent::Deploy), Applicant::user(Intent::Destroy));
        let refusal =
            |applicant: Applicant<'_>, admission: Admission<'_>| admit(&applicant, &admission).unwrap_err();

        let interrupted = Admission { lease: &LeaseState::Interrupted, ..idle(&stack) };
        assert!(matches!(refusal(deploy(), interrupted), Rejection::Interrupted { .. }));
        assert!(matches!(
            refusal(destroy, Admission { is_protected: true, ..idle(&stack) }),
            Rejection::Protected { .. }
        ));
        assert!(matches!(
            refusal(Applicant { losses: vec![&loss], ..deploy() }, idle(&stack)),
            Rejection::NoConsent { .. }
        ));
        assert!(matches!(
            refusal(Applicant { credentials: Some(&west), ..deploy() }, idle(&stack)),
            Rejection::OtherPlace { .. }
        ));
        assert!(matches!(
            refusal(Applicant { site: Some(&site), ..deploy() }, idle(&stack)),
            Rejection::OtherHost { .. }
        ));
        assert_eq!(
            refusal(Applicant { site: Some(&site), is_confined: true, ..deploy() }, idle(&stack)),
            Rejection::Untrusted
        );
        assert_eq!(admit(&deploy(), &idle(&stack)), Ok(()));
    }
}
