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
        ("{Assertions: [{Assert: !Contains [!RefAll 'AWS::EC2::VPC::Id', a]}]}", "support `Fn::RefAll`"),
        ("{Assertions: [{Assert: !Equals [!ValueOf [Word, a], a]}]}", "support `Fn::ValueOf`"),
        ("{Assertions: [{Assert: !Contains [!ValueOfAll [a, b], a]}]}", "support `Fn::ValueOfAll`"),
    ] {
        assert_refused(&bind(&ruled(rule), &[]), words);
    }
}
