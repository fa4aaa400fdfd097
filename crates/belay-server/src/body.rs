//! Reading a request's body, within limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;

use crate::problem::HttpError;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn read(body: Body, limit: usize) -> Result<Vec<u8>, HttpError> {
    let too_large = || {
        let error = format!("the body is larger than {limit} bytes, and was not kept");
        HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, &error).warning(error)
    };
    let stalled = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving");
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = tokio::time::timeout(LONGEST_PAUSE, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| {
            HttpError::new(StatusCode::BAD_REQUEST, format!("the body was cut off: {error}"))
        })?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_never_ends_is_given_up() {
        let chunk = || Ok::<_, std::io::Error>("abc");
        let endless = Body::from_stream(stream::repeat_with(chunk));
        assert_eq!(read(endless, 10).await.unwrap_err().status, StatusCode::PAYLOAD_TOO_LARGE);
        let stalled = Body::from_stream(stream::iter([chunk()]).chain(stream::pending()));
        assert_eq!(read(stalled, 10).await.unwrap_err().status, StatusCode::REQUEST_TIMEOUT);
    }
}
