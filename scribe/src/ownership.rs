//! Whether to believe a peer that acts as the owner of a key. Nothing can prove that, but an id
//! that is far from the key disproves it.

use palmier_overlay::{Id, Overlay, Standing};

use crate::context::Context;

/// Peers may disagree about the ring by this many members.
const RIVALS: usize = 5;
/// No key is further from its owner than this many of the usual gaps between members.
const GAPS: u128 = 32;

/// How many ring members this peer knows that are nearer to `key` than `peer` is.
pub fn rivals(overlay: &Overlay, peer: Id, key: Id) -> usize {
    let me = (overlay.standing() == Standing::Member).then(|| overlay.id());
    let members = overlay.leaf_set().iter().copied().chain(me);
    members.filter(|member| member.rank(key) < peer.rank(key)).count()
}

/// Whether `peer` is near enough to `key` to own it, or to have owned it a moment ago. A guest
/// knows too little of the ring to doubt anybody.
pub fn could_own(overlay: &Overlay, peer: Id, key: Id) -> bool {
    let near = || usual_gap(overlay).is_none_or(|gap| peer.rank(key).0 / GAPS <= gap);
    peer == overlay.id()
        || rivals(overlay, peer, key) < RIVALS && near() && !overlay.is_barred(peer)
}

/// The mean distance between the leaves, unless they are the whole ring.
fn usual_gap(overlay: &Overlay) -> Option<u128> {
    let leaves = Some(overlay.leaf_set()).filter(|_| !overlay.is_small())?;
    let (after, before) = leaves.split_at(leaves.len() / 2);
    let span = u128::from(*after.last()?).wrapping_sub((*before.first()?).into());
    Some(span / leaves.len() as u128)
}

/// Whether this peer is wary, and several routes have just led it to another owner than `root`.
pub(crate) fn is_impostor(cx: &mut Context, root: Id) -> bool {
    cx.overlay.is_wary() && cx.overlay.find_owner(cx.key).is_some_and(|owner| owner != root)
}
