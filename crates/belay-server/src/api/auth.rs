//! Who is calling: a SigV4 signature, or a token in the endpoint's URL.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use belay_core::ids::Digest;
use belay_engine::stack_sets::DeploymentTargets;
use belay_engine::{AccessKey, AccountScope, Engine};
use subtle::ConstantTimeEq;

use super::fault::{ApiError, Result};
use crate::guard::Auth;

pub(crate) const TOKEN_PREFIX: &str = "/token/";
const SERVICE: &str = "cloudformation";
const LARGEST_SKEW: Duration = Duration::from_secs(15 * 60);

/// The path of an endpoint that needs no signature. It does not give the secret away.
pub fn endpoint_path(id: &str, secret: &str) -> String {
    format!("{TOKEN_PREFIX}{id}/{}", Digest::of(&["endpoint", secret]))
}

pub(super) struct Caller {
    pub region: Option<String>,
    pub account_scope: Option<AccountScope>,
    pub is_read_only: bool,
    /// For the history.
    pub name: String,
}

/// The identity that the headers claim, which is known before the body is read.
pub(super) struct ClaimedIdentity {
    caller: Caller,
    /// The signature that is still to be checked, and its secret.
    unproven: Option<(Signature, String)>,
}

struct Signature {
    key_id: String,
    region: String,
    service: String,
    headers: Vec<String>,
    digest: String,
}

fn forbidden(code: &'static str, message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, code, message)
}

impl ClaimedIdentity {
    pub async fn of(engine: &Engine, auth: Auth, request: &Parts) -> Result<ClaimedIdentity> {
        let signature = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|header| Signature::parse(header.to_str().ok()?));
        let region = signature.as_ref().map(|signature| signature.region.clone());
        if region.as_ref().is_some_and(|region| !DeploymentTargets::is_region(region)) {
            return Err(forbidden("SignatureDoesNotMatch", "Credential should be scoped to a valid region."));
        }
        let caller = |key: Option<AccessKey>| {
            let is_read_only = key.as_ref().is_some_and(|key| key.is_read_only);
            let name = match &key {
                Some(AccessKey { id, name: Some(name), .. }) => format!("key {name} ({id})"),
                Some(AccessKey { id, .. }) => format!("key {id}"),
                None if auth == Auth::None => "anonymous".to_owned(),
                None => "the server's AWS key".to_owned(),
            };
            Caller { region, is_read_only, name, account_scope: key.and_then(|key| key.account_scope) }
        };
        let unknown =
            || forbidden("InvalidClientTokenId", "The security token included in the request is invalid.");
        let path = request.uri.path().trim_end_matches('/');
        if let Some((id, _)) =
            path.strip_prefix(TOKEN_PREFIX).map(|rest| rest.split_once('/').unwrap_or((rest, "")))
        {
            return match engine.access_keys().signing_secret(id).await? {
                Some((Some(key), secret))
                    if bool::from(endpoint_path(id, &secret).as_bytes().ct_eq(path.as_bytes())) =>
                {
                    Ok(ClaimedIdentity { caller: caller(Some(key)), unproven: None })
                }
                _ => Err(unknown()),
            };
        }
        if auth == Auth::None {
            // As in the emulators, a key id of twelve digits names the account.
            let account =
                signature.map(|signature| signature.key_id).filter(|id| AccountScope::is_account(id));
            let account_scope =
                account.map(|account| AccountScope { account, role: AccountScope::USUAL_ROLE.to_owned() });
            return Ok(ClaimedIdentity { caller: Caller { account_scope, ..caller(None) }, unproven: None });
        }
        let missing = || {
            forbidden("MissingAuthenticationToken", "The request must be signed with Signature Version 4.")
        };
        let signature = signature.ok_or_else(missing)?;
        let (key, secret) =
            engine.access_keys().signing_secret(&signature.key_id).await?.ok_or_else(unknown)?;
        Ok(ClaimedIdentity { caller: caller(key), unproven: Some((signature, secret)) })
    }

    pub fn prove(self, request: &Parts, body: &[u8]) -> Result<Caller> {
        let Some((signature, secret)) = self.unproven else { return Ok(self.caller) };
        let mismatch = |message| forbidden("SignatureDoesNotMatch", message);
        if signature.service != SERVICE {
            return Err(mismatch("Credential should be scoped to correct service: 'cloudformation'."));
        }
        let time = request.headers.get("x-amz-date").and_then(|date| {
            let time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", date.as_bytes()).ok()?;
            Some(SystemTime::from(jiff::tz::Offset::UTC.to_timestamp(time).ok()?))
        });
        let is_recent =
            |time: &SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) <= LARGEST_SKEW;
        let time = time.filter(is_recent).ok_or_else(|| {
            mismatch("Signature expired: X-Amz-Date is not within 15 minutes of the server's time.")
        })?;
        match signature.expected(request, body, &secret, time) {
            Some(expected) if bool::from(expected.as_bytes().ct_eq(signature.digest.as_bytes())) => {
                Ok(self.caller)
            }
            _ => Err(mismatch(
                "The request signature we calculated does not match the signature you provided.",
            )),
        }
    }
}

impl Signature {
    fn parse(header: &str) -> Option<Signature> {
        let fields = header.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let field = |name: &str| {
            fields.split(',').find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='))
        };
        let [key_id, _, region, service, "aws4_request"] =
            field("Credential")?.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Signature {
            key_id: key_id.to_owned(),
            region: region.to_owned(),
            service: service.to_owned(),
            headers: field("SignedHeaders")?.split(';').map(String::from).collect(),
            digest: field("Signature")?.to_owned(),
        })
    }

    /// Signs the request again, with the headers that the caller signed and its own time.
    fn expected(&self, request: &Parts, body: &[u8], secret: &str, time: SystemTime) -> Option<String> {
        let mut headers = Vec::new();
        for (name, value) in request
            .headers
            .iter()
            .filter(|(name, _)| self.headers.iter().any(|signed| signed == name.as_str()))
        {
            headers.push((name.as_str(), value.to_str().ok()?));
        }
        headers.iter().find(|(name, _)| *name == "host")?;
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let identity = Credentials::new(&self.key_id, secret, None, None, "belay").into();
        let parameters =
            v4::SigningParams::builder().identity(&identity).region(&self.region).name(SERVICE).time(time);
        let parameters = parameters.settings(settings).build().ok()?.into();
        let url = format!("http://localhost{}", request.uri.path_and_query()?);
        let signable = SignableRequest::new(
            request.method.as_str(),
            url,
            headers.into_iter(),
            SignableBody::Bytes(body),
        );
        Some(sign(signable.ok()?, &parameters).ok()?.signature().to_owned())
    }
}
