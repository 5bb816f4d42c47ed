//! Receiving an update: delivering it once, and passing it on.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, PublicKey};
use palmier_proto::scribe::{Receipt, Shape, Update, Way, message::Body};

use super::{author, class};
use crate::{Event, MAX_DATA, config::MAX_MESH, context::Context, group::Group, keys, seal};

/// An ordinary update that was signed longer ago may be a replay. A group lingers for longer.
const MAX_AGE: Duration = Duration::from_secs(45);

/// Checks an update's form, and fills in its author. Returns false if the sender's link has gone.
fn identify(cx: &Context, from: Id, update: &mut Update) -> Result<bool, Malformed> {
    let too_large = update.data.len() > MAX_DATA || update.only.len() > 2 * MAX_MESH;
    if too_large || update.channel > u8::MAX.into() {
        return Err(Malformed("an update is too large"));
    }
    if update.run != 0 {
        keys::check_number(update.sequence)?;
    }
    let goes_on = update.run != 0 || update.way() != Way::Direct;
    let author = match &mut update.seal {
        None if goes_on => return Err(Malformed("an update that goes on is not signed")),
        None => from,
        Some(seal) if seal.key.is_empty() => {
            let Some(sender) = cx.overlay.contact_of(from) else { return Ok(false) };
            seal.key = sender.key().encode();
            from
        }
        Some(seal) => PublicKey::decode(&seal.key)?.id(),
    };
    update.seal.iter().try_for_each(seal::check_form)?;
    update.author = Some(author.into());
    Ok(true)
}

impl Group {
    pub(crate) fn on_update(
        &mut self,
        cx: &mut Context,
        from: Id,
        mut update: Update,
    ) -> Result<(), Malformed> {
        if !identify(cx, from, &mut update)? {
            return Ok(());
        }
        let counted = self.is_member() && update.channel == 0 && from != cx.me();
        cx.shared.counters.member_updates += u64::from(counted);
        if !self.is_due(cx, from, &update) {
            return Ok(());
        }
        match update.way() {
            Way::Enter => self.on_enter(cx, from, update)?,
            _ if update.run != 0 => _ = self.on_key(cx, from, update)?,
            _ if !self.admit(cx, from, &update)? => {}
            // Or a peer could starve a branch, by getting such a copy there before the tree does.
            Way::Direct if self.place.shape != Shape::Mesh && author(cx, &update) != from => {
                self.flood(cx, Some(from), update);
            }
            Way::Direct => {}
            Way::Tree => self.flood(cx, Some(from), update),
            Way::Hub => self.gather(cx, update),
        }
        Ok(())
    }

    /// Whether an update is worth a closer look, going by its sender, its author and its age.
    fn is_due(&self, cx: &mut Context, from: Id, update: &Update) -> bool {
        let author = author(cx, update);
        let entitled = match update.way() {
            Way::Enter => true,
            // A new parent's datagram may overtake its adoption.
            Way::Tree => self.is_neighbour(from) || self.place.is_searching(),
            Way::Direct => author == from || update.run == 0,
            Way::Hub => author == from && update.run == 0,
        };
        let limit = if update.run == 0 { MAX_AGE } else { keys::MAX_AGE };
        let stale = update.seal.as_ref().is_some_and(|seal| cx.age(seal) > limit);
        cx.shared.counters.stale += u64::from(stale);
        cx.is_in_order(entitled) && !stale
    }

