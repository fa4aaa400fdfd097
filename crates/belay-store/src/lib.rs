//! belay's tables, journal and leases.
