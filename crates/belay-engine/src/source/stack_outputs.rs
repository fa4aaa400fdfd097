//! `Fn::GetStackOutput`: from this store if it has the stack, and else from CloudFormation.

use belay_core::Question;
use belay_core::ids::Place;
use belay_template::Answer;

use crate::context::{EngineContext, Result};

/// `None` while the consumer's place is not known, and the answer depends on it.
pub(super) async fn read(
    cx: &EngineContext,
    question: &Question,
    home: Option<&Place>,
    is_tied: bool,
) -> Result<Option<Answer>> {
    let Question::StackOutput { stack, output, region, role_arn } = question else { return Ok(None) };
    let lives = cx.store(|store, host| store.stacks(Some(stack), host))?;
    let in_store = |place: Option<&Place>| -> Result<Option<Answer>> {
        let found = lives.iter().find(|it| !it.stack.is_spent() && it.stack.place.as_ref() == place);
        let Some(record) = found else { return Ok(None) };
        let stack = cx.store(|store, _| store.stack(&record.key))?;
        let value = stack.outputs.get(output).filter(|_| stack.deletion_started.is_none());
        Ok(Some(value.map(|it| it.value.clone()).ok_or_else(|| "the stack has no such output".to_owned())))
    };
    if home.is_none() {
        return if region.is_none() && role_arn.is_none() { in_store(None) } else { Ok(None) };
    }
    // The role is assumed even for a stack of this store, since it is the caller's right to read there.
    let there = region.as_ref().map_or_else(|| cx.clone(), |region| cx.in_region(region)).assuming(role_arn);
    let place = match there.cloud().accounts.place().await {
        Ok(place) => place,
        Err(fault) => return Ok(Some(Err(fault.message))),
    };
    let unplaced = if is_tied || home != Some(&place) { None } else { in_store(None)? };
    if let Some(answer) = in_store(Some(&place))?.or(unplaced) {
        return Ok(Some(answer));
    }
    Ok(Some(match there.cloud().lookup.look_up(question).await {
        Ok(found) => found.ok_or_else(|| format!("neither this state nor CloudFormation has it in {place}")),
        Err(fault) => Err(format!(
            "this state has no such stack in {place}, and CloudFormation could not be asked: {fault}"
        )),
    }))
}
