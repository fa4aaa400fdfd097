//! A `CreationPolicy`: the signals that a new resource must send before it counts as created.

use std::time::Duration;

use belay_template::Value;

const LONGEST: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signals {
    pub count: usize,
    /// How many signals must report success.
    pub needed: usize,
    pub timeout: Duration,
}

impl Signals {
    /// `None` if the policy waits for nothing.
    pub fn of(policy: &Value) -> Result<Option<Signals>, String> {
        let text = |section: &str, key: &str| policy.get(section)?.get(key)?.expose_text();
        let number = |section: &str, key: &str, default: usize| match text(section, key) {
            Some(text) => text.parse().map_err(|_| format!("`{key}` must be a whole number")),
            None => Ok(default),
        };
        if policy.get("StartFleet").is_some() {
            return Err("belay does not support `StartFleet`".into());
        }
        if policy.get("ResourceSignal").is_none() {
            return Ok(None);
        }
        let count = number("ResourceSignal", "Count", 1)?;
        let percent = number("AutoScalingCreationPolicy", "MinSuccessfulInstancesPercent", 100)?.min(100);
        let timeout = text("ResourceSignal", "Timeout").unwrap_or("PT5M".into());
        let timeout = timeout.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
        let timeout = timeout.filter(|timeout| *timeout <= LONGEST);
        let timeout = timeout.ok_or("`Timeout` must be a duration such as `PT15M`, of at most 12 hours")?;
        let needed = count.saturating_mul(percent).saturating_add(50) / 100;
        Ok((count > 0).then_some(Signals { count, needed, timeout }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_has_defaults_and_refuses_what_it_cannot_read() {
        let of = |policy: serde_json::Value| Signals::of(&policy.into());
        let timeout = Duration::from_secs(300);
        assert_eq!(of(json!({"ResourceSignal": {}})), Ok(Some(Signals { count: 1, needed: 1, timeout })));
        let half = json!({
            "ResourceSignal": {"Count": "5"},
            "AutoScalingCreationPolicy": {"MinSuccessfulInstancesPercent": 50},
        });
        assert_eq!(of(half), Ok(Some(Signals { count: 5, needed: 3, timeout })));
        assert_eq!(of(json!({"ResourceSignal": {"Count": 0}})), Ok(None));
        assert!(of(json!({"ResourceSignal": {"Timeout": "PT13H"}})).is_err());
    }
}
