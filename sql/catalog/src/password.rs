//! What is stored in place of a password (RFC 5802).

use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drumlin_types::{Result, bail, error};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("not zero");
const SALT_BYTES: usize = 16;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramVerifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

fn sign(key: &[u8], message: &[u8]) -> [u8; 32] {
    let mut signature = [0; 32];
    signature.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref());
    signature
}

impl ScramVerifier {
    /// Takes a password, or a verifier in PostgreSQL's text form, as psql's `\password` sends it.
    pub fn new(password: &str) -> Result<Self> {
        if let Some(verifier) = Self::parse(password) {
            return Ok(verifier);
        }
        if password
            .strip_prefix("md5")
            .is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            bail!(FEATURE_NOT_SUPPORTED, "MD5 passwords are not supported");
        }
        let mut salt = vec![0; SALT_BYTES];
        SystemRandom::new().fill(&mut salt).map_err(|_| error!(SYSTEM_ERROR, "could not generate a random salt"))?;
        Ok(Self::derive(password, salt))
    }

    fn derive(password: &str, salt: Vec<u8>) -> Self {
        // Clients normalize a password if they can, and otherwise take its bytes.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, &salt, password.as_bytes(), &mut salted);
        let mut stored_key = [0; 32];
        stored_key.copy_from_slice(digest::digest(&digest::SHA256, &sign(&salted, b"Client Key")).as_ref());
        Self { iterations: ITERATIONS.get(), salt, stored_key, server_key: sign(&salted, b"Server Key") }
    }

    /// Looks like a real verifier and is the same on every attempt, but no password matches it.
    pub fn mock(server_secret: &[u8], user: &str) -> Self {
        let seed = sign(server_secret, user.as_bytes());
        let salt = sign(&seed, b"salt")[..SALT_BYTES].to_vec();
        Self {
            iterations: ITERATIONS.get(),
            salt,
            stored_key: sign(&seed, b"stored"),
            server_key: sign(&seed, b"server"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (hashing, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (hashing.split_once(':')?, keys.split_once(':')?);
        let key = |text: &str| BASE64_STANDARD.decode(text).ok()?.try_into().ok();
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: BASE64_STANDARD.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }

    /// PostgreSQL's text form.
    pub fn to_text(&self) -> String {
        let [salt, stored_key, server_key] =
            [&self.salt[..], &self.stored_key, &self.server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("SCRAM-SHA-256${}:{salt}${stored_key}:{server_key}", self.iterations)
    }
}

impl fmt::Debug for ScramVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScramVerifier").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derives_what_postgres_stores() {
        let stored = "SCRAM-SHA-256$4096:o0hs0e52WbLRBaNurvWazQ==$JHwlCCZRo0GfGGR9XL/zlpGVcPvKCn2jYASjM7gENmk=:xfCL95Ds9Q8T9vBaXTLMovcDI/vQ3vxzDKwFoRfUeKw=";
        let salt = ScramVerifier::new(stored).unwrap().salt;
        // The soft hyphen vanishes when the password is normalized.
        assert_eq!(ScramVerifier::derive("pen\u{ad}cil", salt).to_text(), stored);
    }
}
