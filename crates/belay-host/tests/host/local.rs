//! Files and directories.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use belay_conformance::{Case, TestContext, TestResource};
use belay_core::provider::{Action, FaultKind, Outcome, Ownership};
use serde_json::json;

use crate::world::{DIRECTORY, FILE, World, refusal, secret, with};

fn resource(world: &World, type_name: &str, name: &str) -> TestResource {
    TestResource::new(world.provider(type_name), json!({"Path": world.path(name)}))
}

async fn file(world: &World, content: &str) -> TestResource {
    let mut file =
        TestResource::new(world.provider(FILE), json!({"Path": world.path("a"), "Content": content}));
    file.must(Action::Create).await;
    file
}

fn mode(world: &World, name: &str) -> u32 {
    fs::metadata(world.path(name)).unwrap().mode() & 0o7777
}

/// Puts another file in the place of `a`, as an editor or a restore does.
fn swap_in(world: &World, content: &str) {
    fs::write(world.path("new"), content).unwrap();
    fs::rename(world.path("new"), world.path("a")).unwrap();
}

#[tokio::test]
async fn files_and_directories_conform_and_leave_nothing() {
    let world = World::new();
    let (a, b) = (world.path("a"), world.path("b"));
    for (type_name, first, updated) in [
        (FILE, json!({"Path": a, "Content": "1"}), json!({"Path": a, "Content": "2", "Mode": 750})),
        (DIRECTORY, json!({"Path": a}), json!({"Path": a, "Mode": "0o700"})),
    ] {
        let provider = world.provider(type_name);
        Case { provider, first, updated: Some(updated), successor: json!({"Path": b}) }.run().await;
        assert_eq!(world.names(), [""; 0]);
    }
    assert!(!world.run_dir().exists());
}

#[tokio::test]
async fn a_file_has_its_content_mode_and_foreseen_outputs() {
    let world = World::new();
    let mut file = file(&world, "abc").await;
    assert_eq!((world.read("a").as_str(), mode(&world, "a")), ("abc", 0o644));
    let observed = file.subject.observed.clone().unwrap();
    assert!(observed.output(Some("Sha256")).unwrap().to_string().starts_with("ba7816bf8f01cfea"));
    for attribute in [None, Some("Sha256")] {
        let foreseen = file.provider.foresee(&file.subject.inputs, None, attribute);
        assert_eq!(Some(&foreseen), observed.output(attribute));
    }
    file.must(file.update_to(json!({"Path": world.path("a"), "Mode": 777}))).await;
    assert_eq!((world.read("a").as_str(), mode(&world, "a")), ("", 0o777));
}

#[tokio::test]
async fn a_create_that_crashes_and_is_rolled_back_leaves_nothing_and_shows_no_secret() {
    let world = World::new();
    let path = json!({"Path": world.path("a")});
    for (type_name, properties) in
        [(FILE, with(path.clone(), "Content", secret("s"))), (DIRECTORY, path.into())]
    {
        for moment in 0.. {
            let mut resource = TestResource::new(world.provider(type_name), properties.clone());
            let (call, doomed) = (resource.call(Action::Create), TestContext::crashing_at(moment));
            let finished = doomed.run(resource.provider.perform(&call, &doomed)).await.is_some();
            assert!(type_name != FILE || world.names().iter().all(|name| mode(&world, name) == 0o600));
            let outcome = resource.provider.settle(&call, &doomed.recovered()).await;
            assert_eq!(matches!(outcome, Outcome::Applied(_)), finished, "{outcome:?}");
            resource.record(&call.action, &outcome);
            if finished {
                assert_eq!(outcome.observed().unwrap().attributes.has_secret(), type_name == FILE);
                resource.must(Action::Delete).await;
            }
            assert_eq!(world.names(), [""; 0], "{type_name} at moment {moment}");
            if finished {
                break;
            }
        }
    }
}

#[tokio::test]
async fn what_someone_else_makes_during_a_crash_is_not_claimed() {
    let world = World::new();
    let directory = resource(&world, DIRECTORY, "a");
    let (call, doomed) = (directory.call(Action::Create), TestContext::crashing_at(3));
    assert_eq!(doomed.run(directory.provider.perform(&call, &doomed)).await, None);
    fs::create_dir(world.path("a")).unwrap();
    let cx = doomed.recovered();
    refusal(directory.provider.settle(&call, &cx).await);
    assert_eq!(refusal(directory.provider.perform(&call, &cx).await).kind, FaultKind::NotOurs);
    assert_eq!(world.names(), ["a"]);
}

#[tokio::test]
async fn a_file_is_ours_if_edited_in_place_or_restored_but_not_if_replaced() {
    let world = World::new();
    let mut file = file(&world, "ours").await;
    fs::write(world.path("a"), "edited").unwrap();
    let found = file.inspect().await.unwrap();
    assert_eq!((found.ownership, found.properties.get("Content")), (Ownership::Ours, Some(&"edited".into())));

    swap_in(&world, "theirs");
    for action in [file.update_to(json!({"Path": world.path("a")})), Action::Delete] {
        assert_eq!(refusal(file.perform(action).await).kind, FaultKind::NotOurs);
        assert_eq!(world.read("a"), "theirs");
    }
    swap_in(&world, "ours");
    file.must(Action::Delete).await;
    assert_eq!(world.names(), [""; 0]);
}

#[tokio::test]
async fn a_link_at_the_path_is_never_followed() {
    let world = World::new();
    let mut file = file(&world, "ours").await;
    fs::rename(world.path("a"), world.path("target")).unwrap();
    symlink("target", world.path("a")).unwrap();
    for action in [file.update_to(json!({"Path": world.path("a")})), Action::Delete] {
        assert_eq!(refusal(file.perform(action).await).kind, FaultKind::NotOurs);
    }
    symlink("nowhere", world.path("dangling")).unwrap();
    for type_name in [FILE, DIRECTORY] {
        let outcome = resource(&world, type_name, "dangling").perform(Action::Create).await;
        assert_eq!(refusal(outcome).kind, FaultKind::NotOurs);
    }
    assert_eq!(world.names(), ["a", "dangling", "target"]);
    assert_eq!(world.read("a"), "ours");
}

#[tokio::test]
async fn a_missing_parent_is_refused_with_the_way_out() {
    let world = World::new();
    let fault = refusal(resource(&world, FILE, "missing/a").perform(Action::Create).await);
    assert!(fault.message.contains("Belay::Local::Directory"), "{fault}");
    assert_eq!(world.names(), [""; 0]);
}

#[tokio::test]
async fn a_directory_that_holds_something_is_kept() {
    let world = World::new();
    let mut directory = resource(&world, DIRECTORY, "d");
    directory.must(Action::Create).await;
    for name in ["1", "2", "3", "4", "5"] {
        fs::write(world.path("d").join(name), name).unwrap();
    }
    let fault = refusal(directory.perform(Action::Delete).await);
    assert!(fault.message.contains(r#"holds "1", "2", "3" and 2 more"#), "{fault}");
    assert_eq!(world.read("d/5"), "5");
}

#[tokio::test]
async fn an_update_does_not_bring_back_what_has_vanished() {
    for type_name in [FILE, DIRECTORY] {
        let world = World::new();
        let mut resource = resource(&world, type_name, "a");
        resource.must(Action::Create).await;
        fs::remove_dir_all(world.folder()).unwrap();
        let update = resource.update_to(json!({"Path": world.path("a"), "Mode": "700"}));
        assert_eq!(resource.perform(update).await, Outcome::Gone);
        assert!(!world.folder().exists());
    }
}
