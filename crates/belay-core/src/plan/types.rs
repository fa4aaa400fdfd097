//! Finds the rules for each type that a goal uses, and checks its attribute references.

use std::collections::HashMap;
use std::sync::Arc;

use belay_schema::Schema;
use belay_template::{Expr, Resource, Severity, nearest};

use super::Planner;
use crate::converge::{Cause, Objection};
use crate::provider::{Facts, Rules, Scope};

pub(super) type Types<'a> = HashMap<&'a str, Option<Arc<dyn Rules>>>;

/// A type that has no provider. Its properties can still be checked.
struct SchemaOnly(Facts, &'static Schema);

impl Rules for SchemaOnly {
    fn facts(&self) -> &Facts {
        &self.0
    }

    fn schema(&self) -> &Schema {
        self.1
    }
}

impl Planner<'_> {
    pub(super) fn types(&self, objections: &mut Vec<Objection>) -> Types<'_> {
        let mut types = Types::new();
        for resource in &self.pass.goal.blueprint.resources {
            let name = resource.type_name.as_str();
            types.entry(name).or_insert_with(|| {
                if let Some(provider) = self.catalog.provider(name) {
                    return Some(provider);
                }
                let schema = belay_schema::get(name);
                objections.push(self.unsupported(&resource.logical_id, name, schema.is_some()));
                Some(Arc::new(SchemaOnly(Facts::new(name, Scope::Region), schema?)))
            });
        }
        types
    }

    fn unsupported(&self, logical_id: &str, name: &str, is_known: bool) -> Objection {
        let path = ["Resources", logical_id, "Type"];
        if is_known {
            let hint =
                "Cloud Control cannot provision it; docs/resource-types.md lists the types that belay can"
                    .to_owned();
            let objection = Objection::error(&path, format!("belay cannot deploy `{name}`"), Some(hint));
            let severity = if self.offline { Severity::Warning } else { Severity::Error };
            return Objection { severity, ..objection };
        }
        let mut names = self.catalog.type_names();
        names.extend(belay_schema::type_names().map(String::from));
        let hint =
            nearest(name, names.iter().map(String::as_str)).map(|near| format!("did you mean `{near}`?"));
        let objection = Objection::error(&path, format!("there is no resource type `{name}`"), hint);
        Objection { cause: Cause::UnknownType(name.to_owned()), ..objection }
    }

    pub(super) fn check_references(&self, resource: &Resource, types: &Types<'_>) -> Vec<Objection> {
        let id = resource.logical_id.as_str();
        let mut objections = self.check_attributes(&resource.metadata, &["Resources", id, "Metadata"], types);
        match &resource.properties {
            Expr::Map(properties) => objections.extend(properties.iter().flat_map(|(name, expr)| {
                self.check_attributes(expr, &["Resources", id, "Properties", name], types)
            })),
            whole => objections.extend(self.check_attributes(whole, &["Resources", id, "Properties"], types)),
        }
        objections
    }

    pub(super) fn check_attributes(&self, expr: &Expr, path: &[&str], types: &Types<'_>) -> Vec<Objection> {
        let objection = |resource: &str, attribute: &str| {
            let rules = types.get(self.pass.resource(resource)?.type_name.as_str())?.as_ref()?;
            let known = rules.attributes();
            if rules.facts().open_attributes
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
                format!("`{resource}`, of type {}, has no attribute `{attribute}`", rules.facts().type_name);
            let (type_name, attribute) = (rules.facts().type_name.clone(), attribute.to_owned());
            let cause = Cause::UnknownAttribute { type_name, attribute };
            Some(Objection { cause, ..Objection::error(path, message, Some(hint)) })
        };
        expr.references()
            .iter()
            .filter_map(|reference| objection(reference.resource, reference.attribute?))
            .collect()
    }
}
