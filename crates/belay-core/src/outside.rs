//! What the engine needs from the world, besides providers.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use belay_template::{Question, Value};
use serde::{Deserialize, Serialize};

use crate::ids::{Place, Timestamp};
use crate::model::{AwsHome, ImageSource, LiveStack, Packaging, Recipient, Upload};
use crate::organization::{Gate, Organization};
use crate::provider::{Catalog, Fault};
use crate::verification::CheckCommand;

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

    /// Runs a check to its end, and kills it if the future is dropped. A variable that is `Null` is unset. The
    /// fault's detail is the end of what it printed.
    async fn check(&self, _command: &CheckCommand, _environment: &[(String, Value)]) -> Result<(), Fault> {
        Err(Fault::permanent("this host runs no commands"))
    }
}

/// Who the AWS credentials are. Asked only by stacks that use AWS.
#[async_trait]
pub trait Accounts: Send + Sync {
    async fn place(&self) -> Result<Place, Fault>;

    /// The ARN that the credentials stand for, once [`Accounts::place`] has answered.
    fn caller(&self) -> Option<String> {
        None
    }

    /// The partition and the region, found without the network.
    async fn region(&self) -> Result<(String, String), Fault>;

    /// The secret key, as a secret value, if `key_id` is the id of these very credentials.
    async fn secret_of(&self, _key_id: &str) -> Result<Option<Value>, Fault> {
        Ok(None)
    }

    /// Asks afresh, and gives the reason if the credentials are seen not to work any more.
    async fn expiry(&self) -> Option<Fault> {
        None
    }

    /// The variables that give a child process these credentials and this region.
    async fn environment(&self) -> Result<Vec<(String, Value)>, Fault> {
        Ok(Vec::new())
    }

    /// The region and the profile that the options and the shell select, found without the network.
    async fn selection(&self) -> AwsSelection {
        AwsSelection::default()
    }

    /// The cloud as these credentials see it from another region, or after assuming a role.
    fn visit(&self, visit: &AssumeTarget) -> Cloud;
}

#[derive(Clone, Debug, Default)]
pub struct AwsSelection {
    /// What the options name.
    pub named: AwsHome,
    /// The same, with the shell's choice wherever they name nothing.
    pub in_effect: AwsHome,
    pub assumes_role: bool,
    pub has_shell_keys: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AssumeTarget {
    pub region: Option<String>,
    pub role_arn: Option<String>,
}

/// One set of credentials in one region.
#[derive(Clone)]
pub struct Cloud {
    pub catalog: Arc<dyn Catalog>,
    pub accounts: Arc<dyn Accounts>,
    pub lookup: Arc<dyn Lookup>,
    pub publisher: Arc<dyn Publisher>,
    pub organizations: Arc<dyn Organizations>,
}

/// What stack sets ask about accounts.
#[async_trait]
pub trait Organizations: Send + Sync {
    /// The account that manages the credentials' organization, if they are in one.
    async fn management(&self) -> Result<Option<String>, Fault>;

    /// These three need the management account's credentials.
    async fn organization(&self) -> Result<Organization, Fault>;

    /// Whether the organization has given StackSets trusted access.
    async fn trusts_stack_sets(&self) -> Result<bool, Fault>;

    /// Whether the account is a delegated administrator for StackSets.
    async fn is_delegate(&self, account: &str) -> Result<bool, Fault>;

    /// Asks the gate function of the credentials' account and region.
    async fn gate(&self) -> Gate;
}

/// Reads what templates take from the cloud.
#[async_trait]
pub trait Lookup: Send + Sync {
    /// `None` if it does not exist. An export or an output is asked of CloudFormation itself. A document is an `s3://`
    /// location or an S3 URL, which is read with GetObject and never fetched as a URL.
    async fn look_up(&self, question: &Question) -> Result<Option<Value>, Fault>;

    /// Calls a macro's function with `event`, which is JSON. `None` if the function has raised an error.
    async fn call_macro(&self, _function: &str, _event: &str) -> Result<Option<String>, Fault> {
        Err(Fault::permanent("this cloud runs no macros"))
    }

    /// Whether the alarm of this name or ARN is firing. `None` if there is no such alarm.
    async fn is_firing(&self, _alarm: &str) -> Result<Option<bool>, Fault> {
        Err(Fault::permanent("this cloud has no alarms"))
    }

    /// Whether the alarm has gone into `ALARM` since then, going by its history.
    async fn has_fired(&self, _alarm: &str, _since: crate::ids::Timestamp) -> Result<bool, Fault> {
        Err(Fault::permanent("this cloud keeps no history of its alarms"))
    }

    /// A stack of CloudFormation's own, with its nested stacks.
    async fn live_stack(&self, _name: &str) -> Result<Option<LiveStack>, Fault> {
        Ok(None)
    }
}

/// Puts files and messages where the cloud can get at them.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Where in the staging bucket a local path belongs, going by its content. It changes nothing.
    async fn locate(&self, path: &Path, packaging: Packaging) -> Result<Upload, Fault>;

    /// Likewise for an image, in the staging repository. Also gives its URI.
    async fn locate_image(&self, _folder: &Path, _image: ImageSource) -> Result<(Upload, String), Fault> {
        Err(Fault::permanent("this cloud takes no images"))
    }

    /// Finds out, with a change set that never runs, whether CloudFormation can let go of the stack's
    /// resources and change none.
    async fn rehearse_release(&self, _stack: &LiveStack) -> Result<(), Fault> {
        Err(Fault::permanent("this cloud has no CloudFormation"))
    }

    /// Does nothing if it is there already. Fails if the files are no longer what was located.
    async fn upload(&self, upload: &Upload) -> Result<(), Fault>;

    /// Sends a message to an SNS topic.
    async fn announce(&self, topic: &str, subject: &str, message: &str) -> Result<(), Fault>;
}
