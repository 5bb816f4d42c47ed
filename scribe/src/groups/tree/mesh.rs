//! Small groups, whose members send straight to one another or through a hub that gathers.
//!
//! The sender names those whom it could not reach, and the root carries the update to them. Each
//! member so gets exactly one copy, whichever links exist at the moment.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Time, Watch};
use palmier_proto::{
    overlay as wire,
    scribe::{Update, Way},
};

use crate::context::Context;

/// Links are opened only by a member that sends twice within this long.
const ACTIVE: Duration = Duration::from_millis(1500);
/// The lower id dials first, so that a pair does not open two connections.
const DIAL_DELAY: Duration = Duration::from_millis(700);
const REDIAL: Duration = Duration::from_secs(8);
/// How long members of an old root's roster are still sent to, while they find the new root.
const LINGER: Duration = Duration::from_secs(8);
/// A hub sends early rather than hold more than fits in a datagram. Waiting would save no packet.
const PACKET: usize = palmier_overlay::SEGMENT;
/// What a signed update usually takes in a packet, beside its data and its path.
const HEADER: usize = 77;

struct Member {
    contact: Contact,
    dial: Time,
    /// `Time::NEVER` while the roster names it.
    until: Time,
}

#[derive(Default)]
pub(crate) struct Mesh {
    /// All members, this peer too.
    members: Vec<Member>,
    /// The member that gathers, if any does.
    pub(crate) hub: Option<Id>,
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
        self.members.len()
    }

    pub(super) fn contact(&self, peer: Id) -> Option<&Contact> {
        self.members.iter().map(|member| &member.contact).find(|contact| contact.id() == peer)
    }

    /// Takes a new roster. After a change of root it may be incomplete, so the old one lingers.
    pub(super) fn set_roster(
        &mut self,
        cx: &Context,
        roster: Vec<Contact>,
        hub: Option<Id>,
        new_root: bool,
    ) {
        let (now, mut old) = (cx.now(), std::mem::take(&mut self.members));
        self.members.reserve_exact(roster.len());
        for contact in roster {
            let known = old.iter().position(|member| member.contact.id() == contact.id());
            // A wary peer does not count on the root meanwhile.
            let first_dial =
                if cx.me() < contact.id() || cx.overlay.is_wary() { now } else { now + DIAL_DELAY };
            let dial = known.map_or(first_dial, |index| old.swap_remove(index).dial);
            self.members.push(Member { contact, dial, until: Time::NEVER });
        }
        old.retain(|member| new_root || member.until != Time::NEVER);
        old.iter_mut().for_each(|member| member.until = member.until.min(now + LINGER));
        self.members.append(&mut old);
        self.hub = hub;
    }

    pub(super) fn clear(&mut self) {
        (self.members, self.hub, self.sending) = (Vec::new(), None, Sending::None);
    }

    pub(super) fn forget_idle(&mut self, now: Time) {
        self.members.retain(|member| now < member.until);
        if self.last_sent.is_none_or(|sent| sent + ACTIVE < now) {
            self.sending = Sending::None;
        }
    }

    pub(super) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        match self.sending {
            Sending::None => {}
            Sending::ToHub => list.extend(self.hub.map(|hub| (hub, Watch::Close))),
            Sending::ToAll => list.extend(self.listed().map(|member| (member.id(), Watch::Close))),
        }
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &Contact> {
        let listed = self.members.iter().filter(|member| member.until == Time::NEVER);
        listed.map(|member| &member.contact)
    }

    /// Whether there is a link to the hub, for an update that is about to go there.
    pub(crate) fn reach_hub(&mut self, cx: &mut Context) -> bool {
        let active = self.note(Sending::ToHub, cx.now());
        let hub = self.members.iter_mut().find(|member| Some(member.contact.id()) == self.hub);
        hub.is_some_and(|hub| hub.reach(cx, active))
    }

    /// Sends an update to every member but its author. Returns those that it has no link to.
    pub(crate) fn send(&mut self, cx: &mut Context, update: &Update) -> Vec<wire::Id> {
        let (active, author) = (self.note(Sending::ToAll, cx.now()), cx.author(update));
        let (mut linked, mut unlinked) = (Vec::with_capacity(self.size()), Vec::new());
        for member in &mut self.members {
            match member.contact.id() {
                peer if peer == author || peer == cx.me() => {}
                peer if member.reach(cx, active) => linked.push(peer),
                peer if member.until == Time::NEVER => unlinked.push(peer.into()),
                _ => {}
            }
        }
        let hops = update.hops.saturating_add(1);
        cx.send_update(&linked, Update { way: Way::Direct.into(), hops, ..update.clone() });
        unlinked
    }

    /// At the hub: holds an update for the next packet. Returns those that must go now.
    pub(crate) fn gather(&mut self, cx: &mut Context, update: Update) -> Vec<Update> {
        let size = |update: &Update| {
            HEADER + update.data.len() + update.proof.as_ref().map_or(0, |proof| proof.path.len())
        };
        let (gathered, mut due) = (self.gathered.iter().map(size).sum::<usize>(), Vec::new());
        if gathered > 0 && gathered + size(&update) > PACKET {
            self.release = cx.now();
            due = self.take_gathered(cx);
        }
        if self.gathered.is_empty() {
            // The beat is kept, so that a busy group gets one packet in each interval.
            self.release = (self.release + cx.config().gather).max(cx.now());
        }
        self.gathered.push(update);
        due.append(&mut self.take_gathered(cx));
        due
    }

    /// What has been gathered, if its time has come.
    pub(crate) fn take_gathered(&mut self, cx: &mut Context) -> Vec<Update> {
        let due = !self.gathered.is_empty() && cx.is_due(self.release);
        if due { std::mem::take(&mut self.gathered) } else { Vec::new() }
    }

    /// Notes an update, and returns whether they come often enough to be worth links.
    fn note(&mut self, sending: Sending, now: Time) -> bool {
        let active = self.last_sent.replace(now).is_some_and(|sent| now <= sent + ACTIVE);
        self.sending = if active { sending } else { Sending::None };
        active
    }
}

impl Member {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn a_hub_sends_once_an_interval_or_when_a_packet_is_full() {
        let (mut bench, mut mesh) = (Bench::new(), Mesh::default());
        let update = Update { data: vec![0; PACKET / 3].into(), ..Update::default() };
        let sent = [(); 4].map(|()| bench.with(|cx| mesh.gather(cx, update.clone()).len()));
        assert_eq!(sent, [1, 0, 0, 2]);
        let sent = [49, 1].map(|millis| {
            bench.pass(millis);
            bench.with(|cx| mesh.take_gathered(cx).len())
        });
        assert_eq!(sent, [0, 1]);
    }

    #[test]
    fn a_former_member_is_sent_to_for_a_while_only_after_a_change_of_root() {
        let mut bench = Bench::new();
        let contact = bench.contact(2);
        for new_root in [false, true] {
            let mut mesh = Mesh::default();
            bench.with(|cx| {
                mesh.set_roster(cx, vec![contact.clone()], None, false);
                mesh.set_roster(cx, Vec::new(), None, new_root);
                assert_eq!((mesh.size(), mesh.listed().count()), (new_root.into(), 0));
                mesh.forget_idle(cx.now() + LINGER);
                assert_eq!(mesh.size(), 0);
            });
        }
    }
}
