//! belay's HTTP server.
