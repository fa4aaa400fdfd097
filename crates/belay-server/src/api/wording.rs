//! What is wrong with a template, in the words that CloudFormation's clients match on.

use belay_core::converge::Cause;
use belay_engine::Diagnostics;
use belay_template::{Diagnostic, Kind};

const FORMAT: &str = "Template format error: ";
const TEMPLATE: &str = "Template error: ";

/// CloudFormation reports one fault, and looks at parameters' values only in a sound template.
pub(super) fn refusal(findings: &Diagnostics) -> String {
    let is_of_a_value = |kind: &Kind| {
        use Kind::*;
        matches!(
            kind,
            MissingParameter { .. }
                | UnknownParameter { .. }
                | NotANumber { .. }
                | ConstraintFailed { .. }
                | UnresolvedParameter { .. }
        )
    };
    let errors = findings.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let is_of_mappings = |kind: &Kind| matches!(kind, Kind::MappingTooDeep | Kind::MappingTooShallow { .. });
    let first = errors.min_by_key(|error| {
        (error.kind == Kind::Objection, is_of_a_value(&error.kind), !is_of_mappings(&error.kind))
    });
    first.map_or_else(|| format!("{FORMAT}it cannot be deployed"), |first| word(findings, first))
}

pub(super) fn unknown_types(findings: &Diagnostics) -> Vec<&str> {
    let names = findings
        .causes
        .iter()
        .filter_map(|cause| if let Cause::UnknownType(name) = cause { Some(name.as_str()) } else { None });
    names.collect()
}

/// The names that `pick` finds in any error, each once.
fn all<'a>(findings: &'a Diagnostics, pick: impl Fn(&'a Kind) -> Option<&'a String>) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in findings
        .diagnostics
        .iter()
        .filter(|each| each.is_error())
        .filter_map(|error| pick(&error.kind))
        .take(200)
    {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    names.join(", ")
}

