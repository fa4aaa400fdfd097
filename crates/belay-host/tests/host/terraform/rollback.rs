//! What a failure leaves.

use std::fs;

use belay_core::model::Status;
use belay_core::provider::{Note, Outcome};
use serde_json::json;

use super::rig::{FAILURE, NODES, PROVIDERS, Rig, file, files_under, shown, with_environment};
use crate::world::until;

#[tokio::test]
async fn five_nodes_with_one_failing_leave_no_node() {
    let mut rig = Rig::new(
        &NODES.replace("count = var.nodes", "count = var.nodes\nlifecycle { prevent_destroy = true }"),
    );
    let fault = rig.fail(json!({"nodes": "5", "broken": "2"})).await;
    assert_eq!(
        fault.message,
        "terraform_data.node[2]: local-exec provisioner error: exit status 7: cannot join"
    );
    assert_eq!(rig.world.names().len(), 5);
    let with_status = |wanted| {
        rig.notes.iter().filter(move |note| matches!(note, Note::Part { status, .. } if *status == wanted))
    };
    assert_eq!(
        [Status::CreateComplete, Status::CreateFailed].map(|status| with_status(status).count()),
        [4, 1]
    );
    rig.roll_back().await;
    assert_eq!(rig.world.names(), [""; 0]);
    assert_eq!(files_under(&rig.world.run_dir()).len(), 0);
}

#[tokio::test]
async fn a_destroy_that_fails_lists_what_remains_and_can_be_tried_again() {
    let mut rig = Rig::new(NODES);
    rig.fail(json!({"nodes": 5, "broken": 2})).await;
    fs::write(rig.beside("stuck-2"), "").unwrap();
    let delete = rig.undoing();
    let Outcome::Partial(_, fault) = rig.perform(delete).await else { panic!() };
    assert!(fault.message.starts_with("terraform_data.node[2]: "), "{fault}");
    assert_eq!((rig.addresses(), rig.world.names()), (vec!["terraform_data.node[2]"], vec!["node-2".into()]));
    fs::remove_file(rig.beside("stuck-2")).unwrap();
    rig.destroy().await;
    assert_eq!(rig.world.names(), [""; 0]);
}

#[tokio::test]
async fn a_failed_growth_leaves_the_originals_and_what_refers_to_them_untouched() {
    let mut rig = Rig::new(&[NODES, &file("balancer", "input = terraform_data.node[*].id")].concat());
    rig.deploy(json!({"nodes": 2})).await;
    let before = rig.resources();
    rig.deeds();
    rig.fail(json!({"nodes": 5, "broken": 3})).await;
    rig.roll_back().await;
    assert_eq!(rig.resources(), before);
    assert_eq!(rig.deeds(), ["create 2", "create 3", "create 4", "destroy 2", "destroy 3", "destroy 4"]);
    assert_eq!(rig.outputs(), json!({"count": 2}));
    assert!(!rig.preview(json!({"nodes": 2})).await.unwrap().has_work);
}

#[tokio::test]
async fn what_came_to_refer_to_an_addition_is_restored_and_not_destroyed_with_it() {
    let mut rig = Rig::new(&file("server", "input = 1"));
    rig.deploy(json!({})).await;
    let before = rig.resources();
    let server = file("server", "input = terraform_data.disk.id");
    rig.write(
        "main.tf",
        &[server, file("disk", ""), file("alarm", "input = terraform_data.server.id")].concat(),
    );
    rig.apply(json!({})).await;
    rig.roll_back().await;
    assert_eq!(rig.resources(), before);
    rig.write("main.tf", &file("server", "input = 1"));
    assert!(!rig.preview(json!({})).await.unwrap().has_work);
}

#[tokio::test]
async fn deletes_wait_for_the_commit() {
    let mut rig = Rig::new(&[NODES, &file("balancer", "input = terraform_data.node[*].id")].concat());
    rig.deploy(json!({"nodes": 3})).await;
    let before = rig.resources();
    let preview = rig.apply(json!({"nodes": 1})).await;
    assert_eq!(
        shown(&preview),
        ["balancer update reversible", "node[1] delete reversible", "node[2] delete reversible"]
    );
    rig.roll_back().await;
    assert_eq!(rig.resources(), before);

    rig.deploy(json!({"nodes": 1})).await;
    assert_eq!(rig.world.names(), ["balancer", "node-0"]);
    assert!(rig.resources().iter().all(|(path, id)| before[path] == *id));
    assert_eq!(rig.outputs(), json!({"count": 1}));
}

