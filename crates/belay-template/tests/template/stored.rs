use belay_template::{BoundTemplate, Expr, Kind, MAX_DEPTH, Template, Value};
use serde_json::json;

use crate::support::*;

/// Stores hold this form, so it may be extended but never changed.
#[test]
fn the_stored_form_stays_as_it_is() {
    let text = "Parameters: {P: {Type: String, NoEcho: true}}
Resources:
  A: {Type: T}
  B:
    Type: T
    DeletionPolicy: Retain
    Metadata: {$Ref: A}
    Properties:
      $secret: !Base64 {'Fn::Sub': '${A.Arn}:${P}'}
      $sealed: [1, !Ref A]
Outputs: {O: {Value: !Select [0, !Split [/, !Ref B]], Export: {Name: x}}}";
    let join = json!({"$Fn::Join": ["", [{"$Fn::GetAtt": ["A", "Arn"]}, ":", {"$secret": "p"}]]});
    let neither = json!({});
    let stored = json!({
        "resources": [
            {"logical_id": "A", "type": "T", "explicit_delete": neither},
            {
                "logical_id": "B",
                "type": "T",
                "properties": {"$$sealed": [1, {"$Ref": "A"}], "$$secret": {"$Fn::Base64": join}},
                "metadata": {"$$Ref": "A"},
                "depends_on": ["A"],
                "deletion_policy": "Retain",
                "explicit_delete": neither,
                "origins": [
                    ["$sealed", [{"Ref": "A"}]],
                    ["$secret", [{"Parameter": "P"}, {"Attribute": ["A", "Arn"]}]],
                ],
                "substituted": ["$secret"],
            },
        ],
        "outputs": [{
            "name": "O",
            "value": {"$Fn::Select": [0, {"$Fn::Split": ["/", {"$Ref": "B"}]}]},
            "export_name": "x",
        }],
    });
    let bound_template = clean(bind(text, &[("P", "p")])).bound_template;
    assert_eq!(serde_json::to_value(&bound_template).unwrap(), stored);
    assert_eq!(serde_json::from_value::<BoundTemplate>(stored).unwrap(), bound_template);
}

#[test]
fn a_constant_is_stored_as_its_value_is() {
    let value = Value::from_iter([("$a", Value::Unknown), ("b", Value::from("c").into_secret())]);
    assert_eq!(serde_json::from_value::<Expr>(json!(value)).unwrap(), Expr::Value(value));
}

#[test]
fn an_expression_from_a_newer_version_is_refused() {
    assert!(serde_json::from_value::<Expr>(json!({"a": {"$Fn::Later": []}})).is_err());
}

#[test]
fn the_deepest_template_of_any_shape_reads_back_inside_eight_more_levels() {
    type Enclosed<T> = [[[[[[[[T; 1]; 1]; 1]; 1]; 1]; 1]; 1]; 1];
    for (open, close) in [
        ("[", "]"),
        ("{a: ", "}"),
        ("{'Fn::Base64': ", "}"),
        ("!Join ['', [", "]]"),
        ("!Sub ['${a}', {a: ", "}]"),
    ] {
        let nested = |depth| {
            holding(&format!("{}!Sub '${{Queue.Arn}}${{Secret}}'{}", open.repeat(depth), close.repeat(depth)))
        };
        let deepest =
            (0..=MAX_DEPTH).take_while(|&depth| Template::parse(&nested(depth)).is_ok()).last().unwrap();
        assert_eq!(unparsable(&nested(deepest + 1)).kind, Kind::LimitExceeded);
        let binding = clean(bind(&nested(deepest), &[]));
        let both =
            (binding.bound_template.clone(), properties(&binding).evaluate(&|_| Ok(Value::Unknown)).unwrap());
        let stored = serde_json::to_string(&[[[[[[[[&both]]]]]]]]).unwrap();
        let read: Enclosed<(BoundTemplate, Value)> = serde_json::from_str(&stored).unwrap();
        assert_eq!(read, [[[[[[[[both]]]]]]]]);
    }
}
