//! `drift`.

use belay_core::drift::Drift;
use belay_engine::{ResourceDrift, Result, StackRecord};

use super::common::print;
use crate::exit::Exit;
use crate::session::Session;
use crate::{render, terminal};

const NESTED: &str = "AWS::CloudFormation::Stack";

pub async fn drift(session: &Session, stack: &str) -> Result<Exit> {
    let record = session.engine.find(stack).await?;
    let drifts = with_children(session, &record, &[]).await?;
    print(session, || render::drift_json(stack, &drifts), || render::drift(stack, &drifts))?;
    let failures = drifts.iter().filter(|resource| resource.drift.is_failure()).count();
    if failures > 0 {
        terminal::warn(&format!("{} could not be read", render::count(failures, "resource")));
    }
    if drifts.iter().any(|resource| resource.drift.differs()) {
        terminal::hint(&format!("`belay deploy {stack} SOURCE --refresh` puts back what the template says"));
        return Ok(Exit::Differences);
    }
    Ok(if failures > 0 { Exit::Refused } else { Exit::Done })
}

/// The stack's resources, with each nested stack's own in its place, as `Child/LogicalId`.
async fn with_children(
    session: &Session,
    record: &StackRecord,
    parents: &[&StackRecord],
) -> Result<Vec<ResourceDrift>> {
    let parents = [parents, &[record]].concat();
    let mut all = Vec::new();
    for ResourceDrift { object, drift } in session.engine.drift(record, &session.control).await? {
        if object.type_name != NESTED {
            all.push(ResourceDrift { object, drift });
            continue;
        }
        let arn = object.physical_id().unwrap_or_default();
        let is_child = |child: &StackRecord| {
            arn.ends_with(&format!(":stack/{}/{}", child.stack.name, child.stack.lineage))
                && parents.iter().all(|parent| parent.key != child.key)
        };
        let Some(child) = session.engine.list()?.into_iter().find(is_child) else {
            all.push(ResourceDrift { object, drift: Drift::Deleted });
            continue;
        };
        match Box::pin(with_children(session, &child, &parents)).await {
            Ok(inside) => all.extend(inside.into_iter().map(|mut inner| {
                inner.object.spec.logical_id =
                    format!("{}/{}", object.logical_id(), inner.object.logical_id());
                inner
            })),
            Err(error) => all.push(ResourceDrift { object, drift: Drift::failure(&error.to_string()) }),
        }
    }
    Ok(all)
}
