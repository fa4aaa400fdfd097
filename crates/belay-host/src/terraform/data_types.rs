//! Which Terraform types hold data that their configuration cannot bring back.
//!
//! A name here covers the type of that name, and every type that goes on from it with `_`.

/// Every type of these services holds data, until it is classified below.
const STORING: &str = "
    aws_ami aws_backup aws_cloudhsm_v2 aws_cloudtrail_event_data_store aws_cloudwatch_event_archive
    aws_cloudwatch_log aws_codeartifact aws_codecommit aws_cognito aws_dax aws_db aws_directory_service aws_docdb
    aws_docdbelastic aws_dsql aws_dynamodb aws_ebs aws_ecr aws_ecrpublic aws_efs aws_elasticache aws_elasticsearch
    aws_emr_cluster aws_fsx aws_glacier aws_glue_catalog aws_kendra aws_keyspaces aws_kinesis aws_kms
    aws_lightsail_bucket aws_lightsail_database aws_lightsail_disk aws_media_store aws_memorydb aws_mq aws_msk
    aws_neptune aws_neptunegraph aws_opensearch aws_opensearchserverless aws_organizations_account
    aws_prometheus_workspace aws_qldb aws_rds aws_redshift aws_redshiftserverless aws_s3 aws_s3control_bucket
    aws_s3tables aws_s3vectors aws_secretsmanager aws_simpledb aws_sqs aws_storagegateway aws_timestreaminfluxdb
    aws_timestreamwrite aws_cloudformation_stack
    awscc_backup awscc_cassandra awscc_cognito awscc_docdb awscc_docdbelastic awscc_dsql awscc_dynamodb
    awscc_ec2_volume awscc_ecr awscc_efs awscc_elasticache awscc_fsx awscc_kinesis awscc_kms awscc_logs awscc_memorydb
    awscc_msk awscc_neptune awscc_opensearchserverless awscc_opensearchservice awscc_rds awscc_redshift
    awscc_redshiftserverless awscc_s3 awscc_s3express awscc_s3tables awscc_secretsmanager awscc_sqs awscc_timestream
    azurerm_container_registry azurerm_cosmosdb azurerm_data_protection azurerm_eventhub azurerm_key_vault
    azurerm_kusto azurerm_log_analytics_workspace azurerm_managed_disk azurerm_mariadb azurerm_mssql azurerm_mysql
    azurerm_netapp azurerm_postgresql azurerm_recovery_services_vault azurerm_redis azurerm_resource_group
    azurerm_servicebus azurerm_snapshot azurerm_sql azurerm_storage azurerm_synapse
    google_alloydb google_artifact_registry google_bigquery google_bigtable google_compute_disk
    google_compute_region_disk google_compute_snapshot google_filestore google_firestore google_kms
    google_logging_project_bucket_config google_pubsub_subscription google_redis google_secret_manager google_spanner
    google_sql google_storage
    cloudflare_d1 cloudflare_r2 cloudflare_workers_kv_namespace digitalocean_database digitalocean_spaces_bucket
    digitalocean_volume docker_volume github_repository gitlab_project hcloud_volume kafka_topic
    kubernetes_namespace kubernetes_persistent_volume mongodbatlas_advanced_cluster mongodbatlas_cluster
    postgresql_schema rabbitmq_queue snowflake_schema vault_mount";

/// In any other service, a type that ends in one of these words holds data.
const STORES: &str = "bucket database disk filesystem snapshot volume";

/// A type with one of these endings only configures another resource.
const SETTINGS: &str = "
    access_block access_point acl alias association attachment certificate collaborator collaborators config
    configuration controls destination endpoint environment event_subscription filter firewall_rule grant
    iam_binding iam_member logging metric mount_target notification option_group parameter_group permission
    permissions policy protection rotation ruleset security_group subnet_group tag versioning webhook";

/// These hold nothing but their configuration, though their services store data.
const CONFIGURED: &str = "
    aws_backup_plan aws_backup_selection aws_cognito_identity_provider aws_cognito_resource_server
    aws_cognito_user_pool_client aws_cognito_user_pool_domain aws_db_proxy aws_dynamodb_table_item aws_ebs_default_kms_key
    aws_ebs_encryption_by_default aws_elasticache_user aws_kinesis_firehose aws_kinesis_stream_consumer
    aws_memorydb_user aws_rds_cluster_instance aws_s3_bucket_inventory aws_s3_bucket_object aws_s3_object
    aws_secretsmanager_secret_version github_repository_file google_sql_user google_storage_bucket_object";

pub fn holds_data(type_name: &str) -> bool {
    let name = type_name.strip_suffix("_v1").or(type_name.strip_suffix("_v2")).unwrap_or(type_name);
    let starts = |table: &str| {
        let mut rests = table.split_whitespace().filter_map(|start| name.strip_prefix(start));
        rests.any(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    let ends = |table: &str| {
        table.split_whitespace().filter_map(|end| name.strip_suffix(end)).any(|rest| rest.ends_with('_'))
    };
    let is_named = STORING.split_whitespace().any(|listed| listed == name);
    is_named || ((starts(STORING) || ends(STORES)) && !ends(SETTINGS) && !starts(CONFIGURED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_of_a_storing_service_is_full_until_it_is_classified() {
        for full in [
            "aws_s3_bucket",
            "aws_db_instance",
            "aws_rds_novelty",
            "kubernetes_persistent_volume_claim_v1",
            "mysql_database",
        ] {
            assert!(holds_data(full), "{full}");
        }
        for empty in ["aws_s3_bucket_policy", "aws_s3_object", "aws_route_table", "aws_dbx", "terraform_data"]
        {
            assert!(!holds_data(empty), "{empty}");
        }
    }
}
