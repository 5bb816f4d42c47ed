//! The secret of a private world.

use std::{fmt, num::NonZeroU32};

use aws_lc_rs::{hmac, pbkdf2};

/// Whoever is sent a pass can try guesses against it, so each guess must cost this many hashes.
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();

/// What a peer must know to take part in a private world. It is never sent and never shown.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Makes one from any bytes, which takes about a tenth of a second. A clone costs nothing.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, b"palmier", bytes.as_ref(), &mut key);
        Self(key)
    }

    /// A key of 32 bytes for one purpose, which says nothing of those for others.
    pub(super) fn key(&self, purpose: &str) -> Vec<u8> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        hmac::sign(&key, purpose.as_bytes()).as_ref().into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
