//! Encrypts a store's key with KMS, and gets it back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use belay_core::provider::Fault;
use belay_core::state_services::{KeyService, WrappedKey};
use serde_json::{Value as Json, json};

use super::runtime::{connect, wait_for};
use crate::base::{Api, Settings};

pub struct Kms(pub Settings);

impl Kms {
    /// Gives the answer's `KeyId`, and its field `wanted`.
    fn call(
        &self,
        action: &'static str,
        key: &str,
        mut input: Json,
        wanted: &str,
    ) -> Result<(String, String), Fault> {
        let mut settings = self.0.clone();
        if let ["arn", _, "kms", region, ..] = key.split(':').collect::<Vec<_>>()[..] {
            settings.region = Some(region.to_owned());
        }
        // With the context, a key's policy can allow this use alone.
        (input["KeyId"], input["EncryptionContext"]) = (key.into(), json!({"belay": "store-key"}));
        let answer =
            wait_for(
                async move { Ok(connect(&settings).await.query_json(Api::KMS, action, &input).await?) },
            )?;
        let field = |name: &str| {
            let text = answer[name].as_str().map(String::from);
            text.ok_or_else(|| Fault::permanent(format!("{action} answered with no {name}")))
        };
        Ok((field("KeyId")?, field(wanted)?))
    }
}

impl KeyService for Kms {
    fn wrap(&self, kms_key: &str, key: &[u8]) -> Result<WrappedKey, Fault> {
        let input = json!({"Plaintext": BASE64.encode(key)});
        let (kms_key, ciphertext) = self.call("Encrypt", kms_key, input, "CiphertextBlob")?;
        Ok(WrappedKey { kms_key, ciphertext })
    }

    fn unwrap(&self, wrapped: &WrappedKey) -> Result<Vec<u8>, Fault> {
        let input = json!({"CiphertextBlob": wrapped.ciphertext});
        let (_, key) = self.call("Decrypt", &wrapped.kms_key, input, "Plaintext")?;
        BASE64.decode(key).map_err(|_| Fault::permanent("Decrypt answered with no base64"))
    }
}
