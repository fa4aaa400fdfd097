//! What a module is given, what is shown of it, and what is refused.

use std::collections::BTreeMap;
use std::fs;

use belay_core::Value;
use belay_core::provider::Action;
use belay_host::terraform::{export_state, is_module, properties, validate};
use serde_json::json;

use super::rig::{NODES, PROVIDERS, Rig, binary, file, files_under, shown, with_environment};
use crate::world::{refusal, with};

#[tokio::test]
async fn variables_keep_their_types_wherever_they_come_from() {
    with_environment!(
        variables_keep_their_types_wherever_they_come_from,
        "TF_VAR_shell" = "[1]",
        "BELAY_KEY" = "k"
    );
    let mut rig = Rig::new(
        r#"variable "map" {}
        variable "text" {}
        variable "list" { type = list(number) }
        variable "shell" { type = list(number) }
        variable "file" {}
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "test -z \"$BELAY_KEY\"" }
        }
        output "all" { value = [var.map, var.text, var.list, var.shell, var.file] }"#,
    );
    rig.write("terraform.tfvars", "file = true\ntext = \"overridden\"\n");
    let preview = rig.apply(json!({"map": {"a": [1.5]}, "text": "[${x}]", "list": "[2, 3]"})).await;
    let expected = json!({"all": [{"a": [1.5]}, "[${x}]", [2, 3], [1], true]});
    assert_eq!((preview.attributes.masked(), rig.outputs()), (expected.clone(), expected));
    assert_eq!(
        rig.preview(json!({"list": "2,3"})).await.unwrap_err().message,
        "the variable `list` is not a valid list"
    );
}

#[tokio::test]
async fn sensitive_values_are_never_shown_or_left_on_disk() {
    let mut rig = Rig::new(
        r#"variable "given" { sensitive = true }
        variable "filed" { sensitive = true }
        variable "command" { default = "true" }
        resource "terraform_data" "a" { input = "${var.given} ${var.filed}" }
        resource "terraform_data" "b" {
          triggers_replace = var.command
          provisioner "local-exec" { command = "echo ${nonsensitive("${var.given} ${var.filed}")}; ${var.command}" }
        }
        output "password" {
          value     = upper(var.given)
          sensitive = true
        }"#,
    );
    rig.write("a.auto.tfvars", "filed = \"hunter-filed\"\n");
    let created = rig.deploy(json!({"given": "hunter-one"})).await;
    assert_eq!(
        rig.resource.subject.observed.as_ref().unwrap().attributes.expose(),
        json!({"password": "HUNTER-ONE"})
    );
    let changed = json!({"given": "hunter-two", "command": "false"});
    let updated = rig.preview(changed.clone()).await.unwrap();
    let fault = rig.fail(changed).await;
    rig.write("a.auto.tfvars", "filed = \"hunter-filed\" oops\n");
    let invalid = rig.preview(json!({"given": "hunter-two"})).await.unwrap_err();
    let all = (
        created,
        updated,
        fault,
        invalid,
        &rig.notes,
        &rig.resource.subject.observed,
        files_under(&rig.world.run_dir()),
    );
    let seen = format!("{all:?}").to_lowercase();
    assert!(!seen.contains("hunter"), "{seen}");

    let given = |name: &str| properties(&rig.source(), &BTreeMap::from([(name.to_owned(), "x".to_owned())]));
    assert!(given("given").unwrap().has_secret() && !given("command").unwrap().has_secret());
    assert_eq!(given("comand").unwrap_err().detail.unwrap(), "did you mean `command`?");
}

