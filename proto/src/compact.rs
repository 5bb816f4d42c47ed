//! The compact form of an ordinary update, which is nearly all of a game's traffic.
//!
//! It takes the place of a `scribe.Message`, and `scribe.proto` gives its layout.

use prost::{
    bytes::{Buf, BufMut, Bytes},
    encoding::{decode_varint, encode_varint},
};

use crate::{
    overlay::Id,
    scribe::{Proof, Update},
};

/// No `Message` begins with this bit, because its field numbers are below 16.
const MARK: u8 = 0x80;
const ALIASED: u8 = 0x40;
const HOPS: u8 = 0x20;
const SLOT: u8 = 0x10;
const CHANNEL: u8 = 0x08;
const KEYED: u8 = 0x04;
const WAY: u8 = 0x03;

const KEY: usize = 32;
const SIGNATURE: usize = 64;
const HASH: usize = 16;
/// The hops share a number with the length of the path, which stays below this.
const PATHS: u64 = 8;
/// The flags, the tag and four varints, and what a proof adds to them beside its path.
const MAX_HEADER: usize = 1 + 8 + 10 + 3 * 5;
const MAX_PROOF: usize = KEY + 4 + 3 * 5 + SIGNATURE;

/// How an update names its group and its author. One without a proof is always `Whole`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// It can be read by itself.
    Whole { tag: u64 },
    /// The same, and `alias`, which is not 0, stands for its group, its author and the stamp `base`
    /// from now on.
    Introducing { tag: u64, alias: u32, base: u32 },
    /// It has no key and no incarnation, and its stamp counts from the alias's `base`. Reading
    /// gives a `base` of 0.
    Aliased { alias: u32, base: u32 },
}

/// The short name of a group, by which a receiver finds it among its own.
pub fn tag(group: Id) -> u64 {
    group.high ^ group.low
}

/// Whether a payload has this form.
pub fn is_compact(payload: &[u8]) -> bool {
    payload.first().is_some_and(|flags| flags & MARK != 0)
}

/// Encodes an ordinary update that is not entering a tree, so that it can be read by itself.
pub fn encode(tag: u64, update: &Update) -> Vec<u8> {
    encode_as(Form::Whole { tag }, update)
}

/// Encodes such an update in any form. Its stamp must not lie before the form's `base`.
pub fn encode_as(form: Form, update: &Update) -> Vec<u8> {
    let proof = update.proof.as_ref();
    let extra = proof.map_or(0, |proof| MAX_PROOF + proof.path.len());
    let mut bytes = Vec::with_capacity(MAX_HEADER + extra + update.data.len());
    bytes.put_u8(MARK | update.way() as u8);
    let (tag, alias, base) = match form {
        Form::Whole { tag } => (Some(tag), 0, proof.map_or(0, |proof| proof.stamp)),
        Form::Introducing { tag, alias, base } => (Some(tag), alias, base),
        Form::Aliased { alias, base } => (None, alias, base),
    };
    tag.into_iter().for_each(|tag| bytes.put_u64_le(tag));
    if let Some(proof) = proof {
        bytes[0] |= if tag.is_some() { KEYED } else { ALIASED };
        if tag.is_some() {
            bytes.put_slice(&proof.key);
            bytes.put_u32_le(update.incarnation);
            encode_varint(base.into(), &mut bytes);
        }
        encode_varint(alias.into(), &mut bytes);
        encode_varint(proof.stamp.saturating_sub(base).into(), &mut bytes);
    }
    encode_varint(update.sequence, &mut bytes);
    let hops =
        u64::from(update.hops) * PATHS + proof.map_or(0, |proof| proof.path.len() / HASH) as u64;
    let numbers =
        [(CHANNEL, update.channel.into(), 0), (SLOT, update.slot.into(), 0), (HOPS, hops, PATHS)];
    for (flag, number, usual) in numbers {
        if number != usual {
            bytes[0] |= flag;
            encode_varint(number, &mut bytes);
        }
    }
    if let Some(proof) = proof {
        bytes.put_slice(&proof.signature);
        bytes.put_slice(&proof.path);
    }
    bytes.put_slice(&update.data);
    bytes
}

/// Returns the form and the update, unless the bytes are malformed. Where there is no proof, the
/// sender is the author, and the caller must fill in its incarnation.
pub fn decode(mut bytes: Bytes) -> Option<(Form, Update)> {
    let flags = bytes.try_get_u8().ok().filter(|flags| flags & MARK != 0)?;
    let mut update = Update { way: (flags & WAY).into(), ..Update::default() };
    let form = match flags & (KEYED | ALIASED) {
        0 => Form::Whole { tag: bytes.try_get_u64_le().ok()? },
        KEYED => {
            let (tag, key) = (bytes.try_get_u64_le().ok()?, take(&mut bytes, KEY)?);
            update.incarnation = bytes.try_get_u32_le().ok()?;
            let (base, alias) = (small(&mut bytes)?, small(&mut bytes)?);
            let stamp = base.checked_add(small(&mut bytes)?)?;
            update.proof = Some(Proof { key, stamp, ..Proof::default() });
            if alias == 0 { Form::Whole { tag } } else { Form::Introducing { tag, alias, base } }
        }
        ALIASED => {
            let (alias, stamp) = (small(&mut bytes)?, small(&mut bytes)?);
            update.proof = Some(Proof { stamp, ..Proof::default() });
            Form::Aliased { alias, base: 0 }
        }
        _ => return None,
    };
    update.sequence = decode_varint(&mut bytes).ok()?;
    let mut number = |flag| if flags & flag == 0 { Some(0) } else { small(&mut bytes) };
    (update.channel, update.slot) = (number(CHANNEL)?, number(SLOT)?);
    let hops = if flags & HOPS == 0 { PATHS } else { decode_varint(&mut bytes).ok()? };
    update.hops = u32::try_from(hops / PATHS).ok()?;
    if let Some(proof) = &mut update.proof {
        proof.signature = take(&mut bytes, SIGNATURE)?;
        proof.path = take(&mut bytes, (hops % PATHS) as usize * HASH)?;
    }
    update.data = bytes;
    Some((form, update))
}

fn small(bytes: &mut Bytes) -> Option<u32> {
    u32::try_from(decode_varint(bytes).ok()?).ok()
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
