//! Finds out that this peer and another have both owned the same keys.
//!
//! That happens when two ring members cannot reach each other. Each is then the root of the cells
//! between them for some peers, and an event that goes to one does not reach the other's listeners.

use std::time::Duration;

use palmier_overlay::{Id, Standing, Time};
use palmier_proto::events::message::Body;

use super::Context;

/// A silent neighbour is lost within a heartbeat and this.
const DETECTION: Duration = Duration::from_secs(3);
const MAX_FORMER: usize = 64;

#[derive(Default)]
pub(super) struct Overlaps {
    /// Since when this peer has owned keys and been online.
    member_since: Option<Time>,
    /// Clockwise and counterclockwise.
    sides: [Side; 2],
}

#[derive(Default)]
struct Side {
    /// The distance to the next member.
    neighbour: Option<u128>,
    /// The distances of those before it, each with when it went. Later ones are further.
    former: Vec<(u128, Time)>,
}

impl Overlaps {
    /// Tells a neighbour that takes keys from this peer for how long this peer has owned them.
    pub(super) fn follow(&mut self, cx: &mut Context) {
        let is_member = cx.overlay.standing() == Standing::Member && cx.overlay.is_online();
        self.member_since = is_member.then(|| self.member_since.unwrap_or(cx.now()));
        let leaves = cx.overlay.leaf_set();
        for (side, peer) in
            [leaves.first().copied(), leaves.last().copied()].into_iter().enumerate()
        {
            let distance = peer.map(|peer| distances(cx, peer)[side]);
            if self.sides[side].set(cx.now(), distance)
                && let Some(peer) = peer
                && let Some(owned) = self.owned(cx, peer).filter(|owned| !owned.is_zero())
            {
                cx.send(peer, Body::Overlap(owned.as_micros() as u64));
            }
        }
    }

    /// For how long this peer has owned keys that are nearer to another member.
    pub(super) fn owned(&self, cx: &Context, peer: Id) -> Option<Duration> {
        let [clockwise, counterclockwise] = distances(cx, peer);
        let side = &self.sides[usize::from(counterclockwise < clockwise)];
        let nearer = side.former.iter().rfind(|it| it.0 <= clockwise.min(counterclockwise));
        let delay = cx.overlay.config().heartbeat + DETECTION;
        let since = nearer.map_or(Time::ZERO, |&(_, lost)| lost - delay);
        Some(cx.now() - since.max(self.member_since?))
    }
}

impl Side {
    /// Returns whether the new neighbour is nearer than the last.
    fn set(&mut self, now: Time, distance: Option<u128>) -> bool {
        let old = std::mem::replace(&mut self.neighbour, distance);
        if let Some(old) = old.filter(|&old| Some(old) != distance) {
            self.former.retain(|&(further, _)| further < old);
            self.former.truncate(MAX_FORMER - 1);
            self.former.push((old, now));
        }
        distance.is_some_and(|new| old.is_none_or(|old| new < old))
    }
}

fn distances(cx: &Context, peer: Id) -> [u128; 2] {
    let clockwise = u128::from(peer).wrapping_sub(cx.me().into());
    [clockwise, clockwise.wrapping_neg()]
}
