//! What users type to run the server and look after it.

use std::net::SocketAddr;

use belay_engine::StateName;
use clap::{Args, Subcommand};

#[derive(Args)]
pub struct ServeArgs {
    /// An IP address and a port; port 0 takes any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7410", value_parser = address)]
    pub listen: SocketAddr,
    /// Trust every program on this machine; loopback only
    #[arg(long)]
    pub no_auth: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost:").map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:7410 or [::1]:7410")
}

#[derive(Subcommand)]
pub enum BackendCommand {
    /// List the Terraform states, with their locks
    #[command(after_help = "Example: belay backend list --json")]
    List,
    /// List a state's versions and refused writes, oldest first
    #[command(after_help = "Example: belay backend versions network")]
    Versions { name: StateName },
    /// Print a state as Terraform sent it, with its secrets in clear
    #[command(after_help = "Example: belay backend pull network --version 3 > network.tfstate")]
    Pull {
        name: StateName,
        /// As `belay backend versions` lists them [default: the current one]
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// Make a version, or a refused write, the current state; no resource changes
    #[command(after_help = "Example: belay backend restore network 3")]
    Restore {
        name: StateName,
        /// As `belay backend versions` lists them
        version: u64,
    },
    /// Release the lock of a Terraform run that has died
    #[command(after_help = "Example: belay backend unlock network")]
    Unlock { name: StateName },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make an access key, and print its secret this once
    #[command(after_help = "Example: belay key create --name ci --json")]
    Create {
        /// It can read states, but neither lock nor change them
        #[arg(long)]
        read_only: bool,
        /// Who or what it is for
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
    },
    /// List the access keys, without their secrets
    #[command(after_help = "Example: belay key list --json")]
    List,
    /// End an access key, at once and for good
    #[command(after_help = "Example: belay key revoke BLAY0123456789ABCDEF")]
    Revoke { id: String },
}
