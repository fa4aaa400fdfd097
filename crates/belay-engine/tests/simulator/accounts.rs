//! A process's view of AWS from one account and region. All places share one model cloud.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::ids::Place;
use belay_core::model::{AwsHome, Packaging, Upload};
use belay_core::organization::{Gate, GateStatus, Organization};
use belay_core::outside::{Accounts, AssumeTarget, AwsSelection, Cloud, Lookup, Organizations, Publisher};
use belay_core::provider::Fault;
use belay_core::{Question, Value};

use crate::process::{Process, lock};
use crate::provider::SimulatedProvider;

/// Where sets have their instances.
pub const ACCOUNTS: [&str; 3] = ["111111111111", "222222222222", "333333333333"];
pub const REGIONS: [&str; 2] = ["us-east-1", "eu-west-1"];

pub fn home() -> Place {
    Place { partition: "aws".into(), account: "123456789012".into(), region: REGIONS[0].into() }
}

#[derive(Clone)]
pub struct Credentials {
    pub process: Arc<Process>,
    pub place: Place,
}

impl Credentials {
    pub fn check_reach(&self) -> Result<(), Fault> {
        let mut cloud = lock(&self.process.shared.cloud);
        if cloud.faults.unreachable_account != Some(self.place.account.as_str()) {
            return Ok(());
        }
        cloud.seen.insert("unreachable account");
        Err(Fault::permanent("the role cannot be assumed"))
    }
}

#[async_trait]
impl Accounts for Credentials {
    async fn place(&self) -> Result<Place, Fault> {
        self.check_reach().map(|()| self.place.clone())
    }

    async fn region(&self) -> Result<(String, String), Fault> {
        Ok(("aws".into(), self.place.region.clone()))
    }

    async fn selection(&self) -> AwsSelection {
        let in_effect = AwsHome { region: Some(self.place.region.clone()), profile: None };
        AwsSelection { in_effect, ..AwsSelection::default() }
    }

    fn visit(&self, target: &AssumeTarget) -> Cloud {
        let mut there = self.clone();
        if let Some(account) = target.role_arn.as_ref().and_then(|arn| arn.split(':').nth(4)) {
            there.place.account = account.to_owned();
        }
        if let Some(region) = &target.region {
            there.place.region = region.clone();
        }
        let there = Arc::new(there);
        Cloud {
            catalog: Arc::new(SimulatedProvider::all(&there)),
            accounts: there.clone(),
            lookup: there.clone(),
            publisher: there.clone(),
            organizations: there,
        }
    }
}

#[async_trait]
impl Lookup for Credentials {
    async fn look_up(&self, question: &Question) -> Result<Option<Value>, Fault> {
        self.check_reach()?;
        Ok(lock(&self.process.shared.cloud).outside.answer(question).map(Value::from))
    }
}

#[async_trait]
impl Publisher for Credentials {
    async fn locate(&self, _path: &Path, _packaging: Packaging) -> Result<Upload, Fault> {
        unreachable!("no template has local files")
    }

    async fn upload(&self, _upload: &Upload) -> Result<(), Fault> {
        unreachable!("no template has local files")
    }

    async fn announce(&self, _topic: &str, _subject: &str, _message: &str) -> Result<(), Fault> {
        unreachable!("no stack has topics")
    }
}

#[async_trait]
impl Organizations for Credentials {
    async fn management(&self) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    async fn organization(&self) -> Result<Organization, Fault> {
        unreachable!("no account is in an organization")
    }

    async fn trusts_stack_sets(&self) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn is_delegate(&self, _account: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn gate(&self) -> Gate {
        Gate { status: GateStatus::Skipped, reason: None }
    }
}
