//! The members of a group that share a LAN, after Diabi's hybrid node.
//!
//! They hang from one of them, the *gateway*, so an update crosses the uplink once each way. It
//! reaches those that hear its multicast with one packet, and the rest as any parent does. If it
//! goes, each looks for a parent as ever, and then all move under the best of those who found one.

use std::time::Duration;

use palmier_overlay::{Class, Id, Parcel, Time};
use palmier_proto::{
    compact,
    scribe::{Heads, Presence, Update, message::Body, presence::Part},
};

use crate::{PROTOCOL, context::Context, group::Group};

/// A new member waits this long to hear of a gateway, before it joins through the key.
const LISTENING: Duration = Duration::from_millis(30);
/// The time between two tries to move under the gateway.
const SPACING: Duration = Duration::from_secs(2);

/// Nothing shows that the last key update of a burst was lost in multicast. So the heads follow by
/// unicast after this much quiet, or at the latest after the second time.
const QUIET: Duration = Duration::from_millis(250);
const LATEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Island {
    /// The other members on the LAN.
    mates: Vec<(Id, Part)>,
    /// What they were last told of this peer.
    told: Part,
    /// Until when it waits for their answers.
    pub(super) listening: Time,
    last_move: Option<(Id, Time)>,
    /// When the first and the last key update were multicast, since the heads were sent.
    unvouched: Option<(Time, Time)>,
}

impl Island {
    pub(crate) fn has(&self, peer: Id) -> bool {
        self.mates.iter().any(|(mate, _)| *mate == peer)
    }

    pub(crate) fn remove(&mut self, peer: Id) {
        self.mates.retain(|(mate, _)| *mate != peer);
    }
}

fn presence(part: Part, ask: bool) -> Body {
    Body::Presence(Presence { part: part.into(), ask })
}

impl Group {
    pub(crate) fn on_islander(&self, cx: &mut Context, peer: Id) {
        if self.is_member() {
            cx.send(peer, presence(self.part(), true));
        }
    }

    pub(crate) fn on_presence(&mut self, cx: &mut Context, from: Id, message: Presence) {
        self.island.remove(from);
        if message.part() != Part::None && self.is_member() && cx.overlay.is_islander(from) {
            self.island.mates.push((from, message.part()));
            if message.ask {
                cx.send(from, presence(self.part(), false));
            }
        }
    }

    /// Tells the island of a change in this peer's part, and moves under its gateway.
    pub(crate) fn tend_island(&mut self, cx: &mut Context) {
        self.vouch(cx);
        let (now, part) = (cx.now(), self.part());
        let told = std::mem::replace(&mut self.island.told, part);
        if told == Part::None && part != Part::None {
            for peer in cx.overlay.islanders().collect::<Vec<_>>() {
                cx.send(peer, presence(part, true));
                self.island.listening = now + LISTENING;
            }
        } else if told != part {
            self.island.mates.iter().for_each(|(mate, _)| cx.send(*mate, presence(part, false)));
        }
        if part == Part::None {
            self.island.mates.clear();
        }
        let Some(gateway) = self.gateway(cx).filter(|&it| Some(it) != self.place.parent()) else {
            return;
        };
        match self.island.last_move {
            Some((tried, time)) if tried == gateway && now < time + SPACING => {
                self.alarm.set(time + SPACING);
            }
            _ => {
                self.island.last_move = Some((gateway, now));
                self.search_at(cx, gateway);
            }
        }
    }

    /// Whether this peer hangs from a mate.
    pub(super) fn is_inland(&self) -> bool {
        self.place.parent().is_some_and(|parent| self.island.has(parent))
    }

    /// Whether mates hang from this peer.
    pub(super) fn is_hybrid(&self) -> bool {
        self.children.iter().any(|child| self.island.has(child.id))
    }

    /// Multicasts an update if that reaches several of the children in `to`, and takes those out.
    pub(crate) fn share(&mut self, cx: &mut Context, to: &mut Vec<Id>, update: &Update) {
        let hears = |cx: &Context, peer: Id| {
            self.island.has(peer)
                && cx.overlay.is_heard_by(peer)
                && self.children.iter().any(|child| child.id == peer)
        };
        if self.island.mates.is_empty() || to.iter().filter(|&&peer| hears(cx, peer)).count() < 2 {
            return;
        }
        let parcel = match update.run {
            0 => Parcel::encoded(PROTOCOL, &compact::encode(compact::tag(cx.key.into()), update)),
            _ => cx.parcel(Body::Update(Update { author: None, ..update.clone() })),
        };
        if cx.overlay.multicast(&parcel) {
            to.retain(|&peer| !hears(cx, peer));
            if update.run != 0 {
                self.island.unvouched.get_or_insert((cx.now(), cx.now())).1 = cx.now();
                self.alarm.set(cx.now() + QUIET);
            }
        }
    }

    fn vouch(&mut self, cx: &mut Context) {
        let Some((first, last)) = self.island.unvouched else { return };
        match (last + QUIET).min(first + LATEST) {
            due if cx.now() < due => self.alarm.set(due),
            _ => {
                let mut heads = self.history.heads(cx.now());
                heads
                    .retain(|head| u64::from(head.age_seconds) <= (cx.now() - first).as_secs() + 1);
                let mates = self.children.iter().map(|it| it.id).filter(|&it| self.island.has(it));
                cx.send_all(mates, Body::Heads(Heads { heads }), Class::Reliable);
                self.island.unvouched = None;
            }
        }
    }

    fn part(&self) -> Part {
        match self.place.parent() {
            _ if !self.is_member() => Part::None,
            _ if self.place.is_root => Part::Root,
            Some(parent) if !self.island.has(parent) => Part::Gateway,
            _ => Part::Member,
        }
    }

    /// The mate that this peer should hang from: the root, or else the gateway nearest to the key.
    fn gateway(&self, cx: &Context) -> Option<Id> {
        let mates = self.island.mates.iter().copied().filter(|(it, _)| cx.overlay.is_linked(*it));
        let open = mates.chain([(cx.me(), self.part())]).filter(|(_, part)| *part >= Part::Gateway);
        let best = open.min_by_key(|(peer, part)| (*part != Part::Root, peer.rank(cx.key)));
        best.map(|(peer, _)| peer).filter(|&peer| peer != cx.me() && !self.place.is_root)
    }
}
