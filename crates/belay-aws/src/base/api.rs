//! The services that the [`QueryClient`](super::QueryClient) calls.

use belay_template::dns_suffix;

#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// As in `AWS_ENDPOINT_URL_<id>`.
    pub id: &'static str,
    /// Its name in signatures, and in most host names.
    pub prefix: &'static str,
    /// In the JSON protocol, what stands before the action in `X-Amz-Target`.
    pub version: &'static str,
}

impl Api {
    pub const APPSYNC: Api = Api::new("AppSync", "appsync", "v1");
    pub const ATHENA: Api = Api::new("Athena", "athena", "AmazonAthena");
    pub const CLOUDFORMATION: Api = Api::new("CloudFormation", "cloudformation", "2010-05-15");
    pub const CLOUDWATCH: Api = Api::new("CloudWatch", "monitoring", "2010-08-01");
    pub const CODEBUILD: Api = Api::new("CodeBuild", "codebuild", "CodeBuild_20161006");
    pub const EC2: Api = Api::new("EC2", "ec2", "2016-11-15");
    pub const ECR: Api = Api::new("ECR", "ecr", "AmazonEC2ContainerRegistry_V20150921");
    pub const EKS: Api = Api::new("EKS", "eks", "");
    pub const ELASTICACHE: Api = Api::new("ElastiCache", "elasticache", "2015-02-02");
    pub const ELB: Api = Api::new("Elastic Load Balancing v2", "elasticloadbalancing", "2015-12-01");
    pub const FMS: Api = Api::new("FMS", "fms", "AWSFMS_20180101");
    pub const GAMELIFT: Api = Api::new("GameLift", "gamelift", "GameLift");
    pub const KMS: Api = Api::new("KMS", "kms", "TrentService");
    pub const MEMORYDB: Api = Api::new("MemoryDB", "memorydb", "AmazonMemoryDB");
    pub const RDS: Api = Api::new("RDS", "rds", "2014-10-31");
    pub const REDSHIFT_SERVERLESS: Api =
        Api::new("Redshift Serverless", "redshift-serverless", "RedshiftServerless");
    pub const ROUTE53: Api = Api::new("Route 53", "route53", "2013-04-01");
    pub const SCHEDULER: Api = Api::new("Scheduler", "scheduler", "");

    const fn new(id: &'static str, prefix: &'static str, version: &'static str) -> Api {
        Api { id, prefix, version }
    }

    pub(super) fn host(self, partition: &str, region: &str, uses_fips: bool) -> String {
        let suffix = dns_suffix(partition);
        let name = match (self.prefix, uses_fips) {
            ("memorydb", false) => "memory-db".to_owned(),
            ("memorydb", true) => "memory-db-fips".to_owned(),
            ("ecr", false) => "api.ecr".to_owned(),
            (prefix, false) => prefix.to_owned(),
            (prefix, true) => format!("{prefix}-fips"),
        };
        match (self.prefix, partition) {
            ("route53", "aws-us-gov") => format!("route53.us-gov.{suffix}"),
            ("route53", _) => format!("{name}.{suffix}"),
            _ => format!("{name}.{region}.{suffix}"),
        }
    }

    /// Route 53 has one endpoint for each partition.
    pub(super) fn signing_region<'a>(self, partition: &str, region: &'a str) -> &'a str {
        match (self.prefix, partition) {
            ("route53", "aws") => "us-east-1",
            ("route53", "aws-cn") => "cn-northwest-1",
            ("route53", "aws-us-gov") => "us-gov-west-1",
            _ => region,
        }
    }
}
