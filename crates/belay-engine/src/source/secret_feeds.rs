//! Makes a secret of whatever feeds a secret input.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::secret_properties::{InputPath, SecretInputs};
use belay_template::{Binding, Expr, Origin, Resource, has_dynamic_reference};

/// A value shorter than this is too common to count as a secret for being part of one.
const DISTINCTIVE: usize = 6;

pub(crate) type DeclaredSecrets = BTreeMap<String, BTreeSet<InputPath>>;

#[derive(Default)]
pub(super) struct SecretFeeds {
    /// The plain parameters whose value is in a secret input.
    pub parameters: BTreeSet<String>,
    /// The texts that were plain.
    pub texts: Vec<String>,
}

/// Marks the constants in every secret input, and says where they came from.
pub(super) fn conceal(binding: &mut Binding, declared: &DeclaredSecrets) -> SecretFeeds {
    let Binding { bound_template, parameters, resolved_parameters, .. } = binding;
    let mut feeds = SecretFeeds::default();
    for Resource { logical_id, type_name, properties, origins, .. } in &mut bound_template.resources {
        let inputs = SecretInputs { type_name, declared: declared.get(logical_id) };
        inputs.visit(properties, &mut |path, expr| {
            // A reference only names its secret, and the parameters in that name are no secrets.
            if mentions_dynamic_reference(expr) {
                return;
            }
            let texts = mark_constants(expr);
            for origin in path.first().and_then(|property| origins.get(property)).into_iter().flatten() {
                if let Origin::Parameter(name) = origin
                    && let Some(Value::String(value)) = resolved_parameters.get(name).or(parameters.get(name))
                    && texts.iter().any(|text| is_fed_by(text, value))
                {
                    feeds.parameters.insert(name.clone());
                }
            }
            feeds.texts.extend(texts);
        });
    }
    feeds
}

fn is_fed_by(text: &str, parameter: &str) -> bool {
    let is_within = |part: &str, whole: &str| part.len() >= DISTINCTIVE && whole.contains(part);
    text == parameter || is_within(parameter, text) || is_within(text, parameter)
}

/// Returns the texts that were plain.
fn mark_constants(expr: &mut Expr) -> Vec<String> {
    match expr {
        Expr::Value(value) => {
            let were_secret = value.expose_secrets();
            *value = std::mem::take(value).into_secret();
            let mut texts = value.expose_secrets();
            texts.retain(|text| !text.is_empty() && !were_secret.contains(text));
            texts
        }
        Expr::List(items) | Expr::Call(_, items) => items.iter_mut().flat_map(mark_constants).collect(),
        Expr::Map(map) => map.values_mut().flat_map(mark_constants).collect(),
        Expr::Ref(_) | Expr::GetAtt(..) => Vec::new(),
    }
}

/// Whether the input at `path` is there, and holds anything but secrets.
pub(crate) fn is_exposed(resource: &Resource, path: &InputPath) -> bool {
    let (declared, mut is_exposed) = (BTreeSet::from([path.clone()]), false);
    SecretInputs { type_name: "", declared: Some(&declared) }.visit(
        &mut resource.properties.clone(),
        &mut |_, expr| {
            is_exposed = !expr.references().is_empty() || !mark_constants(expr).is_empty();
        },
    );
    is_exposed
}

pub(crate) fn mentions_dynamic_reference(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => has_dynamic_reference(value),
        Expr::List(items) | Expr::Call(_, items) => items.iter().any(mentions_dynamic_reference),
        Expr::Map(map) => map.values().any(mentions_dynamic_reference),
        Expr::Ref(_) | Expr::GetAtt(..) => false,
    }
}
