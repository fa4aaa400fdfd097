//! Commands, while belay stays alive.

use std::fs;
use std::os::unix::fs::MetadataExt;

use belay_conformance::{Case, TestContext, TestResource};
use belay_core::Value;
use belay_core::provider::{Action, Context, FaultKind, Outcome};
use serde_json::json;

use crate::world::{COMMAND, World, here_and_over_ssh, partial, refusal, secret, until, with};

here_and_over_ssh!(
    values_arrive_as_data_and_outputs_come_back,
    a_failed_create_tells_its_cause_and_delete_gets_its_outputs,
    a_timeout_ends_the_whole_group_even_if_it_resists,
    a_daemon_outlives_a_success_but_not_a_failure,
    a_retried_create_is_deleted_first,
    only_delete_runs_without_its_working_directory,
    a_secret_is_on_no_command_line_and_does_not_stay_on_disk,
);

#[tokio::test]
async fn commands_conform_and_leave_nothing() {
    let world = World::new();
    let version = |version| {
        world.placed(json!({
            "Create": "id=$(mktemp ./XXXXXX); echo Id=$id >>$BELAY_OUTPUT; echo $V >$id",
            "Update": "echo $V >$BELAY_OUTPUT_Id",
            "Delete": "rm -f \"$BELAY_OUTPUT_Id\"",
            "Check": "grep -q $V $BELAY_OUTPUT_Id",
            "Environment": {"V": version},
        }))
    };
    let provider = world.provider(COMMAND);
    Case { provider, first: version(1), updated: Some(version(2)), successor: version(3) }.run().await;
    assert_eq!(world.names(), [""; 0]);
    world.assert_no_records_left();
    assert_eq!(fs::metadata(world.run_dir()).unwrap().mode() & 0o777, 0o700);
}

async fn values_arrive_as_data_and_outputs_come_back(world: World) {
    let awkward = " it's \"$(touch x)\" `touch y` \\n \\c \\0101 %s é\t\r\n*\n\n";
    let mut resource = world.command(json!({
        "Create": "printf %s \"$A\" >a; cat >stdin\n\
                   echo \"Id=$BELAY_STACK/$BELAY_LOGICAL_ID\" >>$BELAY_OUTPUT; echo \"B=é = 'b'\" >>$BELAY_OUTPUT",
        "Delete": "printf %s \"$BELAY_OUTPUT_B\" >a",
        "Environment": {"A": awkward, "BIG": "é".repeat(20_000)},
    }));
    resource.must(Action::Create).await;
    assert_eq!((world.read("a").as_str(), world.read("stdin").as_str()), (awkward, ""));
    assert_eq!(world.names(), ["a", "stdin"]);
    assert_eq!(resource.subject.observed.as_ref().unwrap().output(None), Some(&"conformance/Thing".into()));
    resource.must(Action::Delete).await;
    assert_eq!(world.read("a"), "é = 'b'");
    world.assert_no_records_left();
}

async fn a_failed_create_tells_its_cause_and_delete_gets_its_outputs(world: World) {
    let mut resource = world.command(json!({
        "Create": "touch half; echo Made=half >$BELAY_OUTPUT; seq 5000; echo no room >&2; exit 255",
        "Delete": "rm $BELAY_OUTPUT_Made",
    }));
    let (outputs, fault) = partial(resource.perform(Action::Create).await);
    assert_eq!(outputs, json!({"Made": "half"}));
    assert_eq!(
        (fault.kind, &*fault.message),
        (FaultKind::Permanent, "`Create` exited with status 255: no room")
    );
    let detail = fault.detail.unwrap();
    assert_eq!((detail.lines().count(), detail.lines().next()), (20, Some("4982")));
    resource.must(Action::Delete).await;
    assert_eq!(world.names(), [""; 0]);
    world.assert_no_records_left();
}

async fn a_timeout_ends_the_whole_group_even_if_it_resists(world: World) {
    let mut resource = world.command(json!({
        "Create": "(trap '' TERM; exec sleep 600) & echo $! >child\n\
                   trap 'echo asked >term; exit 0' TERM; echo A=1 >$BELAY_OUTPUT; wait",
        "TimeoutSeconds": 4,
    }));
    let (outputs, fault) = partial(resource.perform(Action::Create).await);
    assert_eq!((outputs, &*fault.message), (json!({"A": "1"}), "`Create` timed out after 4 s and was ended"));
    assert_eq!(world.read("term"), "asked\n");
    assert!(!world.is_running("child"));
    world.assert_no_records_left();
}

