//! The properties that hold a secret whatever feeds them.

use std::collections::BTreeSet;

use belay_template::{Expr, Value};

/// Keys from `Properties` down.
pub type InputPath = Vec<String>;

/// A property with one of these names is secret in every AWS type, at any depth.
const NAMES: &str = "
    ADDomainJoinPassword AccessToken AccountPassword AddPrivateKey AdminPassword AdminUserPassword ApiKey
    ApiKeySecret ApiKeyValue ApiSecretKey ApiToken AppSecret AppServerPrivateKey AsmPassword AuthKey
    AuthPassword AuthToken AuthorizationApiKeyValue AuthorizationPrivateKey AuthorizationToken
    AzureBlobSasToken ClientSecret CrossRealmTrustPrincipalPassword DomainSigningPrivateKey FsxAdminPassword
    HECToken JwtToken KdcAdminPassword KeyPassphrase MasterUserPassword OauthToken Password Passwords
    PreSharedKey PrivateKey PrivateKeyPassphrase ProcurementPortalSharedSecret RefreshToken
    RepositoryAccessToken SaslPassword SecretAccessKey SecretKey SecretString SecretToken SecretValue
    SecurityDbEncryption ServiceAccountPassword SmtpPassword SslClientKeyPassword SvmAdminPassword
    TdeCredentialPassword UserManagedClientApplicationClientSecret WalletSecret accessToken client_secret
    private_key";

/// These names are secret only in the types that start so.
const NAMES_BY_TYPE: [(&str, &str); 6] = [
    ("AWS::CodeBuild::SourceCredential", "Token"),
    ("AWS::KinesisFirehose::DeliveryStream", "AccessKey"),
    ("AWS::Lambda::Permission", "EventSourceToken"),
    ("AWS::OpsWorks::", "SshKey"),
    ("AWS::Pinpoint::", "ServiceJson"),
    ("AWS::Pinpoint::", "TokenKey"),
];

/// Which inputs of one resource are secret.
#[derive(Clone, Copy)]
pub struct SecretInputs<'a> {
    pub type_name: &'a str,
    /// The inputs that the resource's own module or template declares secret.
    pub declared: Option<&'a BTreeSet<InputPath>>,
}

impl SecretInputs<'_> {
    fn includes(self, path: &[String]) -> bool {
        let SecretInputs { type_name, declared } = self;
        // The keys in CloudFormation's own types are the user's, such as a nested stack's parameters.
        let is_listed = |name: &String| {
            type_name.starts_with("AWS::")
                && !type_name.starts_with("AWS::CloudFormation::")
                && (is_secret_name(name)
                    || NAMES_BY_TYPE
                        .iter()
                        .any(|(start, listed)| name == listed && type_name.starts_with(start)))
        };
        declared.is_some_and(|declared| declared.contains(path)) || path.last().is_some_and(is_listed)
    }

    pub fn mark(self, inputs: &mut Value) {
        self.visit_value(inputs, &mut Vec::new(), &mut |_, secret| {
            *secret = std::mem::take(secret).into_secret()
        });
    }

    /// Calls `found` with the path and the expression of each secret input.
    pub fn visit(self, properties: &mut Expr, found: &mut dyn FnMut(&[String], &mut Expr)) {
        self.visit_expr(properties, &mut Vec::new(), found);
    }

    fn visit_expr(self, expr: &mut Expr, path: &mut InputPath, found: &mut dyn FnMut(&[String], &mut Expr)) {
        match expr {
            _ if self.includes(path) => found(path, expr),
            Expr::Value(value) => self.visit_value(value, path, &mut |path, value| {
                let mut constant = Expr::Value(std::mem::take(value));
                found(path, &mut constant);
                if let Expr::Value(visited) = constant {
                    *value = visited;
                }
            }),
            Expr::List(items) => items.iter_mut().for_each(|item| self.visit_expr(item, path, found)),
            Expr::Map(map) => {
                for (key, item) in map {
                    path.push(key.clone());
                    self.visit_expr(item, path, found);
                    path.pop();
                }
            }
            Expr::Ref(_) | Expr::GetAtt(..) | Expr::Call(..) => {}
        }
    }

    fn visit_value(
        self,
        value: &mut Value,
        path: &mut InputPath,
        found: &mut dyn FnMut(&[String], &mut Value),
    ) {
        match value {
            _ if self.includes(path) => found(path, value),
            Value::List(items) => items.iter_mut().for_each(|item| self.visit_value(item, path, found)),
            Value::Map(map) => {
                for (key, item) in map {
                    path.push(key.clone());
                    self.visit_value(item, path, found);
                    path.pop();
                }
            }
            _ => {}
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    static ALL: std::sync::LazyLock<BTreeSet<&str>> =
        std::sync::LazyLock::new(|| NAMES.split_whitespace().collect());
    ALL.contains(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_property_is_found_at_any_depth_of_an_aws_type() {
        let masked = |type_name| {
            let mut inputs =
                Value::from(json!({"Users": [{"Username": "a", "Password": "b"}], "Token": "c"}));
            SecretInputs { type_name, declared: None }.mark(&mut inputs);
            inputs.expose_secrets()
        };
        assert_eq!(masked("AWS::AmazonMQ::Broker"), ["b"]);
        assert_eq!(masked("AWS::CodeBuild::SourceCredential"), ["c", "b"]);
        assert!(masked("AWS::CloudFormation::Stack").is_empty());
    }
}