    pub(super) fn on_enter(
        &mut self,
        cx: &mut Context,
        from: Id,
        mut update: Update,
    ) -> Result<(), Malformed> {
        self.last_used = cx.now();
        if !self.place.is_root {
            self.check_root(cx);
        }
        let spreads = update.run != 0 && !cx.config().forwarders;
        let from_child = || self.children.iter().any(|child| child.id == from);
        if !(self.place.is_root || spreads && from_child()) {
            if carries(cx, from, &update)? {
                cx.send(from, Body::Receipt(Receipt::default()));
                let class = class(cx, &update);
                cx.route(cx.key, Body::Update(Update { author: None, ..update }), class);
            }
            return Ok(());
        }
        // Nothing signs the request for a receipt, so it counts only from the author itself.
        let own = author(cx, &update) == from;
        let contact = std::mem::take(&mut update.contact);
        let ticket = std::mem::take(&mut update.ticket);
        let asker = (own && !contact.is_empty()).then(|| Contact::decode(&contact).ok()).flatten();
        let asker = asker.filter(|asker| asker.id() == from);
        asker.iter().for_each(|asker| cx.overlay.connect(asker));
        update.hops = u32::from(!self.place.is_root);
        if update.run != 0 {
            return self.on_key_entering(cx, from, update, ticket);
        }
        if asker.is_some() {
            cx.send(from, Body::Receipt(Receipt { root: true, ticket, ..Default::default() }));
        }
        if !update.only.is_empty() {
            self.relay(cx, from, update)?;
        } else if self.admit(cx, from, &update)? {
            self.flood(cx, None, update);
        }
        Ok(())
    }

    /// Delivers an ordinary update if it is new and genuine. Returns whether it should go on.
    fn admit(&mut self, cx: &mut Context, from: Id, update: &Update) -> Result<bool, Malformed> {
        let author = author(cx, update);
        if !self.seen.wants(cx, from, author, update) {
            return Ok(false);
        }
        cx.verify_update(from, update)?;
        let latest = self.seen.note(cx, from, author, update);
        let approved = cx.approves(author, update);
        if approved && latest {
            self.deliver(cx, update);
        }
        Ok(approved)
    }

    fn deliver(&self, cx: &mut Context, update: &Update) {
        let from = author(cx, update);
        if self.is_member() && from != cx.me() {
            let (channel, data, hops) = (update.channel as u8, update.data.clone(), update.hops);
            cx.emit(Event::Message { group: cx.key, from, channel, data, hops, reliable: false });
        }
    }

    /// Passes an update to every neighbour in the tree but the one that it came from.
    pub(crate) fn flood(&mut self, cx: &mut Context, from: Option<Id>, mut update: Update) {
        self.meter.add_update(&update);
        let sated = self.place.parent().filter(|_| self.place.sated && update.run == 0);
        let others = self.neighbours().filter(|&peer| Some(peer) != from && Some(peer) != sated);
        update.hops = if self.place.is_root { 1 } else { update.hops.saturating_add(1) };
        update.set_way(Way::Tree);
        let mut others = others.collect();
        self.share(cx, &mut others, &update);
        cx.send_update(others, update);
    }

    /// At the root: carries an update to the members that its sender has no link to.
    fn relay(&mut self, cx: &mut Context, from: Id, mut update: Update) -> Result<(), Malformed> {
        if !carries(cx, from, &update)? {
            return Ok(());
        }
        let only: Vec<Id> = update.only.drain(..).map(Id::from).collect();
        let author = author(cx, &update);
        if only.contains(&cx.me()) && self.seen.wants(cx, from, author, &update) {
            if self.seen.note(cx, from, author, &update) {
                self.deliver(cx, &update);
            }
            // In a larger group this copy would keep the flooded one from going on.
            if self.place.shape != Shape::Mesh && author != from {
                self.flood(cx, None, update);
                return Ok(());
            }
        }
        let children = self.children.iter().map(|child| child.id).filter(|id| only.contains(id));
        let children: Vec<Id> = children.filter(|_| cx.grants(from, &update)).collect();
        cx.send_update(children, Update { way: Way::Direct.into(), hops: 1, ..update });
        Ok(())
    }
}

/// Whether this peer will take an update further for `from`, without remembering it.
fn carries(cx: &mut Context, from: Id, update: &Update) -> Result<bool, Malformed> {
    if !cx.grants(from, update) {
        return Ok(false);
    }
    cx.verify_update(from, update)?;
    Ok(cx.approves(author(cx, update), update))
}
