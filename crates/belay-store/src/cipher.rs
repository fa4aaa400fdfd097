//! Encrypts the secrets in a record, and leaves the rest readable.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use belay_core::ids::Digest;
use belay_template::{MASK, SECRET_KEY};
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::error::{Error, Result};

/// A sealed secret is `{"$sealed": "<key id>:<base64 of nonce and ciphertext>"}`.
const SEALED_KEY: &str = "$sealed";
const NONCE_BYTES: usize = 24;

/// Where the key comes from. Nothing is read or made until a secret needs it.
pub enum KeySource {
    /// 32 bytes in hex, as in `BELAY_KEY`.
    Hex(String),
    /// A file that holds the key in hex, made with mode 0600 if need be.
    File(PathBuf),
    /// No key was given, and a store that many machines share has no file beside it.
    Missing,
}

pub struct SecretCipher {
    source: KeySource,
    key: OnceLock<Key>,
    /// The id of the key that the store's secrets are under, once it has any.
    expected: OnceLock<String>,
    seals: AtomicU64,
}

struct Key {
    id: String,
    cipher: XChaCha20Poly1305,
}

impl SecretCipher {
    pub fn new(source: KeySource) -> SecretCipher {
        SecretCipher { source, key: OnceLock::new(), expected: OnceLock::new(), seals: AtomicU64::new(0) }
    }

    pub(crate) fn expect(&self, key_id: &str) {
        self.expected.get_or_init(|| key_id.to_owned());
    }

    /// `None` until the key has been needed.
    pub(crate) fn key_id(&self) -> Option<&str> {
        self.key.get().map(|key| key.id.as_str())
    }

    pub(crate) fn is_unrecorded(&self) -> bool {
        self.expected.get().is_none()
    }

    /// How many secrets this cipher has encrypted.
    pub(crate) fn seals(&self) -> u64 {
        self.seals.load(Ordering::SeqCst)
    }

    /// A sealed record, with its secrets under the key of `next` instead.
    pub(crate) fn reseal(&self, context: &str, text: &str, next: &SecretCipher) -> Result<String> {
        next.seal(context, &self.open::<Json>(context, text)?)
    }

    pub(crate) fn is_sealed(text: &str) -> bool {
        text.contains(SEALED_KEY)
    }

    /// `record` as JSON with its secrets encrypted. They can be decrypted only with the same `context`.
    pub fn seal<T: Serialize>(&self, context: &str, record: &T) -> Result<String> {
        let failed = |error| Error::damaged(context, error);
        let text = serde_json::to_string(record).map_err(failed)?;
        if !text.contains(SECRET_KEY) {
            return Ok(text);
        }
        let mut json = serde_json::to_value(record).map_err(failed)?;
        rewrite(&mut json, SECRET_KEY, SEALED_KEY, &|secret| self.encrypt(context, secret))?;
        Ok(json.to_string())
    }

    pub fn open<T: DeserializeOwned>(&self, context: &str, text: &str) -> Result<T> {
        parse(context, text, &|sealed| self.decrypt(context, sealed))
    }

    /// Reads a record without the key, with a mask for each secret. Never store the result.
    pub(crate) fn peek<T: DeserializeOwned>(context: &str, text: &str) -> Result<T> {
        parse(context, text, &|_| Ok(MASK.into()))
    }

    /// Reads or makes the key now, rather than at the first secret.
    pub(crate) fn load(&self, wanted: Option<&str>) -> Result<&str> {
        Ok(&self.key(wanted)?.id)
    }

    fn encrypt(&self, context: &str, secret: &Json) -> Result<Json> {
        self.seal_whole(context, secret.to_string().as_bytes()).map(Json::from)
    }

    fn decrypt(&self, context: &str, sealed: &Json) -> Result<Json> {
        let plain = self.open_whole(context, sealed.as_str().unwrap_or_default())?;
        serde_json::from_slice(&plain).map_err(|_| altered(context))
    }

    /// Encrypts bytes that are secret throughout.
    pub(crate) fn seal_whole(&self, context: &str, plain: &[u8]) -> Result<String> {
        let key = self.key(self.expected.get().map(String::as_str))?;
        self.seals.fetch_add(1, Ordering::SeqCst);
        let nonce: [u8; NONCE_BYTES] = random()?;
        let payload = Payload { msg: plain, aad: context.as_bytes() };
        let sealed = key.cipher.encrypt(&XNonce::from(nonce), payload);
        let sealed = sealed.map_err(|_| Error::Key("a secret is too long to encrypt".into()))?;
        Ok(format!("{}:{}", key.id, BASE64.encode([&nonce[..], &sealed].concat())))
    }

