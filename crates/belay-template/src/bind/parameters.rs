//! Gives each parameter its value.

use std::collections::BTreeMap;

use super::binder::Binder;
use super::sections::is_declaration;
use crate::diagnostic::{Diagnostic, Kind};
use crate::limits::NODE_BYTES;
use crate::parameter::{Parameter, SsmValueKind};
use crate::question::Question;
use crate::quoted::{Quoted, clip};
use crate::syntax::MapEntry;
use crate::value::{MASK, Value};

type Texts = BTreeMap<String, Value>;

struct Bound {
    text: Value,
    /// What `Ref` gives.
    value: Value,
    /// What the text names, if the type is an SSM one.
    content: Option<Value>,
}

impl Binder<'_> {
    /// Returns each parameter's text, and the content of those that name an SSM parameter.
    pub fn bind_parameters(&mut self) -> (Texts, Texts) {
        let (declared, arguments) = (self.sections.parameters, self.arguments);
        let given = arguments.parameters.keys().chain(&arguments.unknown);
        for name in given.filter(|name| declared.get(name).is_none()) {
            let error = Diagnostic::error(format!("the template has no parameter {}", Quoted(name)))
                .of(Kind::UnknownParameter { parameter: clip(name).into() })
                .suggesting(self.report.speller.nearest(name, declared.keys()));
            self.report.add(error);
        }
        let (mut texts, mut contents) = (Texts::new(), Texts::new());
        for entry in declared.all() {
            let bound = self.parameter(entry).unwrap_or(Bound {
                text: Value::Unknown,
                value: Value::Unknown,
                content: None,
            });
            texts.insert(entry.key.to_string(), bound.text);
            contents.extend(bound.content.map(|content| (entry.key.to_string(), content)));
            self.parameters.push(bound.value);
        }
        (texts, contents)
    }

    fn parameter(&mut self, entry: &MapEntry) -> Option<Bound> {
        if !is_declaration(entry) {
            return None;
        }
        let parameter =
            Parameter::declare(entry, self.arguments.secret.contains(&*entry.key), &mut self.report)?;
        let (text, value) = self.given(entry, &parameter).unwrap_or((Value::Unknown, Value::Unknown));
        let Some(store) = parameter.store else { return Some(Bound { text, value, content: None }) };
        let content = self.content(entry, &value);
        let value = match (store, content.expose_text()) {
            (SsmValueKind::Name, _) => value,
            (SsmValueKind::Text, _) => content.clone(),
            (SsmValueKind::List, Some(list))
                if self.charge_budget(entry.key_span, |_| list.matches(',').count() * NODE_BYTES) =>
            {
                Value::List(list.split(',').map(|item| item.trim().into()).collect())
                    .secret_if(content.has_secret())
            }
            (SsmValueKind::List, _) => Value::Unknown,
        };
        Some(Bound { text, value, content: Some(content) })
    }

    /// The text of the SSM parameter that `name` names.
    fn content(&mut self, entry: &MapEntry, name: &Value) -> Value {
        let Some(text) = name.expose_text() else { return Value::Unknown };
        let question = Question::Parameter { name: text.to_string(), is_secure: false };
        let cause = match (!text.is_empty()).then(|| self.answer(&question, entry.key_span)) {
            Some(Ok(content)) => return content.secret_if(name.has_secret()),
            // The cause comes from outside, with no secret mark, and is likely to quote the name.
            Some(Err(cause)) if name.has_secret() => {
                format!("cannot read its SSM parameter: {}", cause.replace(&*text, MASK))
            }
            Some(Err(cause)) => format!("cannot read {question}: {cause}"),
            None => "is empty".to_owned(),
        };
        let error = Diagnostic::error(format!("parameter {} {cause}", Quoted(&entry.key)))
            .of(Kind::UnresolvedParameter { parameter: clip(&entry.key).into() })
            .with_hint("its value must be the name of an SSM parameter in the stack's account and region");
        self.report.add(error.at(entry.key_span));
        Value::Unknown
    }

    /// The parameter's text, and that text as its type reads it.
    fn given(&mut self, entry: &MapEntry, parameter: &Parameter<'_>) -> Option<(Value, Value)> {
        let arguments = self.arguments;
        let text = match (arguments.parameters.get(&*entry.key), parameter.default()) {
            _ if arguments.unknown.contains(&*entry.key) => return None,
            (Some(given), _) => given,
            (None, Some(default)) => default.text()?,
            (None, None) if arguments.allow_missing => return None,
            (None, None) => {
                let error = Diagnostic::error(format!("parameter {} needs a value", Quoted(&entry.key)))
                    .of(Kind::MissingParameter { parameter: clip(&entry.key).into() })
                    .with_hint(format!("pass `-p {}=VALUE`, or give it a `Default`", clip(&entry.key)));
                self.report.add(error.at(entry.key_span));
                return None;
            }
        };
        let pieces = if parameter.is_list { text.matches(',').count() } else { 0 };
        if !self.charge_budget(entry.key_span, |_| pieces * NODE_BYTES) {
            return None;
        }
        let value = parameter.accept(text, &mut self.report);
        Some((Value::from(text).secret_if(parameter.is_secret), value))
    }
}
