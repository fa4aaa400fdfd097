//! Carries out an app's call as operations on one of its stacks.

use belay_core::Value;
use belay_core::group::Verdict;
use belay_core::ids::Lineage;
use belay_core::model::{MemberSettings, OnFailure, Pending};
use belay_core::provider::{Action, Call, Context, Fault, FaultKind, Outcome};
use belay_store::{AttachmentKind, StackRecord};

use super::address::StackAddress;
use super::members::observe;
use super::preview::{self, AppContext, origin};
use crate::context::{Error, Result, locate};
use crate::group::MemberCall;

struct AppCall<'a> {
    app: &'a AppContext,
    member: MemberCall<'a>,
    /// Those that the call brings the stack to, or else those that it has.
    inputs: &'a Value,
}

pub(super) async fn carry_out(app: &AppContext, call: &Call, cx: &dyn Context, is_settling: bool) -> Outcome {
    let inputs = if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs };
    let reached = match app.reach(inputs).await {
        Ok(reached) => reached,
        Err(error) if is_settling => {
            return Outcome::Unknown(Fault { kind: FaultKind::Transient, ..error.into_fault() });
        }
        Err(error) => return Outcome::Refused(error.into_fault()),
    };
    let id = call.subject.observed.as_ref().map(|observed| observed.physical_id.to_string());
    let own = id.as_deref().and_then(Lineage::of_stack);
    let mut policy = app.policy(&reached, &call.subject.marks.logical_id, &call.token, inputs, own);
    let is_over =
        call.action == Action::Finish && app.parent.stack.app_name().is_some_and(|name| !name.lasts());
    policy.membership.leaves_app = is_over || call.approval.unmarking;
    if call.action == Action::Delete {
        // A stack that the app has only just made goes as a failed creation does, and leaves no record in the way.
        policy.on_failure = OnFailure::Delete;
        policy.allow_data_loss |= call.approval.may_lose_data;
        policy.departures = app.settings(&id.unwrap_or_default()).departures;
    }
    let app_call =
        AppCall { app, member: MemberCall::new(&reached, call, &app.parent.control, policy), inputs };
    app_call.member.supervise(cx, || app_call.run(is_settling)).await
}

