//! Identifiers, accounts and regions, and times.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// One physical resource's own id, which tells a replacement from its original.
    ObjectId
);
text_id!(
    /// One incarnation of a stack. A stack that is destroyed and made again gets another.
    Lineage
);
text_id!(
    /// An operation, and the plan that it runs.
    OperationId
);
text_id!(
    /// A call's idempotency token: at most 64 letters, digits and hyphens. Every retry reuses it.
    Token
);

/// An AWS account and region.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub partition: String,
    pub account: String,
    pub region: String,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "account {} in {}", self.account, self.region)
    }
}

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => write!(f, "{time:.3}"),
            Err(_) => write!(f, "{} ms after 1970", self.0),
        }
    }
}

text_id!(
    /// A hash that stands for some text in an index, without revealing a secret in that text.
    Digest
);

impl Digest {
    pub fn of(parts: &[&str]) -> Digest {
        use sha2::Digest as _;
        let mut hasher = sha2::Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Digest::new(hex::encode(&hasher.finalize()[..16]))
    }

    /// The digest in the form of a UUID.
    pub fn as_uuid(&self) -> String {
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| self.0.get(range).unwrap_or_default()).join("-")
    }
}
