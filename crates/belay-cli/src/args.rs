//! What users type.

use std::path::PathBuf;

use belay_core::Value;
use belay_core::model::{Dangling, OnFailure, Policy, Recipient};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::server_args::{BackendCommand, KeyCommand, ServeArgs};

const EXIT_CODES: &str = "Exit codes:
  0  done, or nothing to do
  1  refused; nothing was changed
  2  wrong usage
  3  failed and fully rolled back
  4  something remains that needs attention
  5  `plan --check` or `drift` found differences";

/// Runs infrastructure deployments as transactions: the whole change lands, or the stack goes back
/// to what it was.
#[derive(Parser)]
#[command(name = "belay", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The store [default: state.db in the user's data folder]
    #[arg(long, global = true, env = "BELAY_STATE", hide_env_values = true, value_name = "PATH")]
    pub state: Option<PathBuf>,
    /// Machine output on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// Don't ask before changing anything
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Steps in flight
    #[arg(long, global = true, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    pub parallel: u16,
    /// The AWS region
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// The AWS profile
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// An AWS role to assume
    #[arg(long, global = true, value_name = "ARN")]
    pub role_arn: Option<String>,
    /// The S3 bucket for local code and custom resources' answers [default: one that belay makes]
    #[arg(long, global = true, env = "BELAY_STAGING_BUCKET", value_name = "NAME")]
    pub staging_bucket: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a template offline, and list every error with its line
    #[command(after_help = "Example: belay validate app.yaml")]
    Validate(SourceArgs),
    /// Print the dependency graph; an arrow points at what a resource needs
    #[command(after_help = "Example: belay graph app.yaml | dot -Tsvg > app.svg")]
    Graph {
        #[command(flatten)]
        source: SourceArgs,
        #[arg(long, value_enum, default_value = "dot")]
        format: GraphFormat,
    },
    /// Show what a deployment would change, and how well each change can be undone
    #[command(after_help = "Example: belay plan app app.yaml -p Stage=live --out app.plan")]
    Plan {
        #[command(flatten)]
        deploy: DeployArgs,
        /// Save the plan for `belay apply`
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Exit with 5 if there are changes
        #[arg(long)]
        check: bool,
    },
    /// Run a saved plan, without asking
    #[command(after_help = "Example: belay apply app.plan")]
    Apply {
        file: PathBuf,
        #[command(flatten)]
        run: RunArgs,
    },
    /// Plan, ask, and create or update a stack
    #[command(after_help = "Example: belay deploy app app.yaml -p Stage=live")]
    Deploy(DeployArgs),
    /// Deploy, taking over existing objects as resources; a rollback lets them go again
    #[command(after_help = "Example: belay import app app.yaml Orders=orders-prod")]
    Import {
        #[command(flatten)]
        deploy: DeployArgs,
        /// A resource that the template adds, and the name, ARN or id of the object
        #[arg(required = true, value_name = "LOGICAL_ID=PHYSICAL_ID", value_parser = pair)]
        objects: Vec<(String, String)>,
    },
    /// Delete a stack
    #[command(after_help = "Example: belay destroy app --yes")]
    Destroy {
        stack: String,
        #[command(flatten)]
        run: RunArgs,
    },
    /// Finish interrupted or stuck operations: forward if nothing had failed, else back
    #[command(after_help = "Example: belay recover app --skip Database")]
    Recover {
        /// [default: every stack]
        stack: Option<String>,
        /// Go back even if nothing had failed
        #[arg(long)]
        rollback: bool,
        /// Give up on a resource, and leave it on the orphan list
        #[arg(long, value_name = "LOGICAL_ID", requires = "stack")]
        skip: Vec<String>,
        #[command(flatten)]
        notify: NotifyArgs,
    },
    /// Undo a kept failure, or return to an earlier revision
    #[command(after_help = "Example: belay rollback app --to 3")]
    Rollback {
        stack: String,
        /// A revision, as `belay history` lists them
        #[arg(long, value_name = "SERIAL")]
        to: Option<u64>,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// List the stacks
    #[command(after_help = "Example: belay list --json")]
    List,
    /// Show a stack's status, outputs and resources
    #[command(after_help = "Example: belay show app --json")]
    Show { stack: String },
    /// Compare a stack's resources with what exists, changing nothing
    #[command(after_help = "Example: belay drift app --json")]
    Drift { stack: String },
    /// List a stack's events, oldest first
    #[command(after_help = "Example: belay events app")]
    Events { stack: String },
    /// List a stack's operations and revisions
    #[command(after_help = "Example: belay history app")]
    History { stack: String },
    /// List what is retained, undeletable or in doubt, across all stacks
    #[command(after_help = "Example: belay orphans --json")]
    Orphans {
        /// Only this stack's
        #[arg(long)]
        stack: Option<String>,
        #[command(subcommand)]
        command: Option<OrphansCommand>,
    },
    /// Delete orphans, in dependency order
    #[command(after_help = "Example: belay sweep --retained")]
    Sweep {
        /// [default: every stack]
        stack: Option<String>,
        /// Delete retained objects too
        #[arg(long)]
        retained: bool,
        #[command(flatten)]
        notify: NotifyArgs,
    },
    /// Move a stack's state in or out as JSON
    #[command(subcommand)]
    State(StateCommand),
    /// Move a Terraform module's state into or out of a stack
    #[command(subcommand)]
    Terraform(TerraformCommand),
    /// Serve Terraform's `http` state backend at /terraform/NAME
    #[command(after_help = "Example: belay serve --listen 127.0.0.1:7410")]
    Serve(ServeArgs),
    /// Inspect, restore and unlock the states that Terraform keeps in `belay serve`
    #[command(subcommand, after_help = "Example: belay backend versions network")]
    Backend(BackendCommand),
    /// Make and revoke the access keys of `belay serve`
    #[command(subcommand, after_help = "Example: belay key create --name ci")]
    Key(KeyCommand),
}

