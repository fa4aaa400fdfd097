//! Turns a resource's expressions into the inputs that its provider is given.

use belay_template::{Expr, MAX_BYTES, MAX_DEPTH, Question, Reference, Resource, Severity, Value};

use super::dynamic::{self, OUTPUTS};
use crate::ids::{Digest, ObjectId};
use crate::model::{DesiredState, Inventory, Object, Output, Outputs, Spec};
use crate::provider::{Problem, Rules};
use crate::secret_properties::SecretInputs;
use crate::{companion, update_policy};

/// Gives the value of a `Ref` or `Fn::GetAtt`.
pub(crate) type Resolver<'a> = dyn Fn(Reference<'_>) -> Result<Value, String> + 'a;

/// A problem with a template, or with deploying it to this stack now.
#[derive(Clone, Debug, PartialEq)]
pub struct PlanDiagnostic {
    pub severity: Severity,
    /// Where in the template, such as `Resources`, `Queue`, `Properties`, `QueueName`.
    pub path: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
    pub cause: Cause,
}

/// The causes for which CloudFormation has its own messages.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    UnknownType(String),
    UnknownAttribute {
        type_name: String,
        attribute: String,
    },
    /// The property's path, from `Properties` down.
    MissingProperty(String),
    Other,
}

impl PlanDiagnostic {
    pub fn error(path: &[&str], message: impl Into<String>, hint: Option<String>) -> PlanDiagnostic {
        let path = path.iter().map(|&step| step.to_owned()).collect();
        PlanDiagnostic { severity: Severity::Error, path, message: message.into(), hint, cause: Cause::Other }
    }