async fn a_daemon_outlives_a_success_but_not_a_failure(world: World) {
    let start = "sleep 600 & echo $! >daemon; echo Id=$! >$BELAY_OUTPUT";
    let mut resource = world.command(json!({"Create": start, "Delete": "kill $BELAY_OUTPUT_Id"}));
    resource.must(Action::Create).await;
    assert!(world.is_running("daemon"));
    resource.must(Action::Delete).await;
    until(|| !world.is_running("daemon")).await;

    partial(world.command(json!({"Create": format!("{start}; false")})).perform(Action::Create).await);
    assert!(!world.is_running("daemon"));
}

async fn a_retried_create_is_deleted_first(world: World) {
    let mut resource = world.command(json!({
        "Create": "echo >>tries; n=$(($(wc -l <tries))); echo create $n$BELAY_OUTPUT_Id >>log\n\
                   echo Id=$n >$BELAY_OUTPUT; [ $n = 3 ]",
        "Delete": "echo delete $BELAY_OUTPUT_Id >>log",
        "Retries": 2,
    }));
    resource.must(Action::Create).await;
    assert_eq!(world.read("log"), "create 1\ndelete 1\ncreate 2\ndelete 2\ncreate 3\n");
}

async fn only_delete_runs_without_its_working_directory(world: World) {
    let mut resource = world.command(json!({
        "Create": "touch \"$LOG\"",
        "Delete": "echo \"[$(ls -A)]\" >>\"$LOG\"",
        "Environment": {"LOG": world.path("log")},
        "WorkingDirectory": world.path("gone"),
    }));
    let fault = refusal(resource.perform(Action::Create).await);
    assert!(fault.message.ends_with("gone` does not exist"), "{fault}");
    assert_eq!(world.names(), [""; 0]);
    resource.must(Action::Delete).await;
    assert_eq!(world.read("log"), "[]\n");
    world.assert_no_records_left();
}

async fn a_secret_is_on_no_command_line_and_does_not_stay_on_disk(world: World) {
    let script = "echo $P; echo Copy=$P >$BELAY_OUTPUT; ps -Aww -o args= >processes # hunter-in-script";
    let properties = with(world.placed(json!({})), "Create", secret(script));
    let properties = with(properties, "Environment", with(json!({}), "P", secret("hunter-in-variable")));
    let resource = TestResource::new(world.provider(COMMAND), properties);
    let cx = TestContext::default();
    let outcome = resource.provider.perform(&resource.call(Action::Create), &cx).await;
    assert_eq!(outcome.observed().unwrap().attributes.expose(), json!({"Copy": "hunter-in-variable"}));
    let processes = world.read("processes");
    assert!(processes.contains("BELAY_SCRIPT") && !processes.contains("hunter-in-"));
    assert!(!cx.checkpoint().masked().to_string().contains("hunter-in-"));
    world.assert_no_records_left();
}