#[tokio::test]
async fn paths_and_written_files_last_from_call_to_call_and_previews_leave_nothing() {
    let mut rig = Rig::new(
        r#"resource "terraform_data" "a" {
          triggers_replace = [path.cwd, abspath(path.module), basename(path.cwd)]
          provisioner "local-exec" { command = "./make.sh" }
          provisioner "local-exec" {
            when    = destroy
            command = "cat made out/seeded >'WORLD/read'"
          }
        }
        output "folder" { value = basename(path.cwd) }"#,
    );
    rig.write("make.sh", "#!/bin/sh\necho made >made; echo changed >out/seeded\n");
    fs::set_permissions(rig.source().join("make.sh"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    rig.write("out/seeded", "seed");
    rig.preview(json!({})).await.unwrap();
    assert_eq!(files_under(&rig.world.run_dir()).len(), 0);
    rig.deploy(json!({})).await;
    assert_eq!(rig.outputs(), json!({"folder": "app"}));

    let at_rest = files_under(&rig.world.run_dir());
    rig.write("../other/main.tf", "");
    rig.write("more.tf", "module \"other\" { source = \"../other\" }");
    let (one, two) = tokio::join!(rig.preview(json!({})), rig.preview(json!({})));
    assert!(!one.unwrap().has_work && !two.unwrap().has_work);
    assert_eq!(files_under(&rig.world.run_dir()), at_rest);
    rig.destroy().await;
    assert_eq!(rig.world.read("read"), "made\nchanged\n");
}

#[tokio::test]
async fn what_is_applied_is_the_plan_that_was_shown() {
    let mut rig = Rig::new("output \"planned\" { value = plantimestamp() }");
    rig.write("a.tf", &file("a", ""));
    let (create, preview) = rig.plan(json!({})).await;
    assert_eq!(shown(&preview), ["a create reversible"]);
    fs::remove_dir_all(rig.source()).unwrap();
    // A second plan would have another time.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    rig.perform(create).await;
    assert_eq!(rig.world.names(), ["a"]);
    assert_eq!(rig.outputs(), preview.attributes.masked());
}

#[tokio::test]
async fn with_unknown_variables_a_replacement_needs_leave() {
    let mut rig = Rig::new(&["variable \"v\" {}\n", &file("a", "triggers_replace = var.v")].concat());
    rig.deploy(json!({"v": 1})).await;
    let before = rig.resources();
    let (_, preview) = rig.plan(with(json!({}), "v", Value::Unknown)).await;
    assert_eq!((preview.attributes, preview.notes.len()), (Value::Unknown, 1));
    let update = rig.towards(json!({"v": 2})).await;
    assert!(refusal(rig.perform(update.clone()).await).message.starts_with("terraform_data.a: "));
    assert_eq!(rig.resources(), before);
    rig.resource.approval.may_lose_data = true;
    rig.resource.must(update).await;
    assert_ne!(rig.resources(), before);
}

#[tokio::test]
async fn existing_state_is_refused_or_taken_over_and_can_be_given_back() {
    let backend = "terraform {\n backend \"local\" { path = \"../kept.json\" }\n}\n";
    let mut rig = Rig::new(&[backend, NODES].concat());
    rig.run_by_hand(&["init"]);
    rig.run_by_hand(&["apply", "-auto-approve", "-var=nodes=2"]);
    let before = rig.resources();
    let hint = rig.preview(json!({"nodes": 2})).await.unwrap_err().detail.unwrap();
    assert!(hint.contains(&format!("`belay terraform adopt app {}`", rig.source().display())), "{hint}");

    rig.take_over = true;
    assert_eq!(
        shown(&rig.apply(json!({"nodes": 2})).await),
        ["node[0] adopt reversible", "node[1] adopt reversible"]
    );
    rig.roll_back().await;
    assert_eq!(rig.resources(), before);
    rig.resource.subject.observed = None;
    rig.deploy(json!({"nodes": 2})).await;
    assert_eq!(shown(&rig.deploy(json!({"nodes": 3})).await), ["node[2] create reversible"]);

    rig.write("../kept.json", &export_state(rig.resource.subject.observed.as_ref().unwrap()).unwrap());
    rig.run_by_hand(&["destroy", "-auto-approve", "-var=nodes=3"]);
    assert_eq!(rig.world.names(), [""; 0]);
}

#[tokio::test]
async fn state_in_a_remote_backend_is_noticed_and_only_read() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let rig =
        Rig::new(&format!("terraform {{\n backend \"http\" {{ address = \"http://{address}\" }}\n}}\n"));
    let state = json!({"version": 4, "terraform_version": "1.5.0", "serial": 1, "lineage": "l", "resources": [{
        "mode": "managed", "type": "terraform_data", "name": "a",
        "provider": "provider[\"terraform.io/builtin/terraform\"]", "instances": [{"attributes": {"id": "1"}}],
    }]})
    .to_string();
    let serve = async {
        loop {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, [0; 4096]);
            let length = stream.read(&mut request).await.unwrap();
            assert!(request[..length].starts_with(b"GET "));
            let reply = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{state}",
                state.len()
            );
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    };
    let fault = tokio::select! { () = serve => unreachable!(), preview = rig.preview(json!({})) => preview.unwrap_err() };
    assert!(fault.message.starts_with("the module already has state in its `http` backend"), "{fault:?}");
}

