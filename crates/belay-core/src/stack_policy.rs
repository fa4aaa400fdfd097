//! Stack policies: which resources an update may modify, replace or delete.

use serde::Deserialize;
use wildmatch::WildMatchPattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateAction {
    Modify,
    Replace,
    Delete,
}

impl UpdateAction {
    pub fn name(self) -> &'static str {
        match self {
            UpdateAction::Modify => "Update:Modify",
            UpdateAction::Replace => "Update:Replace",
            UpdateAction::Delete => "Update:Delete",
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct StackPolicy {
    #[serde(rename = "Version")]
    _version: Option<String>,
    #[serde(rename = "Id")]
    _id: Option<String>,
    statement: Option<Several<Statement>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Statement {
    #[serde(rename = "Sid")]
    _sid: Option<String>,
    effect: PolicyEffect,
    principal: String,
    action: Option<Several<String>>,
    not_action: Option<Several<String>>,
    resource: Option<Several<String>>,
    not_resource: Option<Several<String>>,
    condition: Option<PolicyCondition>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum PolicyEffect {
    Allow,
    Deny,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct PolicyCondition {
    string_equals: Option<TypePatterns>,
    string_like: Option<TypePatterns>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct TypePatterns {
    resource_type: Several<String>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Several<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> Several<T> {
    fn items(&self) -> &[T] {
        match self {
            Several::Many(items) => items,
            Several::One(item) => std::slice::from_ref(item),
        }
    }
}

impl Several<String> {
    fn matches(&self, text: &str) -> bool {
        self.items().iter().any(|pattern| is_like(pattern, text))
    }
}

/// Whether `text` fits `pattern`, in which `*` stands for anything.
pub fn is_like(pattern: &str, text: &str) -> bool {
    // `?` is an ordinary character here. NUL, which no name holds, takes its place as a wildcard.
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

impl StackPolicy {
    /// `None` if the text is not a valid policy.
    pub fn parse(text: &str) -> Option<StackPolicy> {
        let policy: StackPolicy =
            serde_json::from_str(text).ok().filter(|_| text.trim_start().starts_with('{'))?;
        policy.statement.iter().flat_map(Several::items).all(Statement::is_valid).then_some(policy)
    }

    /// If the policy has statements, an update that none of them allows is denied.
    pub fn allows(&self, update: UpdateAction, logical_id: &str, type_name: &str) -> bool {
        self.denial(update, logical_id, type_name).is_none()
    }

    /// Why the update is denied, in CloudFormation's words.
    pub fn denial(&self, update: UpdateAction, logical_id: &str, type_name: &str) -> Option<String> {
        let (statements, resource) =
            (self.statement.as_ref()?.items(), format!("LogicalResourceId/{logical_id}"));
        let first = |effect| {
            statements
                .iter()
                .position(|each| each.effect == effect && each.covers(update, &resource, type_name))
        };
        let Some(index) = first(PolicyEffect::Deny) else {
            let action = update.name();
            let silence = format!(
                "Action not allowed by stack policy: no statement allows [{action}] for resource [{resource}];"
            );
            return first(PolicyEffect::Allow).is_none().then_some(silence);
        };
        let listed = |own: &Option<Several<String>>, other: &str| {
            own.as_ref().map_or(other.to_owned(), |it| it.items().join(", "))
        };
        let (action, resource) = (
            listed(&statements[index].action, update.name()),
            listed(&statements[index].resource, &resource),
        );
        Some(format!(
            "Action denied by stack policy: Statement [#{}] does not allow [{action}] for resource [{resource}];",
            index + 1
        ))
    }
}

impl Statement {
    fn is_valid(&self) -> bool {
        let is_action = |action: &String| {
            action == "*"
                || action == "Update:*"
                || [UpdateAction::Modify, UpdateAction::Replace, UpdateAction::Delete]
                    .iter()
                    .any(|known| known.name() == action)
        };
        self.principal == "*"
            && self.action.is_some() != self.not_action.is_some()
            && self.resource.is_some() != self.not_resource.is_some()
            && self.action.iter().chain(&self.not_action).flat_map(Several::items).all(is_action)
    }

    fn covers(&self, update: UpdateAction, resource: &str, type_name: &str) -> bool {
        let fits = |some: &Option<Several<String>>, none: &Option<Several<String>>, text: &str| {
            some.iter().all(|patterns| patterns.matches(text))
                && !none.iter().any(|patterns| patterns.matches(text))
        };
        let holds = |condition: &PolicyCondition| {
            condition.string_like.iter().all(|types| types.resource_type.matches(type_name))
                && (condition.string_equals.iter())
                    .all(|types| types.resource_type.items().iter().any(|name| name == type_name))
        };
        fits(&self.action, &self.not_action, update.name())
            && fits(&self.resource, &self.not_resource, resource)
            && self.condition.iter().all(holds)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denial_wins_and_silence_denies() {
        let policy = json!({"Statement": [
            {"Effect": "Allow", "Principal": "*", "NotAction": "Update:Delete", "Resource": "*"},
            {"Effect": "Deny", "Principal": "*", "Action": ["Update:Replace"], "Resource": "LogicalResourceId/D*a*e",
             "Condition": {"StringLike": {"ResourceType": ["AWS::RDS::*"]}}},
        ]});
        let policy = StackPolicy::parse(&policy.to_string()).unwrap();
        assert!(policy.allows(UpdateAction::Modify, "Database", "AWS::RDS::DBInstance"));
        assert!(!policy.allows(UpdateAction::Replace, "Database", "AWS::RDS::DBInstance"));
        assert!(policy.allows(UpdateAction::Replace, "Database", "AWS::SQS::Queue"));
        assert!(policy.allows(UpdateAction::Replace, "Replica", "AWS::RDS::DBInstance"));
        assert!(!policy.allows(UpdateAction::Delete, "Queue", "AWS::SQS::Queue"));
    }

    #[test]
    fn only_a_star_is_a_wildcard() {
        assert!(is_like("a*c*", "abbc") && is_like("*", "") && is_like("a?c", "a?c"));
        assert!(!is_like("a?c", "abc") && !is_like("ab*bc", "abc"));
    }

    #[test]
    fn an_empty_policy_is_valid_and_a_strange_one_is_not() {
        assert!(StackPolicy::parse("{}").unwrap().allows(UpdateAction::Delete, "Queue", "AWS::SQS::Queue"));
        let statement = |principal, action| json!({"Statement": [{"Effect": "Allow", "Principal": principal, "Action": action, "Resource": "*"}]});
        for text in
            ["nope".into(), statement("me", "Update:*").to_string(), statement("*", "Delete:*").to_string()]
        {
            assert!(StackPolicy::parse(&text).is_none(), "{text}");
        }
    }
}
