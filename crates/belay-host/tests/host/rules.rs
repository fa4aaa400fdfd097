//! What the planner is told.

use std::path::Path;

use belay_conformance::TestResource;
use belay_core::Value;
use belay_core::provider::Action;
use serde_json::json;

use crate::world::{COMMAND, FILE, World, secret, with};

#[test]
fn paths_become_absolute_and_modes_octal_text() {
    let world = World::new();
    let normalize =
        |type_name, inputs: Value| world.provider(type_name).normalize(inputs, Path::new("/srv/app"));
    for mode in [json!(644), json!("0644"), json!("0o644")] {
        let inputs = normalize(FILE, with(json!({"Mode": mode}), "Path", secret("./x/../..//y/")));
        assert_eq!(inputs, with(json!({"Mode": "0644"}), "Path", secret("/srv/y")));
    }
    assert_eq!(normalize(COMMAND, json!({}).into()).expose(), json!({"WorkingDirectory": "/srv/app"}));
    let remote = normalize(COMMAND, json!({"Ssh": {"IdentityFile": "key", "KnownHostsFile": "~/k"}}).into());
    assert_eq!(remote.expose(), json!({"Ssh": {"IdentityFile": "/srv/app/key", "KnownHostsFile": "~/k"}}));
}

#[test]
fn bad_properties_are_named_and_unknown_ones_wait() {
    let world = World::new();
    let secret_host = with(json!({}), "Ssh", with(json!({}), "Host", secret("h")));
    for (type_name, inputs, path) in [
        (FILE, json!({"Path": ""}).into(), "Path"),
        (FILE, json!({"Mode": "0688"}).into(), "Mode"),
        (FILE, json!({"Mode": "+644"}).into(), "Mode"),
        (COMMAND, json!({"Environment": {"A-B": "1"}}).into(), "Environment.A-B"),
        (COMMAND, json!({"Environment": {"BELAY_OUTPUT": "1"}}).into(), "Environment.BELAY_OUTPUT"),
        (COMMAND, json!({"Environment": {"A": "\0"}}).into(), "Environment.A"),
        (COMMAND, json!({"TimeoutSeconds": 0}).into(), "TimeoutSeconds"),
        (COMMAND, json!({"Retries": -1}).into(), "Retries"),
        (COMMAND, json!({"Ssh": {"Host": "-v"}}).into(), "Ssh.Host"),
        (COMMAND, json!({"Ssh": {"User": "a b"}}).into(), "Ssh.User"),
        (COMMAND, json!({"Ssh": {"Port": 70000}}).into(), "Ssh.Port"),
        (COMMAND, secret_host, "Ssh.Host"),
    ] {
        let provider = world.provider(type_name);
        let paths: Vec<_> = provider.check(&inputs).iter().map(|problem| problem.path.join(".")).collect();
        assert_eq!(paths, [path]);
        let unknown = with(json!({}), path.split('.').next().unwrap(), Value::Unknown);
        assert_eq!(provider.check(&provider.normalize(unknown, Path::new("/"))), []);
    }
}

#[test]
fn schemas_convert_scalars_and_refuse_unknown_properties() {
    let provider = World::new().provider(COMMAND);
    let mut properties = json!({"Create": true, "Retries": "2", "Environment": {"N": 1, "J": "{\"a\": 1}"}});
    assert_eq!(provider.schema().conform(&mut properties), []);
    assert_eq!(
        properties,
        json!({"Create": "true", "Retries": 2, "Environment": {"N": "1", "J": "{\"a\": 1}"}})
    );
    assert_eq!(provider.schema().conform(&mut json!({"Create": "", "Destroy": ""})).len(), 1);
}

#[tokio::test]
async fn a_value_is_its_own_outputs_with_its_marks() {
    let value = with(json!({"list": [1, "a"]}), "password", secret("s"));
    let provider = World::new().provider("Belay::Data::Value");
    let mut resource = TestResource::new(provider, with(json!({}), "Value", value.clone()));
    resource.must(Action::Create).await;
    assert_eq!(resource.provider.attributes(), ["Value"]);
    for attribute in [None, Some("Value")] {
        assert_eq!(resource.provider.foresee(&resource.subject.inputs, None, attribute), value);
        assert_eq!(resource.subject.observed.as_ref().unwrap().output(attribute), Some(&value));
    }
}

#[test]
fn a_command_is_replaced_when_it_moves_and_is_irreversible_without_delete() {
    let provider = World::new().provider(COMMAND);
    let old = Value::from(json!({"Ssh": {"Host": "a"}}));
    for (new, replaces) in [
        (json!({"Ssh": {"Host": "a", "IdentityFile": "/k"}}).into(), false),
        (json!({"Ssh": {"Host": "b"}}).into(), true),
        (json!({"Ssh": {"Host": "a", "Port": 2222}}).into(), true),
        (with(json!({}), "Ssh", with(json!({"Host": "a"}), "User", Value::Unknown)), true),
        (json!({}).into(), true),
    ] {
        assert_eq!(provider.replacing(&old, &new) == ["Ssh"], replaces, "{new}");
        assert_eq!(provider.site(&old) != provider.site(&new), replaces, "{new}");
    }
    assert!(provider.irreversible(&old).is_some());
    assert_eq!(provider.irreversible(&with(old, "Delete", "true")), None);
}
