//! Rolls a stack set out over many accounts by ten regions, on a SQLite file with full durability,
//! against a provider that does nothing: `scripts/bench sets`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use async_trait::async_trait;
use belay_core::ids::{Place, Timestamp};
use belay_core::model::{OperationPolicy, Packaging, Recipient, Upload};
use belay_core::organization::{AccountSelection, Gate, GateStatus, Organization};
use belay_core::outside::{Accounts, AssumeTarget, Cloud, Host, Lookup, Organizations, Owner, Publisher};
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_core::sets::{Amount, Preferences};
use belay_core::{Question, Value};
use belay_engine::stack_sets::{DeploymentTargets, RolloutOptions, SetRequest};
use belay_engine::{Engine, Error, RunControl, Source};
use belay_schema::Schema;
use belay_store::{KeySource, SecretCipher, Sqlite, Store};

const TYPE: &str = "AWS::SQS::Queue";
static CREATED: AtomicUsize = AtomicUsize::new(0);

/// The whole outside, at one place.
struct Nothing(Place, TypeTraits);

fn cloud(place: Place) -> (Cloud, Arc<Nothing>) {
    let it = Arc::new(Nothing(place, TypeTraits::new(TYPE, Scope::Region)));
    let catalog = Arc::new(vec![it.clone() as Arc<dyn Provider>]);
    (
        Cloud {
            catalog,
            accounts: it.clone(),
            lookup: it.clone(),
            publisher: it.clone(),
            organizations: it.clone(),
        },
        it,
    )
}

fn unused<T>() -> Result<T, Fault> {
    Err(Fault::permanent("the benchmark does not use this"))
}

impl Rules for Nothing {
    fn traits(&self) -> &TypeTraits {
        &self.1
    }

    fn schema(&self) -> &Schema {
        belay_schema::get(TYPE).expect("the schema is embedded")
    }
}

#[async_trait]
impl Provider for Nothing {
    async fn inspect(&self, _: &Subject, _: &dyn Context) -> Result<Option<Found>, Fault> {
        Ok(None)
    }

    async fn perform(&self, call: &Journaled, _: &dyn Context) -> Outcome {
        CREATED.fetch_add(1, Ordering::Relaxed);
        Outcome::Applied(Observed::new(call.token.as_str()))
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}

#[async_trait]
impl Accounts for Nothing {
    async fn place(&self) -> Result<Place, Fault> {
        Ok(self.0.clone())
    }

    async fn region(&self) -> Result<(String, String), Fault> {
        unused()
    }

    fn visit(&self, visit: &AssumeTarget) -> Cloud {
        let account = visit
            .role_arn
            .as_ref()
            .and_then(|arn| arn.split(':').nth(4))
            .unwrap_or(&self.0.account)
            .to_owned();
        cloud(Place {
            account,
            region: visit.region.clone().unwrap_or(self.0.region.clone()),
            ..self.0.clone()
        })
        .0
    }
}

#[async_trait]
impl Organizations for Nothing {
    async fn management(&self) -> Result<Option<String>, Fault> {
        unused()
    }

    async fn organization(&self) -> Result<Organization, Fault> {
        unused()
    }

    async fn trusts_stack_sets(&self) -> Result<bool, Fault> {
        unused()
    }

    async fn is_delegate(&self, _: &str) -> Result<bool, Fault> {
        unused()
    }

    async fn gate(&self) -> Gate {
        Gate { status: GateStatus::Skipped, reason: None }
    }
}

#[async_trait]
impl Lookup for Nothing {
    async fn look_up(&self, _: &Question) -> Result<Option<Value>, Fault> {
        unused()
    }
}

#[async_trait]
impl Publisher for Nothing {
    async fn locate(&self, _: &Path, _: Packaging) -> Result<Upload, Fault> {
        unused()
    }

    async fn upload(&self, _: &Upload) -> Result<(), Fault> {
        unused()
    }

    async fn announce(&self, _: &str, _: &str, _: &str) -> Result<(), Fault> {
        unused()
    }
}

#[async_trait]
impl Host for Nothing {
    fn owner(&self) -> Owner {
        Owner { host: "bench".into(), pid: 1, proof: String::new() }
    }

    fn is_dead(&self, _: &Owner) -> bool {
        false
    }

    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }

    async fn notify(&self, _: &Recipient, _: &str) -> Result<(), Fault> {
        unused()
    }
}

async fn roll_out(accounts: usize, file: &Path) -> Result<usize, Error> {
    let store = Store::open(Box::new(Sqlite::open(file)?), SecretCipher::new(KeySource::Missing))?;
    let (cloud, host) =
        cloud(Place { partition: "aws".into(), account: "9".repeat(12), region: "us-east-1".into() });
    let engine = Engine::new(Arc::new(store), Arc::new(Vec::new()), host, cloud);
    let (sets, control) = (engine.stack_sets(OperationPolicy::default()).await?, RunControl::default());
    let source = Source::template(
        "bench".into(),
        format!("Resources: {{Q: {{Type: '{TYPE}'}}}}").as_bytes(),
        "/".into(),
        BTreeMap::new(),
    );
    let order = SetRequest { source: Some(source.map_err(Error::Template)?), ..SetRequest::default() };
    let selection = AccountSelection {
        accounts: (0..accounts).map(|number| format!("{number:012}")).collect(),
        ..AccountSelection::default()
    };
    let selected = DeploymentTargets {
        selection,
        regions: ('a'..='j').map(|letter| format!("xx-{letter}-1")).collect(),
    };
    let preferences = Preferences {
        concurrency: Some(Amount::Percent(100)),
        is_soft: Some(true),
        regions_in_parallel: Some(true),
        ..Preferences::default()
    };
    let rollout = sets
        .deploy(
            sets.preview("bench", &order, selected, &Default::default(), &control).await?,
            &RolloutOptions { preferences, ..RolloutOptions::default() },
        )
        .await?;
    Ok(engine.rollouts().run_rollout(&rollout, &control).await?.changed)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let accounts = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    let (folder, began) = (tempfile::tempdir()?, Instant::now());
    let changed = roll_out(accounts, &folder.path().join("state.db")).await?;
    assert_eq!((changed, CREATED.load(Ordering::Relaxed)), (accounts * 10, accounts * 10));
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).map_or("not known here", str::trim);
    println!("{accounts} accounts by 10 regions: {:.1} s, peak memory {peak}", began.elapsed().as_secs_f64());
    Ok(())
}
