//! Reads what templates take from AWS.

use std::sync::Arc;

use async_trait::async_trait;
use belay_core::outside::Lookup;
use belay_core::provider::Fault;
use belay_core::{Question, Value};

use crate::base::Connection;

pub(crate) struct AwsLookup(pub Arc<Connection>);

#[async_trait]
impl Lookup for AwsLookup {
    async fn look_up(&self, question: &Question) -> Result<Option<Value>, Fault> {
        self.0.place().await?;
        Err(Fault::permanent(format!("belay cannot read {question}")))
    }
}
