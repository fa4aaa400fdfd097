//! Finds the bucket and key in the many ways to write where an S3 object is.

use belay_template::strip_dns_suffix;
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct S3Location {
    pub bucket: String,
    pub key: String,
    pub version: Option<String>,
}

impl S3Location {
    /// `None` unless it is `s3://BUCKET/KEY`, or an object's URL at AWS or at the custom `endpoint`.
    pub fn parse(text: &str, endpoint: Option<&str>) -> Option<S3Location> {
        let url =
            Url::parse(text).ok().filter(|url| url.username().is_empty() && url.password().is_none())?;
        // `Url` resolves `..` and drops `#...`, but in a key those are ordinary characters.
        let path = text.split('?').next()?.splitn(4, '/').nth(3)?;
        let (bucket, key) = match url.scheme() {
            "s3" => (url.authority().to_owned(), path.to_owned()),
            "http" | "https" => {
                let custom = endpoint.and_then(|endpoint| at_endpoint(&url, path, endpoint));
                let (bucket, key) = match custom.or_else(|| Some((at_aws(url.authority())?, path)))? {
                    ("", path) => path.split_once('/')?,
                    named => named,
                };
                // In a URL's path, S3 takes a plus for a space.
                let key = key.replace('+', " ");
                (bucket.to_owned(), percent_decode_str(&key).decode_utf8().ok()?.into_owned())
            }
            _ => return None,
        };
        let version = url.query_pairs().find(|(name, _)| name == "versionId");
        let version = version.map(|(_, version)| version.into_owned());
        (is_bucket_name(&bucket) && !key.is_empty()).then_some(S3Location { bucket, key, version })
    }
}

/// Loose enough for the oldest buckets, which may have capitals and underscores.
pub(crate) fn is_bucket_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// The bucket in the host name, which is empty in the path style, and the rest of the path.
fn at_endpoint<'a>(url: &'a Url, path: &'a str, endpoint: &str) -> Option<(&'a str, &'a str)> {
    let endpoint = Url::parse(endpoint).ok()?;
    let path = match endpoint.path().trim_matches('/') {
        "" => path,
        folder => path.strip_prefix(folder)?.strip_prefix('/')?,
    };
    match url.authority().strip_suffix(endpoint.authority())? {
        "" | "s3." => Some(("", path)),
        front => Some((front.strip_suffix(".s3.").or_else(|| front.strip_suffix('.'))?, path)),
    }
}

/// The bucket in the host name, which is empty in the path style.
fn at_aws(host: &str) -> Option<&str> {
    let mut front = strip_dns_suffix(host)?;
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
            let object = S3Location { bucket: "my.s3.b".into(), key: "a/b c.yaml".into(), version: None };
            assert_eq!(S3Location::parse(url, ENDPOINT), Some(object), "{url}");
        }
        assert_eq!(S3Location::parse("s3://b/k?versionId=v%2F1", None).unwrap().version.unwrap(), "v/1");
    }

    #[test]
    fn a_key_is_not_a_file_path() {
        for url in ["s3://b/a/..//./c#d", "https://b.s3.amazonaws.com/a/..//./c#d"] {
            assert_eq!(S3Location::parse(url, None).unwrap().key, "a/..//./c#d", "{url}");
        }
        assert_eq!(S3Location::parse("s3://Old_B/a+%20b", None).unwrap().key, "a+%20b");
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
            assert_eq!(S3Location::parse(url, ENDPOINT), None, "{url}");
        }
    }
}
