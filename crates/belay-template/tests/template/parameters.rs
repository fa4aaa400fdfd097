use belay_template::{Binding, Kind, Value, parse_parameters};

use crate::support::*;

fn declaring(keys: &str) -> String {
    format!("Parameters: {{Size: {{{keys}}}}}\nResources: {{It: {{Type: T, Properties: {{V: !Ref Size}}}}}}")
}

fn given(keys: &str, value: &str) -> Binding {
    bind(&declaring(keys), &[("Size", value)])
}

#[test]
fn each_constraint_admits_one_value_and_refuses_another() {
    for (keys, good, bad, words) in [
        ("Type: Number", "-1000.0", "NaN", "be a number"),
        ("Type: 'List<Number>'", "1, 2", "1,x", "each item"),
        ("Type: Number, MinValue: 1", "1", "0.5", "at least 1"),
        ("Type: Number, MaxValue: '9'", "9", "10", "at most 9"),
        ("Type: Number, AllowedValues: [10, 2.5]", "10.0", "1", "one of `10`, `2.5`"),
        ("Type: String, MinLength: 1", "a", "", "is empty"),
        ("Type: String, MaxLength: 2", "éé", "abc", "at most 2"),
        ("Type: String, AllowedValues: [true, false]", "true", "True", "one of"),
        ("Type: String, AllowedPattern: 'a|ab'", "ab", "ab\n", "as a whole"),
        ("Type: CommaDelimitedList, AllowedPattern: '[a-z]+'", "a, b", "a,1", "is `1`"),
        ("Type: 'List<AWS::EC2::Subnet::Id>', AllowedValues: [a, b]", "b,a", "a,c", "is `c`"),
        ("Type: String, MinLength: 2, ConstraintDescription: two letters", "ab", "a", "two letters"),
    ] {
        assert_eq!(clean(given(keys, good)).parameters["Size"], Value::from(good));
        assert_refused(&given(keys, bad), words);
    }
}

#[test]
fn patterns_are_read_as_java_reads_them() {
    for (pattern, good, bad) in [
        (r"^[\w-.]{1,256}$", "a-b.c", "é"),
        (r"[a-zA-Z0-9-_]+", "a-_", "="),
        (r"[+--]+", "+,-", "."),
        (r"[^\s:]+", "ab", "a b"),
        (r"\p{Alnum}+\<\/\>", "a1</>", "_</>"),
        (r"\Q1+1\E\D", "1+1a", "111a"),
        (r"(?!xn--)(?=.*\d)[]a-z\d-]+", "a]-1", "xn--1"),
        (r"[a-z&&[^b]]\p{L}", "aé", "bé"),
    ] {
        let keys = format!("Type: String, AllowedPattern: '{pattern}'");
        clean(given(&keys, good));
        assert_refused(&given(&keys, bad), "must match");
    }
}

#[test]
fn a_faulty_declaration_is_one_error() {
    for (keys, words) in [
        ("Default: a", "no `Type`"),
        ("Type: string", "did you mean `String`?"),
        ("Type: 'AWS::SSM::Parameter::Value<Number>'", "the SSM types are"),
        ("Type: String, Default: [a]", "must be a string"),
        ("Type: String, Default: a, AllowedPattern: '('", "regular expression"),
        ("Type: String, Default: a, MinLength: few", "must be a number"),
        ("Type: String, Default: a, AllowedValues: [b]", "must be one of"),
        ("Type: String, Default: a, NoEcho: maybe", "`true` or `false`"),
    ] {
        assert_refused(&bind(&declaring(keys), &[]), words);
    }
}

#[test]
fn a_missing_value_is_an_error_unless_it_may_stay_unknown() {
    let text = declaring("Type: String");
    assert_eq!(only(&bind(&text, &[])).kind, Kind::MissingParameter { parameter: "Size".into() });
    assert_eq!(clean(offline(&text)).parameters["Size"], Value::Unknown);
    let defaulted = clean(offline(&declaring("Type: Number, Default: 1.50, NoEcho: true")));
    assert_eq!(defaulted.parameters["Size"], Value::from("1.50").into_secret());
}

#[test]
fn an_unknown_name_is_refused_with_the_nearest() {
    let binding = bind(&declaring("Type: String, Default: a"), &[("size", "b")]);
    assert!(only(&binding).is_error());
    assert_eq!(only(&binding).hint.as_deref(), Some("did you mean `Size`?"));
}

#[test]
fn every_form_of_parameters_file_gives_the_same_values() {
    let expected = [("Id", "0123"), ("List", "a,1.50"), ("Tags", "x=yes")].map(|(k, v)| (k.into(), v.into()));
    for text in [
        r#"[{"ParameterKey": "Id", "ParameterValue": "0123", "UsePreviousValue": false},
            {"ParameterKey": "List", "ParameterValue": ["a", 1.50]},
            {"ParameterKey": "Tags", "ParameterValue": "x=yes"}]"#,
        r#"Id="0123" List='a,1.50' Tags=x=yes"#,
        r#"["Id=0123", "List=a,1.50", "Tags=x=yes"]"#,
        r#"{"Parameters": {"Id": "0123", "List": "a,1.50", "Tags": "x=yes"}, "Tags": {}}"#,
        "Id: 0123\nList: [a, 1.50]\nTags: x=yes",
        "\u{FEFF}# ids\r\nId=0123\r\n\r\nList=\"a,1.50\"\r\nTags=x=yes\r\n",
        "template-file-path: app.yaml\nparameters: {Id: '0123', List: 'a,1.50', Tags: x=yes}\ntags: {a: b}",
    ] {
        assert_eq!(parse_parameters(text).unwrap().values, expected.clone().into(), "{text}");
    }
    assert_eq!(parse_parameters("Flag: yes").unwrap().values["Flag"], "yes");
}

#[test]
fn a_faulty_parameters_file_is_refused_without_quoting_values() {
    for (text, words) in [
        ("[A=hunter2, A=hunter3]", "given twice"),
        ("A: hunter2\nA: hunter3", "duplicate key"),
        ("[hunter2]", "`Key=Value`"),
        ("hunter2", "a map or a list"),
        ("A=b\nhunter2", "not `KEY=VALUE`"),
        ("A: {b: hunter2}", "must be a string"),
        ("[{ParameterKey: A}]", "no `ParameterValue`"),
        ("[{ParameterKey: A, ParameterValue: a,hunter2}]", "unknown key"),
        ("{Parameters: {}, Tags: {a: {b: hunter2}}}", "a map of strings"),
        ("A: !!hunter2 b", "tag"),
    ] {
        let errors = format!("{:?}", parse_parameters(text).err().expect(text));
        assert!(errors.contains(words) && !errors.contains("hunter"), "{errors}");
    }
}
