//! Amazon Resource Names.

use std::fmt;

/// `arn:PARTITION:SERVICE:REGION:ACCOUNT:RESOURCE`, borrowed from the text that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    /// Empty for a global service, such as IAM.
    pub region: &'a str,
    /// Empty where names are unique across accounts, as those of buckets are.
    pub account: &'a str,
    /// The rest, which may hold more colons.
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    /// `None` unless `text` starts with `arn:` and has all five fields.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.strip_prefix("arn:")?.splitn(5, ':');
        Some(Arn {
            partition: fields.next()?,
            service: fields.next()?,
            region: fields.next()?,
            account: fields.next()?,
            resource: fields.next()?,
        })
    }

    /// The region that `text` names. `None` if it is not an ARN, or is one of a global service.
    pub fn region_of(text: &'a str) -> Option<&'a str> {
        Some(Arn::parse(text)?.region).filter(|region| !region.is_empty())
    }

    /// The account id, if `text` is the ARN of an account's root user.
    pub fn root_account_of(text: &'a str) -> Option<&'a str> {
        Arn::parse(text).filter(|arn| arn.resource == "root").map(|arn| arn.account)
    }

    /// The end of the resource, after its type and path: `Admin` in `role/ops/Admin`.
    pub fn name(&self) -> &'a str {
        self.resource.rsplit([':', '/']).next().unwrap_or(self.resource)
    }
}

impl fmt::Display for Arn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Arn { partition, service, region, account, resource } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{resource}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resource_keeps_its_colons() {
        let text = "arn:aws-cn:lambda:cn-north-1:123456789012:function:worker";
        let arn = Arn::parse(text).unwrap();
        assert_eq!((arn.partition, arn.service, arn.account), ("aws-cn", "lambda", "123456789012"));
        assert_eq!((arn.resource, arn.name()), ("function:worker", "worker"));
        assert_eq!(Arn::region_of(text), Some("cn-north-1"));
        assert_eq!(arn.to_string(), text);
    }

    #[test]
    fn a_field_may_be_empty_but_not_missing() {
        assert_eq!(Arn::parse("arn:aws:s3:::logs").unwrap().resource, "logs");
        assert_eq!(Arn::region_of("arn:aws:s3:::logs"), None);
        assert_eq!(Arn::root_account_of("arn:aws:iam::123456789012:root"), Some("123456789012"));
        assert_eq!(Arn::root_account_of("arn:aws:iam::123456789012:user/root"), None);
        for text in ["", "logs", "arn:aws:sns:us-east-1:topic", "urn:aws:s3:::logs"] {
            assert_eq!(Arn::parse(text), None, "{text}");
        }
    }
}
