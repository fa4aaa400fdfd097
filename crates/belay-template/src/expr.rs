//! What is left of an expression once only resources' values are missing.

use std::collections::BTreeMap;

use crate::function::{EvalError, Function};
use crate::limits::{Budget, NODE_BYTES};
use crate::value::Value;

/// A part that refers to no resource is always a single `Value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Value(Value),
    List(Vec<Expr>),
    Map(BTreeMap<String, Expr>),
    Ref(String),
    /// A resource and its attribute.
    GetAtt(String, String),
    Call(Function, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    pub resource: &'a str,
    /// `None` is `Ref`.
    pub attribute: Option<&'a str>,
}

type Resolve<'a> = &'a dyn Fn(Reference<'_>) -> Result<Value, String>;

impl Default for Expr {
    fn default() -> Expr {
        Expr::Value(Value::Null)
    }
}

impl Expr {
    pub(crate) const UNKNOWN: Expr = Expr::Value(Value::Unknown);

    /// `resolve` may answer [`Value::Unknown`]; lists and maps then keep their known members.
    pub fn evaluate(&self, resolve: Resolve<'_>) -> Result<Value, EvalError> {
        self.evaluate_within(resolve, &mut Budget::default())
    }

    fn evaluate_within(&self, resolve: Resolve<'_>, budget: &mut Budget) -> Result<Value, EvalError> {
        let mut each = |items: &[Expr]| -> Result<Vec<Value>, EvalError> {
            items.iter().map(|item| item.evaluate_within(resolve, budget)).collect()
        };
        let reference = match self {
            Expr::Value(value) => return Ok(value.clone()),
            Expr::List(items) => return each(items).map(Value::List),
            Expr::Call(function, arguments) => return function.apply(&each(arguments)?, budget),
            Expr::Map(map) => {
                return map
                    .iter()
                    .map(|(k, v)| Ok((k.as_str(), v.evaluate_within(resolve, budget)?)))
                    .collect();
            }
            Expr::Ref(resource) => Reference { resource, attribute: None },
            Expr::GetAtt(resource, attribute) => Reference { resource, attribute: Some(attribute) },
        };
        let value = resolve(reference).map_err(EvalError::Unresolved)?;
        budget.spend(value.weight())?;
        Ok(value)
    }

    /// Every reference that `evaluate` will resolve, repeats included.
    pub fn references(&self) -> Vec<Reference<'_>> {
        match self {
            Expr::Value(_) => Vec::new(),
            Expr::List(items) | Expr::Call(_, items) => items.iter().flat_map(Expr::references).collect(),
            Expr::Map(map) => map.values().flat_map(Expr::references).collect(),
            Expr::Ref(resource) => vec![Reference { resource, attribute: None }],
            Expr::GetAtt(resource, attribute) => vec![Reference { resource, attribute: Some(attribute) }],
        }
    }

    /// Puts its value in the place of each `Ref` for which `known` has one.
    pub fn settle_refs(&mut self, known: &dyn Fn(&str) -> Option<Value>) {
        match self {
            Expr::List(items) | Expr::Call(_, items) => {
                items.iter_mut().for_each(|item| item.settle_refs(known))
            }
            Expr::Map(map) => map.values_mut().for_each(|item| item.settle_refs(known)),
            Expr::Ref(resource) if let Some(value) = known(resource) => *self = Expr::Value(value),
            Expr::Value(_) | Expr::Ref(_) | Expr::GetAtt(..) => {}
        }
    }

    /// The texts that a function builds its result from. While another argument is unknown, they are the only
    /// sign of the dynamic references that the result will have.
    pub fn joined_texts(&self) -> Vec<&Value> {
        fn leaves(value: &Value) -> Vec<&Value> {
            value.as_list().map_or_else(|| vec![value], |items| items.iter().flat_map(leaves).collect())
        }
        fn gather<'e>(expr: &'e Expr, is_argument: bool, texts: &mut Vec<&'e Value>) {
            match expr {
                Expr::Value(value) if is_argument => texts.extend(leaves(value)),
                // Only one of these items is used.
                Expr::Call(Function::Select, arguments)
                    if matches!(arguments[..], [_, Expr::List(_) | Expr::Value(_)]) => {}
                Expr::Call(_, arguments) => arguments.iter().for_each(|each| gather(each, true, texts)),
                Expr::List(items) => items.iter().for_each(|each| gather(each, is_argument, texts)),
                Expr::Map(map) => map.values().for_each(|each| gather(each, is_argument, texts)),
                Expr::Value(_) | Expr::Ref(_) | Expr::GetAtt(..) => {}
            }
        }
        let mut texts = Vec::new();
        gather(self, false, &mut texts);
        texts
    }

    pub(crate) fn list(items: Vec<Expr>) -> Expr {
        if items.iter().all(Expr::is_constant) {
            Expr::Value(Value::List(items.into_iter().map(Expr::into_known).collect()))
        } else {
            Expr::List(items)
        }
    }

    pub(crate) fn map(entries: Vec<(String, Expr)>) -> Expr {
        if entries.iter().all(|(_, value)| value.is_constant()) {
            Expr::Value(entries.into_iter().map(|(key, value)| (key, value.into_known())).collect())
        } else {
            Expr::Map(entries.into_iter().collect())
        }
    }

    /// Applies the function now if it can. Otherwise it still finds what faults it can.
    pub(crate) fn call(
        function: Function,
        arguments: Vec<Expr>,
        budget: &mut Budget,
    ) -> Result<Expr, EvalError> {
        let known: Vec<Value> = arguments.iter().map(Expr::known).collect();
        let result = function.apply(&known, budget)?;
        if !result.has_unknown() {
            return Ok(Expr::Value(result));
        }
        let is_constant = arguments.iter().all(Expr::is_constant);
        let call = Expr::Call(function, arguments);
        let is_final =
            is_constant && !call.joined_texts().into_iter().any(crate::dynamic::has_dynamic_reference);
        Ok(if is_final { Expr::Value(result) } else { call })
    }

    pub(crate) fn is_constant(&self) -> bool {
        matches!(self, Expr::Value(_))
    }

    /// The value, with an unknown wherever a resource is needed.
    pub(crate) fn known(&self) -> Value {
        match self {
            Expr::Value(value) => value.clone(),
            Expr::List(items) => Value::List(items.iter().map(Expr::known).collect()),
            Expr::Map(map) => map.iter().map(|(key, value)| (key.as_str(), value.known())).collect(),
            Expr::Ref(_) | Expr::GetAtt(..) | Expr::Call(..) => Value::Unknown,
        }
    }

    fn into_known(self) -> Value {
        if let Expr::Value(value) = self { value } else { self.known() }
    }

    /// Roughly the memory that a copy takes.
    pub(crate) fn weight(&self) -> usize {
        NODE_BYTES
            + match self {
                Expr::Value(value) => value.weight(),
                Expr::List(items) | Expr::Call(_, items) => items.iter().map(Expr::weight).sum(),
                Expr::Map(map) => map.iter().map(|(key, value)| key.len() + value.weight()).sum(),
                Expr::Ref(resource) => NODE_BYTES + resource.len(),
                Expr::GetAtt(resource, attribute) => NODE_BYTES + resource.len() + attribute.len(),
            }
    }
}
