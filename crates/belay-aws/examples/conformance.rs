//! Runs the conformance suite in a real account, for `scripts/check-account`.
//!
//! It takes the account's id and a prefix for names, and prints a line of JSON for each type. It exits 2, having
//! changed nothing, if the credentials lead to another account.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belay_aws::{Aws, Settings};
use belay_conformance::{Case, TestAccount, TestResource, clean_up};
use belay_core::outside::Accounts;
use belay_core::provider::{Action, Catalog, Provider};
use serde_json::{Value as Json, json};
use tokio::task::JoinSet;

/// What the suite allows a read to lag behind a write.
const READ_LAG: Duration = Duration::from_secs(5);
const TYPES: [&str; 14] = [
    "DynamoDB::Table",
    "ECR::Repository",
    "IAM::ManagedPolicy",
    "IAM::Role",
    "IAM::RolePolicy",
    "Lambda::Function",
    "Lambda::Permission",
    "Logs::LogGroup",
    "S3::Bucket",
    "S3::BucketPolicy",
    "SNS::Topic",
    "SQS::Queue",
    "SQS::QueuePolicy",
    "SSM::Parameter",
];

#[tokio::main]
async fn main() -> ExitCode {
    match check().await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::from(2)
        }
    }
}

async fn check() -> Result<bool, String> {
    let [_, account, prefix] = &Vec::from_iter(std::env::args())[..] else {
        return Err("run this through scripts/check-account".into());
    };
    let factor = std::env::var("BELAY_AWS_LAG").unwrap_or_else(|_| "1".into());
    let aws = Aws::new(Settings { lag: factor.parse()?, ..Settings::default() });
    let pace: f64 = factor.trim().parse().map_err(|_| "BELAY_AWS_LAG is not a number")?;
    let place = aws.place().await.map_err(|fault| fault.to_string())?;
    if place.account != *account {
        return Err(format!("the credentials lead to {place}, and not to the account {account}"));
    }
    println!("{}", json!({"region": place.region}));

    let mut runs = JoinSet::new();
    for name in TYPES {
        let account = TestAccount::new(place.clone(), pace, READ_LAG.mul_f64(pace));
        let prefix = format!("{prefix}-{}", name.replace("::", "-").to_lowercase());
        runs.spawn(Trial { aws: aws.clone(), account, prefix }.report(name));
    }
    Ok(runs.join_all().await.into_iter().all(|passed| passed))
}

#[derive(Clone)]
struct Trial {
    aws: Arc<Aws>,
    account: Arc<TestAccount>,
    prefix: String,
}

impl Trial {
    async fn report(self, name: &'static str) -> bool {
        let (started, trial) = (Instant::now(), self.clone());
        // The suite fails by panicking, so it gets a task of its own.
        let mut suite = tokio::spawn(async move { trial.case(name).await.run_in(&trial.account).await });
        let failure = tokio::select! {
            ended = &mut suite => ended.err().map(|error| error.to_string()),
            _ = tokio::signal::ctrl_c() => {
                suite.abort();
                Some("interrupted".to_owned())
            }
        };
        let left = clean_up(&self.account).await;
        let seconds = started.elapsed().as_secs();
        println!(
            "{}",
            json!({"name": format!("AWS::{name}"), "failure": failure, "left": left, "seconds": seconds})
        );
        failure.is_none() && left.is_empty()
    }

    fn provider(&self, name: &str) -> Arc<dyn Provider> {
        self.aws.providers().provider(&format!("AWS::{name}")).expect("each of TYPES has a direct handler")
    }

    /// Creates what a case needs, and gives its `Ref` and its `Arn`.
    async fn given(&self, name: &str, properties: Json) -> (String, String) {
        let mut resource = TestResource::new_in(&self.account, self.provider(name), properties);
        resource.must(Action::Create).await;
        let output = |attribute| Some(resource.subject.observed.as_ref()?.output(attribute)?.to_string());
        (output(None).unwrap_or_default(), output(Some("Arn")).unwrap_or_default())
    }

    async fn function(&self) -> Json {
        let (_, role) = self.given("IAM::Role", role()).await;
        json!({"Role": role, "Runtime": "python3.13", "Handler": "index.handler", "Code": {"ZipFile": "pass"}})
    }

