//! Turns a resource's expressions into the inputs that its provider is given.

use belay_template::{Blueprint, Expr, MAX_BYTES, MAX_DEPTH, Reference, Resource, Severity, Value};

use crate::ids::{Digest, ObjectId};
use crate::model::{Goal, Object, Output, Outputs, Spec};
use crate::provider::Rules;

/// Gives the value of a `Ref` or `Fn::GetAtt`.
pub(crate) type Resolver<'a> = dyn Fn(Reference<'_>) -> Result<Value, String> + 'a;

/// Something wrong with a template, or with deploying it here and now.
#[derive(Clone, Debug, PartialEq)]
pub struct Objection {
    pub severity: Severity,
    /// Where in the template, such as `Resources`, `Queue`, `Properties`, `QueueName`.
    pub path: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Objection {
    pub fn error(path: &[&str], message: impl Into<String>, hint: Option<String>) -> Objection {
        let path = path.iter().map(|&step| step.to_owned()).collect();
        Objection { severity: Severity::Error, path, message: message.into(), hint }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// A resource, evaluated as far as what it refers to is known.
pub(crate) struct Wanted<'a> {
    pub resource: &'a Resource,
    pub rules: &'a dyn Rules,
    /// Without any generated name.
    pub inputs: Value,
    pub metadata: Value,
}

impl<'a> Wanted<'a> {
    /// What cannot be evaluated becomes unknown, with an objection.
    pub fn evaluate(
        resource: &'a Resource,
        rules: &'a dyn Rules,
        goal: &Goal,
        resolve: &Resolver<'_>,
        objections: &mut Vec<Objection>,
    ) -> Wanted<'a> {
        let id = resource.logical_id.as_str();
        let mut evaluate = |section: &str, expr: &Expr| {
            evaluate_within_limits(expr, resolve).unwrap_or_else(|error| {
                objections.push(Objection::error(
                    &["Resources", id, section],
                    format!("`{id}`: {error}"),
                    None,
                ));
                Value::Unknown
            })
        };
        let properties = evaluate("Properties", &resource.properties);
        let metadata = evaluate("Metadata", &resource.metadata);
        if properties == Value::Unknown {
            return Wanted { resource, rules, inputs: properties, metadata };
        }

        let mut json = properties.expose();
        let findings = rules.schema().conform(&mut json);
        let mut inputs = rules.normalize(properties.remark(json), &goal.folder);
        let mut object = |severity, within: Vec<String>, message, hint| {
            let path = ["Resources", id, "Properties"].map(String::from).into_iter().chain(within).collect();
            objections.push(Objection { severity, path, message: format!("`{id}`: {message}"), hint });
        };
        // JSON text that the schema unpacks can be nested further than the template is.
        if !inputs.fits(MAX_DEPTH, usize::MAX) {
            object(Severity::Error, Vec::new(), too_large(), None);
        }
        let mut conforms = true;
        for finding in findings {
            let is_error = finding.severity == belay_schema::Severity::Error;
            conforms &= !is_error;
            let severity = if is_error { Severity::Error } else { Severity::Warning };
            object(severity, finding.path, finding.message, finding.hint);
        }
        // Otherwise the provider would report the same fault again, in other words.
        if conforms {
            for problem in rules.check(&inputs) {
                object(Severity::Error, problem.path, problem.message, problem.hint);
            }
        }
        if let (Value::Map(map), Some(Value::Map(captured))) = (&mut inputs, goal.captured.get(id)) {
            map.extend(captured.clone());
        }
        Wanted { resource, rules, inputs, metadata }
    }

    /// Whether belay has to come up with a name.
    pub fn is_unnamed(&self) -> bool {
        self.rules.facts().name_property.is_some_and(|name| self.inputs.get(name).is_none())
    }

    /// The inputs for a thing that has `generated_name` to fall back on.
    pub fn inputs_named(&self, generated_name: Option<&str>) -> Value {
        let mut inputs = self.inputs.clone();
        if let (Some(property), Some(name), Value::Map(map)) =
            (self.rules.facts().name_property, generated_name, &mut inputs)
        {
            map.entry(property.to_owned()).or_insert_with(|| name.into());
        }
        inputs
    }

    pub fn inputs_for(&self, object: &Object) -> Value {
        self.inputs_named(object.generated_name.as_deref())
    }

    /// Stands for the name that `inputs` take, if they take one and it is known.
    pub fn name_of(&self, inputs: &Value) -> Option<Digest> {
        let identity = self.rules.identity(inputs).filter(|identity| !identity.has_unknown())?;
        Some(Digest::of(&[&self.resource.type_name, &identity.expose().to_string()]))
    }

    pub fn spec(&self, inputs: Value, edges: Vec<ObjectId>) -> Spec {
        Spec {
            logical_id: self.resource.logical_id.clone(),
            name: self.name_of(&inputs),
            irreversible: self.rules.irreversible(&inputs).is_some(),
            inputs,
            metadata: self.metadata.clone(),
            deletion_policy: self.resource.deletion_policy,
            update_replace_policy: self.resource.update_replace_policy,
            edges,
        }
    }
}

fn too_large() -> String {
    format!("its value is nested more than {MAX_DEPTH} deep, or is larger than {} MiB", MAX_BYTES >> 20)
}

/// Values that hold other resources' values can outgrow any template, and what the store can read back.
fn evaluate_within_limits(expr: &Expr, resolve: &Resolver<'_>) -> Result<Value, String> {
    let value = expr.evaluate(resolve).map_err(|error| error.to_string())?;
    if value.fits(MAX_DEPTH, MAX_BYTES) { Ok(value) } else { Err(too_large()) }
}

pub(crate) fn evaluate_outputs(
    blueprint: &Blueprint,
    resolve: &Resolver<'_>,
    objections: &mut Vec<Objection>,
) -> Outputs {
    let mut outputs = Outputs::new();
    for output in &blueprint.outputs {
        let name = output.name.as_str();
        let mut evaluate = |section: &str, expr: &Expr| {
            evaluate_within_limits(expr, resolve).unwrap_or_else(|error| {
                let message = format!("the output `{name}`: {error}");
                objections.push(Objection::error(&["Outputs", name, section], message, None));
                Value::Unknown
            })
        };
        let value = evaluate("Value", &output.value);
        let export_name = output.export_name.as_ref().map_or(Value::Null, |expr| evaluate("Export", expr));
        outputs
            .insert(name.to_owned(), Output { value, description: output.description.clone(), export_name });
    }
    outputs
}

/// A resource's attributes, as the outputs of a stack that is nothing else.
pub(crate) fn outputs_from(attributes: &Value) -> Outputs {
    let output = |value: &Value| Output { value: value.clone(), description: None, export_name: Value::Null };
    attributes.as_map().into_iter().flatten().map(|(name, value)| (name.clone(), output(value))).collect()
}
