//! Gives each parameter its value.

use std::collections::BTreeMap;

use super::binder::Binder;
use super::sections::is_declaration;
use crate::arguments::Arguments;
use crate::diagnostic::{Diagnostic, Kind, Quoted, clip};
use crate::limits::NODE_BYTES;
use crate::parameter::Parameter;
use crate::syntax::Entry;
use crate::value::Value;

impl Binder<'_> {
    /// Returns each parameter's text.
    pub fn bind_parameters(&mut self, arguments: &Arguments) -> BTreeMap<String, Value> {
        let declared = self.sections.parameters;
        for name in arguments.parameters.keys().filter(|name| declared.get(name).is_none()) {
            let error = Diagnostic::error(format!("the template has no parameter {}", Quoted(name)))
                .of(Kind::UnknownParameter { parameter: clip(name).into() })
                .suggesting(self.report.speller.nearest(name, declared.keys()));
            self.report.add(error);
        }
        let mut texts = BTreeMap::new();
        for entry in declared.all() {
            let (text, value) = self.parameter(entry, arguments).unwrap_or((Value::Unknown, Value::Unknown));
            texts.insert(entry.key.to_string(), text);
            self.parameters.push(value);
        }
        texts
    }

    /// The parameter's text, and what `Ref` gives for it.
    fn parameter(&mut self, entry: &Entry, arguments: &Arguments) -> Option<(Value, Value)> {
        let parameter =
            Parameter::declare(Some(entry).filter(|entry| is_declaration(entry))?, &mut self.report)?;
        let text = match (arguments.parameters.get(&*entry.key), parameter.default()) {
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
        if !self.afford(entry.key_span, |_| pieces * NODE_BYTES) {
            return None;
        }
        let value = parameter.accept(text, &mut self.report);
        Some((Value::from(text).secret_if(parameter.is_secret), value))
    }
}
