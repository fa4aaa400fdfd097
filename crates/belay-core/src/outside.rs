//! What the engine needs from the world, besides providers.

use std::fmt;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::ids::{Place, Timestamp};
use crate::model::Recipient;
use crate::provider::Fault;

/// A process that holds, or held, a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub host: String,
    pub pid: u32,
    /// Whatever else its [`Host`] needs to tell it from a later process with the same pid.
    pub proof: String,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.pid, self.host)
    }
}

/// The machine that belay runs on. Time and chance come from here, so that a seed can replay a run.
#[async_trait]
pub trait Host: Send + Sync {
    fn owner(&self) -> Owner;

    /// True only if the process is known to have ended. One on another machine never is.
    fn is_dead(&self, owner: &Owner) -> bool;

    fn now(&self) -> Timestamp;

    /// Bits that no other call, in any process, will give.
    fn random(&self) -> u128;

    /// Tries once to hand `body`, which is JSON, to a recipient.
    async fn notify(&self, recipient: &Recipient, body: &str) -> Result<(), Fault>;
}

/// Who the AWS credentials are. Asked only by stacks that use AWS.
#[async_trait]
pub trait Accounts: Send + Sync {
    async fn place(&self) -> Result<Place, Fault>;

    /// The partition and the region, found without the network.
    async fn region(&self) -> Result<(String, String), Fault>;
}
