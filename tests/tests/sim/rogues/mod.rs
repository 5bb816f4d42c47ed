//! Peers that lie, and what the others make of it.

use palmier::World;
use palmier_proto::store::{Record, Signature};

/// A record as this peer's write, signed by the text that `docs/internals/store.md` gives.
pub(crate) fn signed(world: &World, group: &str, record: Record) -> Record {
    let (serial, mut hasher) = (world.clock().as_micros(), blake3::Hasher::new());
    hasher.update(&u128::from(world.group_key(group)).to_be_bytes()).update(&[0; 16]);
    for number in [serial, 0, 0, record.replaced.unwrap_or(0), record.expires] {
        hasher.update(&number.to_be_bytes());
    }
    let tagged = !record.tag.is_empty();
    hasher.update(
        &[record.replaced.is_some(), record.value.is_some(), record.owned, tagged].map(u8::from),
    );
    for part in [record.name.as_bytes(), &record.tag, record.value.as_deref().unwrap_or_default()] {
        hasher.update(blake3::hash(part).as_bytes());
    }
    let (key, signature) = world
        .with_overlay(|it| (it.key().encode(), it.sign("write", &[hasher.finalize().as_bytes()])));
    let signature =
        Signature { key, signature: signature.to_vec().into(), serial, tagged, ..<_>::default() };
    Record { author: Some(world.id().into()), signature: Some(signature), ..record }
}
