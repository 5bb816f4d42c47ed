//! One peer's part in one group, where its tree and the two kinds of message meet.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{
    Contact, Forwarding, Id, Malformed, Notice, Overlay, PublicKey, Standing, Time,
};
use palmier_proto::scribe::{Ack, Join, Update, Way, message::Body};

use super::{
    ordinary::{self, Ordinary},
    reliable::{self, Outbox, Reliable},
    tree::{Tree, TreeEvent},
};
use crate::{
    Delivery, Error, MAX_DATA,
    config::MAX_MESH,
    context::{Context, Handled, signing},
};

/// How often a group tidies up, whatever else is due.
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// How long a group is remembered after its last use, to know late copies for what they are.
const LINGER: Duration = Duration::from_secs(75);

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) tree: Tree,
    ordinary: Ordinary,
    pub(crate) outbox: Outbox,
    pub(super) reliable: Reliable,
    /// The peer whose message made this one hold the group.
    pub(super) introducer: Option<Id>,
    last_used: Time,
    next_housekeeping: Time,
}

impl Group {
    pub(super) fn new(cx: &mut Context, introducer: Option<Id>) -> Box<Self> {
        let mut group = Box::new(Self { introducer, last_used: cx.now(), ..Self::default() });
        group.on_deadline(cx);
        group
    }

    /// Whether a graceful leave should wait for it.
    pub(crate) fn is_busy(&self, overlay: &Overlay) -> bool {
        // The guests of the last member have no other parent to move to.
        let leaving = overlay.standing() == Standing::Leaving && !overlay.is_alone();
        self.outbox.awaits_ack() || self.ordinary.is_signing() || leaving && self.tree.is_needed()
    }

    /// Whether nothing would be lost by forgetting the group.
    pub(super) fn is_spent(&self, now: Time) -> bool {
        let idle =
            !self.tree.is_needed() && !self.outbox.is_open() && self.last_used + LINGER <= now;
        idle && self.reliable.history.is_spent(now, self.tree.is_root())
    }

    /// Takes all that it holds off the accounts, before it is dropped.
    pub(super) fn close(&mut self, cx: &mut Context) {
        self.ordinary.seen.forget_idle(cx, Time::NEVER);
        self.reliable.history.forget_idle(cx, Time::NEVER);
        self.tree.meter.close(cx);
    }

    pub(super) fn subscribe(&mut self, cx: &mut Context) {
        if !self.tree.is_member() {
            self.tree.place.set_member(true);
            self.settle(cx);
        }
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Context) {
        self.tree.place.set_member(false);
        self.last_used = cx.now();
        self.settle(cx);
    }

    pub(crate) fn set_note(&mut self, cx: &mut Context, note: u32) {
        if self.tree.is_root() && self.tree.place.note != note {
            self.tree.place.set_note(cx, note);
            self.settle(cx);
        }
    }

    pub(crate) fn publish(
        &mut self,
        cx: &mut Context,
        channel: u8,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.last_used = cx.now();
        let incarnation = cx.overlay.contact().incarnation();
        let mut update = Update { incarnation, channel: channel.into(), data, ..<_>::default() };
        match delivery {
            Delivery::Reliable => return self.outbox.push(cx, update),
            // On the wire, the slot 0 is none.
            Delivery::Latest(slot) => update.slot = slot.saturating_add(1),
            Delivery::Ordinary => {}
        }
        self.ordinary.publish(cx, &mut self.tree, update)
    }

    /// Handles a message that came straight from `from`.
    pub(super) fn on_direct(&mut self, cx: &mut Context, from: Id, body: Body) -> Handled {
        let (tree, outbox, reliable) = (&mut self.tree, &mut self.outbox, &mut self.reliable);
        match body {
            Body::Update(update) => return self.on_update(cx, from, update),
            Body::Heads(it) => return reliable.on_heads(cx, tree, from, Some(from), it.heads),
            Body::Nack(nack) => return reliable.on_nack(cx, tree, from, nack),
            Body::Audit(audit) if tree.is_needed() && !tree.is_mesh() => {
                let neighbours = Vec::from_iter(tree.neighbours());
                return tree.bypasses.on_audit(cx, (from, audit), &neighbours, &self.ordinary.seen);
            }
            Body::Ack(ack) => {
                if tree.upstream.on_ack(cx, from, ack) {
                    outbox.on_ack(cx, from, ack);
                }
                return Ok(());
            }
            Body::Adopt(adopt) => {
                if tree.on_adopt(cx, from, &adopt)? {
                    self.follow_tree(cx);
                    self.reliable.on_heads(cx, &self.tree, from, Some(from), adopt.heads)?;
                }
            }
            _ => tree.on_message(cx, from, body)?,
        }
        self.settle(cx);
        Ok(())
    }

