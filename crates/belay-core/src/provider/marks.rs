//! The tags by which belay knows the resources that it owns.

use crate::ids::ObjectId;

/// The ownership tags that every taggable object carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnershipTags {
    pub stack: String,
    pub logical_id: String,
    pub object: ObjectId,
    /// Other ids that a late call may have put on the same resource. These ids are accepted, never written.
    pub aliases: Vec<ObjectId>,
    /// During an import: the stack and the object that the tags named before. Accepted, never written.
    pub former: Option<(String, ObjectId)>,
}

impl OwnershipTags {
    pub const STACK: &str = "belay:stack";
    pub const LOGICAL_ID: &str = "belay:logical-id";
    pub const OBJECT: &str = "belay:object";

    pub fn tags(&self) -> [(&'static str, &str); 3] {
        [
            (Self::STACK, &self.stack),
            (Self::LOGICAL_ID, &self.logical_id),
            (Self::OBJECT, self.object.as_str()),
        ]
    }

    /// The ownership tags among a resource's tags, if it has them.
    pub fn from_tags<'a>(tag: impl Fn(&str) -> Option<&'a str>) -> Option<OwnershipTags> {
        Some(OwnershipTags {
            stack: tag(Self::STACK)?.to_owned(),
            logical_id: tag(Self::LOGICAL_ID).unwrap_or_default().to_owned(),
            object: ObjectId::new(tag(Self::OBJECT).unwrap_or_default()),
            aliases: Vec::new(),
            former: None,
        })
    }

    /// Whether belay wrote these tags for an object other than `ours`. If not, someone has edited our tags.
    pub fn is_another_object(&self, ours: &OwnershipTags) -> bool {
        let operation = self.object.as_str().split('-').next().unwrap_or_default();
        self.object != ours.object
            && operation.len() == 32
            && operation.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether both name the same object. The logical id is left out, since a rename changes it.
    pub fn same_object(&self, other: &OwnershipTags) -> bool {
        // A late call of a move has written another stack's name too.
        let is_known_to = |a: &OwnershipTags, b: &OwnershipTags| a.aliases.contains(&b.object);
        let took_over = |a: &OwnershipTags, b: &OwnershipTags| {
            a.former.as_ref().is_some_and(|(stack, object)| *stack == b.stack && *object == b.object)
        };
        (self.object == other.object && self.stack == other.stack)
            || is_known_to(self, other)
            || is_known_to(other, self)
            || took_over(self, other)
            || took_over(other, self)
    }
}
