//! Puts files in S3, and messages on SNS topics.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::model::{Packaging, Upload};
use belay_core::outside::Publisher;
use belay_core::provider::Fault;

use crate::base::Connection;

pub(crate) struct AwsPublisher(pub Arc<Connection>);

#[async_trait]
impl Publisher for AwsPublisher {
    async fn locate(&self, _path: &Path, _packaging: Packaging) -> Result<Upload, Fault> {
        self.0.place().await?;
        Err(Fault::permanent("belay cannot upload local files"))
    }

    async fn upload(&self, _upload: &Upload) -> Result<(), Fault> {
        Err(Fault::permanent("belay cannot upload local files"))
    }

    async fn announce(&self, _topic: &str, _subject: &str, _message: &str) -> Result<(), Fault> {
        Err(Fault::permanent("belay cannot publish to a topic"))
    }
}
