//! Errors and warnings as plain data. None of them ever quotes a secret.

use crate::question::Question;
use crate::quoted::Quoted;

/// A range of bytes in the template's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// The cause, with the names involved, for callers that word it their own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Encoding,
    LimitExceeded,
    MalformedJson,
    MalformedYaml,
    /// The template is not a map.
    UnsupportedStructure,
    DuplicateKey {
        key: String,
    },
    LeadingZero,
    /// Such as `/Outputs/Url/Value`.
    NullValue {
        path: String,
    },
    /// Valid CloudFormation that belay does not do.
    Unsupported {
        feature: String,
    },
    UnknownSection {
        key: String,
    },

    NoResources,
    ResourceNotAMap {
        resource: String,
    },
    MissingType {
        resource: String,
    },
    UnknownResourceKey {
        key: String,
    },
    /// A logical id in this section is not alphanumeric.
    BadName {
        section: &'static str,
        name: String,
    },
    /// Something in this section refers to a name that is not declared.
    UndeclaredName {
        section: &'static str,
        name: String,
    },
    /// `Fn::GetAtt` names a resource that is not declared.
    UndeclaredResource {
        name: String,
    },
    /// Something in this section refers to a resource whose condition is false.
    SwitchedOff {
        section: &'static str,
        resource: String,
    },
    /// Every resource or condition of this section that is caught in the cycle.
    Cycle {
        section: &'static str,
        members: Vec<String>,
    },

    MissingOutputValue {
        output: String,
    },
    DuplicateExport {
        name: String,
    },

    MappingTooShallow {
        key: String,
    },
    MappingTooDeep,
    MissingMapping {
        map: String,
        top_key: String,
        second_key: String,
    },
    UnknownConditionInIf {
        condition: String,
    },
    UnknownCondition {
        condition: String,
    },
    /// Such as `Fn::Select`.
    BadArguments {
        function: &'static str,
    },

    MissingParameter {
        parameter: String,
    },
    UnknownParameter {
        parameter: String,
    },
    NotANumber {
        parameter: String,
    },
    /// `constraint` is the key that states it, such as `AllowedValues`.
    ConstraintFailed {
        parameter: String,
        constraint: &'static str,
        /// What that key is set to, unless it is a list.
        bound: String,
    },
    /// An SSM-typed parameter holds a name that could not be read.
    UnresolvedParameter {
        parameter: String,
    },
    /// An assertion of this rule is false. `description` is its `AssertDescription`.
    RuleFailed {
        rule: String,
        description: Option<String>,
    },

    /// This lookup failed.
    Unanswered {
        question: Question,
    },
    /// A transform's `Name` is missing, or is a function.
    TransformNameNotText,
    /// This feature needs `Transform: AWS::LanguageExtensions`.
    NeedsLanguageExtensions {
        feature: &'static str,
    },
    MalformedDynamicReference,
    /// `reason` is CloudFormation's, which is the same for all the errors of one transform.
    TransformFailed {
        reason: String,
    },

    /// Found in planning, and not in the text alone.
    Objection,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub kind: Kind,
    pub message: String,
    pub span: Option<Span>,
    /// Other places that take part, each with its label.
    pub related: Vec<(Span, String)>,
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Self {
        Diagnostic {
            severity: Severity::Error,
            kind: Kind::Other,
            message: message.into(),
            span: None,
            related: Vec::new(),
            hint: None,
        }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Diagnostic::error(message).into_warning()
    }

    #[must_use]
    pub fn at(self, span: impl Into<Option<Span>>) -> Self {
        Diagnostic { span: span.into(), ..self }
    }

    #[must_use]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Diagnostic { hint: Some(hint.into()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(crate) fn of(self, kind: Kind) -> Self {
        Diagnostic { kind, ..self }
    }

    #[must_use]
    pub fn into_warning(self) -> Self {
        Diagnostic { severity: Severity::Warning, ..self }
    }

    pub(crate) fn and(mut self, span: Span, label: impl Into<String>) -> Self {
        self.related.push((span, label.into()));
        self
    }

    /// Replaces the hint, if there is a name to offer.
    pub(crate) fn suggesting(self, name: Option<&str>) -> Self {
        match name {
            Some(name) => self.with_hint(format!("did you mean {}?", Quoted(name))),
            None => self,
        }
    }

    pub(crate) fn over_limit(message: impl Into<String>) -> Self {
        Diagnostic::error(message).of(Kind::LimitExceeded)
    }

    pub(crate) fn needs_extensions(feature: &'static str) -> Self {
        let shown =
            if feature.starts_with("Fn::") { Quoted(feature).to_string() } else { feature.to_owned() };
        Diagnostic::error(format!("{shown} needs the transform `AWS::LanguageExtensions`"))
            .of(Kind::NeedsLanguageExtensions { feature })
            .with_hint("declare `Transform: AWS::LanguageExtensions` at the top of the template")
    }

    pub(crate) fn unsupported(feature: &str, way_out: &str) -> Self {
        Diagnostic::error(format!("belay does not support {feature} yet"))
            .of(Kind::Unsupported { feature: feature.replace('`', "") })
            .with_hint(way_out)
    }
}
