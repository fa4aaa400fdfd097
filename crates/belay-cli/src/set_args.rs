//! What users type for stack sets.

use belay_core::model::OperationPolicy;
use belay_core::organization::{AccountSelection, Filter};
use belay_core::sets::{Amount, Preferences};
use belay_engine::stack_sets::{DeploymentTargets, RolloutOptions};
use clap::{Args, Subcommand};

use crate::common_args::{NotifyArgs, SourceArgs};
use crate::reset_args::ResetArgs;
use crate::server_args::account;

#[derive(Subcommand)]
pub enum SetCommand {
    /// Show what a rollout would change in each instance, with identical ones grouped
    #[command(
        after_help = "Example: belay set plan base base.yaml --ous ou-ab12-cdef3456 --regions us-east-1,eu-west-1"
    )]
    Plan {
        #[command(flatten)]
        set: SetArgs,
        /// Exit with 5 if there are changes
        #[arg(long)]
        check: bool,
    },
    /// Plan, ask, and create or update the set and its instances
    #[command(
        after_help = "Example: belay set deploy base base.yaml --accounts 111111111111 --regions us-east-1 --atomic"
    )]
    Deploy {
        #[command(flatten)]
        set: SetArgs,
        /// Every instance waits before its commit; if one fails, all go back
        #[arg(long, conflicts_with = "failure_tolerance")]
        atomic: bool,
        #[command(flatten)]
        verify: crate::verify_args::VerifyArgs,
        #[command(flatten)]
        pace: PaceArgs,
    },
    /// List the stack sets
    #[command(after_help = "Example: belay set list --json")]
    List,
    /// Show a set's instances, and its last operation
    #[command(after_help = "Example: belay set show baseline")]
    Show { name: String },
    /// Cancel the targets that have not started, and wait for the rest
    #[command(after_help = "Example: belay set stop baseline")]
    Stop { name: String },
    /// Compare every instance's resources with what exists
    #[command(after_help = "Example: belay set drift baseline")]
    Drift { name: String },
    /// Delete some instances, or all of them and the set
    #[command(after_help = "Example: belay set destroy baseline --yes")]
    Destroy {
        name: String,
        #[command(flatten)]
        selected: AimArgs,
        /// Take the stacks out of the set, and leave them as they are
        #[arg(long)]
        retain_stacks: bool,
        #[command(flatten)]
        pace: PaceArgs,
    },
}

#[derive(Args)]
pub struct SetArgs {
    pub name: String,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub reset: ResetArgs,
    #[command(flatten)]
    pub selected: AimArgs,
    /// The role in each account [default: AWSCloudFormationStackSetExecutionRole, or with units OrganizationAccountAccessRole]
    #[arg(long, value_name = "NAME")]
    pub execution_role: Option<String>,
    /// A role of this account to assume first
    #[arg(long, value_name = "ARN", conflicts_with = "ous")]
    pub administration_role: Option<String>,
    /// Consent to deleting or replacing any resource that holds data
    #[arg(long)]
    pub allow_data_loss: bool,
    /// The same for one logical id or Terraform address; can be repeated
    #[arg(long, value_name = "ID")]
    pub allow_data_loss_for: Vec<String>,
}

/// With none of these, every instance that the set has is meant.
#[derive(Args)]
pub struct AimArgs {
    /// Account ids; with `--ous`, only these of their accounts [default: the set's instances]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = account, requires = "regions")]
    accounts: Vec<String>,
    /// Organizational units, with all that lies below them
    #[arg(long, value_name = "OU,OU", value_delimiter = ',', requires = "regions")]
    pub ous: Vec<String>,
    /// In the order in which they go
    #[arg(long, value_name = "R,S", value_delimiter = ',')]
    regions: Vec<String>,
}

#[derive(Args)]
pub struct PaceArgs {
    /// Accounts at once in each region [default: 1]
    #[arg(long, value_name = "N|N%", value_parser = amount)]
    max_concurrent: Option<Amount>,
    /// Accounts that may fail in each region before the rest is cancelled [default: 0]
    #[arg(long, value_name = "N|N%", value_parser = amount)]
    failure_tolerance: Option<Amount>,
    /// Run no more at once than may still fail, plus one
    #[arg(long)]
    strict: bool,
    /// Run all regions side by side
    #[arg(long)]
    parallel_regions: bool,
    #[command(flatten)]
    notify: NotifyArgs,
}

fn amount(text: &str) -> Result<Amount, &'static str> {
    let amount = match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Amount::Percent),
        None => text.parse().ok().map(Amount::Count),
    };
    amount.ok_or("give a whole number, or a percentage such as 25%")
}

impl AimArgs {
    pub fn selected(&self) -> DeploymentTargets {
        let filter = (!self.accounts.is_empty() && !self.ous.is_empty()).then_some(Filter::Intersection);
        DeploymentTargets {
            selection: AccountSelection { accounts: self.accounts.clone(), units: self.ous.clone(), filter },
            regions: self.regions.clone(),
        }
    }
}

impl PaceArgs {
    pub fn run(&self, is_atomic: bool) -> RolloutOptions {
        let preferences = Preferences {
            tolerance: self.failure_tolerance,
            concurrency: self.max_concurrent,
            is_soft: Some(!self.strict),
            regions_in_parallel: Some(self.parallel_regions),
            region_order: Vec::new(),
        };
        RolloutOptions { id: None, preferences, is_atomic, holder: None }
    }

    pub fn policy(&self) -> OperationPolicy {
        OperationPolicy { recipients: self.notify.recipients(), ..OperationPolicy::default() }
    }
}