#[tokio::test]
async fn a_half_made_replacement_is_destroyed_and_the_original_made_again() {
    let nodes = NODES.replace("count = var.nodes", "count = var.nodes\ntriggers_replace = var.broken");
    let mut rig = Rig::new(
        &[
            &nodes,
            file("extra", "count = var.broken < 0 ? 1 : 0\ninput = terraform_data.node[0].id").as_str(),
        ]
        .concat(),
    );
    rig.deploy(json!({"nodes": 1})).await;
    let preview = rig.preview(json!({"nodes": 1, "broken": 0})).await.unwrap();
    assert_eq!(shown(&preview), ["extra[0] delete loses-data", "node[0] replace loses-data"]);
    assert!(
        preview.parts.iter().flat_map(|part| &part.properties).any(|property| property.forces_replacement)
    );
    rig.fail(json!({"nodes": 1, "broken": 0})).await;
    rig.deeds();
    rig.roll_back().await;
    assert_eq!(rig.deeds(), ["create 0", "destroy 0"]);
    assert_eq!(rig.world.names(), ["extra", "node-0"]);
}

#[tokio::test]
async fn an_original_that_outlived_its_failed_successor_is_put_back_in_service() {
    let module = r#"variable "v" {}
      resource "terraform_data" "a" {
        triggers_replace = var.v
        lifecycle { create_before_destroy = true }
        provisioner "local-exec" { command = "touch 'WORLD/${self.id}'; test ${var.v} = 1" }
        provisioner "local-exec" {
          when    = destroy
          command = "rm 'WORLD/${self.id}'"
        }
      }"#;
    let mut rig = Rig::new(module);
    rig.deploy(json!({"v": 1})).await;
    let before = rig.resources();
    assert_eq!(shown(&rig.preview(json!({"v": 2})).await.unwrap()), ["a replace reversible"]);
    rig.fail(json!({"v": 2})).await;
    rig.roll_back().await;
    assert_eq!((rig.resources(), rig.addresses()), (before, vec!["terraform_data.a"]));
}

#[tokio::test]
async fn kept_failures_pile_up_and_are_undone_together() {
    let mut rig = Rig::new(NODES);
    rig.deploy(json!({"nodes": 1})).await;
    let before = rig.resources();
    rig.fail(json!({"nodes": 3, "broken": 1})).await;
    rig.deeds();
    rig.write("more.tf", &file("late", ""));
    rig.apply(json!({"nodes": 2})).await;
    assert_eq!(rig.deeds(), ["create 1", "destroy 1"]);
    rig.roll_back().await;
    assert_eq!(rig.resources(), before);
}

#[tokio::test]
async fn what_was_moved_or_imported_survives_a_rollback() {
    let mut rig = Rig::new(&file("old", ""));
    rig.deploy(json!({})).await;
    fs::write(rig.world.path("theirs"), "").unwrap();
    let before = rig.resources();
    let moved = file("old", "").replace("\"old\"", "\"new\"");
    let other = file("other", "");
    let blocks = "moved {\n from = terraform_data.old\n to = terraform_data.new\n}\n";
    let import =
        [&file("theirs", ""), "import {\n to = terraform_data.theirs\n id = \"t-1\"\n}\n", FAILURE].concat();
    rig.write("main.tf", &[moved.as_str(), &other, blocks, &import].concat());
    let expected = [
        "failure create reversible",
        "new record reversible",
        "other create reversible",
        "theirs adopt reversible",
    ];
    assert_eq!(shown(&rig.preview(json!({})).await.unwrap()), expected);
    rig.fail(json!({})).await;
    rig.roll_back().await;
    assert_eq!((rig.resources(), rig.addresses()), (before, vec!["terraform_data.old"]));

    let mut first = Rig::new(&[import, file("ours", "")].concat());
    fs::write(first.world.path("theirs"), "").unwrap();
    first.fail(json!({})).await;
    first.roll_back().await;
    assert_eq!(first.world.names(), ["theirs"]);
}

