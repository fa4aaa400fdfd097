//! The writes that a cloud may not have caught up with when a call begins.

use std::time::Duration;

use belay_template::Value;

/// Each age is `None` if the operation has made no such write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecentWrites {
    /// Since the resource itself was last created or updated.
    pub own: Option<Duration>,
    /// Since a resource that it refers to was.
    pub dependency: Option<Duration>,
    /// Since the last change of permissions among all that it depends on, however indirectly.
    pub permissions: Option<Duration>,
    /// The physical ids of the resources that it refers to and that this operation has created.
    pub new_dependencies: Vec<Value>,
}

impl RecentWrites {
    /// The ages, once `elapsed` has passed too.
    #[must_use]
    pub fn after(&self, elapsed: Duration) -> RecentWrites {
        let older = |age: Option<Duration>| age.map(|age| age + elapsed);
        RecentWrites {
            own: older(self.own),
            dependency: older(self.dependency),
            permissions: older(self.permissions),
            new_dependencies: self.new_dependencies.clone(),
        }
    }
}
