//! Tells which transform a `Transform` section or an `Fn::Transform` asks for.

use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::TRANSFORM;
use crate::quoted::Quoted;
use crate::report::DiagnosticList;
use crate::syntax::{MapEntry, Node};

pub(super) enum Transform<'t> {
    LanguageExtensions,
    /// With its `Location`.
    Include(&'t Node),
}

const KEYS: [&str; 2] = ["Name", "Parameters"];

/// `call` is the value of `entry`, or an item of it. `None` has been reported.
pub(super) fn read<'t>(
    call: &'t Node,
    entry: &MapEntry,
    report: &mut DiagnosticList,
) -> Option<Transform<'t>> {
    let keys = call.as_map();
    let Some(name) = keys.map_or(Some(call), |keys| keys.get("Name")).and_then(Node::source_text) else {
        let error = Diagnostic::error("a transform needs a `Name`, as a plain string");
        report.add(error.of(Kind::TransformNameNotText).at(entry.key_span));
        return None;
    };
    for stray in keys.iter().flat_map(|keys| keys.all()).filter(|key| !KEYS.contains(&&*key.key)) {
        let error = report.unknown_key(&stray.key, stray.key_span, "a transform", &KEYS);
        report.add(error);
    }
    let error = match name {
        "AWS::LanguageExtensions" if &*entry.key != TRANSFORM => return Some(Transform::LanguageExtensions),
        "AWS::LanguageExtensions" => {
            Diagnostic::error("`AWS::LanguageExtensions` applies to a whole template")
                .with_hint("name it in the `Transform` section")
        }
        "AWS::Include" => match keys.and_then(|keys| keys.get("Parameters")?.as_map()?.filled("Location")) {
            Some(location) => return Some(Transform::Include(location)),
            None => Diagnostic::error("`AWS::Include` needs a `Location`")
                .of(Kind::BadArguments { function: TRANSFORM })
                .with_hint("write `{Name: AWS::Include, Parameters: {Location: s3://BUCKET/KEY}}`"),
        },
        _ => Diagnostic::unsupported(
            &format!("the transform {}", Quoted(name)),
            "write out what it would produce",
        ),
    };
    report.add(error.at(entry.place()));
    None
}
