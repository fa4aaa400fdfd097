//! Gives a macro's answer back what JSON could not carry: its places in the user's text, the spelling of its
//! decimals, and its secret marks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::diagnostic::Span;
use crate::syntax::{Data, Entries, MapEntry, Node};
use crate::value::Value;

type NumberUnderKey = (Option<Arc<str>>, String);

#[derive(Default)]
pub(super) struct Grafter {
    /// Every scalar that the macro was given.
    written: HashSet<Arc<str>>,
    /// Such as `2.10` for `2.1`: under each key, and for `None` anywhere. One that is not unique is `None`.
    spellings: HashMap<NumberUnderKey, Option<Arc<str>>>,
    secrets: Vec<SecretText>,
}

/// The value of a secret parameter, or an item of it.
struct SecretText {
    text: String,
    parameter: String,
    index: Option<usize>,
}

impl Grafter {
    pub fn new(fragment: &Node, parameters: &[(String, Value)]) -> Grafter {
        let mut grafter = Grafter::default();
        grafter.note(fragment, None);
        for (name, value) in parameters {
            for (index, text) in
                value.expose_secrets().into_iter().enumerate().filter(|(_, text)| !text.is_empty())
            {
                let index = value.as_list().map(|_| index);
                grafter.secrets.push(SecretText { text, parameter: name.clone(), index });
            }
        }
        grafter.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.text.len()));
        grafter
    }

    fn note(&mut self, node: &Node, key: Option<&Arc<str>>) {
        match &node.data {
            Data::List(items) => items.iter().for_each(|item| self.note(item, key)),
            Data::Map(map) => {
                self.written.extend(map.all().iter().map(|entry| entry.key.clone()));
                map.all().iter().for_each(|entry| self.note(&entry.value, Some(&entry.key)));
            }
            Data::Plain(text) | Data::Text(text) => {
                let number = node.decimal().map_or_else(|| text.to_string(), |number| number.to_string());
                for place in [key.cloned(), None]
                    .into_iter()
                    .filter(|_| matches!(node.data, Data::Plain(_)) && text.contains('.'))
                {
                    let spelling =
                        self.spellings.entry((place, number.clone())).or_insert(Some(text.clone()));
                    spelling.take_if(|earlier| earlier != text);
                }
                self.written.insert(text.clone());
            }
            Data::Null | Data::Bool(..) => {}
        }
    }

    /// `original` stood in the same place of the fragment. What is new points at `span`.
    pub fn graft(&self, answer: &Node, original: Option<&Node>, span: Span) -> Node {
        self.graft_under(None, answer, original, span)
    }

    /// How the user wrote this number: in the same place, or else under the same key, or else anywhere.
    fn spelling(&self, key: Option<&Arc<str>>, number: &str, original: Option<&Node>) -> Option<Arc<str>> {
        match original.map(|it| (&it.data, it.decimal())) {
            Some((Data::Plain(text), decimal))
                if **text == *number || decimal.as_ref().is_some_and(|it| it.to_string() == number) =>
            {
                Some(text.clone())
            }
            _ => [key.cloned(), None]
                .into_iter()
                .find_map(|place| self.spellings.get(&(place, number.to_owned())))?
                .clone(),
        }
    }

    fn graft_under(
        &self,
        key: Option<&Arc<str>>,
        answer: &Node,
        original: Option<&Node>,
        span: Span,
    ) -> Node {
        let is_same = original.is_some_and(|it| it.source_text().is_some() && it.text() == answer.text());
        let span = original.filter(|_| is_same).map_or(span, |it| it.span);
        match &answer.data {
            Data::List(items) => {
                let own = |index| original.and_then(|it| it.as_list()?.get(index));
                Node::list(
                    items
                        .iter()
                        .enumerate()
                        .map(|(index, item)| self.graft_under(key, item, own(index), span)),
                    span,
                )
            }
            Data::Map(map) => {
                let entry = |entry: &MapEntry| {
                    let origin = original.and_then(|it| it.as_map()?.origin_of(&entry.key));
                    let key_span = origin.map_or(span, |it| it.key_span);
                    let original = origin.filter(|it| it.key == entry.key).map(|it| &it.value);
                    let value = match &*entry.key {
                        "Fn::Sub" => self.graft_sub(&entry.value, original, key_span),
                        // These take only names, which a short secret may happen to be a part of.
                        "Ref" | "Fn::GetAtt" | "Type" | "DependsOn" | "Condition" => {
                            Grafter::default().graft(&entry.value, original, key_span)
                        }
                        _ => self.graft_under(Some(&entry.key), &entry.value, original, key_span),
                    };
                    MapEntry { key: entry.key.clone(), key_span, value }
                };
                Node::map(Entries::new(map.all().iter().map(entry).collect()), span)
            }
            Data::Plain(text) if let Some(spelling) = self.spelling(key, text, original) => {
                Node { span, data: Data::Plain(spelling) }
            }
            Data::Plain(text) | Data::Text(text) if self.secret_in(text).is_some() => call(
                "Fn::Join",
                Node::list([literal("", span), Node::list(self.pieces(text, span), span)], span),
            ),
            scalar => Node { span, data: scalar.clone() },
        }
    }

    /// The text of an `Fn::Sub` takes no function, so a secret in it becomes a placeholder.
    fn graft_sub(&self, argument: &Node, original: Option<&Node>, span: Span) -> Node {
        let (Some(text), Some((_, rest))) = (
            argument.one_or_many().first().and_then(Node::source_text),
            argument.one_or_many().split_first(),
        ) else {
            return self.graft(argument, original, span);
        };
        let (mut left, mut masked, mut variables) = (text, String::new(), Vec::new());
        while let Some((before, secret, after)) = self.secret_in(left) {
            let key = format!("Secret{}{}", secret.parameter, secret.index.unwrap_or(0));
            masked += &format!("{before}${{{key}}}");
            variables.push(MapEntry { key: key.into(), key_span: span, value: secret.reference(span) });
            left = after;
        }
        let given = rest.iter().map(|it| self.graft(it, None, span));
        let given = Vec::from_iter(given);
        variables.extend(given.iter().filter_map(Node::as_map).flat_map(Entries::all).cloned());
        match (variables.is_empty(), original.filter(|it| it.source_text() == Some(text))) {
            (true, Some(original)) => original.clone(),
            (true, None) => literal(text, span),
            (false, _) => {
                Node::list([literal(&(masked + left), span), Node::map(Entries::new(variables), span)], span)
            }
        }
    }

    /// The first secret in a text that the macro has written itself, with what stands before and after it.
    fn secret_in<'t>(&self, text: &'t str) -> Option<(&'t str, &SecretText, &'t str)> {
        let found = self.secrets.iter().filter(|_| !self.written.contains(text)).filter_map(|secret| {
            let (before, after) = text.split_once(&secret.text)?;
            Some((before, secret, after))
        });
        found.min_by_key(|(before, ..)| before.len())
    }

    /// The text, with a reference to its parameter for each secret, so that the mark travels with it.
    fn pieces(&self, mut text: &str, span: Span) -> Vec<Node> {
        let mut pieces = Vec::new();
        while let Some((before, secret, after)) = self.secret_in(text) {
            pieces.extend([literal(before, span), secret.reference(span)]);
            text = after;
        }
        pieces.push(literal(text, span));
        pieces
    }
}

impl SecretText {
    fn reference(&self, span: Span) -> Node {
        let whole = call("Ref", literal(&self.parameter, span));
        match self.index {
            Some(index) => call("Fn::Select", Node::list([literal(&index.to_string(), span), whole], span)),
            None => whole,
        }
    }
}

fn literal(text: &str, span: Span) -> Node {
    Node { span, data: Data::Text(text.into()) }
}

fn call(function: &str, argument: Node) -> Node {
    let span = argument.span;
    Node::map(Entries::new(vec![MapEntry { key: function.into(), key_span: span, value: argument }]), span)
}
