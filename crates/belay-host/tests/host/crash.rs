//! Commands, when belay dies under them.

use std::fs;

use belay_conformance::TestContext;
use belay_core::provider::{Action, FaultKind, Outcome};
use serde_json::json;

use crate::world::{World, here_and_over_ssh, partial, until};

here_and_over_ssh!(
    a_create_runs_once_wherever_belay_dies,
    a_script_that_still_runs_is_ended_and_deleted_before_the_next_try,
    a_script_that_finishes_unwatched_is_reported_as_it_ended,
);

async fn a_create_runs_once_wherever_belay_dies(world: World) {
    for moment in 0.. {
        let mut resource = world.command(json!({
            "Create": "echo create >>log; echo Id=1 >$BELAY_OUTPUT",
            "Delete": "echo delete >>log",
            "Check": "[ $BELAY_OUTPUT_Id = 1 ]",
        }));
        let cut_off = resource.must_survive_crash(Action::Create, moment).await;
        assert_eq!(world.read("log"), "create\n".repeat(moment + 1), "moment {moment}");
        assert_eq!(resource.subject.observed.unwrap().physical_id, "1".into());
        world.assert_no_records_left();
        if !cut_off {
            break;
        }
    }
}

async fn a_script_that_still_runs_is_ended_and_deleted_before_the_next_try(world: World) {
    let resource = world.command(json!({
        "Create": "echo create >>log; [ -e child ] && exit\n\
                   printf 'Id=first\\nTorn=/sr' >$BELAY_OUTPUT; sleep 600 & echo $! >child; wait",
        "Delete": "echo delete $BELAY_OUTPUT_Id >>log",
    }));
    let call = resource.call(Action::Create);
    let cx = world.crash_once_written(&resource, &call, "child").await;
    assert!(world.is_running("child"));

    // Recovery can die too, and is then done again.
    for _ in 0..2 {
        let (outputs, fault) = partial(resource.provider.settle(&call, &cx).await);
        assert_eq!((outputs, fault.kind), (json!({"Id": "first"}), FaultKind::Interrupted));
        assert!(!world.is_running("child"));
        world.assert_no_records_left();
    }
    assert!(matches!(resource.provider.perform(&call, &cx).await, Outcome::Applied(_)));
    assert_eq!(world.read("log"), "create\ndelete first\ncreate\n");
}

async fn a_script_that_finishes_unwatched_is_reported_as_it_ended(world: World) {
    for status in [0, 3] {
        let resource = world.command(json!({
            "Create": "echo $PPID >parent$S; until [ -e go$S ]; do sleep 0.02; done\n\
                       echo run >>log$S; echo Id=1 >$BELAY_OUTPUT; echo last words; exit $S",
            "Environment": {"S": status},
        }));
        let (call, parent) = (resource.call(Action::Create), format!("parent{status}"));
        let cx = world.crash_once_written(&resource, &call, &parent).await;
        fs::write(world.path(&format!("go{status}")), "").unwrap();
        until(|| !world.is_running(&parent)).await;

        let outcome = resource.provider.settle(&call, &cx).await;
        assert_eq!(outcome.observed().unwrap().physical_id, "1".into());
        let expected =
            (status != 0).then_some((FaultKind::Permanent, "`Create` exited with status 3: last words"));
        assert_eq!(outcome.fault().map(|fault| (fault.kind, fault.message.as_str())), expected);
        assert_eq!(resource.provider.settle(&call, &cx.recovered()).await, outcome);
        assert_eq!(world.read(&format!("log{status}")), "run\n");
        world.assert_no_records_left();
    }
}

#[tokio::test]
async fn no_script_runs_until_its_process_is_recorded_and_permitted() {
    let world = World::new();
    let resource = world.command(json!({"Create": "touch made"}));
    for moment in 0..4 {
        let (call, doomed) = (resource.call(Action::Create), TestContext::crashing_at(moment));
        assert_eq!(doomed.run(resource.provider.perform(&call, &doomed)).await, None);
        let outcome = resource.provider.settle(&call, &doomed.recovered()).await;
        assert!(matches!(&outcome, Outcome::Refused(fault) if fault.may_pass()), "{outcome:?}");
        assert_eq!(world.names(), [""; 0]);
        world.assert_no_records_left();
    }
}
