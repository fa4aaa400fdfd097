//! belay's AWS resource types.