    /// Handles a message that was routed here, which makes this peer the root.
    pub(super) fn on_deliver(&mut self, cx: &mut Context, origin: Id, body: Body) -> Handled {
        self.last_used = cx.now();
        if !self.tree.is_root() {
            self.tree.become_root(cx);
            self.settle(cx);
        }
        match body {
            Body::Update(it) if it.way() == Way::Enter => self.on_update(cx, origin, it),
            Body::Join(_) => self.on_direct(cx, origin, body),
            Body::Heads(it) => self.reliable.on_heads(cx, &self.tree, origin, None, it.heads),
            _ => Err(Malformed("this kind of message is never routed")),
        }
    }

    /// Decides on a join that is passing through on its way to the key.
    pub(super) fn intercept(
        &mut self,
        cx: &mut Context,
        from: Id,
        join: &Join,
    ) -> Handled<Forwarding> {
        let interception = self.tree.intercept(cx, from, join)?;
        if !matches!(interception, Forwarding::Forward) {
            self.settle(cx);
        }
        Ok(interception)
    }

    pub(super) fn on_update(&mut self, cx: &mut Context, from: Id, mut update: Update) -> Handled {
        if !identify(cx, from, &mut update)? {
            return Ok(());
        }
        let counted = self.tree.is_member() && update.channel == 0 && from != cx.me();
        cx.shared.counters.member_updates += u64::from(counted);
        match update.way() {
            _ if !self.is_plausible(cx, from, &update) => Ok(()),
            Way::Enter => self.on_entering(cx, from, update),
            _ if update.run != 0 => {
                self.reliable.accept(cx, &mut self.tree, from, update).map(drop)
            }
            _ => self.ordinary.on_update(cx, &mut self.tree, from, update),
        }
    }

