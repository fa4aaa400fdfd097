//! What only remote commands have to cope with.

use std::fs;
use std::time::Duration;

use belay_core::provider::{Action, FaultKind, Outcome};
use serde_json::json;

use crate::sshd::Sshd;
use crate::world::{World, partial, refusal, until};

#[tokio::test]
async fn a_wrong_host_key_or_login_is_refused_at_the_first_try() {
    let world = World::with_ssh(Sshd::start());
    let sshd = world.sshd.as_ref().unwrap();
    fs::write(sshd.path("empty"), "").unwrap();
    for (tries, (trusted, property, file, expected)) in (1..).zip([
        ("stranger", "IdentityFile", "user key", "differs from the known one"),
        ("host", "KnownHostsFile", "empty", "is not known"),
        ("host", "IdentityFile", "stranger", "refused the login"),
    ]) {
        sshd.trust(trusted);
        let mut ssh = sshd.properties();
        ssh[property] = json!(sshd.path(file));
        let mut resource = world.command(json!({"Create": "touch made", "Retries": 3, "Ssh": ssh}));
        let fault = refusal(resource.perform(Action::Create).await);
        assert!(fault.kind == FaultKind::Permanent && fault.message.contains(expected), "{fault}");
        assert_eq!(sshd.connections_so_far(), tries);
    }
    assert_eq!(world.names(), [""; 0]);
    assert_eq!(fs::read(sshd.path("empty")).unwrap(), b"");
}

#[tokio::test]
async fn a_booting_host_is_waited_for_but_not_for_ever() {
    let mut world = World::with_ssh(Sshd::booting());
    let mut hasty = world.command(json!({"Create": "touch made", "TimeoutSeconds": 1}));
    let fault = refusal(hasty.perform(Action::Create).await);
    assert!(fault.message.starts_with("gave up waiting") && fault.message.ends_with("refused"), "{fault}");

    let mut patient = world.command(json!({"Create": "touch made"}));
    let boot = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        world.sshd.as_mut().unwrap().listen();
    };
    tokio::join!(patient.must(Action::Create), boot);
    assert_eq!(world.names(), ["made"]);
}

#[tokio::test]
async fn a_lost_connection_leaves_nothing_running_and_loses_no_output() {
    let world = World::with_ssh(Sshd::start());
    let mut resource =
        world.command(json!({"Create": "echo Id=1 >$BELAY_OUTPUT; sleep 600 & echo $! >child; wait"}));
    let cut = async {
        until(|| world.read("child").ends_with('\n')).await;
        world.sshd.as_ref().unwrap().cut_last_connection();
    };
    let (outputs, fault) = partial(tokio::join!(resource.perform(Action::Create), cut).0);
    assert_eq!(outputs, json!({"Id": "1"}));
    assert!(fault.message.contains("lost connection"), "{fault}");
    assert!(!world.is_running("child"));
    world.assert_no_records_left();
}

#[tokio::test]
async fn a_script_on_a_host_that_cannot_be_asked_stays_in_doubt_until_it_can() {
    let world = World::with_ssh(Sshd::start());
    let sshd = world.sshd.as_ref().unwrap();
    let resource = world.command(json!({"Create": "echo $$ >script; exec sleep 600"}));
    let call = resource.call(Action::Create);
    let cx = world.crash_once_written(&resource, &call, "script").await;

    sshd.trust("stranger");
    let outcome = resource.provider.settle(&call, &cx).await;
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?}");
    assert!(world.is_running("script"));

    sshd.trust("host");
    assert_eq!(partial(resource.provider.settle(&call, &cx).await).1.kind, FaultKind::Interrupted);
    assert!(!world.is_running("script"));
}

#[tokio::test]
async fn check_tells_of_drift_on_the_remote_host() {
    let world = World::with_ssh(Sshd::start());
    let mut resource = world.command(json!({"Create": "touch made", "Check": "test -e made"}));
    resource.must(Action::Create).await;
    assert_eq!(resource.inspect().await.unwrap().properties, resource.subject.inputs);
    fs::remove_file(world.path("made")).unwrap();
    assert_ne!(resource.inspect().await.unwrap().properties, resource.subject.inputs);
    world.assert_no_records_left();
}
