//! What each role needs of the world around it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Class, Contact, Id, Malformed, Overlay, Parcel, Siblings, Standing, Time, Timers,
};
use palmier_proto::store::{Message, message::Body};

use super::{Output, facts::Polls, judge::Judge, storage::Storage, witness::Witness};
use crate::wire::STORE;

/// What the roles of a peer have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) storage: Storage,
    pub(super) outputs: VecDeque<Output>,
    /// When each group must be looked at, by its root and by its member.
    pub(super) timers: Timers<Id>,
    pub(super) judge: Option<Judge>,
    pub(super) witness: Witness,
    pub(super) polls: Polls,
}

impl Shared {
    pub(super) fn on<'a>(&'a mut self, overlay: &'a mut Overlay) -> Context<'a> {
        let Self { storage, outputs, timers, judge, witness, polls } = self;
        Context { overlay, storage, outputs, timers, judge, witness, polls }
    }
}

pub(super) struct Context<'a> {
    pub(super) overlay: &'a mut Overlay,
    pub(super) storage: &'a mut Storage,
    outputs: &'a mut VecDeque<Output>,
    pub(super) timers: &'a mut Timers<Id>,
    pub(super) judge: &'a Option<Judge>,
    pub(super) witness: &'a mut Witness,
    pub(super) polls: &'a mut Polls,
}

impl Context<'_> {
    pub(super) fn now(&self) -> Time {
        self.overlay.now()
    }

    pub(super) fn me(&self) -> Id {
        self.overlay.id()
    }

    /// Whether a peer is near enough to a key to be its root.
    pub(super) fn could_be_root(&self, peer: Id, key: Id) -> bool {
        peer == self.me() || palmier_scribe::could_own(self.overlay, peer, key)
    }

    /// Whether there is a link to a peer, be it ever so slow.
    pub(super) fn has_link(&self, peer: Id) -> bool {
        self.overlay.contact_of(peer).is_some()
    }

    pub(super) fn is_sibling(&self, key: Id) -> bool {
        self.overlay.siblings(key).is_some_and(|it| it.ids.contains(&self.me()))
    }

    /// The siblings of a group, once there is a link to each. Until then it has them show themselves.
    pub(super) fn reach_siblings(&mut self, group: Id) -> Option<Siblings> {
        let siblings = self
            .overlay
            .siblings(group)
            .filter(|it| it.ids.iter().all(|&peer| self.has_link(peer)));
        if siblings.is_none() {
            self.overlay.locate(group, false);
        }
        siblings
    }

    /// The time after `wait`, by which the group will be looked at.
    pub(super) fn after(&mut self, group: Id, wait: Duration) -> Time {
        let time = self.now() + wait;
        self.timers.set(group, time);
        time
    }

    /// Whether `time` has come. If not, the group will be looked at by then.
    pub(super) fn is_due(&mut self, group: Id, time: Time) -> bool {
        if self.now() < time {
            self.timers.set(group, time);
        }
        time <= self.now()
    }

    pub(super) fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    /// Sends on a link that exists. All of the protocol is reliable, so that it stays in order.
    pub(super) fn send(&mut self, to: Id, group: Option<Id>, body: Body) {
        self.overlay.send(to, &parcel(group, body), Class::Reliable);
    }

    pub(super) fn send_to(&mut self, to: &Contact, group: Option<Id>, body: Body) {
        self.overlay.send_to(to, &parcel(group, body), Class::Reliable);
    }

    /// Routes a message to the owner of a key. Whoever routes also retries.
    pub(super) fn tell_root(&mut self, key: Id, body: Body) {
        self.tell_root_via((key, None), body);
    }

    /// The same in one hop, if that is the peer that is given.
    pub(super) fn tell_root_via(&mut self, (key, root): (Id, Option<Id>), body: Body) {
        if is_last(self.overlay) || is_stranded(self.overlay) {
            self.send(self.me(), Some(key), body);
        } else {
            _ = self.overlay.route_via(
                (key, root),
                STORE,
                &message(Some(key), body),
                Class::Reliable,
            );
        }
    }

    /// Sends on the link to a peer, or else routes to it.
    pub(super) fn reach(&mut self, peer: Id, group: Id, body: Body) {
        if self.has_link(peer) {
            self.send(peer, Some(group), body)
        } else {
            self.route_to(peer, Some(group), body)
        }
    }

    pub(super) fn route_to(&mut self, peer: Id, group: Option<Id>, body: Body) {
        _ = self.overlay.route_to(peer, STORE, &message(group, body), Class::Reliable);
    }
}

/// Whether this peer is leaving, and no member stays behind.
pub(super) fn is_last(overlay: &Overlay) -> bool {
    overlay.standing() == Standing::Leaving && overlay.is_alone()
}

/// Whether this peer is a guest without a way to the ring. It is then its own root, on a branch.
pub(super) fn is_stranded(overlay: &Overlay) -> bool {
    overlay.standing() == Standing::Guest && !overlay.is_online()
}

/// The contact in a message, which must be its sender's.
pub(super) fn sender(from: Id, contact: &Bytes) -> Result<Contact, Malformed> {
    let own = Some(Contact::decode(contact)?).filter(|contact| contact.id() == from);
    own.ok_or(Malformed("a message about objects speaks for another peer"))
}

pub(super) fn parcel(group: Option<Id>, body: Body) -> Parcel {
    Parcel::new(STORE, &message(group, body))
}

fn message(group: Option<Id>, body: Body) -> Message {
    Message { group: group.map(Into::into), body: Some(body) }
}
