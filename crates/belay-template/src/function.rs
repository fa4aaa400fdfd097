//! The functions that can take a resource's value, and so may outlive binding.
//!
//! A result built from a secret is secret, and one built from an unknown is unknown.

use std::borrow::Cow;

use base64::Engine;
use ipnet::IpNet;

use crate::limits::{Budget, MAX_GROWTH, NODE_BYTES, Overspent};
use crate::value::Value;

/// `Fn::Sub` is a `Join` by the time it gets here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Base64,
    Cidr,
    Join,
    Select,
    Split,
    ToJsonString,
}

/// Never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// What the resolver said.
    #[error("{0}")]
    Unresolved(String),
    /// An argument has the wrong type.
    #[error("`{}` takes {}", .0.name(), .0.usage())]
    Arguments(Function),
    /// An argument has the right type, but a value that cannot be used.
    #[error("`{}`: {}", .0.name(), .1)]
    Value(Function, String),
    #[error("only strings can be joined or substituted into a string, but this is given {0}")]
    NotText(&'static str),
    #[error("functions produce more than the limit of {} MiB", MAX_GROWTH >> 20)]
    TooLarge,
}

impl From<Overspent> for EvalError {
    fn from(_: Overspent) -> EvalError {
        EvalError::TooLarge
    }
}

impl Function {
    pub(crate) const ALL: [Function; 6] = [
        Function::Base64,
        Function::Cidr,
        Function::Join,
        Function::Select,
        Function::Split,
        Function::ToJsonString,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Function::Base64 => "Fn::Base64",
            Function::Cidr => "Fn::Cidr",
            Function::Join => "Fn::Join",
            Function::Select => "Fn::Select",
            Function::Split => "Fn::Split",
            Function::ToJsonString => "Fn::ToJsonString",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Function> {
        Function::ALL.into_iter().find(|function| function.name() == name)
    }

    /// A single argument is written bare, in templates and in the stored form; several as a list.
    pub(crate) fn is_unary(self) -> bool {
        matches!(self, Function::Base64 | Function::ToJsonString)
    }

    fn usage(self) -> &'static str {
        match self {
            Function::Base64 => "a string",
            Function::Cidr => "a list of three: an address block, a count and a number of host bits",
            Function::Join => "a list of two: a delimiter and a list of strings",
            Function::Select => "a list of two: an integer index and a list",
            Function::Split => "a list of two: a delimiter and a string",
            Function::ToJsonString => "a map or a list",
        }
    }

    pub(crate) fn apply(self, arguments: &[Value], budget: &mut Budget) -> Result<Value, EvalError> {
        let result = match (self, arguments) {
            // Only the index and the chosen item count, so the other items' secret marks are not passed on.
            (Function::Select, [index, list]) => return select(index, list, budget),
            (Function::Base64, [text]) => base64(text, budget),
            (Function::Cidr, [block, count, bits]) => cidr(block, count, bits, budget),
            (Function::Join, [delimiter, list]) => join(delimiter, list, budget),
            (Function::Split, [delimiter, text]) => split(delimiter, text, budget),
            (Function::ToJsonString, [data @ (Value::Map(_) | Value::List(_) | Value::Unknown)]) => {
                to_json_string(data, budget)
            }
            _ => Err(EvalError::Arguments(self)),
        };
        Ok(result?.secret_if(arguments.iter().any(Value::has_secret)))
    }

    /// `None` stands for an unknown, here and in the next two.
    fn text(self, value: &Value) -> Result<Option<Cow<'_, str>>, EvalError> {
        match value {
            Value::Unknown => Ok(None),
            _ => value.expose_text().map(Some).ok_or(EvalError::Arguments(self)),
        }
    }

    fn list(self, value: &Value) -> Result<Option<&[Value]>, EvalError> {
        match value {
            Value::Unknown => Ok(None),
            _ => value.as_list().map(Some).ok_or(EvalError::Arguments(self)),
        }
    }

    fn integer(self, value: &Value, role: &str) -> Result<Option<usize>, EvalError> {
        let parsed = self.text(value)?.map(|text| text.trim().parse()).transpose();
        parsed.map_err(|_| self.refuse(format!("{role} must be a whole number, 0 or more")))
    }

    fn refuse(self, cause: impl Into<String>) -> EvalError {
        EvalError::Value(self, cause.into())
    }
}

