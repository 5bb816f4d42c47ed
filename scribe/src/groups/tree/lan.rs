//! The members of a group that share a LAN, after Diabi's hybrid node.
//!
//! They hang from one of them, the *gateway*, so an update crosses the uplink once each way. It
//! reaches those that hear its multicast with one packet, and the rest as any parent does. If it
//! goes, each looks for a parent as ever, and then all move under the best of those who found one.

use std::time::Duration;

use palmier_overlay::{Class, Id, Parcel, Time};
use palmier_proto::{
    compact,
    scribe::{Head, Heads, Presence, Update, message::Body, presence::Role},
};

use super::children::Children;
use crate::{PROTOCOL, context::Context};

/// A new member waits this long to hear of a gateway, before it joins through the key.
const LISTENING: Duration = Duration::from_millis(30);
/// The time between two tries to move under the gateway.
const SPACING: Duration = Duration::from_secs(2);
/// Nothing shows that the last reliable message of a burst was lost in multicast. So the heads
/// follow by unicast after this much quiet, or at the latest after the second time.
const QUIET: Duration = Duration::from_millis(250);
const LATEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Lan {
    /// The other members on the LAN.
    members: Vec<(Id, Role)>,
    /// What they were last told of this peer.
    told: Role,
    /// Until when a new member waits for their answers.
    pub(super) listening: Time,
    last_move: Option<(Id, Time)>,
    /// When the first and the last reliable message were multicast, since the heads were sent.
    burst: Option<(Time, Time)>,
}

pub(super) fn presence(role: Role, ask: bool) -> Body {
    Body::Presence(Presence { role: role.into(), ask })
}

impl Lan {
    pub(super) fn has(&self, peer: Id) -> bool {
        self.members.iter().any(|(member, _)| *member == peer)
    }

    pub(super) fn remove(&mut self, peer: Id) {
        self.members.retain(|(member, _)| *member != peer);
    }

    /// Multicasts an update if that reaches several of the children in `to`, and takes those out.
    pub(super) fn multicast(
        &mut self,
        cx: &mut Context,
        children: &Children,
        to: &mut Vec<Id>,
        update: &Update,
    ) {
        let hears = |child: &Id| cx.overlay.is_heard_by(*child) && to.contains(child);
        let hearers = Vec::from_iter(children.table.local().filter(hears));
        if hearers.len() < 2 {
            return;
        }
        let parcel = match update.run {
            0 => Parcel::encoded(PROTOCOL, &compact::encode(compact::tag(cx.key.into()), update)),
            _ => cx.parcel(Body::Update(Update { author: None, ..update.clone() })),
        };
        if cx.overlay.multicast(&parcel) {
            to.retain(|peer| !hearers.contains(peer));
            if update.run != 0 {
                self.burst.get_or_insert((cx.now(), cx.now())).1 = cx.now();
                cx.wake_at(cx.now() + QUIET);
            }
        }
    }

    /// Sends the heads of what was multicast, if it is time.
    pub(super) fn send_heads(
        &mut self,
        cx: &mut Context,
        to: &Children,
        all: impl Fn() -> Vec<Head>,
    ) {
        let due =
            self.burst.take_if(|(first, last)| cx.is_due((*last + QUIET).min(*first + LATEST)));
        let Some((first, _)) = due else { return };
        let mut heads = all();
        heads.retain(|head| u64::from(head.age_seconds) <= (cx.now() - first).as_secs() + 1);
        cx.send_all(to.table.local(), Body::Heads(Heads { heads }), Class::Reliable);
    }

    /// Returns whether the sender is due an answer.
    pub(super) fn on_presence(&mut self, cx: &Context, from: Id, presence: Presence) -> bool {
        self.remove(from);
        let both = presence.role() != Role::None && self.told != Role::None;
        let local = both && cx.overlay.is_islander(from);
        self.members.extend(local.then_some((from, presence.role())));
        local && presence.ask
    }

    /// Tells the others of a change in this peer's role. Returns the gateway, if it should be asked
    /// now to become the parent.
    pub(super) fn settle(
        &mut self,
        cx: &mut Context,
        role: Role,
        parent: Option<Id>,
    ) -> Option<Id> {
        let told = std::mem::replace(&mut self.told, role);
        if told == Role::None && role != Role::None {
            for peer in Vec::from_iter(cx.overlay.islanders()) {
                cx.send(peer, presence(role, true));
                self.listening = cx.now() + LISTENING;
            }
        } else if told != role {
            self.members.iter().for_each(|(member, _)| cx.send(*member, presence(role, false)));
        }
        if role == Role::None {
            self.members.clear();
        }
        let gateway = self.elect(cx, role).filter(|&it| Some(it) != parent)?;
        if self.last_move.is_some_and(|(it, time)| it == gateway && !cx.is_due(time + SPACING)) {
            return None;
        }
        self.last_move = Some((gateway, cx.now()));
        Some(gateway)
    }

    /// The parent that this peer should have: the root, or else the gateway nearest to the key.
    fn elect(&self, cx: &Context, own: Role) -> Option<Id> {
        let others = self.members.iter().copied().filter(|(it, _)| cx.overlay.is_linked(*it));
        let open = others.chain([(cx.me(), own)]).filter(|(_, role)| *role >= Role::Gateway);
        let best = open.min_by_key(|(peer, role)| (*role != Role::Root, peer.rank(cx.key)));
        best.map(|(peer, _)| peer).filter(|&peer| peer != cx.me() && own != Role::Root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{Bench, ROOT};

    #[test]
    fn the_root_goes_before_the_nearest_gateway_and_each_is_asked_at_intervals() {
        let mut bench = Bench::new();
        let [nearest, other] = [ROOT, 2].map(|peer| bench.id(peer));
        let members = vec![(other, Role::Gateway), (nearest, Role::Gateway)];
        let mut lan = Lan { members, ..Lan::default() };
        let asked = [0, 1000, 1000].map(|millis| {
            bench.pass(millis);
            bench.with(|cx| lan.settle(cx, Role::Member, None))
        });
        assert_eq!(asked, [Some(nearest), None, Some(nearest)]);
        lan.members[0].1 = Role::Root;
        assert_eq!(bench.with(|cx| lan.settle(cx, Role::Member, Some(nearest))), Some(other));
    }
}
