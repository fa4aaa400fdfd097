//! An XML response as a plain tree.

use aws_smithy_xml::encode::{ScopeWriter, XmlWriter};
use roxmltree::{Document, Node};

/// Far deeper than any response from AWS, and well within the stack of a recursive walk.
const DEEPEST: usize = 64;

/// An element, without its attributes or namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Xml {
    pub name: String,
    pub text: String,
    pub children: Vec<Xml>,
}

impl Xml {
    /// The root element, or `None` if `document` is not XML.
    pub fn parse(document: &str) -> Option<Xml> {
        Xml::copy_of(Document::parse(document.trim_start()).ok()?.root_element(), DEEPEST)
    }

    /// A `Node` borrows the reply's text, and handlers keep elements for longer than that.
    fn copy_of(element: Node, depth_left: usize) -> Option<Xml> {
        let depth_left = depth_left.checked_sub(1)?;
        let children = element.children().filter(Node::is_element);
        Some(Xml {
            name: element.tag_name().name().to_owned(),
            text: element.children().filter(Node::is_text).filter_map(|node| node.text()).collect(),
            children: children.map(|child| Xml::copy_of(child, depth_left)).collect::<Option<_>>()?,
        })
    }

    pub fn leaf(name: &str, text: impl Into<String>) -> Xml {
        Xml { name: name.to_owned(), text: text.into(), children: Vec::new() }
    }

    pub fn parent(name: &str, children: impl IntoIterator<Item = Xml>) -> Xml {
        Xml { name: name.to_owned(), text: String::new(), children: children.into_iter().collect() }
    }

    /// As a whole document in `namespace`.
    pub fn document(&self, namespace: &str) -> String {
        let mut document = String::new();
        self.write(XmlWriter::new(&mut document).start_el(&self.name).write_ns(namespace, None).finish());
        document
    }

    fn write(&self, mut element: ScopeWriter<'_, '_>) {
        if self.children.is_empty() {
            element.data(&self.text);
        }
        self.children.iter().for_each(|child| child.write(element.start_el(&child.name).finish()));
    }

    pub fn child(&self, name: &str) -> Option<&Xml> {
        self.children.iter().find(|child| child.name == name)
    }

    /// The text of the child called `name`.
    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.child(name).map(|child| child.text.as_str())
    }

    /// The first element called `name`, at any depth.
    pub fn find(&self, name: &str) -> Option<&Xml> {
        self.child(name).or_else(|| self.children.iter().find_map(|child| child.find(name)))
    }

    /// The members of the first list called `name`, at any depth.
    pub fn list(&self, name: &str) -> &[Xml] {
        self.find(name).map_or(&[], |list| &list.children)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_unescaped_and_a_broken_document_is_no_tree() {
        let text = r#"<?xml version="1.0"?><R xmlns="x"><a><l><m>1 &lt; &#50;</m><m/></l></a></R>"#;
        let root = Xml::parse(text).unwrap();
        assert_eq!(root.list("l").iter().map(|m| m.text.as_str()).collect::<Vec<_>>(), ["1 < 2", ""]);
        for broken in ["", "plain", "<R><a></a>", &("<a>".repeat(100) + &"</a>".repeat(100))] {
            assert_eq!(Xml::parse(broken), None);
        }
    }
}
