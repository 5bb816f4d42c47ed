//! Small groups, whose members send straight to one another or through a hub that gathers.
//!
//! The sender names those whom it could not reach, and the root carries the update to them. Each
//! member so gets exactly one copy, whichever links exist at the moment.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Time, Watch};
use palmier_proto::scribe::{Shape, Update, Way};

use super::author;
use crate::{context::Context, group::Group};

/// Links are opened only by a member that sends twice within this long.
const BRISK: Duration = Duration::from_millis(1500);
/// The lower id dials first, so that a pair does not open two connections.
const YIELD: Duration = Duration::from_millis(700);
const REDIAL: Duration = Duration::from_secs(8);
/// How long members of an old root's roster are still sent to, while they find the new root.
const STRAGGLE: Duration = Duration::from_secs(8);
/// A hub sends early rather than hold more than fits in a datagram. Waiting would save no packet.
const PACKET: usize = palmier_overlay::SEGMENT;
/// What a signed update usually takes in a packet, beside its data and its path.
const HEADER: usize = 77;

struct Mate {
    contact: Contact,
    dial: Time,
    /// `Time::NEVER` while the roster names it.
    until: Time,
}

#[derive(Default)]
pub(crate) struct Mesh {
    /// All members, this peer too.
    mates: Vec<Mate>,
    hub: Option<Id>,
    last_sent: Option<Time>,
    /// The links that this peer has been sending on.
    sending: Sending,
    gathered: Vec<Update>,
    release: Time,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Sending {
    #[default]
    None,
    ToHub,
    ToAll,
}

impl Mesh {
    pub(crate) fn size(&self) -> usize {
        self.mates.len()
    }

    pub(crate) fn hub(&self) -> Option<Id> {
        self.hub
    }

    pub(crate) fn contact(&self, peer: Id) -> Option<&Contact> {
        self.mates.iter().map(|mate| &mate.contact).find(|contact| contact.id() == peer)
    }

    pub(crate) fn lists<'a>(&self, members: impl Iterator<Item = &'a Contact>) -> bool {
        self.listed().map(Contact::id).eq(members.map(Contact::id))
    }

    /// Takes a new roster. After a change of root it may be incomplete, so the old one lingers.
    pub(crate) fn set_roster(
        &mut self,
        cx: &Context,
        roster: Vec<Contact>,
        hub: Option<Id>,
        new_root: bool,
    ) {
        let (now, mut old) = (cx.now(), std::mem::take(&mut self.mates));
        self.mates.reserve_exact(roster.len());
        for contact in roster {
            let known = old.iter().position(|mate| mate.contact.id() == contact.id());
            let first_dial = if cx.me() < contact.id() { now } else { now + YIELD };
            let dial = known.map_or(first_dial, |index| old.swap_remove(index).dial);
            self.mates.push(Mate { contact, dial, until: Time::NEVER });
        }
        old.retain(|mate| new_root || mate.until != Time::NEVER);
        old.iter_mut().for_each(|mate| mate.until = mate.until.min(now + STRAGGLE));
        self.mates.append(&mut old);
        self.hub = hub;
    }

    pub(crate) fn clear(&mut self) {
        (self.mates, self.hub, self.sending) = (Vec::new(), None, Sending::None);
    }

    pub(crate) fn forget_idle(&mut self, now: Time) {
        self.mates.retain(|mate| now < mate.until);
        if self.last_sent.is_none_or(|sent| sent + BRISK < now) {
            self.sending = Sending::None;
        }
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        match self.sending {
            Sending::None => {}
            Sending::ToHub => list.extend(self.hub.map(|hub| (hub, Watch::Close))),
            Sending::ToAll => list.extend(self.listed().map(|mate| (mate.id(), Watch::Close))),
        }
    }

    pub(crate) fn listed(&self) -> impl Iterator<Item = &Contact> {
        self.mates.iter().filter(|mate| mate.until == Time::NEVER).map(|mate| &mate.contact)
    }