#[derive(Subcommand)]
pub enum OrphansCommand {
    /// Mark entries as dealt with, touching nothing
    #[command(after_help = "Example: belay orphans dismiss app Database")]
    Dismiss {
        stack: String,
        /// Logical ids or physical ids
        #[arg(required = true, value_name = "ORPHAN")]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum StateCommand {
    /// Print a stack's state, with its secrets encrypted
    #[command(after_help = "Example: belay state pull app > app.json")]
    Pull {
        stack: String,
        /// Print the state that the push with this serial overwrote
        #[arg(long, value_name = "SERIAL")]
        overwritten_by: Option<u64>,
    },
    /// Replace a stack's state
    #[command(after_help = "Example: belay state push app app.json")]
    Push {
        stack: String,
        /// `-` for stdin
        file: PathBuf,
        /// Accept another lineage, an older serial, or other content
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum TerraformCommand {
    /// Deploy, taking over the state that a module has already. That module is not changed
    #[command(after_help = "Example: belay terraform adopt network ./module")]
    Adopt(DeployArgs),
    /// Write a module's state as a plain terraform.tfstate, with its secrets in clear
    #[command(
        after_help = "Example: belay terraform export network --out module/terraform.tfstate --release"
    )]
    Export {
        stack: String,
        /// The module's logical id, if the stack has several
        #[arg(long, value_name = "LOGICAL_ID")]
        resource: Option<String>,
        /// A file that does not exist yet [default: stdout]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Then forget the stack, destroying nothing
        #[arg(long, requires = "out")]
        release: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Dot,
    Mermaid,
}

#[derive(Args)]
pub struct SourceArgs {
    /// A CloudFormation template (`-` for stdin), a CDK `cdk.out` folder, or a Terraform module's folder
    pub source: PathBuf,
    /// A parameter; it wins over the file's
    #[arg(short = 'p', long = "parameter", value_name = "KEY=VALUE")]
    pub parameter: Vec<String>,
    /// A file of parameters, in the AWS CLI's, CodePipeline's or plain map form
    #[arg(long, value_name = "FILE")]
    pub parameters: Option<PathBuf>,
}

#[derive(Args)]
pub struct DeployArgs {
    pub stack: String,
    #[command(flatten)]
    pub source: SourceArgs,
    /// Leave out the CDK stacks that this one depends on
    #[arg(long)]
    pub exclusively: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Args)]
pub struct PolicyArgs {
    /// What to do when an object that this stack once retained is in the way [default: adopt]
    #[arg(long, value_parser = choice([("adopt", Dangling::Adopt), ("delete", Dangling::Delete), ("fail", Dangling::Fail)]))]
    dangling: Option<Dangling>,
    /// Read every object first, and repair those that have drifted
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

/// The choices that can still be made after a plan was reviewed.
#[derive(Args)]
pub struct RunArgs {
    /// What to do when a step fails [default: rollback]
    #[arg(long, value_parser = choice([("rollback", OnFailure::Rollback), ("keep", OnFailure::Keep)]))]
    on_failure: Option<OnFailure>,
    /// Permit steps graded `loses-data`
    #[arg(long)]
    allow_data_loss: bool,
    /// Honour `DeletionPolicy: Retain` even for what a failed operation itself created
    #[arg(long)]
    retain_on_rollback: bool,
    #[command(flatten)]
    pub notify: NotifyArgs,
}

#[derive(Args)]
pub struct NotifyArgs {
    /// POST the outcome here, as JSON
    #[arg(long, value_name = "URL", env = "BELAY_NOTIFY_URL", hide_env_values = true)]
    notify_url: Vec<String>,
    /// Run this shell command with the outcome on its stdin, as JSON
    #[arg(long, value_name = "CMD")]
    notify_command: Vec<String>,
}

fn choice<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |given| {
        choices
            .iter()
            .find(|(name, _)| *name == given)
            .map(|&(_, value)| value)
            .ok_or("it is not one of the choices")
    })
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, id)| !name.is_empty() && !id.is_empty());
    pair.map(|(name, id)| (name.to_owned(), id.to_owned())).ok_or("write LOGICAL_ID=PHYSICAL_ID")
}

/// Ends the program as clap does. For what clap cannot check without quoting a secret.
pub fn wrong_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).exit()
}

impl PolicyArgs {
    pub fn policy(&self) -> Policy {
        Policy { dangling: self.dangling, refresh: self.refresh, ..self.run.policy() }
    }
}

impl RunArgs {
    pub fn policy(&self) -> Policy {
        let mut policy = Policy::default();
        self.amend(&mut policy);
        policy
    }

    pub fn amend(&self, policy: &mut Policy) {
        policy.on_failure = self.on_failure.unwrap_or(policy.on_failure);
        policy.allow_data_loss |= self.allow_data_loss;
        policy.retain_on_rollback |= self.retain_on_rollback;
        policy.add_recipients(&self.notify.recipients());
    }
}

impl NotifyArgs {
    pub fn recipients(&self) -> Vec<Recipient> {
        let secret = |text: &String| Value::from(text.as_str()).into_secret();
        let urls = self.notify_url.iter().filter(|url| !url.is_empty()).map(|url| {
            match belay_host::machine::check_url(url) {
                Ok(()) => Recipient::Url(secret(url)),
                Err(problem) => wrong_usage(&format!("`--notify-url` cannot be used: {problem}")),
            }
        });
        let folder = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let commands = self
            .notify_command
            .iter()
            .map(|script| Recipient::Command { script: secret(script), folder: folder.clone() });
        urls.chain(commands).collect()
    }
}
