//! Publishing: numbering an update, and finding its way into the group.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::{Receipt, Shape, Update, Way, message::Body};

use super::class;
use crate::{
    Delivery, Error,
    context::Context,
    group::Group,
    limits::{Pace, Rate},
};

/// A publisher outside the tree hears nothing of the root, so it probes after this long.
const ROOT_PATIENCE: Duration = Duration::from_secs(1);
/// Until this peer has joined, so many ordinary updates wait, for so long.
const MAX_EARLY: usize = 256;
const EARLY_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Outlet {
    /// Where updates enter the tree. Until it is known they are routed.
    pub(crate) root: Option<Contact>,
    sequence: u64,
    pace: Pace,
    /// What is published at this moment and needs a signature, with the way that it is to take.
    unsealed: Vec<(Update, Time)>,
}

impl Outlet {
    pub(crate) fn is_sealing(&self) -> bool {
        !self.unsealed.is_empty()
    }
}

impl Group {
    pub(crate) fn publish(
        &mut self,
        cx: &mut Context,
        channel: u8,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.last_used = cx.now();
        let incarnation = cx.overlay.contact().incarnation();
        let update = Update { incarnation, channel: channel.into(), data, ..Default::default() };
        if delivery == Delivery::Reliable {
            return self.publish_key(cx, update);
        }
        let crowded = self.outlet.unsealed.len() >= MAX_EARLY && !cx.can_seal();
        if crowded || !self.outlet.pace.admit(Rate::PUBLISHING, update.data.len(), cx.now()) {
            return Err(Error::Busy);
        }
        let serial = cx.next_serial();
        let sequence = if self.outlet.sequence == 0 { serial } else { self.outlet.sequence + 1 };
        self.outlet.sequence = sequence;
        let update = Update { sequence, slot: delivery.slot(), ..update };
        if cx.config().forwarders {
            self.enter(cx, update);
        } else if self.place.shape == Shape::Mesh && self.is_member() {
            self.publish_to_mesh(cx, update);
        } else {
            self.spread_from_here(cx, update);
        }
        Ok(())
    }

    /// Lets an update wait for others of the same moment. The deadline is now, so no timer runs.
    pub(super) fn await_seal(&mut self, cx: &Context, way: Way, update: Update) {
        self.outlet.unsealed.push((Update { way: way.into(), ..update }, cx.now()));
        self.alarm.set(cx.now());
    }

    pub(crate) fn tend_unsealed(&mut self, cx: &mut Context) {
        if !cx.can_seal() {
            return self.outlet.unsealed.retain(|(_, since)| cx.now() < *since + EARLY_PATIENCE);
        }
        let mut waiting = std::mem::take(&mut self.outlet.unsealed);
        cx.seal(&mut Vec::from_iter(waiting.iter_mut().map(|(update, _)| update)));
        for (update, _) in waiting {
            match update.way() {
                Way::Hub => self.publish_to_mesh(cx, update),
                Way::Enter => self.enter(cx, update),
                Way::Tree | Way::Direct => self.spread_from_here(cx, update),
            }
        }
    }

    /// Sends an update along the tree from this peer, or to the root if it has no place in it.
    pub(super) fn spread_from_here(&mut self, cx: &mut Context, update: Update) {
        if update.seal.is_none() {
            self.await_seal(cx, Way::Tree, update);
        } else if self.place.is_attached() {
            let me = cx.me();
            // So that it is known if it comes back. That of another author has been noted.
            if update.author.is_none() {
                self.seen.note(cx, me, me, &update);
            }
            self.flood(cx, None, update);
        } else {
            self.enter(cx, update);
        }
    }

    /// Sends an update to the root: straight if it is known and linked, or else routed.
    pub(crate) fn enter(&mut self, cx: &mut Context, mut update: Update) {
        if update.seal.is_none() {
            return self.await_seal(cx, Way::Enter, update);
        }
        update.set_way(Way::Enter);
        if self.place.is_root {
            // Only what others send can be malformed.
            _ = self.on_enter(cx, cx.me(), update);
            return;
        }
        // A key update is not held up by a trip to the root of a large group.
        let spreads = update.run != 0 && !cx.config().forwarders;
        let parent = self.place.parent().filter(|_| spreads);
        match parent.or(self.linked_root(cx)) {
            Some(peer) => cx.send_update([peer], update),
            None => {
                let asks = self.outlet.root.is_none() && !self.place.is_searching();
                if update.author.is_none() && (asks || update.run != 0) {
                    (update.contact, update.ticket) = (cx.overlay.contact().encode(), cx.secret(0));
                }
                let class = class(cx, &update);
                cx.route(cx.key, Body::Update(Update { author: None, ..update }), class);
            }
        }
    }

    /// The root, if a link to it is open. If none is, one is opened for the next time.
    pub(crate) fn linked_root(&self, cx: &mut Context) -> Option<Id> {
        let root = self.outlet.root.as_ref()?;
        if !cx.overlay.is_linked(root.id()) {
            cx.overlay.connect(root);
            return None;
        }
        if !self.place.is_attached() {
            cx.overlay.probe(root.id(), ROOT_PATIENCE);
        }
        Some(root.id())
    }

    pub(crate) fn on_receipt(&mut self, cx: &mut Context, from: Id, receipt: Receipt) {
        let root = self.outlet.root.as_ref().map(Contact::id);
        let known = self.place.parents().chain(root).any(|peer| peer == from);
        let asked = known || receipt.ticket == cx.secret(0);
        if !cx.is_in_order(asked) {
            return;
        }
        if receipt.root {
            self.outlet.root = cx.overlay.contact_of(from).cloned();
        } else {
            self.outlet.root.take_if(|root| root.id() == from);
        }
        self.on_key_receipt(cx, from, receipt);
    }
}
