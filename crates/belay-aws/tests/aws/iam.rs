//! AWS IAM.
