//! The signatures on what followers pass on. What comes straight from its author needs none.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Contact, Malformed, PublicKey, Time};
use palmier_proto::feeds::{Change, Join};
use prost::Message;

use crate::context::Context;

const CHANGE: &str = "feed change";
const CLOSING: &str = "feed closing";
const JOIN: &str = "feed join";
/// A join that is older than this is not passed down. Its author has long asked again.
const JOIN_LIFETIME: Duration = Duration::from_secs(10);

fn sign(cx: &Context, purpose: &str, text: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&cx.overlay.sign(purpose, &[&u128::from(cx.key).to_be_bytes(), text]))
}

fn verify(
    cx: &mut Context,
    author: &PublicKey,
    purpose: &str,
    text: &[u8],
    signature: &[u8],
) -> Result<(), Malformed> {
    cx.overlay.verify(author, purpose, &[&u128::from(cx.key).to_be_bytes(), text], signature)
}

/// A change as it goes to a child that passes nothing on.
pub(super) fn bare(change: &Change) -> Change {
    Change { stamp: 0, signature: Bytes::new(), ..change.clone() }
}

fn change_text(change: &Change) -> Vec<u8> {
    Change { signature: Bytes::new(), age_ms: 0, sifted: false, ..change.clone() }.encode_to_vec()
}

/// Signs a change as the root. `stamp` is the last that the feed has given out.
pub(super) fn seal_change(cx: &Context, change: &mut Change, stamp: &mut u64) {
    *stamp = cx.overlay.clock().as_micros().max(stamp.saturating_add(1));
    change.stamp = *stamp;
    change.signature = sign(cx, CHANGE, &change_text(change));
}

pub(super) fn check_change(
    cx: &mut Context,
    root: &PublicKey,
    change: &Change,
) -> Result<(), Malformed> {
    verify(cx, root, CHANGE, &change_text(change), &change.signature)
}

pub(super) fn seal_closing(cx: &Context) -> Bytes {
    sign(cx, CLOSING, &[])
}

pub(super) fn is_closed(cx: &mut Context, root: &PublicKey, signature: &[u8]) -> bool {
    verify(cx, root, CLOSING, &[], signature).is_ok()
}

/// A number that is higher than the last, and that only those know who have seen the join.
pub(super) fn next_attempt(cx: &mut Context) -> u64 {
    let serial = cx.next_serial();
    let secret = sign(cx, "feed attempt", &serial.to_be_bytes());
    secret.iter().take(3).fold(serial, |attempt, &byte| attempt << 8 | u64::from(byte))
}

fn join_text(join: &Join) -> Vec<u8> {
    let Join { attempt, sieve, time_ms, .. } = *join;
    Join { attempt, sieve, time_ms, ..Join::default() }.encode_to_vec()
}

pub(super) fn seal_join(cx: &Context, join: &mut Join) {
    join.time_ms = cx.overlay.clock().as_micros() / 1000;
    join.signature = sign(cx, JOIN, &join_text(join));
}

/// Whether a join that was passed down is the joiner's own, and recent.
pub(super) fn is_asked_for(cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
    cx.overlay.age(Time::ZERO + Duration::from_millis(join.time_ms)) <= JOIN_LIFETIME
        && verify(cx, &joiner.key(), JOIN, &join_text(join), &join.signature).is_ok()
}
