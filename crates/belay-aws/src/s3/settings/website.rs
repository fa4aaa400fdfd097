//! `WebsiteConfiguration`

use async_trait::async_trait;
use aws_sdk_s3::types::{
    Condition, ErrorDocument, IndexDocument, Protocol, Redirect, RedirectAllRequestsTo, RoutingRule,
    WebsiteConfiguration,
};

use super::setting::{BucketCall, Setting, change, fetch};
use crate::base::Result;
use crate::s3::shape::{INLINE, structs, words};

words!(Protocol);

structs! {
    WebsiteConfiguration {
        "RedirectAllRequestsTo" => redirect_all_requests_to, set_redirect_all_requests_to;
        "RoutingRules" => routing_rules, set_routing_rules;
        INLINE => error_document, set_error_document;
        INLINE => index_document, set_index_document;
    }
    ErrorDocument {
        "ErrorDocument" => key, set_key;
    }
    IndexDocument {
        "IndexDocument" => suffix, set_suffix;
    }
    RedirectAllRequestsTo {
        "HostName" => host_name, set_host_name;
        "Protocol" => protocol, set_protocol;
    }
    RoutingRule {
        "RedirectRule" => redirect, set_redirect;
        "RoutingRuleCondition" => condition, set_condition;
    }
    Redirect {
        "HostName" => host_name, set_host_name;
        "HttpRedirectCode" => http_redirect_code, set_http_redirect_code;
        "Protocol" => protocol, set_protocol;
        "ReplaceKeyPrefixWith" => replace_key_prefix_with, set_replace_key_prefix_with;
        "ReplaceKeyWith" => replace_key_with, set_replace_key_with;
    }
    Condition {
        "HttpErrorCodeReturnedEquals" => http_error_code_returned_equals, set_http_error_code_returned_equals;
        "KeyPrefixEquals" => key_prefix_equals, set_key_prefix_equals;
    }
}

pub struct Website;

#[async_trait]
impl Setting for Website {
    const PROPERTY: &str = "WebsiteConfiguration";
    type Wire = WebsiteConfiguration;

    async fn get(bucket: &BucketCall<'_>) -> Result<Option<Self::Wire>> {
        let answer = fetch!(bucket.get_bucket_website()).unless(&["NoSuchWebsiteConfiguration"]).await?;
        Ok(answer.map(|answer| {
            WebsiteConfiguration::builder()
                .set_error_document(answer.error_document)
                .set_index_document(answer.index_document)
                .set_redirect_all_requests_to(answer.redirect_all_requests_to)
                .set_routing_rules(answer.routing_rules)
                .build()
        }))
    }

    async fn put(bucket: &BucketCall<'_>, wire: Self::Wire) -> Result<()> {
        change!(bucket.put_bucket_website().website_configuration(wire)).await.map(drop)
    }

    async fn reset(bucket: &BucketCall<'_>) -> Result<()> {
        change!(bucket.delete_bucket_website()).await.map(drop)
    }
}
