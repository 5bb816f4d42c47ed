//! What is signed in a feed: the root's changes, and the joins that parents pass down.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Contact, PublicKey, SharedTime};
use palmier_proto::feeds::{Change, Join};
use prost::Message;

use crate::context::{Context, Handled};

/// The purposes of signatures.
const CHANGE: &str = "feed change";
const JOIN: &str = "feed join";
/// A join that is older than this is not passed down. Its author has long asked again.
const JOIN_LIFETIME: Duration = Duration::from_secs(10);

/// Rises across all feeds, and with the shared clock across restarts.
pub(super) fn next_stamp(cx: &mut Context) -> u64 {
    cx.shared.feed_stamp =
        cx.overlay.clock().as_micros().max(cx.shared.feed_stamp.saturating_add(1));
    cx.shared.feed_stamp
}

/// A change as it goes to a child that passes nothing on.
pub(super) fn unsigned(change: &Change) -> Change {
    Change { signature: Bytes::new(), ..change.clone() }
}

pub(super) fn sign_change(cx: &mut Context, change: &mut Change) {
    change.signature = cx.signer().sign(CHANGE, &change_text(change));
}

pub(super) fn verify_change(cx: &mut Context, root: &PublicKey, it: &Change) -> Handled {
    cx.signer().verify(root, CHANGE, &change_text(it), &it.signature)
}

pub(super) fn sign_join(cx: &mut Context, join: &mut Join) {
    join.time_ms = cx.overlay.clock().as_micros() / 1000;
    join.signature = cx.signer().sign(JOIN, &join_text(join));
}

/// Whether a join that was passed down is the joiner's own, and recent.
pub(super) fn is_genuine(cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
    cx.overlay.age(SharedTime::ZERO + Duration::from_millis(join.time_ms)) <= JOIN_LIFETIME
        && cx.signer().verify(&joiner.key(), JOIN, &join_text(join), &join.signature).is_ok()
}

fn change_text(change: &Change) -> Vec<u8> {
    Change { age_ms: 0, filtered: false, held: false, ..unsigned(change) }.encode_to_vec()
}

fn join_text(join: &Join) -> Vec<u8> {
    let Join { attempt, filter, time_ms, .. } = *join;
    Join { attempt, filter, time_ms, ..Join::default() }.encode_to_vec()
}
