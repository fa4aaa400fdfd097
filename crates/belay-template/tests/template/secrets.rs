use belay_template::Value;
use serde_json::json;

use crate::support::*;

#[test]
fn the_mark_travels_through_every_function() {
    for (expression, masked) in [
        ("!Join ['', [a, !Ref Secret]]", json!("****")),
        ("!Join [!Ref Secret, [a, !Ref Queue]]", json!("****")),
        ("!Sub '${Queue}${Secret}'", json!("****")),
        ("!Split [t, !Ref Secret]", json!(["****", "****"])),
        ("!Base64 {Ref: Secret}", json!("****")),
        ("!Select [!Ref SecretOne, [a, b]]", json!("****")),
        ("!Select [!Ref SecretOne, [a, !Ref Queue]]", json!("****")),
        ("!Select [0, [a, !Ref Secret]]", json!("a")),
        ("!FindInMap [Sizes, !Ref Secret, Count]", json!("****")),
        ("!Cidr [10.0.0.0/8, !Ref SecretOne, 8]", json!(["****"])),
        ("!If [Always, [a, !Ref Secret], b]", json!(["a", "****"])),
    ] {
        assert_eq!(value_of(expression).masked(), masked, "{expression}");
    }
    assert_eq!(value_of("!Sub '${Queue}${Secret}'").expose(), "<Queue:Ref>hunter2");
}

#[test]
fn no_error_quotes_a_secret() {
    let declared = |keys: &str| {
        format!("Parameters: {{Secret: {{NoEcho: true, {keys}}}}}\nResources: {{A: {{Type: T}}}}")
    };
    let export = "{Value: a, Export: {Name: !Ref Secret}}";
    for text in [
        holding("!Select [!Ref Secret, [a]]"),
        holding("!Cidr [!Ref Secret, 1, 1]"),
        holding("!FindInMap [Sizes, !Ref Secret, Nope]"),
        holding("!FindInMap [!Ref Secret, a, b]"),
        holding("!GetAtt [Queue, !Ref Secret]"),
        declared("Type: String, Default: hunter5").replace("Type: T", "Type: T, DeletionPolicy: !Ref Secret")
            + "\nTransform: AWS::LanguageExtensions",
        holding(&format!("a\nOutputs: {{A: {export}, B: {export}}}")),
        declared("Type: Number"),
        declared("Type: String, AllowedValues: [hunter3]"),
        declared("Type: CommaDelimitedList, AllowedPattern: a"),
        declared("Type: String, Default: a,hunter4"),
    ] {
        let binding = bind(&text, &[("Secret", "hunter2")]);
        assert!(only(&binding).is_error());
        assert!(!format!("{binding:?}").contains("hunter"), "{binding:?}");
    }
}

#[test]
fn a_resource_s_secret_stays_out_of_evaluation_errors() {
    let binding = clean(bind(&holding("!Cidr [!Ref Queue, 9, 8]"), &[]));
    let error = properties(&binding).evaluate(&|_| Ok(Value::from("10.9.8.0/24").into_secret())).unwrap_err();
    assert_eq!(error.to_string(), "`Fn::Cidr`: **** has no room for 9 blocks of 8 host bits");
}

#[test]
fn secrets_in_the_text_are_located_even_in_a_faulty_declaration() {
    let text = "Metadata: {a: &shared one}
Parameters:
  A: {Type: String, NoEcho: 'true', Default: *shared, AllowedValues: [two], Description: open}
  B: {Type: String, NoEcho: yes, Default: three, Default: four, Defualt: five}
  C: {Type: String, NoEcho: false, Default: open}";
    let spans = parse(text).secret_spans();
    let found: Vec<_> = spans.into_iter().map(|span| source(text, Some(span))).collect();
    assert_eq!(found, ["&shared one", "two", "three", "four", "five"]);
    assert!(parse(text).text_holds_secret());
    assert!(!parse("Parameters: {A: {Type: String, NoEcho: true, Default: ''}}").text_holds_secret());
}
