//! A replica's copies as keys and values. A key is the group, a tag, and a name or a session id.

use std::collections::BTreeMap;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed};
use palmier_proto::objects::{self as wire, SavedHead};
use prost::Message;

use super::{
    Batch,
    state::{Journal, State},
};

const HEAD: u8 = b'h';
const OBJECT: u8 = b'o';
const SESSION: u8 = b's';

/// Adds to `batch` what makes the disk agree with `state`, given what has changed.
pub(super) fn save(group: Id, promised: u64, state: &State, journal: &Journal, batch: &mut Batch) {
    let mut add = |tag: u8, rest: &[u8], value: Option<Vec<u8>>| {
        batch.push(([&bytes_of(group)[..], &[tag], rest].concat().into(), value.map(Bytes::from)));
    };
    let head = state.exists().then(|| SavedHead { head: Some(state.head.clone()), promised });
    add(HEAD, &[], head.as_ref().map(Message::encode_to_vec));
    for name in journal.records.keys() {
        add(OBJECT, name.as_bytes(), state.record(name).map(Message::encode_to_vec));
    }
    for &id in journal.sessions.keys() {
        add(SESSION, &bytes_of(id), state.session(id).map(Message::encode_to_vec));
    }
}

/// Each group's promise and state.
pub(super) fn load(
    saved: Vec<(Bytes, Bytes)>,
) -> Result<BTreeMap<Id, (u64, wire::State)>, Malformed> {
    let mut copies = BTreeMap::<Id, (u64, wire::State)>::new();
    for (key, value) in saved {
        let (group, rest) = key.split_first_chunk().ok_or(Malformed("a saved key is too short"))?;
        let (promised, state) = copies.entry(u128::from_be_bytes(*group).into()).or_default();
        match rest.first() {
            Some(&HEAD) => SavedHead { head: state.head, promised: *promised } = decode(value)?,
            Some(&OBJECT) => state.records.push(decode(value)?),
            Some(&SESSION) => state.sessions.push(decode(value)?),
            _ => return Err(Malformed("a saved key is of no known kind")),
        }
    }
    if copies.values().any(|(_, state)| state.head.as_ref().is_none_or(|head| head.branch == 0)) {
        return Err(Malformed("a saved group has no head"));
    }
    Ok(copies)
}

fn decode<M: Message + Default>(value: Bytes) -> Result<M, Malformed> {
    Ok(M::decode(value)?)
}

fn bytes_of(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