impl AppCall<'_> {
    async fn run(&self, is_settling: bool) -> Result<Outcome> {
        let (member, call) = (&self.member, self.member.call);
        let found = match self.find().await? {
            Some(record) if self.app.has(&record) => member.resume(&record).await?,
            Some(alone) => return self.on_its_own(alone).await,
            None => None,
        };
        let Some(record) = found else {
            return match call.action {
                Action::Create if is_settling => Ok(Outcome::Refused(Fault::interrupted("it had not begun"))),
                Action::Create => self.deploy(None).await,
                Action::Update { .. } if self.joins_at().is_some() => Err(self.overtaken()),
                _ => Ok(Outcome::Gone),
            };
        };
        let was_deployed = member.has_deployed(&record);
        let record = member.catch_up(record).await?;
        match &call.action {
            // The stack joined in this deployment, and leaves as it came.
            _ if call.approval.unmarking => member.follow(&record, Some(Verdict::RollBack)).await?,
            Action::Create | Action::Update { .. } if was_deployed => {}
            Action::Create => return Err(self.taken()),
            Action::Update { to, .. }
                if call.approval.undoing && member.is_in_force(&record, &[origin(to)])? =>
            {
                member.follow(&record, Some(Verdict::Restore)).await?
            }
            Action::Update { .. } => return self.deploy(Some(&record)).await,
            Action::Delete
                if record.stack.revision.is_none()
                    && record.stack.pending.is_some_and(|it| it != Pending::Destroy) =>
            {
                member.follow(&record, Some(Verdict::RollBack)).await?
            }
            Action::Delete => member.destroy(&record).await?,
            Action::Finish => self.commit_guards(&record)?,
        }
        self.outcome().await
    }

    /// The stack has yet to join the app, or has left it.
    async fn on_its_own(&self, record: StackRecord) -> Result<Outcome> {
        let call = self.member.call;
        match call.action {
            Action::Create => Err(self.taken()),
            Action::Delete => Ok(Outcome::Gone),
            Action::Update { .. } if self.joins_at().is_some_and(|serial| serial != record.stack.serial) => {
                Err(self.overtaken())
            }
            Action::Update { .. } if !call.approval.unmarking && !call.approval.undoing => {
                match self.deploy(Some(&record)).await {
                    // Whoever has it now has nothing to do with the app.
                    Err(error) if error.is_race() => Ok(Outcome::Refused(error.into_fault())),
                    result => result,
                }
            }
            Action::Update { .. } => Ok(Outcome::Applied(observe(self.member.cx, &record)?)),
            Action::Finish => {
                self.commit_guards(&record)?;
                Ok(Outcome::Applied(observe(self.member.cx, &record)?))
            }
        }
    }

    /// The serial that the plan saw, if this call brings a stack into the app.
    fn joins_at(&self) -> Option<u64> {
        let Call { subject, approval, .. } = self.member.call;
        let observed = subject.observed.as_ref().filter(|_| !approval.unmarking && !approval.undoing)?;
        self.app.parent.app.joining.get(&observed.physical_id.to_string()).copied()
    }

    fn overtaken(&self) -> Error {
        let name = StackAddress::of(self.inputs).name;
        Error::refused(format!("the stack `{name}` has changed since the app was planned"), "deploy again")
    }

    fn taken(&self) -> Error {
        let name = StackAddress::of(self.inputs).name;
        Error::refused(
            format!("the stack `{name}` has been made since the app was planned"),
            "deploy again, and it joins the app",
        )
    }

    async fn find(&self) -> Result<Option<StackRecord>> {
        let (cx, address) = (self.member.cx, StackAddress::of(self.inputs));
        Ok(match &self.member.call.subject.observed {
            Some(observed) => {
                locate::by_id(cx, &observed.physical_id.to_string())?.filter(|it| !it.stack.is_deleted())
            }
            None => {
                let located = locate::locate(cx, &address.name, false).await?;
                located.live().filter(|it| !it.stack.is_spent() && !it.stack.is_in_review()).cloned()
            }
        })
    }

    /// Plans again with what the review read, and goes no further than the review.
    async fn deploy(&self, existing: Option<&StackRecord>) -> Result<Outcome> {
        let AppCall { app, member, inputs } = self;
        let (approval, mut policy) = (&member.call.approval, member.preparing());
        let settings = if approval.undoing {
            self.settings_in_force()?
        } else {
            app.settings(&member.call.subject.marks.logical_id)
        };
        policy.departures.clone_from(&settings.departures);
        let mut source = preview::source(app, member.cx, inputs, &settings, &approval.members.sources)?;
        source.extras.approved.clone_from(&approval.members.approved);
        let was_planned = source.extras.approved.as_ref().is_some_and(|approved| approved.deletes.is_some());
        // With `--dangling`, looking is how the plan finds what to take back.
        source.extras.has_free_names = was_planned && policy.dangling.is_none();
        let (plan, _) = preview::plan(member.cx, inputs, source, policy, &app.parent.control).await?;
        let is_passing = app.parent.stack.app_name().is_some_and(|name| !name.lasts());
        if let Some(untouched) = existing.filter(|record| plan.is_idle && is_passing && !app.has(record)) {
            return Ok(Outcome::Applied(observe(member.cx, untouched)?));
        }
        member.prepare(plan).await?;
        self.outcome().await
    }

    /// Those of the revision that a rollback goes back to. Its moves and imports have been made.
    fn settings_in_force(&self) -> Result<MemberSettings> {
        let AppContext { cx, parent, .. } = self.app;
        let own = locate::by_id(cx, &parent.stack.id(None))?.zip(parent.stack.revision);
        let revision = own
            .map(|(own, serial)| cx.store(|store, _| store.revision(&own.key, serial)))
            .transpose()?
            .flatten();
        let key = &self.member.call.subject.marks.logical_id;
        let mut settings =
            revision.and_then(|it| it.desired.app.as_ref()?.stacks.get(key).cloned()).unwrap_or_default();
        (settings.arrivals, settings.departures, settings.moves, settings.imports) = Default::default();
        Ok(settings)
    }

    /// Protection is set as a stack's deployment begins. It is lifted, and a stack policy is changed, only once the
    /// app has committed.
    fn commit_guards(&self, record: &StackRecord) -> Result<()> {
        let MemberCall { cx, call, policy, .. } = &self.member;
        if !call.approval.follows_commit {
            return Ok(());
        }
        let MemberSettings { protection, stack_policy, .. } =
            self.app.settings(&call.subject.marks.logical_id);
        if protection == Some(false) {
            cx.store(|store, host| store.protect(&record.key, false, policy.membership.holder(), host))?;
        }
        if let Some(body) = stack_policy {
            cx.store(|store, _| store.attach(&record.key, AttachmentKind::StackPolicy, "", &body))?;
        }
        Ok(())
    }

    async fn outcome(&self) -> Result<Outcome> {
        let (cx, call) = (self.member.cx, self.member.call);
        let Some(record) = self.find().await? else { return Ok(Outcome::Gone) };
        let stack = cx.store(|store, _| store.stack(&record.key))?;
        Ok(match self.member.outcome(&stack, observe(cx, &record)?, "stack") {
            // Nothing visits a stack again once it is let go, so it must be at rest.
            Outcome::Applied(observed) if call.approval.unmarking && stack.pending.is_some() => {
                Outcome::Partial(
                    Some(observed),
                    Fault::permanent(format!("the stack `{}` is in {}", stack.name, stack.status)),
                )
            }
            outcome => outcome,
        })
    }
}
