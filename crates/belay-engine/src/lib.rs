//! Runs belay's operations as transactions.
