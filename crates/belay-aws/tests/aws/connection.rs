//! Regions, credentials and places.

use std::process::Command;

use aws_config::Region;
use belay_aws::{Aws, Settings};
use belay_core::outside::Accounts;
use belay_core::provider::{Action, Outcome};
use serde_json::json;

use crate::support::proxy::{Fate, Proxy};
use crate::support::{client, config, config_for};

#[tokio::test]
async fn every_type_has_a_schema_and_needs_no_request_to_be_planned() {
    let proxy = Proxy::start(|_, _| Fate::Pass).await;
    for provider in proxy.aws.providers() {
        assert!(std::ptr::eq(provider.schema(), belay_schema::get(&provider.traits().type_name).unwrap()));
    }
    assert_eq!(proxy.aws.region().await.unwrap(), ("aws".into(), "us-east-1".into()));
    assert_eq!(proxy.actions(), [""; 0]);
}

#[tokio::test]
async fn the_place_is_asked_for_until_it_is_known_and_then_never_again() {
    let proxy =
        Proxy::start(|_, earlier| if earlier < 2 { Fate::Fail(400, "Throttling") } else { Fate::Pass }).await;
    let (first, second) = tokio::join!(proxy.aws.place(), proxy.aws.place());
    assert_eq!(first.unwrap().account, "123456789012");
    assert_eq!(second, proxy.aws.place().await);
    assert_eq!(proxy.actions(), ["GetCallerIdentity"; 3]);
}

#[tokio::test]
async fn an_assumed_role_leads_to_its_account() {
    let aws = Aws::with_config(config(), Some("arn:aws:iam::111122223333:role/deployer".into()));
    assert_eq!(aws.place().await.unwrap().account, "111122223333");
}

#[tokio::test]
async fn the_partition_follows_from_the_region() {
    let aws = Aws::with_config(config().into_builder().region(Region::new("cn-north-1")).build(), None);
    assert_eq!(aws.region().await.unwrap().0, "aws-cn");
}

#[tokio::test]
async fn a_missing_region_or_missing_credentials_come_with_the_way_out() {
    let no_region = Aws::with_config(config().into_builder().region(None).build(), None);
    let fault = no_region.place().await.unwrap_err();
    assert!(fault.message.contains("pass --region"), "{fault}");

    let mut anonymous = config().into_builder();
    anonymous.set_credentials_provider(None);
    let fault = Aws::with_config(anonymous.build(), None).place().await.unwrap_err();
    assert!(fault.message.contains("no usable AWS credentials"), "{fault}");
    assert!(fault.message.contains("--profile"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_endpoint_is_given_up_on() {
    // Bound, so that nobody else has the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let aws = Aws::with_config(config_for(socket.local_addr().unwrap().port()), None);
    let fault = aws.place().await.unwrap_err();
    assert!(fault.message.starts_with("GetCallerIdentity failed: cannot reach AWS"), "{fault}");
    assert!(!fault.may_pass(), "{fault:?}");
}

#[tokio::test]
async fn credentials_for_another_account_touch_nothing_and_settle_nothing() {
    let proxy = Proxy::start(|_, _| Fate::Pass).await;
    let mut resource = proxy.resource("AWS::SQS::Queue", json!({}));
    resource.subject.place.as_mut().unwrap().account = "999999999999".into();
    let outcome = resource.perform(Action::Create).await;
    assert!(
        matches!(&outcome, Outcome::Refused(fault) if fault.message.contains("999999999999")),
        "{outcome:?}"
    );
    let settled = resource
        .provider
        .settle(&resource.call(Action::Create), &belay_conformance::TestContext::default())
        .await;
    assert!(matches!(settled, Outcome::Unknown(_)), "{settled:?}");
    assert_eq!(proxy.actions(), ["GetCallerIdentity"]);
}

/// The environment is the process's own, so each case runs this test again in a child.
#[tokio::test]
async fn variables_and_profiles_work_as_in_the_aws_cli() {
    if let Ok(profile) = std::env::var("CHILD_PROFILE") {
        let settings =
            Settings { profile: Some(profile).filter(|name| !name.is_empty()), ..Settings::default() };
        match Aws::new(settings).place().await {
            Ok(place) => println!("{place}"),
            Err(fault) => println!("{fault}"),
        }
        return;
    }
    let assume = client::<aws_sdk_sts::Client>().assume_role().role_session_name("test");
    let assumed = assume.role_arn("arn:aws:iam::444455556666:role/other").send().await.unwrap();
    let key = assumed.credentials.unwrap().access_key_id;
    let home = tempfile::tempdir().unwrap();
    let profile =
        format!("[profile other]\nregion=eu-west-1\naws_access_key_id={key}\naws_secret_access_key=x\n");
    std::fs::write(home.path().join("config"), profile).unwrap();

    let region = ("AWS_DEFAULT_REGION", "us-west-2");
    let (id, secret) = (("AWS_ACCESS_KEY_ID", "testing"), ("AWS_SECRET_ACCESS_KEY", "testing"));
    for (profile, variables, expected) in [
        ("", vec![region, id, secret], "account 123456789012 in us-west-2"),
        ("", vec![("AWS_PROFILE", "other")], "account 444455556666 in eu-west-1"),
        ("other", vec![id, secret], "account 444455556666 in eu-west-1"),
        ("", vec![id, secret], "no AWS region is set"),
        ("", vec![region], "no usable AWS credentials"),
        ("misspelt", vec![region, id, secret], "misspelt"),
    ] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["variables_and_profiles_work_as_in_the_aws_cli", "--nocapture"])
            .env_clear()
            .envs(variables)
            .envs([("CHILD_PROFILE", profile), ("AWS_EC2_METADATA_DISABLED", "true")])
            .env("AWS_ENDPOINT_URL", config().endpoint_url().unwrap())
            .env("AWS_CONFIG_FILE", home.path().join("config"))
            .env("HOME", home.path())
            .output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(printed.contains(expected), "expected `{expected}` in {printed}");
    }
}
