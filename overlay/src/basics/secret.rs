//! A password, stretched.

use std::fmt;

use sha2::Sha256;

/// Whoever is sent a proof can try guesses against it, so each guess must cost this many hashes.
const ROUNDS: u32 = 600_000;

/// What a peer must know to take part in a private world or group. It is never sent, and only an
/// invitation shows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Makes one from any bytes, which takes about a tenth of a second. A clone costs nothing.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self::stretched(bytes.as_ref())
    }

    /// Makes one at once from bytes that cannot be guessed, such as random ones.
    pub fn from_key(key: [u8; 32]) -> Self {
        Self(key)
    }

    /// What keys are derived from.
    #[doc(hidden)]
    pub fn material(&self) -> &[u8; 32] {
        &self.0
    }

    fn stretched(bytes: &[u8]) -> Self {
        Self(pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(bytes, b"palmier", ROUNDS))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
