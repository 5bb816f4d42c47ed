//! The signature on an event, a launch or an amendment.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay, PublicKey};
use palmier_proto::{bounded, events::Signed};

use super::Context;

pub(super) fn sign(cx: &Context, purpose: &str, text: &impl prost::Message) -> Signed {
    let text = Bytes::from(text.encode_to_vec());
    let signature = cx.overlay.sign(purpose, &[&text]).to_vec().into();
    Signed { text, author: cx.overlay.key().encode(), signature }
}

pub(super) fn verify(
    overlay: &mut Overlay,
    purpose: &str,
    signed: &Signed,
) -> Result<(), Malformed> {
    let key = PublicKey::decode(&signed.author)?;
    overlay.verify(&key, purpose, &[&signed.text], &signed.signature)
}

/// Reads a text and its author, and leaves the signature for later.
pub(super) fn peek<T: bounded::Layout>(signed: &Signed) -> Result<(Id, T), Malformed> {
    Ok((PublicKey::decode(&signed.author)?.id(), bounded::decode(signed.text.clone())?))
}

/// A copy that does not keep the packet around it alive.
pub(super) fn detached(signed: &Signed) -> Signed {
    let [text, author, signature] =
        [&signed.text, &signed.author, &signed.signature].map(|it| Bytes::copy_from_slice(it));
    Signed { text, author, signature }
}
