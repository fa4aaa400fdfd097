//! belay's HTTP server. It only translates: every decision about a stack or a state is the engine's.

mod api;
mod body;
mod connections;
mod console;
mod guard;
mod metrics;
mod problem;
mod server;
mod terraform;
mod tls;

pub use api::endpoint_path;
pub use guard::Auth;
pub use metrics::Metrics;
pub use server::Server;
pub use tls::Tls;
