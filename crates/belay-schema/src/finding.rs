//! What a check reports.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingSeverity {
    /// AWS certainly refuses this.
    Error,
    /// The schema forbids this, but AWS may not check it.
    Warning,
}

/// One problem with a resource's properties. It never quotes a value, which may be secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Finding {
    /// Keys and indexes from the top of the properties. For a missing property, the path of its parent.
    /// It can lead into an object that was written as JSON text.
    pub path: Vec<String>,
    pub severity: FindingSeverity,
    pub message: String,
    pub hint: Option<String>,
    /// The required property that is not there, if that is what is wrong.
    pub missing: Option<String>,
}
