//! Finds the rules for each type that a desired state uses, and checks its attribute references.

use std::collections::HashMap;
use std::sync::Arc;

use belay_schema::Schema;
use belay_template::{Expr, Resource, Severity, nearest};

use super::Planner;
use crate::converge::{Cause, PlanDiagnostic};
use crate::provider::{Rules, Scope, TypeTraits};

pub(super) type Types<'a> = HashMap<&'a str, Option<Arc<dyn Rules>>>;

/// A type that has no provider. Its properties can still be checked.
struct SchemaOnly(TypeTraits, &'static Schema);

impl Rules for SchemaOnly {
    fn traits(&self) -> &TypeTraits {
        &self.0
    }

    fn schema(&self) -> &Schema {
        self.1
    }
}

impl Planner<'_> {
    pub(super) fn types(&self, issues: &mut Vec<PlanDiagnostic>) -> Types<'_> {
        let mut types = Types::new();
        for resource in &self.pass.desired.bound_template.resources {
            let name = resource.type_name.as_str();
            types.entry(name).or_insert_with(|| {
                if let Some(provider) = self.catalog.provider(name) {
                    return Some(provider);
                }
                let schema = belay_schema::get(name);
                issues.push(self.unsupported(&resource.logical_id, name, schema.is_some()));
                Some(Arc::new(SchemaOnly(TypeTraits::new(name, Scope::Region), schema?)))
            });
        }
        types
    }

    fn unsupported(&self, logical_id: &str, name: &str, is_known: bool) -> PlanDiagnostic {
        let path = ["Resources", logical_id, "Type"];
        if is_known {
            let hint =
                "Cloud Control cannot provision it; docs/resource-types.md lists the types that belay can"
                    .to_owned();
            let issue = PlanDiagnostic::error(&path, format!("belay cannot deploy `{name}`"), Some(hint));
            let severity = if self.offline { Severity::Warning } else { Severity::Error };
            return PlanDiagnostic { severity, ..issue };
        }
        let mut names = self.catalog.type_names();
        names.extend(belay_schema::type_names().map(String::from));
        let hint =
            nearest(name, names.iter().map(String::as_str)).map(|near| format!("did you mean `{near}`?"));
        let issue = PlanDiagnostic::error(&path, format!("there is no resource type `{name}`"), hint);
        PlanDiagnostic { cause: Cause::UnknownType(name.to_owned()), ..issue }
    }

    pub(super) fn check_references(&self, resource: &Resource, types: &Types<'_>) -> Vec<PlanDiagnostic> {
        let id = resource.logical_id.as_str();
        let mut issues = self.check_attributes(&resource.metadata, &["Resources", id, "Metadata"], types);
        match &resource.properties {
            Expr::Map(properties) => issues.extend(properties.iter().flat_map(|(name, expr)| {
                self.check_attributes(expr, &["Resources", id, "Properties", name], types)
            })),
            whole => issues.extend(self.check_attributes(whole, &["Resources", id, "Properties"], types)),
        }
        issues
    }

    pub(super) fn check_attributes(
        &self,
        expr: &Expr,
        path: &[&str],
        types: &Types<'_>,
    ) -> Vec<PlanDiagnostic> {
        let issue = |resource: &str, attribute: &str| {
            let rules = types.get(self.pass.resource(resource)?.type_name.as_str())?.as_ref()?;
            let known = rules.attributes();
            if rules.traits().open_attributes
                || known.contains(&attribute)
                || rules.schema().has_property(attribute)
            {
                return None;
            }
            let hint = match nearest(attribute, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if known.is_empty() => "it has no attributes; use `Ref`".to_owned(),
                None => format!("it has `{}`", known.join("`, `")),
            };
            let message =
                format!("`{resource}`, of type {}, has no attribute `{attribute}`", rules.traits().type_name);
            let (type_name, attribute) = (rules.traits().type_name.clone(), attribute.to_owned());
            let cause = Cause::UnknownAttribute { type_name, attribute };
            Some(PlanDiagnostic { cause, ..PlanDiagnostic::error(path, message, Some(hint)) })
        };
        expr.references()
            .iter()
            .filter_map(|reference| issue(reference.resource, reference.attribute?))
            .collect()
    }
}
