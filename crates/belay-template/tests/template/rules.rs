use belay_template::{Kind, Question};

use crate::support::*;

fn ruled(rule: &str) -> String {
    holding(&format!("a\nRules: {{R: {rule}}}"))
}

#[test]
fn each_test_can_hold_and_can_fail() {
    for (holds, fails) in [
        ("!Contains [!Ref Words, b]", "!Contains [[a], !Ref Word]"),
        ("!EachMemberEquals [[two, two], !Ref Word]", "!EachMemberEquals [!Ref Words, a]"),
        ("!EachMemberIn [[a, c], !Ref Words]", "!EachMemberIn [!Ref Words, [a, c]]"),
        ("!Or [!Equals [a, b], !Not [!Equals [a, b]]]", "!And [!Equals [a, a], !Equals [a, b]]"),
        ("!If [Always, !Contains [[a], a], false]", "!If [!Equals [a, b], true, !Contains [[a], b]]"),
    ] {
        let asserting = |test| bind(&ruled(&format!("{{Assertions: [{{Assert: {test}}}]}}")), &[]);
        clean(asserting(holds));
        assert_eq!(only(&asserting(fails)).kind, Kind::RuleFailed { rule: "R".into(), description: None });
    }
}

#[test]
fn a_rule_applies_only_if_its_condition_holds() {
    let text = ruled("{RuleCondition: !Equals [!Ref Word, one], Assertions: [{Assert: false}]}");
    clean(bind(&text, &[]));
    assert_refused(&bind(&text, &[("Word", "one")]), "rule `R`");
}

#[test]
fn the_cdk_s_rule_passes_until_the_version_is_known_to_be_old() {
    let text = "Parameters: {BootstrapVersion: {Type: 'AWS::SSM::Parameter::Value<String>', Default: /v}}
Resources: {A: {Type: T}}
Rules:
  CheckBootstrapVersion:
    Assertions:
      - Assert: {'Fn::Not': [{'Fn::Contains': [['1', '2'], {Ref: BootstrapVersion}]}]}
        AssertDescription: Bootstrap again.";
    let at = |version: &str| {
        answered(text, &[(Question::Parameter { name: "/v".into(), is_secure: false }, Ok(version.into()))])
    };
    clean(offline(text));
    clean(at("21"));
    assert_refused(&at("2"), "Bootstrap again.");
}

#[test]
fn a_faulty_rule_is_one_error() {
    for (rule, words) in [
        ("{}", "list of `Assertions`"),
        ("{Assertions: [a]}", "with an `Assert`"),
        ("{Assertions: [{Assert: !Contains [a, a]}]}", "must be a list"),
        ("{Assertions: [{Assert: !Equals [!Ref Queue, a]}]}", "refers to the resource"),
    ] {
        assert_refused(&bind(&ruled(rule), &[]), words);
    }
}

#[test]
fn a_rule_asks_the_account_about_its_resources() {
    let text = "Parameters: {Subnet: {Type: 'AWS::EC2::Subnet::Id', Default: subnet-1}}
Resources: {A: {Type: T}}
Rules:
  R:
    Assertions:
      - Assert: !Contains [!RefAll 'AWS::EC2::VPC::Id', !ValueOf [Subnet, VpcId]]
        AssertDescription: Its VPC is gone.";
    let answer = |kind: &str, ids: &[&str], attribute: Option<&str>, value: &str| {
        let (parameter_type, ids) =
            (format!("AWS::EC2::{kind}::Id"), ids.iter().map(|id| id.to_string()).collect());
        (
            Question::Resources { parameter_type, ids, attribute: attribute.map(String::from) },
            Ok(belay_template::Value::List(vec![value.into()])),
        )
    };
    let among = |vpc| {
        answered(
            text,
            &[answer("VPC", &[], None, vpc), answer("Subnet", &["subnet-1"], Some("VpcId"), "vpc-1")],
        )
    };
    clean(offline(text));
    clean(among("vpc-1"));
    assert_refused(&among("vpc-2"), "Its VPC is gone.");
}

#[test]
fn a_condition_can_choose_between_conditions() {
    let text = "Conditions:
  Unset: !Equals [a, b]
  Set: !Not [!Condition Unset]
  Chosen: !If [Unset, !Equals [a, b], !Condition Set]
Resources: {A: {Type: T, Condition: Chosen}, B: {Type: T, Condition: Unset}}";
    assert_eq!(outline(&clean(bind(text, &[]))), ["A<"]);
}