    /// Notes a sending, and returns whether sending is brisk enough to be worth links.
    fn note(&mut self, sending: Sending, now: Time) -> bool {
        let brisk = self.last_sent.replace(now).is_some_and(|sent| now <= sent + BRISK);
        self.sending = if brisk { sending } else { Sending::None };
        brisk
    }
}

impl Mate {
    /// Whether there is a link. If not, and it is wanted, dials when the time has come.
    fn reach(&mut self, cx: &mut Context, wanted: bool) -> bool {
        let linked = cx.overlay.is_linked(self.contact.id());
        if !linked && wanted && self.dial <= cx.now() && self.until == Time::NEVER {
            self.dial = cx.now() + REDIAL;
            cx.overlay.connect(&self.contact);
        }
        linked
    }
}

impl Group {
    pub(super) fn publish_to_mesh(&mut self, cx: &mut Context, update: Update) {
        match self.mesh.hub {
            Some(hub) if hub == cx.me() => self.gather(cx, update),
            Some(_) if update.seal.is_none() => self.await_seal(cx, Way::Hub, update),
            Some(hub) => {
                let brisk = self.mesh.note(Sending::ToHub, cx.now());
                let mate = self.mesh.mates.iter_mut().find(|mate| mate.contact.id() == hub);
                if !mate.is_some_and(|mate| mate.reach(cx, brisk)) {
                    return self.spread_from_here(cx, update);
                }
                cx.send_update([hub], Update { way: Way::Hub.into(), hops: 1, ..update });
            }
            None => self.fan_out(cx, update),
        }
    }

    pub(super) fn gather(&mut self, cx: &mut Context, update: Update) {
        let size = |update: &Update| {
            HEADER + update.data.len() + update.seal.as_ref().map_or(0, |seal| seal.path.len())
        };
        let gathered: usize = self.mesh.gathered.iter().map(size).sum();
        if gathered > 0 && gathered + size(&update) > PACKET {
            self.mesh.release = cx.now();
            self.tend_gathered(cx);
        }
        if self.mesh.gathered.is_empty() {
            // The beat is kept, so that a busy group gets one packet in each interval.
            self.mesh.release = (self.mesh.release + cx.config().gather).max(cx.now());
        }
        self.mesh.gathered.push(update);
        self.tend_gathered(cx);
    }

    pub(crate) fn tend_gathered(&mut self, cx: &mut Context) {
        if self.mesh.release <= cx.now() {
            std::mem::take(&mut self.mesh.gathered).into_iter().for_each(|u| self.fan_out(cx, u));
        } else if !self.mesh.gathered.is_empty() {
            self.alarm.set(self.mesh.release);
        }
    }

    /// Sends an update to every member but its author.
    fn fan_out(&mut self, cx: &mut Context, update: Update) {
        let affordable = self.mesh.size().saturating_sub(1) <= self.meter.copies(cx);
        if self.place.shape != Shape::Mesh || !self.is_member() || !affordable {
            return self.spread_from_here(cx, update);
        }
        self.meter.add_update(&update);
        let brisk = self.mesh.note(Sending::ToAll, cx.now());
        let author = author(cx, &update);
        let hops = update.hops.saturating_add(1);
        let direct = Update { way: Way::Direct.into(), hops, ..update.clone() };
        let (mut linked, mut only) = (Vec::with_capacity(self.mesh.size()), Vec::new());
        for mate in &mut self.mesh.mates {
            let peer = mate.contact.id();
            if peer == author || peer == cx.me() {
                continue;
            }
            if mate.reach(cx, brisk) {
                linked.push(peer);
            } else if mate.until == Time::NEVER {
                only.push(peer.into());
            }
        }
        cx.send_update(linked, direct);
        if !only.is_empty() {
            self.enter(cx, Update { only, ..update });
        }
    }
}