    pub(crate) fn open_whole(&self, context: &str, sealed: &str) -> Result<Vec<u8>> {
        let damaged = || altered(context);
        let (key_id, encoded) = sealed.split_once(':').ok_or_else(damaged)?;
        let key = self.key(Some(key_id))?;
        let bytes = BASE64.decode(encoded).map_err(|_| damaged())?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>().ok_or_else(damaged)?;
        let plain = key.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: context.as_bytes() });
        plain.map_err(|_| damaged())
    }

    /// The key, which must be `wanted` if that is given. A new key may be made only if none is wanted.
    fn key(&self, wanted: Option<&str>) -> Result<&Key> {
        let (origin, key) = match (&self.source, self.key.get()) {
            (KeySource::Hex(_) | KeySource::Missing, key) => ("BELAY_KEY".to_owned(), key),
            (KeySource::File(path), key) => (path.display().to_string(), key),
        };
        let key = match key {
            Some(key) => key,
            None => {
                let hex = match &self.source {
                    KeySource::Hex(hex) => hex.clone(),
                    KeySource::File(path) => read_or_make(path, wanted.is_none())?,
                    KeySource::Missing => {
                        return Err(Error::Key(
                            "BELAY_KEY is not set, and a PostgreSQL store needs it".into(),
                        ));
                    }
                };
                let key = Key::parse(&hex)
                    .ok_or_else(|| Error::Key(format!("{origin} does not hold 32 bytes in hex")))?;
                self.key.get_or_init(|| key)
            }
        };
        match wanted {
            Some(wanted) if wanted != key.id => Err(Error::Key(format!(
                "the secrets are encrypted with the key {wanted}, but {origin} holds the key {}",
                key.id
            ))),
            _ => Ok(key),
        }
    }
}

impl Key {
    fn parse(text: &str) -> Option<Key> {
        let bytes = hex::decode(text.trim()).ok()?;
        let id = Digest::of(&["key id", &hex::encode(&bytes)]).as_str()[..8].to_owned();
        Some(Key { id, cipher: XChaCha20Poly1305::new_from_slice(&bytes).ok()? })
    }
}

fn altered(context: &str) -> Error {
    Error::damaged(context, "a secret in it has been altered")
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Key(format!("the system gives no randomness: {error}")))?;
    Ok(bytes)
}

fn read_or_make(path: &Path, may_make: bool) -> Result<String> {
    let failed = |error: std::io::Error| {
        Error::Key(format!("the key file {} cannot be used: {error}", path.display()))
    };
    if may_make && !path.exists() {
        // The file is linked into place whole, so that racing processes all end up with the same key.
        let draft = path.with_extension(format!("key-{}", hex::encode(random::<8>()?)));
        let key = hex::encode(random::<32>()?);
        let made = (|| {
            let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            writeln!(file, "{key}")?;
            file.sync_all()?;
            fs::hard_link(&draft, path)
                .or_else(|error| (error.kind() == ErrorKind::AlreadyExists).then_some(()).ok_or(error))?;
            fs::File::open(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?.sync_all()
        })();
        made.and(fs::remove_file(&draft)).map_err(failed)?;
    }
    fs::read_to_string(path).map_err(failed)
}

fn parse<T: DeserializeOwned>(
    context: &str,
    text: &str,
    unseal: &dyn Fn(&Json) -> Result<Json>,
) -> Result<T> {
    if !text.contains(SEALED_KEY) {
        return serde_json::from_str(text).map_err(|error| Error::damaged(context, error));
    }
    let mut json = serde_json::from_str(text).map_err(|error| Error::damaged(context, error))?;
    rewrite(&mut json, SEALED_KEY, SECRET_KEY, unseal)?;
    // The parser's own message could quote a secret.
    serde_json::from_value(json).map_err(|_| Error::damaged(context, "it does not have the expected form"))
}

/// Turns every `{from: x}` into `{to: convert(x)}`.
fn rewrite(json: &mut Json, from: &str, to: &str, convert: &dyn Fn(&Json) -> Result<Json>) -> Result<()> {
    match json {
        Json::Array(items) => items.iter_mut().try_for_each(|item| rewrite(item, from, to, convert)),
        Json::Object(map) => match map.remove(from) {
            Some(inner) => convert(&inner).map(|converted| drop(map.insert(to.to_owned(), converted))),
            None => map.values_mut().try_for_each(|item| rewrite(item, from, to, convert)),
        },
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use belay_core::Value;

    use super::*;

    fn record() -> Value {
        Value::from_iter([
            ("user", Value::from("$sealed")),
            ("password", Value::from("hunter2").into_secret()),
        ])
    }

    fn cipher(byte: &str) -> SecretCipher {
        SecretCipher::new(KeySource::Hex(byte.repeat(32)))
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_place() {
        let sealed = cipher("aa").seal("here", &record()).unwrap();
        assert!(!sealed.contains("hunter2"), "{sealed}");
        assert_eq!(cipher("aa").open::<Value>("here", &sealed).unwrap(), record());
        assert!(matches!(cipher("bb").open::<Value>("here", &sealed), Err(Error::Key(_))));
        assert!(matches!(cipher("aa").open::<Value>("there", &sealed), Err(Error::Damaged { .. })));
        assert_eq!(SecretCipher::peek::<Value>("here", &sealed).unwrap().masked(), record().masked());
    }

    #[test]
    fn the_key_file_is_private_and_made_only_for_a_secret() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.key");
        let cipher = SecretCipher::new(KeySource::File(path.clone()));
        cipher.seal("here", &Value::from("plain")).unwrap();
        assert!(!path.exists());
        cipher.seal("here", &record()).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_lost_key_file_is_not_replaced_by_a_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.key");
        let cipher = SecretCipher::new(KeySource::File(path.clone()));
        cipher.expect("12345678");
        assert!(matches!(cipher.seal("here", &record()), Err(Error::Key(_))));
        assert!(!path.exists());
    }
}