    pub(super) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined => return cx.wake_at(cx.now()),
            Notice::ClockStepped => return self.outbox.sign_anew(cx),
            Notice::Stopped => {
                let has_children = self.tree.children().next().is_some();
                return std::mem::take(&mut self.outbox).abandon(cx, has_children);
            }
            Notice::Islander(peer) => return self.tree.greet(cx, peer),
            Notice::RingChanged => self.tree.check_root(cx),
            Notice::Resigned => self.tree.place.set_member(false),
            Notice::Suspected(peer) | Notice::Leaving(peer) | Notice::Lost(peer) => {
                if *notice == Notice::Lost(peer) && self.tree.is_child(peer) {
                    self.outbox.on_child_lost(cx);
                }
                self.tree.repair(cx, peer, notice);
            }
            _ => return,
        }
        self.settle(cx);
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        if self.next_housekeeping <= now {
            self.next_housekeeping = now + HOUSEKEEPING;
            self.ordinary.seen.forget_idle(cx, now);
            self.tree.housekeep(cx);
            self.reliable.trim(cx, &self.tree);
            self.reliable.history.forget_idle(cx, now);
        }
        cx.wake_at(self.next_housekeeping);
        self.ordinary.on_deadline(cx, &mut self.tree);
        self.reliable.on_deadline(cx, &self.tree);
        for update in self.outbox.poll(cx, |cx| self.tree.upstream.is_backed_up(cx)) {
            if self.tree.is_root() {
                // Only what others send can be malformed.
                _ = self.reliable.on_entering(cx, &mut self.tree, cx.me(), update);
            } else {
                self.tree.upstream.enter(cx, update);
            }
        }
        self.settle(cx);
    }

    /// Brings the tree into line with what has changed. Calling it again does nothing.
    fn settle(&mut self, cx: &mut Context) {
        self.follow_tree(cx);
        let now = cx.now();
        if self.tree.is_needed() {
            self.last_used = now;
        }
        self.tree.settle(cx, || self.reliable.history.heads(now));
        self.follow_tree(cx);
    }

    fn follow_tree(&mut self, cx: &mut Context) {
        for event in std::mem::take(&mut self.tree.events) {
            match event {
                TreeEvent::Placed => self.reliable.start_from_now(cx),
                TreeEvent::NewRoot => self.outbox.resend_soon(cx),
                TreeEvent::NewParent(parent) => self.reliable.offer_heads(cx, Some(parent)),
                TreeEvent::Deposed => self.reliable.offer_heads(cx, None),
            }
        }
    }

    /// Whether an update is worth a closer look, going by its sender, its author and its age.
    fn is_plausible(&self, cx: &mut Context, from: Id, update: &Update) -> bool {
        let author = cx.author(update);
        let entitled = match update.way() {
            Way::Enter => true,
            // A new parent's datagram may overtake its adoption.
            Way::Tree => {
                self.tree.neighbours().chain(self.tree.bypasses.peers()).any(|it| it == from)
                    || self.tree.upstream.is_searching()
            }
            Way::Direct => author == from || update.run == 0,
            Way::Hub => author == from && update.run == 0,
        };
        let limit = if update.run == 0 { ordinary::MAX_AGE } else { reliable::MAX_AGE };
        let stale = update.proof.iter().any(|it| cx.overlay.age(signing::time_of(it)) > limit);
        cx.shared.counters.stale += u64::from(stale);
        cx.is_entitled(entitled) && !stale
    }

    /// Takes an update into the tree, or sends it on to the root.
    fn on_entering(&mut self, cx: &mut Context, from: Id, mut update: Update) -> Handled {
        self.last_used = cx.now();
        if !self.tree.is_root() {
            self.tree.check_root(cx);
            self.follow_tree(cx);
        }
        if !self.tree.is_entry(cx, from, &update) {
            if cx.carries(from, &update)? {
                cx.send(from, Body::Ack(Ack::default()));
                cx.route_update(update);
            }
            return Ok(());
        }
        let contact = std::mem::take(&mut update.contact);
        // Nothing signs the request for an acknowledgement, so it counts only from the author.
        let asks = cx.author(&update) == from && !contact.is_empty();
        let asker = asks.then(|| Contact::decode(&contact).ok()).flatten();
        let asker = asker.filter(|asker| asker.id() == from);
        asker.iter().for_each(|asker| cx.overlay.connect(asker));
        update.hops = u32::from(!self.tree.is_root());
        if update.run != 0 {
            return self.reliable.on_entering(cx, &mut self.tree, from, update);
        }
        if asker.is_some() {
            cx.send(from, Body::Ack(Ack { root: true, nonce: update.nonce, ..Ack::default() }));
        }
        self.ordinary.on_entering(cx, &mut self.tree, from, update)
    }
}

/// Checks an update's form, and fills in its author. Returns false if the sender's link has gone.
fn identify(cx: &Context, from: Id, update: &mut Update) -> Handled<bool> {
    let too_large = update.data.len() > MAX_DATA || update.recipients.len() > 2 * MAX_MESH;
    if too_large || update.channel > u8::MAX.into() {
        return Err(Malformed("an update is too large"));
    }
    if update.run != 0 {
        reliable::check_number(update.sequence)?;
    }
    let goes_on = update.run != 0 || update.way() != Way::Direct;
    let author = match &mut update.proof {
        None if goes_on => return Err(Malformed("an update that goes on is not signed")),
        None => from,
        Some(proof) if proof.key.is_empty() => {
            let Some(sender) = cx.overlay.contact_of(from) else { return Ok(false) };
            proof.key = sender.key().encode();
            from
        }
        Some(proof) => PublicKey::decode(&proof.key)?.id(),
    };
    update.proof.iter().try_for_each(signing::check_form)?;
    update.author = Some(author.into());
    Ok(true)
}
