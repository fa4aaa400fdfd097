//! The AWS types against moto, judged through plain SDK clients.

#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as the test does")]

mod catalog;
mod connection;
mod dynamodb;
mod ec2;
mod ecr;
mod faults;
mod iam;
mod iam_users;
mod lambda;
mod logs;
mod route53;
mod s3;
mod scheduler;
mod sns;
mod sqs;
mod ssm;
mod support;