#[tokio::test]
async fn a_command_has_its_own_group_and_none_of_belays_private_variables() {
    if std::env::var_os("BELAY_OUTPUT_Outer").is_none() {
        // A test cannot safely change its own environment, so it runs itself again with another.
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.arg("none_of_belays_private_variables").envs([("BELAY_KEY", "k"), ("BELAY_OUTPUT_Outer", "o")]);
        let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let world = World::new();
    let script = "echo $BELAY_KEY$BELAY_OUTPUT_Outer >seen; ps -o pgid= -p $$ >group";
    world.command(json!({"Create": script})).must(Action::Create).await;
    assert_eq!(world.read("seen"), "\n");
    let group: i32 = world.read("group").trim().parse().unwrap();
    assert_ne!(group, rustix::process::getpgrp().as_raw_nonzero().get());
}

#[tokio::test]
async fn an_update_merges_outputs_and_a_new_id_makes_a_replacement() {
    let world = World::new();
    let reporting = |script: &str| world.placed(json!({"Create": format!("exec >$BELAY_OUTPUT; {script}")}));
    let mut resource = world.command(reporting("echo A=1; echo B=1"));
    resource.must(Action::Create).await;
    let observed = |resource: &TestResource| resource.subject.observed.clone().unwrap();
    assert_eq!(observed(&resource).physical_id, resource.subject.marks.object.as_str().into());

    resource.must(resource.update_to(reporting("echo Id=x; echo B=2$BELAY_OUTPUT_B"))).await;
    assert_eq!(observed(&resource).attributes.expose(), json!({"Id": "x", "A": "1", "B": "21"}));
    assert_eq!(observed(&resource).output(None), Some(&"x".into()));

    let failed = resource.clone().perform(resource.update_to(reporting("echo Id=y; false"))).await;
    assert_eq!(failed.observed().unwrap().physical_id, "y".into());
    assert_eq!(partial(failed).0, json!({"Id": "y"}));

    let outcome = resource.perform(resource.update_to(reporting("echo Id=z"))).await;
    assert!(matches!(outcome, Outcome::Replaced(_)), "{outcome:?}");
    assert_eq!(observed(&resource).attributes.expose(), json!({"Id": "z"}));
}

#[tokio::test]
async fn a_retried_update_deletes_only_a_new_resource_that_it_made() {
    let world = World::new();
    let mut resource = world.command(json!({"Create": "echo Id=old >$BELAY_OUTPUT"}));
    resource.must(Action::Create).await;
    for (id, expected) in
        [("old", "update old\nupdate old\n"), ("new", "update old\ndelete new\nupdate old\n")]
    {
        let update = resource.update_to(world.placed(json!({
            "Create": "false",
            "Update": format!("echo update $BELAY_OUTPUT_Id >>{id}; echo Id={id} >$BELAY_OUTPUT; false"),
            "Delete": format!("echo delete $BELAY_OUTPUT_Id >>{id}"),
            "Retries": 1,
        })));
        partial(resource.clone().perform(update).await);
        assert_eq!(world.read(id), expected);
    }
}

#[tokio::test]
async fn create_is_not_tried_again_while_the_last_try_cannot_be_deleted() {
    let world = World::new();
    let mut resource =
        world.command(json!({"Create": "echo >>log; exit 3", "Delete": "exit 4", "Retries": 5}));
    let (_, fault) = partial(resource.perform(Action::Create).await);
    assert!(fault.message.contains("status 3") && fault.message.contains("status 4"), "{fault}");
    assert_eq!(world.read("log"), "\n");
}

#[tokio::test]
async fn a_change_to_how_it_is_deleted_or_checked_runs_nothing_and_keeps_the_outputs() {
    let world = World::new();
    let create = "echo run >>log; echo A=1 >$BELAY_OUTPUT";
    let mut resource = world.command(json!({"Create": create}));
    resource.must(Action::Create).await;
    let before = resource.subject.observed.clone();
    let passive =
        json!({"Create": create, "Delete": "true", "Check": "true", "Retries": 1, "TimeoutSeconds": 99});
    let passive = world.placed(passive);
    let foresee =
        |inputs, attribute| resource.provider.foresee(&resource.inputs(inputs), before.as_ref(), attribute);
    assert_eq!(foresee(passive.clone().into(), Some("A")), "1".into());
    assert_eq!(foresee(with(passive.clone(), "Environment", json!({"X": "1"})), None), Value::Unknown);
    assert_eq!(foresee(with(passive.clone(), "Environment", Value::Unknown), Some("A")), Value::Unknown);

    resource.must(resource.update_to(passive)).await;
    assert_eq!((world.read("log").as_str(), &resource.subject.observed), ("run\n", &before));
    resource
        .must(Action::Update { to: resource.subject.inputs.clone(), also: Vec::new(), repair: true })
        .await;
    assert_eq!(world.read("log"), "run\nrun\n");
}

#[tokio::test]
async fn check_is_polled_until_it_passes_and_fails_the_create_if_it_never_does() {
    let world = World::new();
    let check = "echo >>polls; [ $(wc -l <polls) = 2 ] || { echo not joined; false; }";
    let properties = json!({"Create": "echo Id=node >$BELAY_OUTPUT", "Check": check});
    let mut healthy = world.command(properties.clone());
    healthy.must(Action::Create).await;
    assert_eq!(world.read("polls"), "\n\n");
    assert_ne!(healthy.inspect().await.unwrap().properties, healthy.subject.inputs);

    let (outputs, fault) = partial(world.command(properties).perform(Action::Create).await);
    assert_eq!(
        (outputs, &*fault.message),
        (json!({"Id": "node"}), "`Check` exited with status 1: not joined (it had 5 s to pass)")
    );
}

#[tokio::test]
async fn a_malformed_output_fails_the_step_and_keeps_the_rest_for_delete() {
    let world = World::new();
    let mut resource = world.command(json!({"Create": "printf 'Id=1\\noops\\n' >$BELAY_OUTPUT"}));
    let (outputs, fault) = partial(resource.perform(Action::Create).await);
    assert_eq!(outputs, json!({"Id": "1"}));
    assert!(fault.message.starts_with("`Create` wrote a bad line 2 to $BELAY_OUTPUT"), "{fault}");
}
