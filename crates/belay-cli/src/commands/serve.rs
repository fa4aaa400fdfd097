//! `serve`.

use belay_engine::Result;
use belay_server::{Auth, Server};
use serde_json::json;

use super::common::print_result;
use crate::exit::Exit;
use crate::server_args::ServeArgs;
use crate::session::Session;
use crate::terminal;

pub async fn serve(session: &Session, args: &ServeArgs) -> Result<Exit> {
    let auth = if args.no_auth { Auth::None } else { Auth::Keys };
    let server = Server::bind(session.engine.clone(), args.listen, auth).await?;
    let url = format!("http://{}", server.address());
    terminal::say(&format!("Listening on {url}\nTerraform's backend address is {url}/terraform/NAME\n"));
    print_result(session, &json!({"address": server.address(), "url": url, "auth": !args.no_auth}), "");
    server.run(&session.control).await?;
    Ok(Exit::Done)
}
