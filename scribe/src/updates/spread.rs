//! Receiving an update: delivering it once, and passing it on.

use palmier_overlay::{Contact, Id, Malformed};
use palmier_proto::scribe::{Receipt, Update, Way, message::Body};

use super::{author, class};
use crate::{Event, MAX_DATA, config::MAX_MESH, context::Context, group::Group};

impl Group {
    pub(crate) fn on_update(
        &mut self,
        cx: &mut Context,
        from: Id,
        mut update: Update,
    ) -> Result<(), Malformed> {
        let too_large = update.data.len() > MAX_DATA || update.only.len() > 2 * MAX_MESH;
        if too_large || update.channel > u8::MAX.into() {
            return Err(Malformed("an update is too large"));
        }
        let counted = self.is_member() && update.channel == 0 && from != cx.me();
        cx.shared.counters.member_updates += u64::from(counted);
        update.author.get_or_insert(from.into());
        match update.way() {
            Way::Enter => self.on_enter(cx, from, update),
            // An author's replay has not passed the author's own place in the tree.
            way if update.run != 0 => self.on_key(cx, (way == Way::Tree).then_some(from), update),
            _ if !self.admit(cx, &update) => {}
            Way::Direct => {}
            Way::Tree => self.flood(cx, Some(from), update),
            Way::Hub => self.gather(cx, update),
        }
        Ok(())
    }

    pub(super) fn on_enter(&mut self, cx: &mut Context, from: Id, mut update: Update) {
        self.last_used = cx.now();
        if !self.place.is_root {
            self.check_root(cx);
        }
        let spreads = update.run != 0 && !cx.config().forwarders;
        let from_child = || self.children.iter().any(|child| child.id == from);
        if !(self.place.is_root || spreads && from_child()) {
            cx.send(from, Body::Receipt(Receipt::default()));
            return cx.route(cx.key, Body::Update(update.clone()), class(cx, &update));
        }
        let contact = std::mem::take(&mut update.contact);
        let asker = (!contact.is_empty()).then(|| Contact::decode(&contact).ok()).flatten();
        asker.iter().for_each(|asker| cx.overlay.connect(asker));
        update.hops = u32::from(!self.place.is_root);
        if update.run != 0 {
            return self.on_key_entering(cx, update);
        }
        if let Some(asker) = asker {
            cx.send(asker.id(), Body::Receipt(Receipt { root: true, ..Default::default() }));
        }
        if !update.only.is_empty() {
            self.relay(cx, update);
        } else if self.admit(cx, &update) {
            self.flood(cx, None, update);
        }
    }

    /// Delivers an ordinary update unless it has passed before. Returns whether it is new.
    pub(super) fn admit(&mut self, cx: &mut Context, update: &Update) -> bool {
        let from = author(cx, update);
        let new = self.seen.admit(from, update.incarnation, update.sequence, cx.now());
        if new && self.is_member() && from != cx.me() {
            let (channel, data) = (update.channel as u8, update.data.clone());
            let hops = update.hops;
            cx.emit(Event::Message { group: cx.key, from, channel, data, hops, reliable: false });
        }
        new
    }

    /// Passes an update to every neighbour in the tree but the one that it came from.
    pub(crate) fn flood(&mut self, cx: &mut Context, from: Option<Id>, mut update: Update) {
        self.meter.add(update.data.len());
        let sated = self.place.parent().filter(|_| self.place.sated && update.run == 0);
        let others = self.neighbours().filter(|&peer| Some(peer) != from && Some(peer) != sated);
        update.hops = if self.place.is_root { 1 } else { update.hops.saturating_add(1) };
        update.set_way(Way::Tree);
        let class = class(cx, &update);
        cx.send_all(others, Body::Update(update), class);
    }

    /// At the root: carries an update to the members that its sender has no link to.
    fn relay(&mut self, cx: &mut Context, mut update: Update) {
        let only: Vec<Id> = update.only.drain(..).map(Id::from).collect();
        if only.contains(&cx.me()) {
            self.admit(cx, &update);
        }
        let children = self.children.iter().map(|child| child.id).filter(|id| only.contains(id));
        let class = class(cx, &update);
        let update = Update { way: Way::Direct.into(), hops: 1, ..update };
        cx.send_all(children, Body::Update(update), class);
    }
}
