//! Puts files in S3, images in ECR, and messages on SNS topics.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use belay_core::arn::Arn;
use belay_core::ids::Place;
use belay_core::model::{ImageSource, LiveStack, Packaging, Upload};
use belay_core::outside::{AssumeTarget, Publisher};
use belay_core::provider::Fault;

use crate::base::{AwsRequest, Connection};
use crate::staging::archive::pack_and_digest;
use crate::staging::{CODE, Staging, fill_in, owner_of};
use crate::{cloudformation, images};

/// The slowest link that an upload is given time for, in bytes a second.
const SLOWEST: u64 = 50_000;

pub(crate) struct AwsPublisher {
    staging: Arc<Staging>,
    /// Cached, so that a role is assumed once for all the assets that name it.
    visits: Mutex<HashMap<AssumeTarget, Arc<Connection>>>,
}

impl AwsPublisher {
    pub fn new(staging: Arc<Staging>) -> AwsPublisher {
        AwsPublisher { staging, visits: Mutex::default() }
    }

    fn visit(&self, visit: AssumeTarget) -> Arc<Connection> {
        let own = &self.staging.connection;
        if visit == AssumeTarget::default() {
            return own.clone();
        }
        let mut visits = self.visits.lock().unwrap_or_else(PoisonError::into_inner);
        visits.entry(visit).or_insert_with_key(|visit| own.visit(visit)).clone()
    }

    /// Uploads under the role that an asset names. As in the CDK's own CLI, credentials that cannot assume
    /// the role are used directly if they are for the role's account.
    async fn connection_for(&self, upload: &Upload, home: &Place) -> Result<Arc<Connection>, Fault> {
        let region = upload.region.as_deref().map(|region| fill_in(region, home));
        let region = region.filter(|region| *region != home.region);
        let Some(role) = upload.role_arn.as_deref().map(|role| fill_in(role, home)) else {
            return Ok(self.visit(AssumeTarget { region, role_arn: None }));
        };
        let assumed = self.visit(AssumeTarget { region: region.clone(), role_arn: Some(role.clone()) });
        match assumed.place().await {
            Ok(_) => Ok(assumed),
            Err(_) if Arn::parse(&role).is_some_and(|role| role.account == home.account) => {
                Ok(self.visit(AssumeTarget { region, role_arn: None }))
            }
            Err(fault) => Err(Fault::new(fault.kind, format!("cannot assume `{role}` to upload: {fault}"))),
        }
    }
}

#[async_trait]
impl Publisher for AwsPublisher {
    async fn locate(&self, path: &Path, packaging: Packaging) -> Result<Upload, Fault> {
        let (_, sha256) = pack_and_digest(path, packaging).await?;
        // Some services tell a file's format by its name.
        let extension = match packaging {
            Packaging::Zip => Some("zip"),
            Packaging::File => path.extension().and_then(|extension| extension.to_str()),
        };
        let key = match extension.filter(|text| text.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
            Some(extension) => format!("{CODE}{sha256}.{extension}"),
            None => format!("{CODE}{sha256}"),
        };
        let (path, bucket) = (path.to_owned(), self.staging.bucket().await?);
        Ok(Upload {
            path,
            packaging,
            bucket,
            key,
            role_arn: None,
            region: None,
            sha256: Some(sha256),
            image: None,
        })
    }

    async fn locate_image(&self, folder: &Path, image: ImageSource) -> Result<(Upload, String), Fault> {
        let digest = images::digest(folder, &image).await?;
        let place = self.staging.connection.place().await?;
        let uri = format!("{}:{digest}", images::staging_uri(&place));
        let (path, bucket) = (folder.to_owned(), images::STAGING.to_owned());
        let (key, sha256, image) = (digest.clone(), Some(digest), Some(image));
        Ok((
            Upload {
                path,
                packaging: Packaging::Zip,
                bucket,
                key,
                role_arn: None,
                region: None,
                sha256,
                image,
            },
            uri,
        ))
    }

    async fn rehearse_release(&self, stack: &LiveStack) -> Result<(), Fault> {
        Ok(cloudformation::rehearse_release(&self.staging, stack).await?)
    }

    async fn upload(&self, upload: &Upload) -> Result<(), Fault> {
        let home = self.staging.connection.place().await?;
        let (bucket, key) = (fill_in(&upload.bucket, &home), fill_in(&upload.key, &home));
        let connection = self.connection_for(upload, &home).await?;
        if let Some(image) = &upload.image {
            // Docker has one set of logins and of local names.
            let _turn = self.staging.connection.turns.take("docker".to_owned()).await;
            return images::push(&connection, &Upload { bucket, key, ..upload.clone() }, image).await;
        }
        let owner = owner_of(&bucket, &connection.place().await?);
        let s3: aws_sdk_s3::Client = connection.client().await?;
        let path = upload.path.display();

        let head = s3.head_object().bucket(&bucket).key(&key).set_expected_bucket_owner(owner.clone());
        match AwsRequest::read(None, || head.clone().send()).await {
            Ok(_) => return Ok(()),
            // To someone who may not list the bucket, S3 answers 403 for a missing key.
            Err(failure) if failure.is(&["NotFound"]) || failure.mentions(&["status 403"]) => {}
            Err(failure) => {
                return Err(failure.within(&format!("cannot upload {path} to `{bucket}`")).into());
            }
        }

        let (bytes, sha256) = pack_and_digest(&upload.path, upload.packaging).await?;
        if upload.sha256.as_ref().is_some_and(|located| *located != sha256) {
            return Err(Fault::permanent(format!("{path} has changed since the plan was made"))
                .with_detail("plan again, so that what is reviewed is what runs"));
        }
        self.staging.prepare(&bucket).await?;
        let allowed = Duration::from_secs(60 + bytes.len() as u64 / SLOWEST);
        let patient = aws_sdk_s3::config::Builder::new()
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(allowed).build());
        let put = || s3.put_object().bucket(&bucket).key(&key).set_expected_bucket_owner(owner.clone());
        let send = || put().body(bytes.clone().into()).customize().config_override(patient.clone()).send();
        // The key is a digest of the content, so sending it twice is as safe as a read.
        match AwsRequest::read(None, send).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.is(&["NoSuchBucket"]) => {
                let hint = match upload.sha256 {
                    Some(_) => "create it, or leave out `--staging-bucket` so that belay makes its own",
                    None => "the CDK's assets go to the bucket that `cdk bootstrap` makes: run that first",
                };
                let message = format!("cannot upload {path}: the bucket `{bucket}` does not exist");
                Err(Fault::permanent(message).with_detail(hint))
            }
            Err(failure) => Err(failure.within(&format!("cannot upload {path} to `{bucket}`")).into()),
        }
    }

    async fn announce(&self, topic: &str, subject: &str, message: &str) -> Result<(), Fault> {
        let (_, own) = self.staging.connection.region().await?;
        let region = Arn::region_of(topic).filter(|region| *region != own);
        let connection = self.visit(AssumeTarget { region: region.map(str::to_owned), role_arn: None });
        let sns: aws_sdk_sns::Client = connection.client().await?;
        let request = sns.publish().topic_arn(topic).subject(subject).message(message);
        // SNS delivers at least once anyway, so a repeat after a lost reply is nothing new.
        AwsRequest::read(None, || request.clone().send()).await?;
        Ok(())
    }
}
