//! Any bytes give a template or errors that point into its text, and what binds can be stored.
#![no_main]

use belay_template::{Arguments, BoundTemplate, Diagnostic, Template, Value, decode, parse_parameters};

fn point_into(text: &str, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        for span in diagnostic.span.iter().chain(diagnostic.related.iter().map(|(span, _)| span)) {
            assert!(text.get(span.start..span.end).is_some(), "{diagnostic:?}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = decode(bytes) else { return };
    if let Err(errors) = parse_parameters(&text) {
        point_into(&text, &errors);
    }
    let template = match Template::parse(&text) {
        Ok(template) => template,
        Err(errors) => return point_into(&text, &errors),
    };
    template.outline();
    assert!(template.secret_spans().iter().all(|span| text.get(span.start..span.end).is_some()));
    let binding = template.bind(&Arguments { allow_missing: true, ..Arguments::default() });
    point_into(&text, &binding.diagnostics);
    if binding.diagnostics.iter().any(Diagnostic::is_error) {
        return;
    }
    for resource in &binding.bound_template.resources {
        // A wrong value is an error like any other.
        let _ = resource.properties.evaluate(&|_| Ok(Value::from("a,b")));
    }
    let stored = serde_json::to_string(&binding.bound_template).expect("a bound template can be stored");
    let read: BoundTemplate = serde_json::from_str(&stored).expect("a stored bound template can be read");
    assert_eq!(serde_json::to_string(&read).ok(), Some(stored));
});
