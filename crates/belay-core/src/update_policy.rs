//! An `UpdatePolicy`: the parts that belay honours by itself, and those that take CloudFormation.
//!
//! `AutoScalingScheduledAction` needs no code, since an update sends only the properties that changed.

use belay_template::Value;

pub const REPLACING: &str = "AutoScalingReplacingUpdate";
const SCHEDULED: &str = "AutoScalingScheduledAction";
const ROLLING: [&str; 2] = ["AutoScalingInstanceRefresh", "AutoScalingRollingUpdate"];
/// A change of one of these sets off a rolling or a replacing update.
const TRIGGERS: [&str; 4] =
    ["LaunchConfigurationName", "LaunchTemplate", "MixedInstancesPolicy", "VPCZoneIdentifier"];

fn is_text(value: &Value, text: &str) -> bool {
    value.expose_text().is_some_and(|own| own.eq_ignore_ascii_case(text))
}

/// It outranks the rolling policies.
pub fn will_replace(policy: &Value) -> bool {
    policy.get(REPLACING).and_then(|it| it.get("WillReplace")).is_some_and(|flag| is_text(flag, "true"))
}

/// The keys that only CloudFormation can honour.
pub fn beyond_belay(policy: &Value) -> Vec<&str> {
    let is_beyond = |(key, value): &(&String, &Value)| match key.as_str() {
        REPLACING | SCHEDULED => false,
        key if ROLLING.contains(&key) => !will_replace(policy),
        _ => !is_text(value, "false"),
    };
    policy.as_map().into_iter().flatten().filter(is_beyond).map(|(key, _)| key.as_str()).collect()
}

pub fn triggers(old: &Value, new: &Value) -> Vec<&'static str> {
    let differs =
        |name: &&str| !old.get(name).unwrap_or(&Value::Null).same_as(new.get(name).unwrap_or(&Value::Null));
    TRIGGERS.into_iter().filter(differs).collect()
}

/// Whether the update from `old` to `new` replaces a group's instances.
pub fn rolls(policy: &Value, old: &Value, new: &Value) -> bool {
    beyond_belay(policy).iter().any(|key| ROLLING.contains(key)) && !triggers(old, new).is_empty()
}
