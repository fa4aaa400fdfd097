//! Who is let in. All of it is decided from the headers, before any of the body is read.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};

use belay_engine::{AccessKey, Engine};
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};

use crate::problem::HttpError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    /// Every request carries an access key.
    Keys,
    /// Any program on this machine is trusted, but no web page.
    None,
}

/// Why a request is taken for a web page's, if it is.
pub(crate) fn from_a_page(auth: Auth, headers: &HeaderMap) -> Option<&'static str> {
    // This holds with keys too: a browser that was once given a key adds it to any page's requests.
    if headers.keys().any(|name| name == header::ORIGIN || name.as_str().starts_with("sec-fetch-")) {
        return Some("requests from a web browser are refused");
    }
    is_rebound(auth, headers)
}

/// Guards against DNS rebinding: a web page can make its own host name resolve to this machine.
fn is_rebound(auth: Auth, headers: &HeaderMap) -> Option<&'static str> {
    (auth == Auth::None && !names_loopback(headers))
        .then_some("without credentials, the Host must be `localhost` or a loopback address")
}

/// Lets a request in to the Terraform backend, and gives the id of its access key.
pub(crate) fn admit(engine: &Engine, auth: Auth, request: &Parts) -> Result<Option<String>, HttpError> {
    let forbidden = |why| HttpError::new(StatusCode::FORBIDDEN, why);
    from_a_page(auth, &request.headers).map_or(Ok(()), |why| Err(forbidden(why)))?;
    let Some(key) = identify(engine, auth, &request.headers)? else { return Ok(None) };
    if key.account_scope.is_some() {
        return Err(forbidden("the access key is tied to an account, and Terraform's states are in none"));
    }
    if key.is_read_only {
        let why = "the access key is read-only, and Terraform's states hold secrets";
        return Err(forbidden(why).with("hint", "use a key that was made without `--read-only`"));
    }
    Ok(Some(key.id))
}

/// Lets in a request that only reads, which a person may make with a browser but no other site's page may.
pub(crate) fn admit_reader(
    engine: &Engine,
    auth: Auth,
    headers: &HeaderMap,
) -> Result<Option<AccessKey>, HttpError> {
    let is = |name: &str, values: &[&str]| {
        headers.get(name).is_some_and(|value| values.iter().any(|each| value == each))
    };
    let is_foreign =
        is("sec-fetch-site", &["cross-site", "same-site"]) && !is("sec-fetch-dest", &["document"]);
    let why =
        is_rebound(auth, headers).or(is_foreign.then_some("requests from another site's page are refused"));
    why.map_or_else(|| identify(engine, auth, headers), |why| Err(HttpError::new(StatusCode::FORBIDDEN, why)))
}

/// The key in a request's Basic credentials. `None` if the server asks for none.
fn identify(engine: &Engine, auth: Auth, headers: &HeaderMap) -> Result<Option<AccessKey>, HttpError> {
    if auth == Auth::None {
        return Ok(None);
    }
    let unknown = |why| {
        let hint = "send an id and secret from `belay key create` as the Basic username and password";
        HttpError::new(StatusCode::UNAUTHORIZED, why).with("hint", hint)
    };
    let basic: Authorization<Basic> =
        headers.typed_get().ok_or_else(|| unknown("credentials are required"))?;
    let key = engine.access_keys().authenticate(basic.username(), basic.password())?;
    key.map(Some).ok_or_else(|| unknown("the access key is wrong or revoked"))
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_loopback)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_cannot_be_rebound_counts_as_loopback() {
        let names =
            |host: &str| names_loopback(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]));
        for host in ["localhost", "LOCALHOST:7410", "127.0.0.1:7410", "[::1]:7410"] {
            assert!(names(host), "{host}");
        }
        for host in ["", "example.test", "localhost.example.test", "127.0.0.1.example.test:7410", "0.0.0.0"] {
            assert!(!names(host), "{host}");
        }
        assert!(!names_loopback(&HeaderMap::new()));
    }
}