fn select(index: &Value, list: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let this = Function::Select;
    let (Some(position), Some(items)) = (this.integer(index, "the index")?, this.list(list)?) else {
        return Ok(Value::Unknown);
    };
    let item = items.get(position).ok_or_else(|| {
        let length = if list.has_secret() { String::new() } else { format!(" of {}", items.len()) };
        this.refuse(format!("index {index} is past the end of the list{length} (the first index is 0)"))
    })?;
    budget.spend(item.weight())?;
    Ok(item.clone().secret_if(index.has_secret()))
}

fn base64(text: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let Some(text) = Function::Base64.text(text)? else { return Ok(Value::Unknown) };
    budget.spend(text.len().div_ceil(3) * 4)?;
    Ok(base64::engine::general_purpose::STANDARD.encode(text.as_bytes()).into())
}

fn cidr(block: &Value, count: &Value, bits: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let this = Function::Cidr;
    let network = this.text(block)?.map(|text| text.parse::<IpNet>()).transpose();
    let network = network.map_err(|_| this.refuse("the address block must look like 10.0.0.0/16"))?;
    let (wanted, host_bits) = (this.integer(count, "the count")?, this.integer(bits, "the host bits")?);
    if wanted.is_some_and(|wanted| !(1..=256).contains(&wanted)) {
        return Err(this.refuse("the count must be from 1 to 256"));
    }
    let (Some(network), Some(wanted), Some(host_bits)) = (network, wanted, host_bits) else {
        return Ok(Value::Unknown);
    };
    budget.spend(wanted * 2 * NODE_BYTES)?;
    let prefix = u8::try_from(host_bits).ok().and_then(|bits| network.max_prefix_len().checked_sub(bits));
    let subnets = prefix.and_then(|prefix| network.trunc().subnets(prefix).ok()).into_iter().flatten();
    let subnets: Vec<Value> = subnets.take(wanted).map(|subnet| subnet.to_string().into()).collect();
    if subnets.len() < wanted {
        return Err(this.refuse(format!("{block} has no room for {count} blocks of {bits} host bits")));
    }
    Ok(Value::List(subnets))
}

fn join(delimiter: &Value, list: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let this = Function::Join;
    let (between, Some(items)) = (this.text(delimiter)?, this.list(list)?) else { return Ok(Value::Unknown) };
    let mut joined = String::new();
    for (index, item) in items.iter().enumerate() {
        let text = match item {
            Value::Unknown => Cow::Borrowed(""),
            _ => item.expose_text().ok_or(EvalError::NotText(describe(item)))?,
        };
        let between = if index == 0 { "" } else { between.as_deref().unwrap_or_default() };
        budget.spend(between.len() + text.len())?;
        joined.extend([between, &text]);
    }
    Ok(if between.is_none() || list.has_unknown() { Value::Unknown } else { joined.into() })
}

fn split(delimiter: &Value, text: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    let this = Function::Split;
    let (delimiter, text) = (this.text(delimiter)?, this.text(text)?);
    if delimiter.as_deref() == Some("") {
        return Err(this.refuse("the delimiter is empty"));
    }
    let (Some(delimiter), Some(text)) = (delimiter, text) else { return Ok(Value::Unknown) };
    let pieces = text.split(&*delimiter).map(|piece| {
        budget.spend(NODE_BYTES + piece.len())?;
        Ok(Value::from(piece))
    });
    pieces.collect::<Result<_, _>>().map(Value::List)
}

fn to_json_string(data: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    if data.has_unknown() {
        return Ok(Value::Unknown);
    }
    budget.spend(data.weight())?;
    let json = data.expose().to_string();
    budget.spend(json.len())?;
    Ok(json.into())
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::List(_) => "a list",
        Value::Map(_) => "a map",
        _ => "null",
    }
}