#[tokio::test]
async fn a_bad_module_gets_terraforms_own_diagnostic() {
    with_environment!(a_bad_module_gets_terraforms_own_diagnostic);
    let absent = "terraform {\n required_providers {\n x = { source = \"example.com/no/x\" }\n }\n}\n";
    for (module, expected) in [
        ("resource \"terraform_data\" \"a\" {", "main.tf line 1: Unclosed configuration block"),
        ("\noutput \"a\" { value = var.nope }", "main.tf line 2: Reference to undeclared input variable"),
        (absent, "Failed to query available provider packages"),
    ] {
        let rig = Rig::new(module);
        assert!(is_module(&rig.source()) && !is_module(&rig.world.folder()));
        let validated = validate(&rig.world.run_dir(), &rig.source()).await.unwrap_err();
        for fault in [rig.preview(json!({})).await.unwrap_err(), validated] {
            assert!(fault.message.contains(expected), "{fault:?}");
        }
        assert_eq!(files_under(&rig.world.run_dir()).len(), 0);
    }
}

#[tokio::test]
async fn a_missing_binary_is_named() {
    with_environment!(a_missing_binary_is_named, "BELAY_TERRAFORM" = "no-such-tofu");
    let mut rig = Rig::new("");
    assert!(rig.preview(json!({})).await.unwrap_err().message.contains("`no-such-tofu`"));
    rig.towards(json!({})).await;
    assert!(refusal(rig.perform(Action::Create).await).message.contains("`no-such-tofu`"));
}

#[tokio::test]
async fn a_snapshot_depends_only_on_the_modules_own_files_and_is_bounded() {
    let rig = Rig::new("");
    let provider = belay_host::providers(rig.source().join("state.db.run"));
    let provider = belay_core::provider::Catalog::provider(&provider, belay_host::terraform::TYPE).unwrap();
    let inputs = Value::from(json!({"Source": rig.source()}));
    let first = provider.capture(&inputs).await.unwrap();
    for name in [
        "main.tf",
        ".git/HEAD",
        ".terraform/x",
        "terraform.tfstate",
        "state.db.run/x",
        "state.db.key",
        "state.db-wal",
    ] {
        rig.write(name, "");
    }
    rig.write("state.db", "SQLite format 3\0");
    std::os::unix::fs::symlink(".", rig.source().join("loop")).unwrap();
    assert_eq!(provider.capture(&inputs).await.unwrap(), first);
    fs::File::create(rig.source().join("image")).unwrap().set_len(33 << 20).unwrap();
    assert!(provider.capture(&inputs).await.unwrap_err().message.contains("`image` takes it past 32 MiB"));
}

#[tokio::test]
async fn a_provider_keeps_its_first_version_until_the_module_asks_for_another() {
    with_environment!(a_provider_keeps_its_first_version_until_the_module_asks_for_another);
    let module = |constraint: &str| {
        let providers = PROVIDERS.replace("random\" }", &format!("random\", version = \"{constraint}\" }}"));
        let providers: Vec<_> = providers.lines().filter(|line| !line.contains("local")).collect();
        providers.join("\n")
            + "\noutput \"lock\" { value = regex(\"version += .(.*).\", file(\".terraform.lock.hcl\")) }"
    };
    let mut rig = Rig::new(&module(">= 1"));
    let address = "registry.terraform.io/hashicorp/random";
    let installed = fs::read_dir(binary().parent().unwrap().with_file_name("plugins").join(address));
    let platforms = installed.unwrap().next().unwrap().unwrap().path();
    let mirror = rig.beside("mirror");
    let release = |version: &str| {
        for platform in fs::read_dir(&platforms).unwrap().map(Result::unwrap) {
            let folder = mirror.join(address).join(version).join(platform.file_name());
            fs::create_dir_all(&folder).unwrap();
            let program = fs::read_dir(platform.path()).unwrap().next().unwrap().unwrap().path();
            fs::copy(program, folder.join(format!("terraform-provider-random_v{version}"))).unwrap();
        }
    };
    let config = format!("provider_installation {{\n filesystem_mirror {{\n path = {mirror:?}\n }}\n}}\n");
    fs::write(std::env::var("TF_CLI_CONFIG_FILE").unwrap(), config).unwrap();
    release("1.0.0");
    let (create, _) = rig.plan(json!({})).await;
    release("2.0.0");
    assert_eq!(rig.perform(create).await.fault(), None);
    rig.commit().await;
    assert!(!rig.preview(json!({})).await.unwrap().has_work);
    rig.write("main.tf", &module(">= 2"));
    rig.apply(json!({})).await;
    assert_eq!(rig.outputs(), json!({"lock": ["2.0.0"]}));
    rig.roll_back().await;
    assert_eq!(rig.outputs(), json!({"lock": ["1.0.0"]}));
}
