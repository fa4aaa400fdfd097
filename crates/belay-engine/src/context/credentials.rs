//! The AWS credentials that calls are made with, and the roles that lead to them.

use belay_core::outside::{AssumeTarget, AwsSelection, Cloud};

#[derive(Clone)]
pub(crate) struct Credentials {
    pub cloud: Cloud,
    /// The roles that lead from the process's own credentials to `cloud`, for another process to follow.
    pub via: Vec<String>,
    own: Cloud,
}

impl Credentials {
    pub fn new(own: Cloud) -> Credentials {
        Credentials { cloud: own.clone(), via: Vec::new(), own }
    }

    /// The process's own, under no role.
    pub fn at_root(&self) -> Credentials {
        Credentials::new(self.own.clone())
    }

    /// What selected the process's own credentials.
    pub async fn own_selection(&self) -> AwsSelection {
        self.own.accounts.selection().await
    }

    pub fn in_region(&self, region: &str) -> Credentials {
        let target = AssumeTarget { region: Some(region.to_owned()), role_arn: None };
        Credentials { cloud: self.cloud.accounts.visit(&target), ..self.clone() }
    }

    pub fn assuming(mut self, role: &str) -> Credentials {
        self.cloud =
            self.cloud.accounts.visit(&AssumeTarget { region: None, role_arn: Some(role.to_owned()) });
        self.via.push(role.to_owned());
        self
    }
}
