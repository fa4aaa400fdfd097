//! `s3://BUCKET/PREFIX?region=…&profile=…&role_arn=…&owner=…&endpoint=…`

use belay_core::provider::Fault;

use crate::base::Settings;
use crate::staging::is_bucket_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BucketUrl {
    pub bucket: String,
    /// Empty, or ends with a slash.
    pub prefix: String,
    /// The account that the bucket must belong to.
    pub(super) owner: Option<String>,
    pub(super) endpoint: Option<String>,
    region: Option<String>,
    profile: Option<String>,
    role_arn: Option<String>,
}

impl BucketUrl {
    pub const SCHEME: &str = "s3://";

    pub fn parse(text: &str) -> Result<BucketUrl, Fault> {
        let rest = text.trim().strip_prefix(BucketUrl::SCHEME).unwrap_or(text);
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let refused = |problem: String, hint: &str| Err(Fault::permanent(problem).with_detail(hint));
        // Whatever stands before an `@` may be a secret, so it is not repeated.
        if !is_bucket_name(bucket) {
            return refused(
                "the store's URL does not start with a bucket's name".into(),
                "write s3://BUCKET/PREFIX",
            );
        }
        let parts = Vec::from_iter(prefix.split('/').filter(|part| !part.is_empty()));
        // An IAM policy would read these as patterns, and an HTTP client would resolve the dots.
        if prefix.contains(['*', '$']) || parts.iter().any(|part| matches!(*part, "." | "..")) {
            return refused(
                format!("`{prefix}` cannot be a store's prefix"),
                "leave out `*`, `$`, `.` and `..`",
            );
        }
        let prefix = parts.iter().map(|part| format!("{part}/")).collect();
        let mut url = BucketUrl { bucket: bucket.to_owned(), prefix, ..BucketUrl::default() };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let setting = match name {
                "region" => &mut url.region,
                "profile" => &mut url.profile,
                "role_arn" => &mut url.role_arn,
                "owner" => &mut url.owner,
                "endpoint" => &mut url.endpoint,
                _ => {
                    let hint = "it takes `region`, `profile`, `role_arn`, `owner` and `endpoint`";
                    return refused(format!("the store's URL has no option `{name}`"), hint);
                }
            };
            if value.is_empty() {
                return refused(
                    format!("`{name}` in the store's URL has no value"),
                    "give it one, or leave it out",
                );
            }
            *setting = Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned());
        }
        Ok(url)
    }

    /// The store's credentials: the URL's own, or else `usual`.
    pub fn settings(&self, usual: Settings) -> Settings {
        Settings {
            region: self.region.clone().or(usual.region),
            profile: self.profile.clone().or(usual.profile),
            role_arn: self.role_arn.clone(),
            ..usual
        }
    }
}

/// Without the options, so that it is the same for all who use the store.
impl std::fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{}{}/{}", BucketUrl::SCHEME, self.bucket, self.prefix).trim_end_matches('/'))
    }
}
