//! A parameter's declaration, and the check of a value against it.

use std::collections::HashSet;

use fancy_regex::Regex;

use crate::diagnostic::{Diagnostic, Kind, Span};
use crate::pattern;
use crate::quoted::{Quoted, clip};
use crate::report::DiagnosticList;
use crate::syntax::{Entries, MapEntry, Node};
use crate::value::{MASK, Value};

const KEYS: [&str; 11] = [
    "Type",
    "Default",
    "Description",
    "NoEcho",
    "AllowedValues",
    "AllowedPattern",
    "MinLength",
    "MaxLength",
    "MinValue",
    "MaxValue",
    "ConstraintDescription",
];

/// Each also comes as `List<...>`.
const ITEM_TYPES: [&str; 12] = [
    "String",
    "Number",
    "AWS::EC2::AvailabilityZone::Name",
    "AWS::EC2::Image::Id",
    "AWS::EC2::Instance::Id",
    "AWS::EC2::KeyPair::KeyName",
    "AWS::EC2::SecurityGroup::GroupName",
    "AWS::EC2::SecurityGroup::Id",
    "AWS::EC2::Subnet::Id",
    "AWS::EC2::VPC::Id",
    "AWS::EC2::Volume::Id",
    "AWS::Route53::HostedZone::Id",
];

/// The allowed values that a message lists.
const SHOWN_VALUES: usize = 12;

pub(crate) struct Parameter<'t> {
    entry: &'t MapEntry,
    keys: &'t Entries,
    pub is_list: bool,
    pub store: Option<SsmValueKind>,
    is_number: bool,
    pub is_secret: bool,
    constraints: Vec<(&'static str, Span, Constraint<'t>)>,
}

/// What `Ref` gives for a parameter whose text is the name of an SSM parameter.
#[derive(Clone, Copy)]
pub(crate) enum SsmValueKind {
    Name,
    Text,
    List,
}

