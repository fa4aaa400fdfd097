//! Who may reach a bucket: `OwnershipControls`, `PublicAccessBlockConfiguration` and `AccessControl`.

use async_trait::async_trait;
use aws_sdk_s3::types::{
    BucketCannedAcl, Grant, ObjectOwnership, OwnershipControls, OwnershipControlsRule, Permission,
    PublicAccessBlockConfiguration,
};
use serde_json::{Value as Json, json};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::Result;
use crate::s3::shape::{SdkShape, expected, structs, words};

words!(ObjectOwnership);

structs! {
    OwnershipControls {
        "Rules" => rules, set_rules;
    }
    OwnershipControlsRule {
        "ObjectOwnership" => object_ownership, set_object_ownership;
    }
    PublicAccessBlockConfiguration {
        "BlockPublicAcls" => block_public_acls, set_block_public_acls;
        "BlockPublicPolicy" => block_public_policy, set_block_public_policy;
        "IgnorePublicAcls" => ignore_public_acls, set_ignore_public_acls;
        "RestrictPublicBuckets" => restrict_public_buckets, set_restrict_public_buckets;
    }
}

pub struct ObjectOwnershipControls;

#[async_trait]
impl Setting for ObjectOwnershipControls {
    const PROPERTY: &str = "OwnershipControls";
    type Wire = OwnershipControls;

    fn is_default(live: &Json, _: &Json) -> bool {
        live["Rules"][0]["ObjectOwnership"] == ObjectOwnership::BucketOwnerEnforced.as_str()
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer =
            fetch!(bucket.get_bucket_ownership_controls()).unless(&["OwnershipControlsNotFoundError"]);
        Ok(answer.await?.and_then(|answer| answer.ownership_controls))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_ownership_controls().ownership_controls(wire)).await.map(drop)
    }

    /// Deleting the controls would turn ACLs on, which a new bucket has off.
    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        let rule = OwnershipControlsRule::builder().object_ownership(ObjectOwnership::BucketOwnerEnforced);
        Self::put(bucket, OwnershipControls::builder().rules(rule.build()?).build()?).await
    }
}

pub struct PublicAccessBlock;

fn all_blocked() -> PublicAccessBlockConfiguration {
    let acls = PublicAccessBlockConfiguration::builder().block_public_acls(true).ignore_public_acls(true);
    acls.block_public_policy(true).restrict_public_buckets(true).build()
}

#[async_trait]
impl Setting for PublicAccessBlock {
    const PROPERTY: &str = "PublicAccessBlockConfiguration";
    type Wire = PublicAccessBlockConfiguration;

    fn is_default(live: &Json, _: &Json) -> bool {
        *live == all_blocked().show()
    }

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer =
            fetch!(bucket.get_public_access_block()).unless(&["NoSuchPublicAccessBlockConfiguration"]);
        Ok(answer.await?.and_then(|answer| answer.public_access_block_configuration))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_public_access_block().public_access_block_configuration(wire)).await.map(drop)
    }

    /// Deleting the block would leave the bucket more open than a new one.
    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        Self::put(bucket, all_blocked()).await
    }
}

/// Each canned ACL's name in a template and in S3.
const CANNED: [(&str, &str); 8] = [
    ("AuthenticatedRead", "authenticated-read"),
    ("AwsExecRead", "aws-exec-read"),
    ("BucketOwnerFullControl", "bucket-owner-full-control"),
    ("BucketOwnerRead", "bucket-owner-read"),
    ("LogDeliveryWrite", "log-delivery-write"),
    ("Private", "private"),
    ("PublicRead", "public-read"),
    ("PublicReadWrite", "public-read-write"),
];

impl SdkShape for BucketCannedAcl {
    fn parse(json: &Json) -> Result<Option<Self>> {
        let canned = CANNED.iter().find(|(name, _)| json == name);
        canned.map(|&(_, acl)| Some(acl.into())).ok_or_else(|| expected("a canned ACL, such as Private"))
    }

    fn show(&self) -> Json {
        json!(CANNED.iter().find(|(_, acl)| *acl == self.as_str()).map(|(name, _)| name))
    }
}

pub struct Acl;

#[async_trait]
impl Setting for Acl {
    const PROPERTY: &str = "AccessControl";
    type Wire = BucketCannedAcl;

    /// S3 ignores the last two on a bucket.
    fn means_reset(value: &Json) -> bool {
        matches!(value.as_str(), Some("Private" | "BucketOwnerFullControl" | "BucketOwnerRead"))
    }

    /// S3 keeps only the grants, so a canned ACL is known by the group that it lets in.
    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_bucket_acl()).await?;
        let grants = |group: &str, permission: &Permission| {
            let to_group = |grant: &&Grant| {
                grant.grantee().and_then(|to| to.uri()).is_some_and(|uri| uri.ends_with(group))
            };
            answer.grants().iter().filter(to_group).any(|grant| grant.permission() == Some(permission))
        };
        let signs = [
            ("/AllUsers", Permission::Write, "public-read-write"),
            ("/AllUsers", Permission::Read, "public-read"),
            ("/AuthenticatedUsers", Permission::Read, "authenticated-read"),
            ("/LogDelivery", Permission::Write, "log-delivery-write"),
        ];
        Ok(signs
            .iter()
            .find(|(group, permission, _)| grants(group, permission))
            .map(|&(_, _, acl)| acl.into()))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_acl().acl(wire)).await.map(drop)
    }

    /// A bucket that has ACLs off is private already.
    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        let request = change!(bucket.put_bucket_acl().acl(BucketCannedAcl::Private));
        request.unless(&["AccessControlListNotSupported"]).await.map(drop)
    }
}
