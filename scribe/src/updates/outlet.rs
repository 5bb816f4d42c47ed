//! Publishing: numbering an update, and finding its way into the group.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Contact, Id};
use palmier_proto::scribe::{Receipt, Shape, Update, Way, message::Body};

use super::class;
use crate::{Delivery, PublishError, context::Context, group::Group};

/// A publisher outside the tree hears nothing of the root, so it probes after this long.
const ROOT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Outlet {
    /// Where updates enter the tree. Until it is known they are routed.
    pub(crate) root: Option<Contact>,
    sequence: u64,
}

impl Group {
    pub(crate) fn publish(
        &mut self,
        cx: &mut Context,
        channel: u8,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), PublishError> {
        self.last_used = cx.now();
        let incarnation = cx.overlay.contact().incarnation();
        let update = Update { incarnation, channel: channel.into(), data, ..Default::default() };
        if delivery == Delivery::Reliable {
            return self.publish_key(cx, update);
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

    /// Sends an update along the tree from this peer, or to the root if it has no place in it.
    pub(super) fn spread_from_here(&mut self, cx: &mut Context, update: Update) {
        if self.place.is_attached() {
            self.admit(cx, &update);
            self.flood(cx, None, update);
        } else {
            self.enter(cx, update);
        }
    }

    /// Sends an update to the root: straight if it is known and linked, or else routed.
    pub(crate) fn enter(&mut self, cx: &mut Context, mut update: Update) {
        update.set_way(Way::Enter);
        if self.place.is_root {
            return self.on_enter(cx, cx.me(), update);
        }
        let class = class(cx, &update);
        // A key update is not held up by a trip to the root of a large group.
        let spreads = update.run != 0 && !cx.config().forwarders;
        let parent = self.place.parent().filter(|_| spreads);
        match parent.or(self.linked_root(cx)) {
            Some(peer) => cx.send_all([peer], Body::Update(update), class),
            None => {
                let asks = self.outlet.root.is_none() && !self.place.is_searching();
                if update.author.is_none() && (asks || update.run != 0) {
                    update.contact = cx.overlay.contact().encode();
                }
                cx.route(cx.key, Body::Update(update), class);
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
        if receipt.root {
            self.outlet.root = cx.overlay.contact_of(from).cloned();
        } else {
            self.outlet.root.take_if(|root| root.id() == from);
        }
        self.on_key_receipt(cx, receipt);
    }
}
