//! What a generated template declares. `edits` changes it, and `template` writes it as JSON.

use std::collections::BTreeMap;

pub const SECRET: &str = "hunter2-hunter2";
/// What a link gives when it leads to no resource.
pub const NOTHING: &str = "nothing";
/// The logical id of the `AWS::CloudFormation::StackSet` resource.
pub const SET_RESOURCE: &str = "Set";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Has a name and data. Creating it succeeds on one that exists, like a queue.
    Named,
    /// Has no name and takes no token, so a second create makes a second one, like a VPC.
    Anonymous,
    /// Is made by a request that takes a token and is then polled.
    Tokened,
    /// Must be deleted before its replacement is made, and the replacement has another id.
    DeleteFirst,
    /// Is managed by scripts, which know it only by its stack, logical id and size.
    Scripted,
}

impl Kind {
    pub const ALL: [Kind; 5] =
        [Kind::Named, Kind::Anonymous, Kind::Tokened, Kind::DeleteFirst, Kind::Scripted];

    pub fn type_name(self) -> String {
        format!("Sim::Cloud::{self:?}")
    }

    pub fn holds_data(self) -> bool {
        self == Kind::Named
    }
}

/// A way to get a resource's physical id.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    /// `Ref` of a resource in the same template.
    Resource(String),
    /// The output of this child.
    Output(String),
    /// A parameter that the parent sets.
    Input,
    /// `Fn::ImportValue` of the one export.
    Import,
}

/// Where a `Value` property comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Text {
    Plain(u32),
    /// Built from a `NoEcho` parameter.
    Secret(u32),
    /// A template parameter of an SSM type.
    Parameter,
    /// A `{{resolve:ssm:...}}` reference.
    Dynamic,
    /// An `AWS::Include` of an S3 document.
    Included,
    /// `Fn::GetAtt` of this resource's `Value`, which a plan often cannot know.
    Attribute(String),
    /// A parameter that the parent sets.
    Passed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// An SSM parameter is "on".
    Switch,
    /// The text that the parent passes is `Text::Plain(1)`.
    Passed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    /// The number of its chosen name.
    pub name: Option<u8>,
    /// Changing it replaces the resource.
    pub size: u32,
    pub text: Text,
    /// Changed in place.
    pub uses: Vec<Link>,
    /// Changing it replaces the resource.
    pub parent: Option<Link>,
    pub condition: Option<Condition>,
    pub retain: bool,
    pub retain_replaced: bool,
}

impl Resource {
    pub fn new(kind: Kind) -> Resource {
        Resource {
            kind,
            name: None,
            size: 1,
            text: Text::Plain(1),
            uses: Vec::new(),
            parent: None,
            condition: None,
            retain: false,
            retain_replaced: false,
        }
    }

    /// It changes when the text does.
    pub fn label(&self) -> String {
        format!("{:?}", self.text)
    }

    /// Whether the template spells out its `Delete` policies, which consents to the loss of its data. That
    /// goes by the size, so that the deployment that adds or drops the consent also replaces the resource.
    pub fn spells_out_delete(&self) -> bool {
        self.size.is_multiple_of(2)
    }
}

/// A nested stack.
#[derive(Clone, Debug, PartialEq)]
pub struct Child {
    pub design: Design,
    pub input: Option<Link>,
    pub text: Text,
    pub condition: Option<Condition>,
    pub retain: bool,
}

impl Child {
    pub fn new(design: Design) -> Child {
        Child { design, input: None, text: Text::Plain(1), condition: None, retain: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetResource {
    pub design: Design,
    pub regions: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Design {
    pub resources: BTreeMap<String, Resource>,
    pub children: BTreeMap<String, Child>,
    pub set: Option<Box<SetResource>>,
    /// What a child gives to its parent, and what an outermost stack exports.
    pub output: Option<Link>,
}

impl Design {
    pub fn of_one(logical_id: &str, resource: Resource) -> Design {
        Design { resources: [(logical_id.to_owned(), resource)].into(), ..Design::default() }
    }
}

/// Names carry their stack's path, so that only the lives of one stack compete for a name.
pub fn chosen_name(path: &str, number: u8) -> String {
    format!("{path}/name-{number}")
}
