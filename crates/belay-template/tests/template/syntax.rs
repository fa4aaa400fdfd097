use belay_template::{Kind, decode};
use serde_json::json;

use crate::support::*;

#[test]
fn files_read_the_same_however_they_were_saved() {
    let text = "Description: |\n  café 😀\n  two\n";
    for saved in [text.to_owned(), text.replace('\n', "\r\n")] {
        let marked = format!("\u{FEFF}{saved}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_a_hint() {
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = "Description: café\n".encode_utf16().flat_map(unit).collect();
        let error = decode(&bytes).unwrap_err();
        assert!(error.message.contains("NUL"), "{}", error.message);
        assert!(error.hint.unwrap().contains("byte order mark"));
    }
}

#[test]
fn only_templates_have_a_size_limit() {
    let bytes = vec![b' '; belay_template::MAX_BYTES + 1];
    assert_eq!(belay_template::decode_text(&bytes).unwrap().len(), bytes.len());
}

#[test]
fn other_encodings_are_refused_with_the_cause() {
    let cases: [(&[u8], &str); 4] = [
        (b"a: b\nc: caf\xE9\n", "line 2"),
        (b"\xFF\xFEa\0b", "cut short"),
        (b"\xFF\xFE\0\0a\0\0\0", "NUL"),
        (b"PK\x03\x04\0\0", "NUL"),
    ];
    for (bytes, words) in cases {
        assert!(decode(bytes).unwrap_err().message.contains(words), "{words}");
    }
}

#[test]
fn json_and_yaml_give_the_same_bound_template() {
    let yaml =
        "Resources:\n  A: {Type: T}\n  It: {Type: T, Properties: {V: [!GetAtt A.Arn, 1.50, 😀, 'yes']}}";
    let json =
        "\u{FEFF}{\t\"Resources\": {\"A\": {\"Type\": \"T\"},\n\t\"It\": {\"Type\": \"T\", \"Properties\":
        {\"V\": [{\"Fn::GetAtt\": [\"A\", \"Arn\"]}, 1.50, \"\\ud83d\\ude00\", \"yes\"]}}}}";
    assert_eq!(clean(bind(yaml, &[])).bound_template, clean(bind(json, &[])).bound_template);
    assert_eq!(outline(&clean(bind("{Resources: {A: {Type: T}}}", &[]))), ["A<"]);
}

#[test]
fn what_cloudformation_lets_pass_is_read_as_it_reads_it() {
    let plain = clean(bind(r#"{"Resources": {"It": {"Type": "T", "Properties": {"V": ["a", "-"]}}}}"#, &[]))
        .bound_template;
    for (text, warnings) in [
        (r#"{"Resources": {"It": {"Type": "T", "Properties": {"V": ["a", "-",],},},},}"#, 0),
        ("Resources: {It: {Type: T, Properties: {V: [a, -]}}}", 0),
        ("Resources: {It: {Type: T, Properties: {V: b, V: [a, '-']}}}", 1),
        ("Resources: {It: {Type: T, Version: '1.0', Properties: {V: [a, '-']}}}", 0),
    ] {
        let binding = bind(text, &[]);
        assert_eq!(binding.bound_template, plain, "{text}");
        assert!(
            binding.diagnostics.iter().all(|it| !it.is_error()) && binding.diagnostics.len() >= warnings,
            "{text}"
        );
    }
}

#[test]
fn broken_json_is_refused_where_it_breaks() {
    for (text, at, words) in [
        (r#"{"a": 1 "b": 2}"#, r#""b""#, "expected `,`"),
        (r#"{"a": tru}"#, "tru", "unexpected"),
        (r#"{"a": 0123}"#, "0", "leading zero"),
        (r#"{"a": [1"#, "1", "the text ends"),
        ("// note\n{}", "// note", "comments"),
        ("{} {}", "{", "the end"),
    ] {
        let error = unparsable(text);
        assert_eq!((source(text, error.span), &error.kind), (at, &Kind::MalformedJson));
        assert!(error.message.contains(words), "{error:?}");
    }
}

#[test]
fn broken_yaml_is_refused_with_its_line_and_a_way_out() {
    for (text, at, words) in [
        ("a:\n  b: 1\n\tc: 2\n", 3, "tabs"),
        ("a:\n  b: !Base64 !Sub x\n", 2, "one short tag"),
        ("a:\n  b: *\n", 2, "quote"),
        ("a:\n  b: \"x\n  c: 1\nd: \"y\"\n", 2, "close the quote"),
        ("a:\n  b: [x,\n  c: 1\nd:\n  e: 2\n", 3, "close the quote or bracket"),
        ("a:\n  b: [[x,\ny]]\n  c: d: e\n", 4, "quote text"),
        ("a: 1\n---\nb: 2\n", 3, "a file of its own"),
    ] {
        let error = unparsable(text);
        assert_eq!(line(text, error.span), at, "{error:?}");
        assert!(error.hint.as_ref().is_some_and(|hint| hint.contains(words)), "{error:?}");
    }
    for text in ["", "# nothing\n", "just words", "[a]"] {
        assert_eq!(unparsable(text).kind, Kind::UnsupportedStructure);
    }
}

#[test]
fn the_inside_of_brackets_and_quotes_may_start_in_any_column() {
    assert_eq!(value_of("!Join ['', [\n        'é', 'b',\n      c,\n'd'\n      ]]").to_string(), "ébcd");
    assert_eq!(value_of("\"a \\\"\n      b\n\nc\"").to_string(), "a \" b\nc");
    assert_eq!(value_of("'it''s\nhere'").to_string(), "it's here");
    let text = holding("['é\nx', [\n!Ref Nope\n      ]]\n      W: !Ref Nor");
    let binding = bind(&text, &[]);
    let places: Vec<_> = binding.diagnostics.iter().map(|error| source(&text, error.span)).collect();
    assert_eq!(places, ["!Ref Nope", "!Ref Nor"]);
}

#[test]
fn scalars_lose_nothing_that_was_written() {
    let written =
        "[12, -1.5, 3.10, 1e3, 1_000, 0x1F, 1:30, 2012-10-17, 123456789012345678901234, '12', !!str 12]";
    let read = json!([
        12,
        -1.5,
        "3.10",
        "1e3",
        "1_000",
        "0x1F",
        "1:30",
        "2012-10-17",
        "123456789012345678901234",
        "12",
        "12"
    ]);
    assert_eq!(value_of(written).expose(), read);
    let booleans = value_of("[yes, No, ON, off, True, 'yes', y, N, {on: 1}]");
    assert_eq!(booleans.expose(), json!([true, false, true, false, true, "yes", "y", "N", {"on": 1}]));
}

#[test]
fn an_unquoted_account_id_keeps_its_zeros_with_a_warning() {
    let binding = bind(&holding("[012345670123, '012345670123', 0, 0.5]"), &[]);
    assert_eq!(deployed(properties(&binding)).expose()["V"][0], "012345670123");
    assert!(!only(&binding).is_error() && only(&binding).message.contains("would read the number as octal"));
}

#[test]
fn a_duplicate_key_is_refused_with_both_lines() {
    let many: String = (0..20).map(|n| format!("  R{n}: {{Type: T}}\n")).collect();
    let yaml = format!("Resources:\n{many}  R3: {{Type: U}}\n  Last: {{Type: T, DependsOn: R19}}\n");
    let json = "{\"Resources\": {\n\"R3\": {\"Type\": \"T\"},\n\"R3\": {\"Type\": \"T\"}}}";
    for (text, lines) in [(yaml.as_str(), (5, 22)), (json, (2, 3))] {
        let binding = bind(text, &[]);
        let error = only(&binding);
        assert_eq!(error.kind, Kind::DuplicateKey { key: "R3".into() });
        assert_eq!((line(text, Some(error.related[0].0)), line(text, error.span)), lines);
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let merged = value_of("[&a {x: 1, y: 1}, &b {y: 2, z: !Ref Word}, {<<: [*a, *b], x: 0, '<<': q}]");
    assert_eq!(merged.expose()[2], json!({"x": 0, "y": 1, "z": "two", "<<": "q"}));
    assert_refused(&bind(&holding("{<<: 1}"), &[]), "takes a map");
    assert!(unparsable("a: &a [*a]").message.contains("inside the value"));
}

#[test]
fn a_fault_behind_many_aliases_is_reported_once() {
    assert_refused(&bind(&holding("[&a !Ref Nope, *a, *a]"), &[]), "`Nope`");
}

#[test]
fn spans_count_bytes_after_text_that_is_not_ascii() {
    let text =
        holding("é😀 # ü\n      W: |\n        😀\n      X: !Sub |\n        é ${Word}\n        ${Nope}");
    assert_eq!(source(&text, only(&bind(&text, &[])).span), "${Nope}");
}

#[test]
fn a_path_leads_as_far_as_the_text_has_its_shape() {
    let text = holding("{Tags: [a, {Key: b}, !If [Never, c, !Ref 'AWS::NoValue'], d, e]}");
    let template = parse(&text);
    let at = |rest: &[&str]| {
        source(&text, template.span_of(&[&["Resources", "It", "Properties", "V"], rest].concat()))
    };
    assert_eq!(at(&["Tags", "1", "Key"]), "b");
    assert_eq!(at(&["Tags", "1", "Value"]), "{Key: b}");
    assert_eq!(at(&["Tags", "3"]), "Tags");
    assert_eq!(at(&["Missing"]), "V");
    assert_eq!(template.span_of(&["Outputs"]), None);
}

#[test]
fn no_damage_to_a_template_causes_a_panic_or_a_span_outside_it() {
    let whole = "Parameters: {P: {Type: Number, Default: 1, AllowedPattern: '[\\d-é]'}}\nConditions:\n  \
        C: !Equals [é, !Ref P]\nResources:\n  A: &a {Type: T}\n  B:\n    <<: *a\n    Metadata: !If [C,\n  \
        !Sub \"${A.é}\n ${P}\", !Select [0, [b]]]\n";
    for (position, c) in whole.char_indices() {
        for damage in ["", "\n", "[", "\"", "'", "!", "😀", ": "] {
            let text = format!("{}{damage}{}", &whole[..position], &whole[position + c.len_utf8()..]);
            let diagnostics = belay_template::Template::parse(&text)
                .map_or_else(|errors| errors, |template| template.bind(&arguments(&[])).diagnostics);
            for span in diagnostics.iter().filter_map(|diagnostic| diagnostic.span) {
                assert!(text.get(span.start..span.end).is_some(), "{span:?} in {text}");
            }
        }
    }
}