    /// The reason that CloudFormation gives when this fails an operation.
    pub fn late_message(&self) -> String {
        match &self.cause {
            Cause::MissingProperty(path) => {
                format!("Property validation failure: [The property {{/{path}}} is required]")
            }
            Cause::UnknownAttribute { type_name, attribute } => format!(
                "[Error] /{}/Fn::GetAtt: Resource type {type_name} does not support attribute {{{attribute}}}",
                self.path.join("/")
            ),
            Cause::UnknownType(_) | Cause::Other => self.message.clone(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// A resource, evaluated as far as the values that it refers to are known.
pub(crate) struct DesiredResource<'a> {
    pub resource: &'a Resource,
    pub rules: &'a dyn Rules,
    /// Without any generated name.
    pub inputs: Value,
    pub metadata: Value,
    /// The resource's dynamic references that have no value yet, and so are unknown.
    pub questions: Vec<Question>,
    /// The template's folder, if the inputs hold paths into it.
    pub folder: Option<std::path::PathBuf>,
    /// Its `UpdatePolicy` asks for a replacement where others would roll.
    pub will_replace: bool,
}

impl<'a> DesiredResource<'a> {
    /// An expression that cannot be evaluated becomes unknown, and is reported as a diagnostic.
    pub fn evaluate(
        resource: &'a Resource,
        rules: &'a dyn Rules,
        desired: &DesiredState,
        resolve: &Resolver<'_>,
        issues: &mut Vec<PlanDiagnostic>,
    ) -> DesiredResource<'a> {
        let id = resource.logical_id.as_str();
        let mut questions = Vec::new();
        let mut evaluate = |section: &str, expr: &Expr| {
            let withholds = section == "Metadata" || rules.traits().withholds_secrets;
            let value = evaluate_within_limits(expr, resolve).and_then(|mut value| {
                // A review reads a reference even if the rest of its text is known only later.
                for text in if value.has_unknown() { expr.joined_texts() } else { Vec::new() } {
                    // A text that is only a part of a reference is checked once it is whole.
                    dynamic::resolve(&mut text.clone(), desired, id, withholds, &mut questions).ok();
                }
                dynamic::resolve(&mut value, desired, id, withholds, &mut questions).map(|()| value)
            });
            value.unwrap_or_else(|error| {
                issues.push(PlanDiagnostic::error(
                    &["Resources", id, section],
                    format!("`{id}`: {error}"),
                    None,
                ));
                Value::Unknown
            })
        };
        let properties = evaluate("Properties", &resource.properties);
        let metadata = evaluate("Metadata", &resource.metadata);
        let (mut creation_policy, mut update_policy) = (Value::Null, Value::Null);
        if desired.companion.resources.contains_key(id) || resource.update_policy != Expr::default() {
            creation_policy = evaluate("CreationPolicy", &resource.creation_policy);
            update_policy = evaluate("UpdatePolicy", &resource.update_policy);
        }
        let will_replace = update_policy::will_replace(&update_policy);
        let folder = (!rules.traits().source_paths.is_empty()).then(|| desired.folder.clone());
        if properties == Value::Unknown {
            return DesiredResource {
                resource,
                rules,
                inputs: properties,
                metadata,
                questions,
                folder,
                will_replace,
            };
        }

        let mut json = properties.expose();
        let findings = rules.schema().conform(&mut json);
        let mut inputs = rules.normalize(properties.remark(json), &desired.folder);
        let mut object = |severity, within: Vec<String>, message, hint, cause| {
            let path = ["Resources", id, "Properties"].map(String::from).into_iter().chain(within).collect();
            issues.push(PlanDiagnostic {
                severity,
                path,
                message: format!("`{id}`: {message}"),
                hint,
                cause,
            });
        };
        // JSON text that the schema unpacks can be nested further than the template is.
        if !inputs.fits(MAX_DEPTH, usize::MAX) {
            object(Severity::Error, Vec::new(), too_large(), None, Cause::Other);
        }
        let mut conforms = true;
        for finding in findings {
            let is_error = finding.severity == belay_schema::FindingSeverity::Error;
            conforms &= !is_error;
            let severity = if is_error { Severity::Error } else { Severity::Warning };
            let cause = finding.missing.map_or(Cause::Other, |name| {
                Cause::MissingProperty(
                    finding.path.iter().cloned().chain([name]).collect::<Vec<_>>().join("/"),
                )
            });
            object(severity, finding.path, finding.message, finding.hint, cause);
        }
        if !desired.options.tags.is_empty() {
            inputs = rules.with_tags(inputs, &desired.options.tags);
        }
        // Otherwise the provider would report the same fault again, in other words.
        if conforms {
            // What no other route can honour is the very reason to go through the companion.
            let is_held = desired.companion.resources.contains_key(id);
            let is_fault = |problem: &Problem| {
                !is_held || problem.path.first().is_some_and(|name| name.ends_with("Tags"))
            };
            for problem in rules.check(&inputs).into_iter().filter(is_fault) {
                object(Severity::Error, problem.path, problem.message, problem.hint, Cause::Other);
            }
        }

        if let (Value::Map(map), Some(Value::Map(captured))) = (&mut inputs, desired.captured.get(id)) {
            map.extend(captured.clone());
        }
        let sections = || {
            let sections = [
                ("Metadata", metadata.clone()),
                ("CreationPolicy", creation_policy),
                ("UpdatePolicy", update_policy),
                ("Retains", if resource.deletion_policy.retains() { Value::Bool(true) } else { Value::Null }),
            ];
            sections.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
        };
        if let (Value::Map(map), Some(input)) = (&mut inputs, desired.companion.input(id, sections)) {
            map.insert(companion::INPUT.to_owned(), input);
        }
        SecretInputs { type_name: &resource.type_name, declared: desired.secret_inputs.get(id) }
            .mark(&mut inputs);
        DesiredResource { resource, rules, inputs, metadata, questions, folder, will_replace }
    }

    /// Whether belay has to generate a name.
    pub fn is_unnamed(&self) -> bool {
        self.rules.traits().name_property.is_some_and(|name| self.inputs.get(name).is_none())
    }

    /// The inputs, with `generated_name` as the name if the template gives none.
    pub fn inputs_named(&self, generated_name: Option<&str>) -> Value {
        let mut inputs = self.inputs.clone();
        if let (Some(property), Some(name), Value::Map(map)) =
            (self.rules.traits().name_property, generated_name, &mut inputs)
        {
            map.entry(property.to_owned()).or_insert_with(|| name.into());
        }
        inputs
    }

    pub fn inputs_for(&self, object: &Object) -> Value {
        self.inputs_named(object.generated_name.as_deref())
    }

    /// A digest of the name in `inputs`, if they have one and it is known.
    pub fn name_of(&self, inputs: &Value) -> Option<Digest> {
        self.digest_of_name(&self.rules.identity(inputs)?)
    }

    fn digest_of_name(&self, name: &Value) -> Option<Digest> {
        (!name.has_unknown()).then(|| Digest::of(&[&self.resource.type_name, &name.expose().to_string()]))
    }

    /// The object that has the resource's name. Format 0.1 recorded some names as they were spelt.
    pub fn holder<'o>(&self, objects: &'o Inventory) -> Option<&'o Object> {
        let identity = self.rules.identity(&self.inputs)?;
        let spelt = self.rules.traits().name_property.and_then(|name| self.inputs.get(name));
        let is_it = |object: &&Object| {
            self.rules.identity(&object.spec.inputs).is_some_and(|it| it.same_as(&identity))
        };
        let holder = |name| objects.holder(&self.digest_of_name(name)?);
        holder(&identity).or_else(|| holder(spelt?).filter(is_it))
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
            folder: self.folder.clone(),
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
    desired: &DesiredState,
    resolve: &Resolver<'_>,
    questions: &mut Vec<Question>,
    issues: &mut Vec<PlanDiagnostic>,
) -> Outputs {
    let mut outputs = Outputs::new();
    for output in &desired.bound_template.outputs {
        let name = output.name.as_str();
        let mut evaluate = |section: &str, expr: &Expr| {
            let value = evaluate_within_limits(expr, resolve).and_then(|mut value| {
                dynamic::resolve(&mut value, desired, OUTPUTS, true, questions).map(|()| value)
            });
            value.unwrap_or_else(|error| {
                let message = format!("the output `{name}`: {error}");
                issues.push(PlanDiagnostic::error(&["Outputs", name, section], message, None));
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

/// The outputs of a stack that is a single resource: that resource's attributes.
pub(crate) fn outputs_from(attributes: &Value) -> Outputs {
    let output = |value: &Value| Output { value: value.clone(), description: None, export_name: Value::Null };
    attributes.as_map().into_iter().flatten().map(|(name, value)| (name.clone(), output(value))).collect()
}
