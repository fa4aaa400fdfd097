//! Messages for a value that matches the wrong number of a schema's alternative forms.

use serde_json::Value;

use crate::finding::{Finding, FindingSeverity};
use crate::node::SchemaNode;
use crate::path::Path;
use crate::wording::{all, either, quoted};

/// The forms of a `oneOf` (which is exclusive) or an `anyOf`.
pub struct Choice<'a> {
    pub forms: &'a [SchemaNode],
    pub exclusive: bool,
    pub root: &'a SchemaNode,
}

impl Choice<'_> {
    /// Rewords the nearest form's findings where they would blame one property for a bad choice.
    pub fn explain(&self, value: &Value, at: &Path, findings: &mut Vec<Finding>) {
        let (Some(members), Some(groups)) = (value.as_object(), self.groups()) else { return };
        let taken = groups.iter().filter(|names| names.iter().all(|name| members.contains_key(name))).count();
        if taken == 1 || (taken > 1 && !self.exclusive) {
            return;
        }
        let depth = at.steps().len();
        let about_the_choice = |finding: &mut Finding| match &finding.path[depth..] {
            [] => taken == 0,
            [key] => taken > 1 && groups.iter().any(|names| names.contains(key)),
            _ => false,
        };
        if let Some(severity) =
            findings.extract_if(.., about_the_choice).map(|finding| finding.severity).min()
        {
            findings.push(self.demand(&groups, at, severity));
        }
    }

    /// The finding for a value that has several forms where it may have only one.
    pub fn ambiguity(&self, at: &Path) -> Finding {
        match self.groups() {
            Some(groups) => self.demand(&groups, at, FindingSeverity::Warning),
            None => at.warning("fits several forms, and must fit exactly one", None),
        }
    }

    /// The properties that each form requires, if those tell the forms apart.
    fn groups(&self) -> Option<Vec<&[String]>> {
        let mut groups = Vec::new();
        for form in self.forms {
            let names = form.resolved(self.root).required.as_slice();
            if names.is_empty() || groups.contains(&names) {
                return None;
            }
            groups.push(names);
        }
        (groups.len() > 1).then_some(groups)
    }

    fn demand(&self, groups: &[&[String]], at: &Path, severity: FindingSeverity) -> Finding {
        let how_many = if self.exclusive { "exactly" } else { "at least" };
        let options = groups.iter().map(|names| match names {
            [name] => format!("`{name}`"),
            _ => format!("({})", all(quoted(*names))),
        });
        at.finding(severity, format!("`{at}` needs {how_many} one of {}", either(options)), None)
    }
}