#[tokio::test]
async fn real_providers_create_update_roll_back_and_destroy_without_the_source() {
    with_environment!(real_providers_create_update_roll_back_and_destroy_without_the_source);
    let child = r#"variable "text" {}
      resource "local_file" "motd" {
        filename = "WORLD/motd"
        content  = "${file("${path.module}/../shared/greeting")} ${var.text}"
      }"#;
    let root = |text: &str| format!("module \"child\" {{\n source = \"../child\"\n text = {text}\n}}\n");
    let local = PROVIDERS.lines().filter(|line| !line.contains("random")).collect::<Vec<_>>().join("\n");
    let mut rig = Rig::new(&root("\"one\""));
    rig.write("../child/main.tf", &[&local, "\n", child].concat());
    rig.write("../shared/greeting", "hello");
    let source = files_under(&rig.beside("source"));
    rig.deploy(json!({})).await;
    assert_eq!((rig.world.read("motd"), files_under(&rig.beside("source"))), ("hello one".into(), source));

    rig.write("../shared/greeting", "bye");
    rig.write(
        "main.tf",
        &[PROVIDERS, &root("random_pet.name.id"), "resource \"random_pet\" \"name\" {}"].concat(),
    );
    rig.apply(json!({})).await;
    assert!(rig.world.read("motd").starts_with("bye "));
    fs::remove_dir_all(rig.beside("source")).unwrap();
    rig.roll_back().await;
    assert_eq!(
        (rig.world.read("motd").as_str(), rig.addresses()),
        ("hello one", vec!["module.child.local_file.motd"])
    );

    // As on another machine.
    fs::remove_dir_all(rig.world.run_dir()).unwrap();
    rig.destroy().await;
    assert_eq!(rig.world.names(), [""; 0]);
}

#[tokio::test]
async fn a_delete_whose_name_is_taken_over_does_not_wait_to_take_its_successor_with_it() {
    with_environment!(a_delete_whose_name_is_taken_over_does_not_wait_to_take_its_successor_with_it);
    let module = |name: &str| {
        format!(
            "{PROVIDERS}resource \"local_file\" \"{name}\" {{\n filename = \"WORLD/f\"\n content = \"{name}\"\n}}\n"
        )
    };
    let mut rig = Rig::new(&module("a"));
    rig.deploy(json!({})).await;
    rig.write("main.tf", &module("b"));
    let preview = rig.apply(json!({})).await;
    assert_eq!(shown(&preview), ["local_file.a delete loses-data", "local_file.b create reversible"]);
    rig.roll_back().await;
    assert_eq!(rig.world.read("f"), "a");
}

#[tokio::test]
async fn a_block_can_move_and_shrink_at_once_while_another_is_let_go() {
    let mut rig = Rig::new(&[NODES, &file("spared", "")].concat());
    rig.deploy(json!({"nodes": 2})).await;
    let (before, addresses) = (rig.resources(), rig.addresses().join(" "));
    let blocks = "moved {\n from = terraform_data.node\n to = terraform_data.host\n}\n\
                  removed {\n from = terraform_data.spared\n lifecycle { destroy = false }\n}\n";
    let renamed = NODES.replace("\"node\"", "\"host\"").replace("terraform_data.node", "terraform_data.host");
    rig.write("main.tf", &(renamed + blocks));
    let expected = ["host[0] record reversible", "host[1] delete reversible", "spared retain reversible"];
    assert_eq!(shown(&rig.apply(json!({"nodes": 1})).await), expected);
    rig.roll_back().await;
    assert_eq!((rig.resources(), rig.addresses().join(" ")), (before, addresses));
    rig.deploy(json!({"nodes": 1})).await;
    assert_eq!(rig.world.names(), ["node-0", "spared"]);
    assert_eq!(rig.addresses(), ["terraform_data.host[0]"]);
}

#[tokio::test]
async fn what_is_already_gone_does_not_hold_up_a_delete() {
    with_environment!(what_is_already_gone_does_not_hold_up_a_delete);
    let files = r#"variable "n" {}
      resource "local_file" "f" {
        count    = var.n
        filename = "WORLD/${count.index}"
        content  = ""
      }"#;
    let mut rig = Rig::new(&[PROVIDERS, files].concat());
    // With a lock file of the user's own.
    rig.run_by_hand(&["init"]);
    rig.deploy(json!({"n": 2})).await;
    rig.apply(json!({"n": 1})).await;
    fs::remove_file(rig.world.path("1")).unwrap();
    rig.commit().await;
    assert_eq!(rig.addresses(), ["local_file.f[0]"]);
    fs::remove_file(rig.world.path("0")).unwrap();
    rig.destroy().await;
}

#[tokio::test]
async fn a_failed_apply_spares_what_its_other_provisioners_left_running() {
    let daemon = r#"resource "terraform_data" "daemon" {
        provisioner "local-exec" { command = "sleep 600 >/dev/null 2>&1 & echo $! >'WORLD/pid'" }
        provisioner "local-exec" {
          when    = destroy
          command = "kill $(cat 'WORLD/pid')"
        }
      }"#;
    let mut rig = Rig::new(&[FAILURE, daemon].concat());
    rig.fail(json!({})).await;
    assert!(rig.world.is_running("pid"));
    rig.roll_back().await;
    until(|| !rig.world.is_running("pid")).await;
}
