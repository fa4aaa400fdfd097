//! Finds the bucket and key in the many ways to write where an S3 object is.

use percent_encoding::percent_decode_str;

/// Each partition's domain.
const DOMAINS: &[&str] = &[
    ".amazonaws.com",
    ".amazonaws.com.cn",
    ".amazonaws.eu",
    ".c2s.ic.gov",
    ".cloud.adc-e.uk",
    ".csp.hci.ic.gov",
    ".sc2s.sgov.gov",
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub bucket: String,
    pub key: String,
    pub version: Option<String>,
}

impl Location {
    /// `None` unless it is `s3://BUCKET/KEY`, or an object's URL at AWS or at the custom `endpoint`.
    pub fn parse(url: &str, endpoint: Option<&str>) -> Option<Location> {
        let (scheme, rest) = url.split_once("://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, path) = rest.split_once('/')?;
        let (bucket, key) = match scheme.to_ascii_lowercase().as_str() {
            "s3" => (host.to_owned(), path.to_owned()),
            "http" | "https" => {
                let host = plain(host);
                let custom = endpoint.and_then(|endpoint| at_endpoint(&host, path, endpoint));
                let (bucket, key) = match custom.or_else(|| Some((at_aws(&host)?, path)))? {
                    ("", path) => path.split_once('/')?,
                    named => named,
                };
                // In a URL's path, S3 takes a plus for a space.
                let key = key.replace('+', " ");
                (bucket.to_owned(), percent_decode_str(&key).decode_utf8().ok()?.into_owned())
            }
            _ => return None,
        };
        let version = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "versionId");
        let version = version.map(|(_, version)| version.into_owned());
        (is_bucket_name(&bucket) && !key.is_empty()).then_some(Location { bucket, key, version })
    }
}

/// Loose enough for the oldest buckets, which may have capitals and underscores.
pub(crate) fn is_bucket_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

fn plain(host: &str) -> String {
    host.strip_suffix(":443").or_else(|| host.strip_suffix(":80")).unwrap_or(host).to_ascii_lowercase()
}

/// The bucket in the host name, which is empty in the path style, and the rest of the path.
fn at_endpoint<'a>(host: &'a str, path: &'a str, endpoint: &str) -> Option<(&'a str, &'a str)> {
    let endpoint = endpoint.split_once("://")?.1;
    let (own_host, folder) = endpoint.split_once('/').unwrap_or((endpoint, ""));
    let path = match folder.trim_end_matches('/') {
        "" => path,
        folder => path.strip_prefix(folder)?.strip_prefix('/')?,
    };
    match host.strip_suffix(&plain(own_host))? {
        "" | "s3." => Some(("", path)),
        front => Some((front.strip_suffix(".s3.").or_else(|| front.strip_suffix('.'))?, path)),
    }
}

/// The bucket in the host name, which is empty in the path style.
fn at_aws(host: &str) -> Option<&str> {
    let mut front = DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))?;
    // The longest form is `s3-fips.dualstack.REGION`.
    for _ in 0..3 {
        let (before, label) = front.rsplit_once('.').unwrap_or(("", front));
        if label == "s3" || (label.starts_with("s3-") && !label.starts_with("s3-website")) {
            return Some(before);
        }
        if label != "dualstack" && !label.ends_with(|last: char| last.is_ascii_digit()) {
            return None;
        }
        front = before;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: Option<&str> = Some("http://localhost:4566/");

    #[test]
    fn every_spelling_leads_to_the_same_object() {
        for url in [
            "s3://my.s3.b/a/b c.yaml",
            "https://s3.amazonaws.com/my.s3.b/a/b%20c.yaml",
            "https://s3.eu-west-1.amazonaws.com:443/my.s3.b/a/b+c.yaml",
            "https://s3-eu-west-1.amazonaws.com/my.s3.b/a/b c.yaml?X-Amz-Expires=5",
            "https://s3-fips.dualstack.us-east-1.amazonaws.com/my.s3.b/a/b%20c.yaml",
            "https://my.s3.b.s3.amazonaws.com/a/b%20c.yaml",
            "https://my.s3.b.s3.cn-north-1.amazonaws.com.cn/a/b%20c.yaml",
            "http://localhost:4566/my.s3.b/a/b%20c.yaml",
            "http://my.s3.b.localhost:4566/a/b%20c.yaml",
            "http://my.s3.b.s3.localhost:4566/a/b%20c.yaml",
        ] {
            let object = Location { bucket: "my.s3.b".into(), key: "a/b c.yaml".into(), version: None };
            assert_eq!(Location::parse(url, ENDPOINT), Some(object), "{url}");
        }
        assert_eq!(Location::parse("s3://b/k?versionId=v%2F1", None).unwrap().version.unwrap(), "v/1");
    }

    #[test]
    fn no_other_url_is_taken_for_one() {
        for url in [
            "template.yaml",
            "s3://bucket/",
            "ftp://s3.amazonaws.com/b/k",
            "https://s3.amazonaws.com/bucket",
            "https://example.com/b/k",
            "https://s3.amazonaws.com.example.com/b/k",
            "https://s3.execute-api.us-east-1.amazonaws.com/b/k",
            "https://user@b.s3.amazonaws.com/k",
            "http://localhost:4567/b/k",
            "http://notlocalhost:4566/b/k",
        ] {
            assert_eq!(Location::parse(url, ENDPOINT), None, "{url}");
        }
    }
}
