//! Finding apps and their stacks. An app is deployed, committed and destroyed as a stack is, by its record's name.

use belay_core::model::{AppMember, AppName, Lifecycle};
use belay_store::StackRecord;

use crate::context::{EngineContext, Error, Result, locate};
use crate::recovery;

#[derive(Clone)]
pub struct Apps {
    pub(crate) cx: EngineContext,
}

pub struct AppStack {
    pub member: AppMember,
    pub record: StackRecord,
}

impl Apps {
    /// Every app that is not destroyed, by name.
    pub fn list(&self) -> Result<Vec<StackRecord>> {
        let mut records = self.cx.store(|store, host| store.stacks(None, host))?;
        records.retain(|StackRecord { stack, .. }| {
            !stack.is_deleted() && stack.app_name().is_some_and(AppName::lasts)
        });
        Ok(records)
    }

    pub async fn find(&self, name: &str) -> Result<StackRecord> {
        match locate::find(&self.cx, &AppName::App(name).record()).await {
            Ok(record) if !record.stack.is_deleted() => Ok(record),
            Ok(_) | Err(Error::NoSuchStack(_)) => Err(Error::refused(
                format!("there is no app `{name}`"),
                "`belay app list` shows the apps in this state",
            )),
            Err(error) => Err(error),
        }
    }

    /// The stacks of an app, each after those that it needs.
    pub fn stacks_of(&self, app: &StackRecord) -> Result<Vec<AppStack>> {
        let objects = self.cx.store(|store, _| store.objects(&app.key))?;
        let mut objects = Vec::from_iter(objects.iter().filter(|object| object.lifecycle != Lifecycle::Left));
        objects.sort_by_key(|object| object.logical_id());
        self.with_records(&AppMember::all(&objects))
    }

    pub fn with_records(&self, members: &[AppMember]) -> Result<Vec<AppStack>> {
        let find = |member: &AppMember| {
            Ok(locate::by_id(&self.cx, &member.stack_id)?
                .map(|record| AppStack { member: member.clone(), record }))
        };
        members.iter().map(find).filter_map(Result::transpose).collect()
    }

    /// The record that a command means by a name: a stack's, or else an app's.
    pub fn record_named(&self, name: &str) -> Result<String> {
        let is_live = |name: &str| {
            Ok::<_, Error>(
                self.cx
                    .store(|store, host| store.stacks(Some(name), host))?
                    .iter()
                    .any(|it| !it.stack.is_deleted()),
            )
        };
        let app = AppName::App(name).record();
        Ok(if !is_live(name)? && is_live(&app)? { app } else { name.to_owned() })
    }

    /// The same for a command that ends a deployment, which may be one of the stack with its dependencies.
    pub fn deployment_of(&self, name: &str) -> Result<String> {
        match recovery::unfinished_groups(&self.cx, name)?.pop() {
            Some(group) => Ok(group.stack.name),
            None => self.record_named(name),
        }
    }
}
