//! An XML answer as a plain tree.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

/// Far beyond any answer of AWS's, and well within the stack of a recursive walk.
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
        let element = |tag: &BytesStart| {
            let name = tag.split_whitespace().next().and_then(|name| name.rsplit(':').next());
            Xml { name: name.unwrap_or_default().to_owned(), ..Xml::default() }
        };
        let mut reader = Reader::from_str(document);
        let (mut current, mut parents) = (Xml::default(), Vec::new());
        while parents.len() < DEEPEST {
            match reader.read_event().ok()? {
                Event::Start(tag) => parents.push(std::mem::replace(&mut current, element(&tag))),
                Event::Empty(tag) => current.children.push(element(&tag)),
                Event::End(_) => {
                    let child = std::mem::replace(&mut current, parents.pop()?);
                    current.children.push(child);
                }
                Event::Text(text) => current.text.push_str(&text),
                Event::CData(text) => current.text.push_str(&text),
                Event::GeneralRef(name) => current.text.push_str(&unescape(&format!("&{};", &*name)).ok()?),
                Event::Eof => return current.children.pop().filter(|_| parents.is_empty()),
                _ => {}
            }
        }
        None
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
        for broken in ["", "plain", "<R><a></a>", &"<a>".repeat(100)] {
            assert_eq!(Xml::parse(broken), None);
        }
    }
}
