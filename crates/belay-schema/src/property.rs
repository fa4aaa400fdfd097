//! What a schema says of one value.

use serde_json::Value;

use crate::kinds::Kinds;
use crate::node::SchemaNode;

#[derive(Clone, Debug)]
pub struct Property<'a> {
    root: &'a SchemaNode,
    /// Every schema that may apply to the value.
    nodes: Vec<&'a SchemaNode>,
}

impl<'a> Property<'a> {
    pub(crate) fn top(root: &'a SchemaNode) -> Property<'a> {
        Property::of(root, [root])
    }

    fn of(root: &'a SchemaNode, nodes: impl IntoIterator<Item = &'a SchemaNode>) -> Property<'a> {
        let mut nodes: Vec<&SchemaNode> = nodes.into_iter().collect();
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            for more in
                node.target(root).into_iter().chain(&node.all_of).chain(&node.any_of).chain(&node.one_of)
            {
                if !nodes.iter().any(|&known| std::ptr::eq(known, more)) {
                    nodes.push(more);
                }
            }
            next += 1;
        }
        Property { root, nodes }
    }

    /// A member of this object, or any item of this list.
    pub fn step(&self, step: &str) -> Option<Property<'a>> {
        let is_index = step == "*" || step.parse::<usize>().is_ok();
        let inner = self.nodes.iter().filter_map(|node| {
            let patterned =
                || node.pattern_properties.iter().find(|(key, _)| key.matches(step) != Some(false));
            (node.properties.get(step).map(Box::as_ref))
                .or_else(|| node.items.as_deref().filter(|_| is_index))
                .or_else(|| patterned().map(|(_, node)| node))
                .or_else(|| node.additional())
        });
        Some(Property::of(self.root, inner)).filter(|property| !property.nodes.is_empty())
    }

    /// Whether `path` leads into a part that is any JSON, such as a policy.
    pub fn leads_into_json(&self, path: &[String]) -> bool {
        let Some((step, rest)) = path.split_first() else { return false };
        let is_open = |node: &&SchemaNode| node.properties.is_empty() && node.pattern_properties.is_empty();
        self.step(step).map_or_else(|| self.nodes.iter().all(is_open), |inner| inner.leads_into_json(rest))
    }

    /// The names of the members that it declares, possibly repeated.
    pub fn members(&self) -> impl Iterator<Item = &'a str> {
        self.nodes.iter().flat_map(|node| node.properties.keys().map(String::as_str))
    }

    /// Whether the member must be given, whichever form the value has.
    pub fn requires(&self, member: &str) -> bool {
        let requires = |node: &SchemaNode| node.required.iter().any(|name| name == member);
        self.nodes.first().is_some_and(|node| requires(node) || requires(node.resolved(self.root)))
    }

    pub fn is_unordered(&self) -> bool {
        self.nodes.iter().find_map(|node| node.insertion_order) == Some(false)
    }

    pub fn default(&self) -> Option<&'a Value> {
        self.nodes.iter().find_map(|node| node.default.as_ref())
    }

    fn may_be(&self, kinds: Kinds) -> bool {
        self.nodes.iter().any(|node| node.kinds.is_some_and(|allowed| allowed.includes(kinds)))
    }

    pub fn may_be_text(&self) -> bool {
        self.may_be(Kinds::STRING)
    }

    pub fn may_be_list(&self) -> bool {
        self.may_be(Kinds::ARRAY)
    }

    pub fn may_be_object(&self) -> bool {
        self.may_be(Kinds::OBJECT)
    }

    /// The most characters that it may have.
    pub fn longest(&self) -> Option<usize> {
        self.nodes.iter().filter_map(|node| node.max_length).map(|most| most as usize).min()
    }

    /// The most items, or members, that it may have.
    pub fn most_items(&self) -> Option<usize> {
        let limits = self.nodes.iter().filter_map(|node| node.max_items.or(node.max_properties));
        limits.map(|most| most as usize).min()
    }

    /// Whether no pattern, length or list of values is known to rule `text` out.
    pub fn admits(&self, text: &str) -> bool {
        let length = text.chars().count() as f64;
        self.nodes.iter().all(|node| {
            node.min_length.is_none_or(|least| length >= least)
                && node.max_length.is_none_or(|most| length <= most)
                && (node.allowed.is_empty() || node.allowed.iter().any(|allowed| allowed == text))
                && node.pattern.as_ref().is_none_or(|pattern| pattern.matches(text) != Some(false))
        })
    }

    /// Whether this object may have a member called `key`.
    pub fn admits_key(&self, key: &str) -> bool {
        self.nodes.iter().all(|node| {
            !node.is_closed()
                || node.properties.contains_key(key)
                || node.pattern_properties.iter().any(|(pattern, _)| pattern.matches(key) != Some(false))
        })
    }
}
