//! What all direct handlers share.
//!
//! A resource type implements [`Kind`] and [`Handler`], which only talk to the service. Ownership and
//! recovery are decided in `owned`; retries are in `request`; `session` turns what was sent into the call's
//! outcome. A policy that is set on other resources implements [`PolicyHolder`].

mod attached;
mod change;
mod config;
mod connection;
mod direct;
mod document;
mod failure;
mod handler;
mod honoured;
mod kind;
mod limiter;
mod owned;
mod query;
mod request;
mod service;
mod session;
mod tag_property;
mod tags;
mod undo;
mod xml;

pub use attached::{PolicyHolder, policy_provider};
pub use change::Change;
pub use config::{APP_NAME, Settings};
pub use connection::Connection;
pub(crate) use connection::Origin;
pub(crate) use direct::{Direct, Lifecycle, Update, parse};
pub use document::Document;
pub use failure::{Failure, Result};
pub use handler::{Handler, Proof, Seen};
pub use honoured::check as unhonoured;
pub(crate) use honoured::is_unhonoured;
pub use kind::Kind;
pub use owned::provider;
pub use query::{Api, Query};
pub use request::Request;
pub use service::Service;
pub use session::{Poll, Session};
pub(crate) use tag_property::{Entries, TagProperty};
pub use tags::{TagDiff, TagForm, Tags};
pub use xml::Xml;
