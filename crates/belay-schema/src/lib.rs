//! AWS's resource schemas, embedded, and the checks they drive.
