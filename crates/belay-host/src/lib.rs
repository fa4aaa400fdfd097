//! belay's resource types that live on the host.
