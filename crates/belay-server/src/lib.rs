//! belay's HTTP server. It only translates: every decision about a state is the engine's.

mod body;
mod connections;
mod guard;
mod problem;
mod server;
mod terraform;

pub use guard::Auth;
pub use server::Server;
