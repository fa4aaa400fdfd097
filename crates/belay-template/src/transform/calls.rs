//! Tells which transform a `Transform` section or an `Fn::Transform` asks for.

use crate::diagnostic::{Diagnostic, Kind};
use crate::gap::TRANSFORM;
use crate::question::TransformCall;
use crate::quoted::Quoted;
use crate::report::DiagnosticList;
use crate::syntax::{MapEntry, Node};

#[derive(Clone, Copy)]
pub(super) enum Transform<'t> {
    LanguageExtensions,
    /// With its `Location`.
    Include(&'t Node),
    Macro(MacroCall<'t>),
}

/// A transform that runs outside belay: someone's function, or `AWS::Serverless`.
#[derive(Clone, Copy)]
pub(super) struct MacroCall<'t> {
    pub name: &'t str,
    pub params: Option<&'t Node>,
    pub entry: &'t MapEntry,
}

const KEYS: [&str; 2] = ["Name", "Parameters"];

/// `call` is the value of `entry`, or an item of it. `None` has been reported.
pub(super) fn read<'t>(
    call: &'t Node,
    entry: &'t MapEntry,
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
    let params = keys.and_then(|keys| keys.filled("Parameters"));
    let error = match name {
        "AWS::LanguageExtensions" | TransformCall::SERVERLESS if &*entry.key == TRANSFORM => {
            Diagnostic::error(format!("`{name}` applies to a whole template"))
                .with_hint("name it in the `Transform` section")
        }
        "AWS::LanguageExtensions" => return Some(Transform::LanguageExtensions),
        "AWS::Include" => match params.and_then(|params| params.as_map()?.filled("Location")) {
            Some(location) => return Some(Transform::Include(location)),
            None => Diagnostic::error("`AWS::Include` needs a `Location`")
                .of(Kind::BadArguments { function: TRANSFORM })
                .with_hint("write `{Name: AWS::Include, Parameters: {Location: s3://BUCKET/KEY}}`"),
        },
        _ if name == TransformCall::SERVERLESS || !name.starts_with("AWS::") => {
            return Some(Transform::Macro(MacroCall { name, params, entry }));
        }
        _ => Diagnostic::unsupported(
            &format!("the transform {}", Quoted(name)),
            match name.starts_with("AWS::SecretsManager") {
                true => "give the rotation schedule a `RotationLambdaARN`",
                false => "write out what it would produce",
            },
        ),
    };
    report.add(error.at(entry.place()));
    None
}
