//! Modules, when belay dies under them, and Terraform with it.

use std::fs;

use belay_core::provider::{FaultKind, Journaled, Note, Outcome};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};

use super::rig::{Listener, NODES, PROVIDERS, Rig, file, files_under, with_environment};
use crate::world::until;

/// Drops a call as a crash would, once the slow node hangs and `finished` resources are made.
async fn crash(rig: &mut Rig, variables: Json, finished: usize) -> (Journaled, Listener) {
    let (action, _) = rig.plan(variables).await;
    let (call, cx) = (rig.resource.call(action), Listener::default());
    let is_time = || {
        let notes = cx.notes.lock().unwrap();
        let complete =
            notes.iter().filter(|note| matches!(note, Note::Part { status, .. } if !status.is_in_progress()));
        complete.count() == finished && rig.world.read("../terraform").ends_with('\n')
    };
    tokio::select! {
        outcome = rig.resource.provider.perform(&call, &cx) => panic!("the call ended as {outcome:?}"),
        () = until(is_time) => {}
    }
    (call, Listener { inner: cx.inner.recovered(), ..Listener::default() })
}

async fn kill_terraform(rig: &Rig) {
    let pid = Pid::from_raw(rig.world.read("../terraform").trim().parse().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    until(|| !rig.world.is_running("../terraform")).await;
}

/// How much a killed Terraform has saved differs between versions.
fn lose_state(rig: &Rig) {
    for path in files_under(&rig.world.run_dir()).keys().filter(|path| path.ends_with("terraform.tfstate")) {
        fs::write(path, "").unwrap();
    }
}

/// Twice, since recovery can die too. Gives what is in doubt.
async fn settle_as_cut_off(rig: &mut Rig, call: &Journaled, cx: &Listener) -> Vec<(String, Option<String>)> {
    for _ in 0..2 {
        let outcome = rig.resource.provider.settle(call, cx).await;
        assert!(
            matches!(&outcome, Outcome::Partial(_, fault) if fault.kind == FaultKind::Interrupted),
            "{outcome:?}"
        );
        assert!(!rig.world.is_running("../terraform"));
        rig.resource.record(&call.action, &outcome);
    }
    let doubt = |note: &Note| match note {
        Note::InDoubt { part, .. } => Some((part.address.clone(), part.shown_id())),
        _ => None,
    };
    cx.notes.lock().unwrap().iter().filter_map(doubt).collect()
}

#[tokio::test]
async fn a_create_that_was_cut_off_rolls_back_to_nothing() {
    let mut rig = Rig::new(NODES);
    let (call, cx) = crash(&mut rig, json!({"nodes": 3, "slow": 1}), 2).await;
    assert_eq!(settle_as_cut_off(&mut rig, &call, &cx).await, []);
    rig.roll_back().await;
    assert_eq!(rig.world.names(), [""; 0]);
}

#[tokio::test]
async fn an_update_that_was_cut_off_carries_on_and_remakes_only_the_half_made() {
    let mut rig = Rig::new(NODES);
    rig.deploy(json!({"nodes": 1})).await;
    let (call, cx) = crash(&mut rig, json!({"nodes": 3, "slow": 1}), 1).await;
    assert!(rig.preview(json!({"nodes": 1})).await.unwrap_err().message.contains("still applying"));
    settle_as_cut_off(&mut rig, &call, &cx).await;
    rig.deeds();
    fs::write(rig.beside("go"), "").unwrap();
    assert_eq!(rig.resource.provider.perform(&call, &cx).await.fault(), None);
    assert_eq!(rig.deeds(), ["create 1", "destroy 1"]);
}

#[tokio::test]
async fn an_apply_that_finishes_unwatched_is_picked_up_even_after_a_preview() {
    let mut rig = Rig::new(NODES);
    rig.deploy(json!({"nodes": 0})).await;
    let (call, cx) = crash(&mut rig, json!({"nodes": 2, "slow": 1}), 1).await;
    fs::write(rig.beside("go"), "").unwrap();
    until(|| !rig.world.is_running("../terraform")).await;
    while rig.preview(json!({"nodes": 0})).await.is_err_and(|fault| fault.message.contains("still applying"))
    {
    }
    let Outcome::Applied(observed) = rig.resource.provider.settle(&call, &cx).await else { panic!() };
    assert_eq!(observed.parts.len(), 2);
}

#[tokio::test]
async fn what_a_killed_terraform_made_is_taken_back() {
    with_environment!(what_a_killed_terraform_made_is_taken_back);
    let more = r#"resource "random_uuid" "importable" {}
      resource "local_file" "not_importable" {
        filename = "WORLD/lost"
        content  = "lost"
      }
    "#;
    let nodes = NODES.replace("${self.id}", "made");
    let dependent = file("dependent", "input = random_uuid.importable.id").replace("${self.id}", "made");
    let mut rig = Rig::new(&[PROVIDERS, &nodes, more, &dependent].concat());
    let (call, cx) = crash(&mut rig, json!({"nodes": 2, "slow": 1}), 4).await;
    kill_terraform(&rig).await;
    lose_state(&rig);
    assert_eq!(settle_as_cut_off(&mut rig, &call, &cx).await, []);
    assert_eq!(rig.addresses().len(), 5);
    rig.roll_back().await;
    assert_eq!(rig.world.names(), [""; 0]);
}

#[tokio::test]
async fn a_create_with_no_ending_is_in_doubt_if_destroying_it_needs_its_id() {
    let mut rig = Rig::new(NODES);
    rig.deploy(json!({"nodes": 1})).await;
    let (call, cx) = crash(&mut rig, json!({"nodes": 3, "slow": 2}), 1).await;
    kill_terraform(&rig).await;
    lose_state(&rig);
    assert_eq!(settle_as_cut_off(&mut rig, &call, &cx).await, [("terraform_data.node[2]".to_owned(), None)]);
    rig.roll_back().await;
    assert_eq!(rig.world.names(), ["node-0", "node-2"]);
}

#[tokio::test]
async fn a_create_and_a_destroy_each_run_once_wherever_belay_dies() {
    for moment in 0.. {
        let mut rig = Rig::new(NODES);
        let (create, _) = rig.plan(json!({"nodes": 1})).await;
        let cut_off = rig.resource.must_survive_crash(create, moment).await;
        let delete = rig.undoing();
        rig.resource.must_survive_crash(delete, moment).await;
        assert_eq!(rig.deeds(), ["create 0", "destroy 0"], "moment {moment}");
        if !cut_off {
            break;
        }
    }
}

#[tokio::test]
async fn a_node_that_a_killed_terraform_was_provisioning_is_destroyed_and_made_again() {
    let mut rig = Rig::new(&NODES.replace("${self.id}", "made"));
    let (call, cx) = crash(&mut rig, json!({"nodes": 2, "slow": 1}), 1).await;
    kill_terraform(&rig).await;
    assert_eq!(settle_as_cut_off(&mut rig, &call, &cx).await, []);
    rig.deeds();
    fs::write(rig.beside("go"), "").unwrap();
    assert_eq!(rig.resource.provider.perform(&call, &cx).await.fault(), None);
    assert_eq!(
        rig.deeds().iter().filter(|deed| deed.ends_with('1')).collect::<Vec<_>>(),
        ["create 1", "destroy 1"]
    );
    assert_eq!(rig.world.names(), ["node-0", "node-1"]);
}