fn word(findings: &Diagnostics, error: &Diagnostic) -> String {
    // CloudFormation names the column after a wrong character of JSON.
    let past = usize::from(error.kind == Kind::MalformedJson);
    let position = findings
        .position(error)
        .map_or(String::new(), |(line, column)| format!(" (line {line}, column {})", column + past));
    let unresolved = |within: &str| {
        let names = all(findings, |kind| match kind {
            Kind::UndeclaredName { section, name } | Kind::SwitchedOff { section, resource: name }
                if *section == within =>
            {
                Some(name)
            }
            _ => None,
        });
        format!("Unresolved resource dependencies [{names}] in the {within} block of the template")
    };
    match &error.kind {
        Kind::MalformedJson => format!("{FORMAT}JSON not well-formed.{position}"),
        Kind::MalformedYaml => format!("{FORMAT}YAML not well-formed.{position}"),
        Kind::UnsupportedStructure => format!("{FORMAT}unsupported structure."),
        Kind::NullValue { path } => format!("[{path}] 'null' values are not allowed in templates"),
        Kind::UnknownSection { key } => format!("Invalid template property or properties [{key}]"),
        Kind::NoResources => format!("{FORMAT}At least one Resources member must be defined."),
        Kind::ResourceNotAMap { .. } => format!("{FORMAT}Any Resources member must be an object."),
        Kind::MissingType { resource } => {
            format!("{FORMAT}[/Resources/{resource}] Every Resources object must contain a Type member.")
        }
        Kind::UnknownResourceKey { key } => format!("Invalid template resource property '{key}'"),
        Kind::BadName { section, name } => {
            format!("{FORMAT}{} name {name} is non alphanumeric.", section.trim_end_matches('s'))
        }
        Kind::SwitchedOff { section: "Outputs", .. } => unresolved("Outputs"),
        Kind::UndeclaredName { section: "Conditions", name } => {
            format!(
                "{FORMAT}Unresolved dependencies [{name}]. Cannot reference resources in the Conditions block of the template"
            )
        }
        Kind::UndeclaredName { section, .. } | Kind::SwitchedOff { section, .. } => {
            format!("{FORMAT}{}", unresolved(section))
        }
        Kind::UndeclaredResource { name } => {
            format!("{TEMPLATE}instance of Fn::GetAtt references undefined resource {name}")
        }
        Kind::Cycle { section: "Resources", members } => {
            format!("Circular dependency between resources: [{}]", members.join(", "))
        }
        Kind::Cycle { members, .. } => {
            format!("{FORMAT}Circular dependency between conditions: [{}]", members.join(", "))
        }
        Kind::MissingOutputValue { .. } => {
            format!("{FORMAT}Every Outputs member must contain a Value object")
        }
        Kind::DuplicateExport { .. } => format!(
            "{FORMAT}The Outputs section contains duplicate Export names: [{}]",
            all(findings, |kind| {
                if let Kind::DuplicateExport { name } = kind { Some(name) } else { None }
            })
        ),
        Kind::MappingTooShallow { key } => format!("{FORMAT}Every Mappings member {key} must be a map"),
        Kind::MappingTooDeep => format!("{FORMAT}Every Mappings attribute must be a String or a List."),
        Kind::MissingMapping { map, top_key, second_key } => {
            format!("{TEMPLATE}Unable to get mapping for {map}::{top_key}::{second_key}")
        }
        Kind::UnknownConditionInIf { condition } => {
            format!("{TEMPLATE}unresolved condition dependency {condition} in Fn::If")
        }
        Kind::UnknownCondition { condition } => {
            format!("{FORMAT}Unresolved condition dependency: condition {condition} is not defined")
        }
        Kind::BadArguments { function } => format!("{TEMPLATE}{}", usage(function).unwrap_or(&error.message)),
        Kind::TransformNameNotText => "Key Name of transform definition must be a string.".to_owned(),
        Kind::MissingParameter { .. } => format!(
            "Parameters: [{}] must have values",
            all(findings, |kind| {
                if let Kind::MissingParameter { parameter } = kind { Some(parameter) } else { None }
            })
        ),
        Kind::UnknownParameter { .. } => format!(
            "Parameters: [{}] do not exist in the template",
            all(findings, |kind| {
                if let Kind::UnknownParameter { parameter } = kind { Some(parameter) } else { None }
            })
        ),
        Kind::NotANumber { parameter } => format!("Parameter '{parameter}' must be a number."),
        Kind::ConstraintFailed { parameter, constraint, bound } => match &error.hint {
            Some(description) => {
                format!("Parameter '{parameter}' failed to satisfy constraint: {description}")
            }
            None => format!("Parameter '{parameter}' must {}", demand(constraint, bound)),
        },
        Kind::UnresolvedParameter { parameter } => {
            format!("Parameter {parameter} should either have input value or default value")
        }
        Kind::RuleFailed { description: Some(description), .. } => format!("{TEMPLATE}{description}"),
        Kind::Objection if !unknown_types(findings).is_empty() => {
            format!("{FORMAT}Unrecognized resource types: [{}]", unknown_types(findings).join(", "))
        }
        _ => format!(
            "{FORMAT}{}{position}{}",
            error.message,
            error.hint.as_ref().map_or(String::new(), |hint| format!("; {hint}"))
        ),
    }
}

fn usage(function: &str) -> Option<&'static str> {
    Some(match function {
        "Fn::Equals" => "every Fn::Equals object requires a list of 2 string parameters.",
        "Fn::GetAtt" => {
            "every Fn::GetAtt object requires two non-empty parameters, the resource name and the resource attribute"
        }
        "Fn::Select" => "Fn::Select requires a list argument with two elements: an integer index and a list",
        "Fn::Split" => {
            "every Fn::Split object requires two parameters, (1) a string delimiter and (2) a string to be split or a function that returns a string to be split."
        }
        _ => return None,
    })
}

fn demand(constraint: &str, bound: &str) -> String {
    match constraint {
        "AllowedPattern" => format!("match pattern {bound}"),
        "MinLength" => format!("contain at least {bound} characters"),
        "MaxLength" => format!("contain at most {bound} characters"),
        "MinValue" => format!("be a number not less than {bound}"),
        "MaxValue" => format!("be a number not greater than {bound}"),
        other => format!("be one of {other}"),
    }
}
