//! Carries out a parent's call as an operation on the child.

use belay_core::Value;
use belay_core::group::Verdict;
use belay_core::provider::{Action, Call, Context, Fault, Observed, Outcome};
use belay_store::StackRecord;

use super::children::{Children, name_of};
use super::planning::{attributes, origin, origin_in_0_1, plan_within};
use crate::context::{Error, Result, locate};
use crate::group::MemberCall;

/// One call on one child.
struct ChildCall<'a> {
    children: &'a Children,
    member: MemberCall<'a>,
    name: String,
}

pub(super) async fn carry_out(
    children: &Children,
    call: &Call,
    cx: &dyn Context,
    is_settling: bool,
) -> Outcome {
    let name = match name_for(children, call, cx, is_settling).await {
        Ok(name) => name,
        Err(outcome) => return outcome,
    };
    let policy = children.policy(&call.subject.marks.logical_id, &call.token, false);
    let member = MemberCall::new(&children.cx, call, &children.parent.control, policy);
    let child_call = ChildCall { children, member, name };
    child_call.member.supervise(cx, || child_call.run(is_settling)).await
}

async fn name_for(
    children: &Children,
    call: &Call,
    cx: &dyn Context,
    is_settling: bool,
) -> std::result::Result<String, Outcome> {
    if let Some(name) = name_of(&call.subject).or_else(|| cx.checkpoint().expose_text().map(String::from)) {
        return Ok(name);
    }
    match call.action {
        Action::Create if is_settling => Err(Outcome::Refused(Fault::interrupted("it had not begun"))),
        Action::Create => {
            let name = children.free_name(&call.subject.marks.logical_id);
            let name = name.map_err(|error| Outcome::Refused(error.into_fault()))?;
            cx.save(name.as_str().into()).await.map(|()| name).map_err(Outcome::Refused)
        }
        _ => Err(Outcome::Gone),
    }
}

impl ChildCall<'_> {
    async fn run(&self, is_settling: bool) -> Result<Outcome> {
        let (member, call) = (&self.member, self.member.call);
        let Some(child) = self.child().await? else {
            return match call.action {
                Action::Create if is_settling => Ok(Outcome::Refused(Fault::interrupted("it had not begun"))),
                Action::Create => self.deploy(&call.subject.inputs).await.and_then(|()| self.outcome()),
                _ => Ok(Outcome::Gone),
            };
        };
        let was_deployed = member.has_deployed(&child);
        let child = member.catch_up(child).await?;
        match &call.action {
            Action::Create | Action::Update { .. } if was_deployed => {}
            Action::Create => {
                return Err(Fault::permanent(format!("the stack `{}` already exists", self.name)).into());
            }
            Action::Update { to, .. }
                if call.approval.undoing
                    && member.is_in_force(&child, &[origin(to), origin_in_0_1(to)])? =>
            {
                member.follow(&child, Some(Verdict::Restore)).await?
            }
            Action::Update { to, .. } => self.deploy(to).await?,
            Action::Delete => member.destroy(&child).await?,
            Action::Finish => {}
        }
        self.outcome()
    }

    /// The child, with any interrupted operation finished. `None` if it is gone, or is the parent's no more.
    async fn child(&self) -> Result<Option<StackRecord>> {
        let record = match &self.member.call.subject.observed {
            None => self.children.find(&self.name)?,
            Some(observed) => {
                // Its resources may well exist, in the records of another store.
                let unknown = || {
                    Error::refused(
                        format!("this store has no record of the nested stack `{}`", self.name),
                        "bring its state here with `belay state push`",
                    )
                };
                let record = locate::by_id(&self.children.cx, &observed.physical_id.to_string())?
                    .ok_or_else(unknown)?;
                Some(record).filter(|record| !record.stack.is_deleted() && record.stack.nested_in().is_some())
            }
        };
        let Some(record) = record else { return Ok(None) };
        self.member.resume(&record).await
    }

    async fn deploy(&self, inputs: &Value) -> Result<()> {
        let ChildCall { children, member, name } = self;
        member
            .prepare(
                plan_within(children, name, inputs, &member.call.approval.members, member.preparing())
                    .await?,
            )
            .await
    }

    fn outcome(&self) -> Result<Outcome> {
        let Some(record) = self.children.find(&self.name)? else { return Ok(Outcome::Gone) };
        let stack = self.children.cx.store(|store, _| store.stack(&record.key))?;
        let observed =
            Observed { attributes: attributes(stack.next_outputs()), ..Observed::new(stack.id(None)) };
        Ok(self.member.outcome(&stack, observed, "nested stack"))
    }
}
