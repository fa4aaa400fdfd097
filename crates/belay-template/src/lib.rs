//! Reads and checks CloudFormation templates. No I/O lives here.
//!
//! bytes ─[`decode`]▶ text ─[`Template::parse`]▶ tree with spans ─[`Template::bind`]▶ [`BoundTemplate`]
//!
//! Binding expands the transforms, and folds in everything that is known before a deployment. What is
//! left of each expression refers only to resources, and [`Expr::evaluate`] finishes it once they exist.

mod app_file;
mod arguments;
mod bind;
mod bound_template;
mod decode;
mod diagnostic;
mod dynamic;
mod expr;
mod function;
mod gap;
mod graph;
mod limits;
mod outline;
mod parameter;
mod parameter_file;
mod partition;
mod pattern;
mod question;
mod quoted;
mod report;
mod spelling;
mod stored;
mod syntax;
mod template;
mod transform;
mod value;

pub use app_file::MEMBER_TYPE;
pub use arguments::{Arguments, Pseudo};
pub use bind::Binding;
pub use bound_template::{BoundOutput, BoundTemplate, ExplicitDelete, Origin, Resource, Retention, VERIFY};
pub use decode::{decode, decode_lossy, decode_text};
pub use diagnostic::{Diagnostic, Kind, Severity, Span};
pub use dynamic::{has_dynamic_reference, resolve_dynamic_references};
pub use expr::{Expr, Reference};
pub use function::{EvalError, Function};
pub use graph::dependency_order;
pub use limits::{MAX_BYTES, MAX_DEPTH, MAX_RESOURCES};
pub use outline::{Outline, ParameterOutline};
pub use parameter_file::{ParameterFile, parse_parameters};
pub use partition::{dns_suffix, strip_dns_suffix};
pub use question::{Answer, Answers, Question, TransformCall};
pub use spelling::nearest;
pub use template::Template;
pub use value::{MASK, Map, SECRET_KEY, Value};
