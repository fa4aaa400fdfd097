//! Tells a stack's SNS topics of each event, while its operation runs.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_core::machine::Start;
use belay_store::{AttachmentKind, StackKey};
use tokio_util::sync::CancellationToken;

use crate::chronicle::StackEvent;
use crate::control::{Progress, RunControl};
use crate::engine::Engine;
use crate::error::Result;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const SUBJECT: &str = "AWS CloudFormation Notification";

pub(super) struct SnsPublisher<'a> {
    engine: &'a Engine,
    key: StackKey,
    serial: u64,
    topics: BTreeSet<String>,
}

impl<'a> SnsPublisher<'a> {
    /// `None` if there is no topic to tell.
    pub fn of(engine: &'a Engine, key: &StackKey, start: &Start) -> Option<SnsPublisher<'a>> {
        let options =
            start.operation.task.desired().map_or(&start.stack.profile.options, |desired| &desired.options);
        let topics = options.notification_arns.iter().cloned().collect::<BTreeSet<_>>();
        (!topics.is_empty()).then(|| SnsPublisher {
            engine,
            key: key.clone(),
            serial: start.stack.serial,
            topics,
        })
    }

    /// A topic that cannot be told is worth a warning, and changes no outcome.
    pub async fn accompany<T>(mut self, work: impl Future<Output = T>, control: &RunControl) -> T {
        let ended = CancellationToken::new();
        let work = async {
            let _ends = ended.drop_guard_ref();
            work.await
        };
        let telling = async {
            loop {
                let is_last = ended.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_none();
                if let Err(error) = self.catch_up(control).await {
                    control.tell(Progress::Warning(&format!("the stack's topics were not told: {error}")));
                }
                if is_last {
                    return;
                }
            }
        };
        tokio::join!(work, telling).0
    }

    async fn catch_up(&mut self, control: &RunControl) -> Result<()> {
        let (engine, key) = (self.engine, &self.key);
        let stack = engine.store(|store, host| store.record(key, host))?.stack;
        let told =
            engine.store(|store, _| store.attachment::<(u64, usize)>(key, AttachmentKind::Announced))?;
        let told = told.filter(|(serial, _)| *serial == self.serial).map_or(0, |(_, count)| count);
        let (id, account) = (stack.id(None), stack.place.as_ref().map_or("", |place| &place.account));
        let mut events = engine.chronicle(key, &id)?.events;
        events.retain(|event| event.serial == self.serial);
        for event in events.iter().skip(told) {
            let message = message(event, &id, &stack.name, account);
            for topic in self.topics.clone() {
                if let Err(fault) = engine.cloud.publisher.announce(&topic, SUBJECT, &message).await {
                    control.tell(Progress::Warning(&format!(
                        "{topic} is told no more of this operation: {fault}"
                    )));
                    self.topics.remove(&topic);
                }
            }
        }
        if events.len() > told {
            engine.store(|store, _| {
                store.attach(key, AttachmentKind::Announced, "", &(self.serial, events.len()))
            })?;
        }
        Ok(())
    }
}

/// The `Key='value'` lines that subscribers parse.
fn message(event: &StackEvent, stack_id: &str, stack_name: &str, account: &str) -> String {
    let (time, status) = (event.time.to_string(), event.status.to_string());
    let fields = [
        ("StackId", stack_id),
        ("Timestamp", &time),
        ("EventId", &event.id),
        ("LogicalResourceId", &event.logical_id),
        ("Namespace", account),
        ("PhysicalResourceId", &event.physical_id),
        ("ResourceProperties", event.properties.as_deref().unwrap_or("null")),
        ("ResourceStatus", &status),
        ("ResourceStatusReason", event.reason.as_deref().unwrap_or_default()),
        ("ResourceType", &event.type_name),
        ("StackName", stack_name),
        ("ClientRequestToken", event.token.as_deref().unwrap_or("null")),
    ];
    fields.iter().map(|(key, value)| format!("{key}='{}'\n", value.replace('\n', " "))).collect()
}
