//! Accepting connections, and bounding how many there are and how long each may last.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::tls::Tls;

/// Further connections wait in the system's queue.
const MOST_CONNECTIONS: usize = 512;
const LARGEST_HEAD: usize = 64 << 10;
/// For a request's headers, counted from when the connection became idle.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// A connection takes requests for this long, and has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(300);
/// For the requests in flight when the server is stopped.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn serve(
    mut listener: TcpListener,
    router: Router,
    tls: Option<Tls>,
    stop: &CancellationToken,
) {
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = open.join_next() => {}
            // axum's `accept` waits out errors, such as running out of descriptors.
            (stream, _) = Listener::accept(&mut listener), if open.len() < MOST_CONNECTIONS => {
                open.spawn(handshake(stream, tls.clone(), router.clone(), stop.clone()));
            }
        }
    }
    drop(listener);
    tracing::info!("stopping: requests in flight are answered first");
    let _ = timeout(GRACE, async { while open.join_next().await.is_some() {} }).await;
    // The tasks are not awaited, since one may be blocked on a database that does not answer.
    open.abort_all();
}

async fn handshake(stream: TcpStream, tls: Option<Tls>, router: Router, stop: CancellationToken) {
    // If this fails, only latency suffers.
    let _ = stream.set_nodelay(true);
    let Some(Tls(acceptor)) = tls else { return serve_connection(stream, router, stop).await };
    if let Ok(Ok(stream)) = timeout(HEAD_TIME, acceptor.accept(stream)).await {
        serve_connection(stream, router, stop).await;
    }
}

/// A connection that breaks or times out is the client's to report.
async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    stop: CancellationToken,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    tokio::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = stop.run_until_cancelled(sleep(LIFETIME)) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(LIFETIME, connection).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_goes_quiet_is_dropped() {
        let cases = [
            ("", HEAD_TIME),
            ("GET / HTTP/1.1\r\nHo", HEAD_TIME),
            ("GET /small HTTP/1.1\r\n\r\n", HEAD_TIME),
            ("GET /never-read HTTP/1.1\r\n\r\n", 2 * LIFETIME),
        ];
        for (sent, limit) in cases {
            let router = Router::new().route("/never-read", axum::routing::get(async || vec![0_u8; 1 << 20]));
            let (mut client, server) = tokio::io::duplex(1024);
            client.write_all(sent.as_bytes()).await.unwrap();
            let conversation = serve_connection(server, router, CancellationToken::new());
            assert!(timeout(limit + Duration::from_secs(1), conversation).await.is_ok(), "{sent:?}");
        }
    }
}
