//! Runs the transforms that are not belay's own. Each is a lookup, made once at plan time.

pub(crate) mod macros;
pub(crate) mod serverless;
mod serverless_paths;