enum Constraint<'t> {
    /// As written, and as compared.
    OneOf(Vec<&'t str>, HashSet<String>),
    Pattern(&'t str, Regex),
    MinLength(f64),
    MaxLength(f64),
    MinValue(f64),
    MaxValue(f64),
}

/// Anything but a plain `false` counts, so that a typo hides too much rather than too little.
pub(crate) fn is_secret(keys: &Entries) -> bool {
    let is_false = |node: &Node| node.text().is_some_and(|text| text.eq_ignore_ascii_case("false"));
    keys.with_repeats()
        .iter()
        .any(|entry| entry.key.eq_ignore_ascii_case("NoEcho") && !is_false(&entry.value))
}

/// Where a declaration spells out secret values. A misspelt or repeated key may hold one too.
pub(crate) fn secret_spans(declaration: &Node) -> impl Iterator<Item = Span> {
    let keys = declaration.as_map().filter(|keys| is_secret(keys)).unwrap_or(Entries::EMPTY);
    let may_hold_one = |key: &str| matches!(key, "Default" | "AllowedValues") || !KEYS.contains(&key);
    let holders = keys.with_repeats().iter().filter(move |entry| may_hold_one(&entry.key));
    // An unquoted comma makes a key of the rest of a value. Its null has the key's span.
    let holders = holders.filter(|entry| !(entry.value.is_null() && KEYS.contains(&&*entry.key)));
    let values = holders.flat_map(|entry| entry.value.one_or_many());
    values.filter(|node| node.text() != Some("")).map(|node| node.span)
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

impl<'t> Parameter<'t> {
    /// `None` if the declaration is too faulty, or too far from what is supported, to take a value.
    pub fn declare(
        entry: &'t MapEntry,
        is_given_secret: bool,
        report: &mut DiagnosticList,
    ) -> Option<Parameter<'t>> {
        let name = Quoted(&entry.key);
        let keys = entry.value.as_map().unwrap_or(Entries::EMPTY);
        for entry in keys.all().iter().filter(|entry| !KEYS.contains(&&*entry.key)) {
            let key = if entry.value.is_null() && is_secret(keys) { MASK } else { &entry.key };
            let error = report.unknown_key(key, entry.key_span, "a parameter", &KEYS);
            report.add(error);
        }
        let Some((type_name, type_span)) = keys.get("Type").and_then(|node| Some((node.text()?, node.span)))
        else {
            let error = Diagnostic::error(format!("parameter {name} has no `Type`")).at(entry.key_span);
            report.add(error.with_hint("declare it as a map, such as `{Type: String}`"));
            return None;
        };
        let store = read_store(type_name);
        // The constraints of an SSM type apply to the name.
        let (is_list, item_type) = match store {
            Some(_) => (false, "String"),
            None => read_type(type_name, report).map_err(|error| report.add(error.at(type_span))).ok()?,
        };
        let mut parameter = Parameter {
            entry,
            keys,
            is_list,
            store,
            is_number: item_type == "Number",
            is_secret: is_given_secret || is_secret(keys),
            constraints: Vec::new(),
        };
        for key in KEYS {
            if let Some(entry) = keys.entry(key) {
                match parameter.read_key(key, &entry.value) {
                    Ok(constraint) => {
                        parameter.constraints.extend(constraint.map(|c| (key, entry.place(), c)))
                    }
                    Err(fault) => report.add(fault.at(entry.place())),
                }
            }
        }
        Some(parameter)
    }

    fn read_key(&self, key: &str, node: &'t Node) -> Result<Option<Constraint<'t>>, Box<Diagnostic>> {
        let name = Quoted(&self.entry.key);
        let must_be = |what: &str| Diagnostic::error(format!("`{key}` of parameter {name} must be {what}"));
        let bound = || node.text().and_then(number).ok_or_else(|| Box::new(must_be("a number")));
        Ok(Some(match (key, node.text()) {
            ("AllowedValues", _) => {
                let values = node.as_list().and_then(|items| items.iter().map(Node::text).collect());
                let values: Vec<&str> = values.ok_or_else(|| must_be("a list of strings"))?;
                let compared = values.iter().map(|value| self.comparable(value)).collect();
                Constraint::OneOf(values, compared)
            }
            ("MinValue" | "MaxValue", _) if !self.is_number => {
                let warning =
                    Diagnostic::warning(format!("`{key}` has no effect, since {name} is not a `Number`"));
                return Err(warning.into());
            }
            ("MinLength", _) => Constraint::MinLength(bound()?),
            ("MaxLength", _) => Constraint::MaxLength(bound()?),
            ("MinValue", _) => Constraint::MinValue(bound()?),
            ("MaxValue", _) => Constraint::MaxValue(bound()?),
            ("AllowedPattern", Some(text)) => {
                let invalid = |error: Box<_>| must_be("a regular expression").with_hint(format!("{error}"));
                Constraint::Pattern(text, pattern::compile(text).map_err(invalid)?)
            }
            ("NoEcho", text) if !matches!(text.map(str::to_lowercase).as_deref(), Some("true" | "false")) => {
                return Err(must_be("`true` or `false`").into());
            }
            ("Default", None) => {
                let hint =
                    "write an empty string as \"\" and a list as \"a,b\"; functions cannot be used here";
                return Err(must_be("a string").with_hint(hint).into());
            }
            (_, None) => return Err(must_be("a string").into()),
            _ => return Ok(None),
        }))
    }

    pub fn default(&self) -> Option<&'t Node> {
        self.keys.get("Default")
    }

    /// What `Ref` gives for this text: unknown if the text is refused.
    pub fn accept(&self, text: &str, report: &mut DiagnosticList) -> Value {
        let items: Vec<&str> =
            if self.is_list { text.split(',').map(str::trim).collect() } else { vec![text] };
        let faults = self.faults(&items);
        if !faults.is_empty() {
            faults.into_iter().for_each(|fault| report.add(fault));
            return Value::Unknown;
        }
        let value = if self.is_list {
            Value::List(items.into_iter().map(Value::from).collect())
        } else {
            text.into()
        };
        value.secret_if(self.is_secret)
    }

    fn faults(&self, items: &[&str]) -> Vec<Diagnostic> {
        let parameter = || clip(&self.entry.key).to_owned();
        if let Some(item) = items.iter().find(|item| self.is_number && number(item).is_none()) {
            let error = self.refuse(item, "be a number").of(Kind::NotANumber { parameter: parameter() });
            return vec![error.at(self.entry.key_span)];
        }
        let broken = self.constraints.iter().filter_map(|(key, span, constraint)| {
            let (item, demand) = items.iter().find_map(|item| Some((item, self.unmet(constraint, item)?)))?;
            let bound =
                self.keys.get(key).and_then(Node::source_text).map(clip).unwrap_or_default().to_owned();
            let kind = Kind::ConstraintFailed { parameter: parameter(), constraint: key, bound };
            Some(self.refuse(item, &demand).of(kind).at(*span))
        });
        broken.collect()
    }

    /// What the constraint demands, if `item` does not meet it.
    fn unmet(&self, constraint: &Constraint<'_>, item: &str) -> Option<String> {
        let length = || item.chars().count() as f64;
        match *constraint {
            Constraint::MinLength(min) => {
                (length() < min).then(|| format!("have a length of at least {min}"))
            }
            Constraint::MaxLength(max) => (length() > max).then(|| format!("have a length of at most {max}")),
            Constraint::MinValue(min) => (number(item)? < min).then(|| format!("be at least {min}")),
            Constraint::MaxValue(max) => (number(item)? > max).then(|| format!("be at most {max}")),
            Constraint::Pattern(text, ref regex) => match regex.is_match(item) {
                Ok(matches) => (!matches).then(|| format!("match {} as a whole", Quoted(text))),
                Err(_) => Some(format!("match {}, which takes too many steps to check", Quoted(text))),
            },
            Constraint::OneOf(ref allowed, ref compared) => {
                if compared.contains(&self.comparable(item)) {
                    return None;
                }
                if self.is_secret {
                    return Some("be one of its `AllowedValues`".to_owned());
                }
                let shown: Vec<_> =
                    allowed.iter().take(SHOWN_VALUES).map(|one| Quoted(one).to_string()).collect();
                let more = if allowed.len() > shown.len() { ", ..." } else { "" };
                Some(format!("be one of {}{more}", shown.join(", ")))
            }
        }
    }

    /// To a `Number`, `1.0` and `1` are the same.
    fn comparable(&self, text: &str) -> String {
        let is_fraction = self.is_number && text.contains('.') && !text.contains(['e', 'E']);
        if is_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    }

    fn refuse(&self, item: &str, demand: &str) -> Diagnostic {
        let subject = if self.is_list { "each item of parameter" } else { "parameter" };
        let found = match item {
            _ if self.is_secret => String::new(),
            "" => ", but is empty".to_owned(),
            _ => format!(", but is {}", Quoted(item)),
        };
        let error = Diagnostic::error(format!("{subject} {} must {demand}{found}", Quoted(&self.entry.key)));
        let hint = self.keys.get("ConstraintDescription").and_then(Node::text);
        Diagnostic { hint: hint.map(|text| text.trim().to_owned()), ..error }
    }
}

fn read_store(name: &str) -> Option<SsmValueKind> {
    let inside = |text, outer| str::strip_prefix(text, outer)?.strip_suffix('>');
    let is_item = |item| item != "Number" && ITEM_TYPES.contains(&item);
    if name == "AWS::SSM::Parameter::Name" {
        return Some(SsmValueKind::Name);
    }
    let content = inside(name, "AWS::SSM::Parameter::Value<")?;
    let is_list = content == "CommaDelimitedList" || inside(content, "List<").is_some_and(is_item);
    if is_list { Some(SsmValueKind::List) } else { is_item(content).then_some(SsmValueKind::Text) }
}

/// Whether it is a list, and the type of its items.
fn read_type<'a>(name: &'a str, report: &mut DiagnosticList) -> Result<(bool, &'a str), Box<Diagnostic>> {
    let inner = name.strip_prefix("List<").and_then(|rest| rest.strip_suffix('>'));
    let item = inner.unwrap_or(name);
    if name == "CommaDelimitedList" {
        Ok((true, "String"))
    } else if ITEM_TYPES.contains(&item) {
        Ok((inner.is_some(), item))
    } else if item.starts_with("AWS::SSM::Parameter::") {
        let hint = "the SSM types are `AWS::SSM::Parameter::Name` and `AWS::SSM::Parameter::Value<T>`, \
            where T is String, CommaDelimitedList, an EC2 or Route 53 type, or a List<...> of one";
        Err(Diagnostic::error(format!("{} is not a parameter type", Quoted(name))).with_hint(hint).into())
    } else {
        let known = ITEM_TYPES.into_iter().chain(["CommaDelimitedList"]);
        let error = Diagnostic::error(format!("{} is not a parameter type", Quoted(name)))
            .with_hint("the usual types are String, Number, CommaDelimitedList and List<Number>");
        Err(error.suggesting(report.speller.nearest(item, known)).into())
    }
}
