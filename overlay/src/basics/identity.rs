//! A peer's private key.

use std::{fmt, str::FromStr};

use ed25519_dalek::{Signer, SigningKey};

use super::keys::Keys;
use crate::{Id, PublicKey, Signature};

/// What the text of an identity begins with.
const PREFIX: &str = "palmier-key-";
/// The hex digits of the key, and of the check that follows it.
const KEY_DIGITS: usize = 64;
const CHECK_DIGITS: usize = 8;

/// The Ed25519 key from which a peer's ids follow.
///
/// [`Identity::export`] gives it as text, which `parse` reads back. `Debug` shows only the node id.
#[derive(Clone)]
pub struct Identity(SigningKey);

/// The text was not an [`Identity`]. The message says why, and does not repeat the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("that is not an exported identity: {0}")]
pub struct IdentityError(&'static str);

impl Identity {
    /// Makes a new one from the system's randomness.
    #[cfg(feature = "net")]
    #[allow(clippy::disallowed_methods, reason = "a key must follow from no seed")]
    pub fn generate() -> Self {
        Self::from_secret(rand::random())
    }

    /// Restores one from [`Identity::to_secret`], or makes a new one from 32 random bytes.
    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&secret))
    }

    /// The private key. Whoever has it can act as this peer.
    pub fn to_secret(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// The private key as one line of text, to keep or to carry to another machine. Whoever has it
    /// can act as this peer.
    pub fn export(&self) -> String {
        let key: String = self.to_secret().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{PREFIX}{key}{}", self.check())
    }

    /// The node id.
    pub fn id(&self) -> Id {
        self.public().id()
    }

    /// Any 32 bytes are a key, so without this a mistyped one would be another player's.
    fn check(&self) -> String {
        format!("{:08x}", u128::from(self.id()) >> (128 - 4 * CHECK_DIGITS))
    }
}

impl Keys for Identity {
    fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    fn sign(&self, text: &[&[u8]]) -> Signature {
        self.0.sign(&text.concat()).to_bytes()
    }

    fn verify(&self, key: &PublicKey, text: &[&[u8]], signature: &[u8]) -> bool {
        key.verify(&text.concat(), signature)
    }
}

impl FromStr for Identity {
    type Err = IdentityError;

    fn from_str(text: &str) -> Result<Self, IdentityError> {
        let text = text.trim_start_matches('\u{feff}').trim().to_ascii_lowercase();
        let digits = text.strip_prefix(PREFIX);
        let digits = digits.ok_or(IdentityError("it must begin with `palmier-key-`"))?;
        let digit = |letter: char| letter.to_digit(16).map(|digit| digit as u8);
        let nibbles: Option<Vec<u8>> = digits.chars().map(digit).collect();
        let nibbles = nibbles.filter(|all| all.len() == KEY_DIGITS + CHECK_DIGITS);
        let nibbles = nibbles.ok_or(IdentityError("72 hex digits must follow `palmier-key-`"))?;
        let secret = std::array::from_fn(|index| nibbles[2 * index] << 4 | nibbles[2 * index + 1]);
        let identity = Some(Self::from_secret(secret));
        let identity = identity.filter(|identity| identity.check() == digits[KEY_DIGITS..]);
        identity.ok_or(IdentityError("one of its digits is wrong"))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.id()).finish()
    }
}
