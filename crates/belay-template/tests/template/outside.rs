use belay_template::{Arguments, Kind, Question, Value};
use serde_json::json;

use crate::support::*;

fn export(name: &str) -> Question {
    Question::Export(name.into())
}

fn stored(name: &str) -> Question {
    Question::Parameter { name: name.into(), is_secure: false }
}

fn typed(type_name: &str, more: &str) -> String {
    format!(
        "Parameters: {{P: {{Type: '{type_name}', Default: /a/name, {more}}}}}
Resources: {{It: {{Type: T, Properties: {{V: !Ref P}}}}}}"
    )
}

#[test]
fn an_answer_may_raise_the_next_question_and_keeps_its_mark() {
    let text = holding("!Join ['', [x, !ImportValue {'Fn::ImportValue': !Sub '${Word}-name'}]]");
    let first = clean(bind(&text, &[]));
    assert_eq!((v(&first), first.questions), (Value::Unknown, [export("two-name")].into()));
    let answers = [(export("two-name"), Ok("b".into())), (export("b"), Ok(Value::from("y").into_secret()))];
    let last = clean(answered(&text, &answers));
    assert_eq!(v(&last), Value::from("xy").into_secret());
    assert_eq!(last.questions, [export("two-name"), export("b")].into());
}

#[test]
fn text_that_is_not_reached_asks_nothing() {
    let include = "!Transform {Name: AWS::Include, Parameters: {Location: doc}}";
    let text = holding(&format!(
        "!If [Never, [!ImportValue a, {include}], !ImportValue b]
  Off: {{Type: T, Condition: Never, Properties: {{A: !GetAZs '', B: {include}}}}}
Outputs: {{O: {{Condition: Never, Value: !ImportValue c}}}}"
    ));
    let binding = clean(bind(&text, &[]));
    assert_eq!((binding.questions, binding.is_partial), ([export("b")].into(), false));
}

#[test]
fn a_failed_answer_is_one_error_where_it_was_asked() {
    let text = holding("!Select [3, !Split [',', !ImportValue a]]");
    let binding = answered(&text, &[(export("a"), Err("no stack exports it".into()))]);
    assert_refused(&binding, "the export `a`: no stack exports it");
    assert_eq!(only(&binding).kind, Kind::Unanswered { question: export("a") });
    assert_eq!(source(&text, only(&binding).span), "!ImportValue a");
    clean(answered(&text, &[(export("a"), Ok(Value::Unknown))]));
}

#[test]
fn an_import_s_name_is_known_early_and_is_no_secret() {
    for (text, words) in [
        (holding("!ImportValue {Ref: Queue}"), "cannot depend on a resource"),
        (holding("!ImportValue {Ref: Secret}"), "cannot be secret"),
        (holding("!ImportValue ''"), "is empty"),
        ("Conditions: {C: !Equals [a, !ImportValue a]}\nResources: {A: {Type: T}}".into(), "in `Conditions`"),
    ] {
        let binding = bind(&text, &[]);
        assert_refused(&binding, words);
        assert_eq!(binding.questions, [].into());
    }
}

#[test]
fn the_stack_s_own_region_is_asked_for_by_no_name() {
    let text = holding("[!Select [1, !GetAZs ''], !GetAZs {Ref: 'AWS::Region'}, !GetAZs us-east-1]");
    let own = Question::Zones(String::new());
    let binding = clean(answered(&text, &[(own.clone(), Ok(json!(["a", "b"]).into()))]));
    assert_eq!(v(&binding).expose(), json!(["b", ["a", "b"], null]));
    assert_eq!(binding.questions, [own, Question::Zones("us-east-1".into())].into());
}

#[test]
fn an_ssm_type_keeps_the_name_and_gives_the_content() {
    for (type_name, expected) in [
        ("Name", json!("/a/name")),
        ("Value<String>", json!("x, y")),
        ("Value<AWS::EC2::Image::Id>", json!("x, y")),
        ("Value<List<String>>", json!(["x", "y"])),
        ("Value<CommaDelimitedList>", json!(["x", "y"])),
        ("Value<List<AWS::EC2::Subnet::Id>>", json!(["x", "y"])),
    ] {
        let text = typed(&format!("AWS::SSM::Parameter::{type_name}"), "AllowedPattern: '/a/.*'");
        assert_eq!(clean(bind(&text, &[])).questions, [stored("/a/name")].into());
        let binding = clean(answered(&text, &[(stored("/a/name"), Ok("x, y".into()))]));
        assert_eq!(v(&binding).expose(), expected, "{type_name}");
        assert_eq!(
            (&binding.parameters["P"], &binding.resolved_parameters["P"]),
            (&"/a/name".into(), &"x, y".into())
        );
    }
}

#[test]
fn an_ssm_parameter_that_cannot_be_read_is_named_unless_it_is_secret() {
    for (more, words) in
        [("", "/a/name is not there"), ("NoEcho: true", "its SSM parameter: **** is not there")]
    {
        let text = typed("AWS::SSM::Parameter::Value<String>", more);
        let binding = answered(&text, &[(stored("/a/name"), Err("/a/name is not there".into()))]);
        assert_refused(&binding, words);
        assert_eq!(only(&binding).kind, Kind::UnresolvedParameter { parameter: "P".into() });
    }
    let text = typed("AWS::SSM::Parameter::Value<List<String>>", "NoEcho: true");
    assert_eq!(
        v(&answered(&text, &[(stored("/a/name"), Ok("a,b".into()))])).masked(),
        json!(["****", "****"])
    );
}

#[test]
fn a_caller_may_say_that_a_parameter_is_unknown_or_secret() {
    let template = parse(&typed("String", "MaxLength: 7"));
    let unknown = Arguments { unknown: ["P".into()].into(), ..arguments(&[]) };
    assert_eq!(v(&clean(template.bind(&unknown))), Value::Unknown);
    let secret =
        |text| template.bind(&Arguments { secret: ["P".into()].into(), ..arguments(&[("P", text)]) });
    assert_eq!(v(&secret("hunter2")), Value::from("hunter2").into_secret());
    let refused = secret("hunter22");
    assert!(only(&refused).is_error() && !format!("{refused:?}").contains("hunter"));
    let stray = template.bind(&Arguments { unknown: ["Q".into()].into(), ..arguments(&[]) });
    assert_eq!(only(&stray).kind, Kind::UnknownParameter { parameter: "Q".into() });
}

#[test]
fn a_dynamic_reference_stays_text_and_is_checked_once_it_is_whole() {
    assert_eq!(value_of("!Join ['', ['{{resolve:ssm:', !Ref Word, '}}']]"), "{{resolve:ssm:two}}".into());
    assert_eq!(value_of("!Sub '{{resolve:ssm:${Queue}}}'"), "{{resolve:ssm:<Queue:Ref>}}".into());
    for expression in
        ["['{{resolve:ssm:x']", "!Sub '{{resolve:${Word}:x}}'", "!If [Always, '{{resolve:x}}', a]"]
    {
        let text = holding(expression);
        let binding = bind(&text, &[]);
        assert_eq!(only(&binding).kind, Kind::MalformedDynamicReference);
        assert_eq!(line(&text, only(&binding).span), text.lines().count());
    }
    assert!(only(&bind(&holding("!Base64 '{{resolve:ssm:x}}'"), &[])).message.contains("not resolved"));
}
