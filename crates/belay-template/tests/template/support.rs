use belay_template::{
    Answer, Arguments, Binding, Diagnostic, Expr, Pseudo, Question, Reference, Span, Template, Value,
};

pub fn arguments(parameters: &[(&str, &str)]) -> Arguments {
    Arguments {
        parameters: parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        pseudo: Pseudo {
            stack_name: Some("shop".into()),
            stack_id: Some("arn:stack/shop/1".into()),
            account: Some("012345678901".into()),
            region: Some("cn-north-1".into()),
            partition: Some("aws-cn".into()),
            notification_arns: vec!["arn:topic".into()],
        },
        ..Arguments::default()
    }
}

#[track_caller]
pub fn parse(text: &str) -> Template {
    Template::parse(text).expect("the template should parse")
}

#[track_caller]
pub fn unparsable(text: &str) -> Diagnostic {
    Template::parse(text).expect_err("the template should not parse").remove(0)
}

#[track_caller]
pub fn bind(text: &str, parameters: &[(&str, &str)]) -> Binding {
    parse(text).bind(&arguments(parameters))
}

#[track_caller]
pub fn answered(text: &str, answers: &[(Question, Answer)]) -> Binding {
    parse(text).bind(&Arguments { answers: answers.iter().cloned().collect(), ..arguments(&[]) })
}

#[track_caller]
pub fn offline(text: &str) -> Binding {
    parse(text).bind(&Arguments { allow_missing: true, ..Arguments::default() })
}

#[track_caller]
pub fn clean(binding: Binding) -> Binding {
    assert_eq!(binding.diagnostics, []);
    binding
}

#[track_caller]
pub fn only(binding: &Binding) -> &Diagnostic {
    assert_eq!(binding.diagnostics.len(), 1, "{:#?}", binding.diagnostics);
    &binding.diagnostics[0]
}

#[track_caller]
pub fn assert_refused(binding: &Binding, words: &str) {
    let error = only(binding);
    assert!(error.is_error() && error.span.is_some(), "{error:?}");
    assert!(format!("{} {:?}", error.message, error.hint).contains(words), "{words}: {error:?}");
}

pub fn source(text: &str, span: Option<Span>) -> &str {
    span.map_or("", |span| &text[span.start..span.end])
}

pub fn line(text: &str, span: Option<Span>) -> usize {
    span.map_or(0, |span| 1 + text[..span.start].matches('\n').count())
}

/// A template whose resource `It` has `expression` as its property `V`.
pub fn holding(expression: &str) -> String {
    format!(
        "Parameters:
  Word: {{Type: String, Default: two}}
  Words: {{Type: CommaDelimitedList, Default: 'a, b,c'}}
  One: {{Type: Number, Default: 1}}
  Secret: {{Type: String, NoEcho: true, Default: hunter2}}
  SecretOne: {{Type: Number, NoEcho: true, Default: 1}}
Mappings:
  Sizes: {{two: {{Count: 2, Zones: [x, y]}}, hunter2: {{Count: 7}}, yes: {{Count: 9}}}}
Conditions:
  Always: !Equals [a, a]
  Never: !Not [!Condition Always]
Resources:
  Queue: {{Type: T}}
  Absent: {{Type: T, Condition: Never}}
  It:
    Type: T
    Properties:
      V: {expression}
"
    )
}

/// Stands in for deployed resources: each value spells the reference that asked for it.
pub fn deployed(expr: &Expr) -> Value {
    let spell = |to: Reference<'_>| Ok(format!("<{}:{}>", to.resource, to.attribute.unwrap_or("Ref")).into());
    expr.evaluate(&spell).expect("the expression should evaluate")
}

#[track_caller]
pub fn properties(binding: &Binding) -> &Expr {
    &binding
        .bound_template
        .resources
        .iter()
        .find(|resource| resource.logical_id == "It")
        .expect("`It`")
        .properties
}

#[track_caller]
pub fn value_of(expression: &str) -> Value {
    v(&clean(bind(&holding(expression), &[])))
}

/// The property `V` of the resource `It`.
#[track_caller]
pub fn v(binding: &Binding) -> Value {
    deployed(properties(binding)).get("V").cloned().unwrap_or_default()
}

/// Each resource in order, as `Name<Dependency,Dependency`.
pub fn outline(binding: &Binding) -> Vec<String> {
    binding
        .bound_template
        .resources
        .iter()
        .map(|it| format!("{}<{}", it.logical_id, it.depends_on.join(",")))
        .collect()
}