    async fn case(&self, name: &str) -> Case {
        let own = self.prefix.as_str();
        let tagged = json!({"Tags": [{"Key": "check", "Value": "2"}]});
        // What all three samples have, what the first adds, and what the update changes.
        let (common, first, change) = match name {
            "DynamoDB::Table" => (
                json!({
                    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
                    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
                    "BillingMode": "PAY_PER_REQUEST",
                }),
                json!({"TableName": own}),
                Some(tagged),
            ),
            "ECR::Repository" => {
                (json!({}), json!({"RepositoryName": own}), Some(json!({"ImageTagMutability": "IMMUTABLE"})))
            }
            "IAM::ManagedPolicy" => (
                json!({"PolicyDocument": denying("s3:GetObject", "*")}),
                json!({"ManagedPolicyName": own}),
                Some(json!({"PolicyDocument": denying("s3:PutObject", "*")})),
            ),
            "IAM::Role" => (role(), json!({"RoleName": own}), Some(json!({"MaxSessionDuration": 7200}))),
            "IAM::RolePolicy" => {
                let (role, _) = self.given("IAM::Role", role()).await;
                (
                    json!({"RoleName": role, "PolicyName": "other", "PolicyDocument": denying("s3:GetObject", "*")}),
                    json!({"PolicyName": own}),
                    Some(json!({"PolicyDocument": denying("s3:PutObject", "*")})),
                )
            }
            "Lambda::Function" => {
                (self.function().await, json!({"FunctionName": own}), Some(json!({"Timeout": 9})))
            }
            "Lambda::Permission" => {
                let (function, _) = self.given("Lambda::Function", self.function().await).await;
                let common = json!({
                    "FunctionName": function, "Action": "lambda:InvokeFunction",
                    "Principal": "sns.amazonaws.com", "SourceAccount": self.account.place.account,
                });
                (common, json!({"Principal": "s3.amazonaws.com"}), None)
            }
            "Logs::LogGroup" => {
                (json!({}), json!({"LogGroupName": own}), Some(json!({"RetentionInDays": 7})))
            }
            "S3::Bucket" => (json!({}), json!({"BucketName": own}), Some(tagged)),
            "S3::BucketPolicy" => {
                let on = async |action| {
                    let (bucket, arn) = self.given("S3::Bucket", json!({})).await;
                    let policy = |action| for_everyone(denying(action, &format!("{arn}/*")));
                    (json!({"Bucket": bucket, "PolicyDocument": policy(action)}), policy("s3:PutObject"))
                };
                let ((other, _), (first, changed)) = (on("s3:GetObject").await, on("s3:GetObject").await);
                (other, first, Some(json!({"PolicyDocument": changed})))
            }
            "SNS::Topic" => (json!({}), json!({"TopicName": own}), Some(json!({"DisplayName": "check"}))),
            "SQS::Queue" => (json!({}), json!({"QueueName": own}), Some(json!({"DelaySeconds": 5}))),
            "SQS::QueuePolicy" => {
                let (other, _) = self.given("SQS::Queue", json!({})).await;
                let (queue, _) = self.given("SQS::Queue", json!({})).await;
                let policy = |action| for_everyone(denying(action, "*"));
                (
                    json!({"Queues": [other], "PolicyDocument": policy("sqs:SendMessage")}),
                    json!({"Queues": [queue]}),
                    Some(json!({"PolicyDocument": policy("sqs:ReceiveMessage")})),
                )
            }
            _ => (json!({"Type": "String", "Value": "1"}), json!({"Name": own}), Some(json!({"Value": "2"}))),
        };
        let first = merged(&common, &first);
        let updated = change.map(|change| merged(&first, &change));
        Case { provider: self.provider(name), first, updated, successor: common }
    }
}

fn merged(base: &Json, more: &Json) -> Json {
    let members = [base, more].into_iter().filter_map(Json::as_object).flatten();
    Json::Object(members.map(|(name, value)| (name.clone(), value.clone())).collect())
}

fn role() -> Json {
    let trust = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}});
    json!({"AssumeRolePolicyDocument": {"Version": "2012-10-17", "Statement": [trust]}})
}

/// The policies only deny, so the check opens nothing to anyone.
fn denying(action: &str, resource: &str) -> Json {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": action, "Resource": resource}]})
}

fn for_everyone(mut policy: Json) -> Json {
    policy["Statement"][0]["Principal"] = "*".into();
    policy
}
