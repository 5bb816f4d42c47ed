//! Relieving a member whose uplink is too thin for its keys.
//!
//! It asks its leaves, and becomes a guest only if most of them have more. So a world in which all
//! are thin keeps its members.

use std::{collections::BTreeSet, time::Duration};

use palmier_proto::overlay::Signal;

use super::context::Context;
use crate::{Id, Time};

/// The bytes a second below which a member is thin: 640 kbit/s. The root of a dozen players needs
/// that much whenever they change their places.
const THIN: u64 = 80_000;
/// From this many on a peer can hold keys. The gap keeps it from changing back and forth.
const AMPLE: u64 = 100_000;
/// The members that it must leave behind, so that the ring outlives the loss of one.
const MIN_REMAINING: usize = 3;
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Relief {
    next_request: Time,
    /// The leaves that have answered the last request.
    offers: BTreeSet<Id>,
}

impl Relief {
    /// Asks the leaves, if this peer is a thin member.
    pub(super) fn tend(&mut self, cx: &mut Context) {
        let wanted = cx.is_member() && cx.leaves.ids().len() >= MIN_REMAINING;
        if wanted && self.next_request <= cx.now() && cx.links.is_thinner_than(THIN) {
            *self = Self { next_request: cx.now() + RETRY, offers: BTreeSet::new() };
            cx.leaves.ids().iter().for_each(|&leaf| cx.links.signal(leaf, Signal::Thin));
        }
    }

    /// Takes a leaf's offer. Returns whether this peer is to become a guest.
    pub(super) fn on_offer(&mut self, cx: &Context, from: Id) -> bool {
        self.offers.insert(from);
        self.offers.retain(|&peer| cx.leaves.contains(peer));
        let enough = self.offers.len() >= MIN_REMAINING.max(cx.leaves.ids().len() / 2 + 1);
        enough && cx.is_member() && !cx.links.leaving && cx.links.is_thinner_than(THIN)
    }
}

/// Answers a thin member.
pub(super) fn on_request(cx: &mut Context, from: Id) {
    if cx.is_member() && !cx.links.leaving && can_hold_keys(cx) {
        cx.links.signal(from, Signal::Relieve);
    }
}

pub(super) fn can_hold_keys(cx: &Context) -> bool {
    cx.links.uplink().is_none_or(|rate| rate >= AMPLE)
}
