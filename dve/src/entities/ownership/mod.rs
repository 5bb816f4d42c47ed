//! Things that outlive their owner. `docs/things.md` describes the protocols.
//!
//! An entity changes owners by one of the `handovers`, or by one of the `claims` of its observers.
//! Whoever owns a persistent entity `saves` it in its `record`. The `stand_in` lists what no game owns.

mod claims;
mod handovers;
pub(crate) mod record;
mod saves;
mod stand_in;

use palmier_overlay::{Id, Malformed, Notice, Standing, Time};
use palmier_proto::ownership::{Message, message::Body};

use self::{
    claims::{Aim, Claims},
    handovers::Handovers,
    saves::Saves,
    stand_in::StandIn,
};
use super::{
    own::Owned,
    snapshot::{MAX_GENERATION, Snapshot},
    view::View,
};
use crate::{
    Entity, Error, Event,
    context::{Arrival, Context},
    entities::{Rules, snapshot::generation_after},
    messages::{Home, Homes},
    store::{Client, Done},
};

#[derive(Default)]
pub(super) struct Ownership {
    pub(super) handovers: Handovers,
    pub(super) saves: Saves,
    pub(super) stand_in: StandIn,
    claims: Claims,
    /// Whether this peer is leaving, and takes nothing more.
    closed: bool,
}

/// What this peer owns and sees.
pub(super) struct Holdings<'a, 'b> {
    pub(super) cx: &'a mut Context<'b>,
    pub(super) owned: &'a mut Owned,
    pub(super) view: &'a mut View,
}

impl Holdings<'_, '_> {
    /// Gives the game an entity, and tells it so.
    fn adopt(&mut self, snapshot: Snapshot, rules: Rules, from: Option<Id>) -> Result<(), Error> {
        let entity = snapshot.entity;
        self.owned.install(self.cx, self.view, snapshot, rules)?;
        if let Some(seen) = self.view.report(self.cx, entity) {
            self.cx.inbox.push(Event::Adopted { seen: seen.into(), from });
        }
        Ok(())
    }

    /// Leaves an entity to a later generation.
    fn release(&mut self, entity: Entity) {
        self.owned.release(self.cx, self.view, entity, None);
    }

    /// Begins a generation of an entity that is later than a rival's, if that is known.
    fn renew(&mut self, entity: Entity, rival: u64) {
        let Self { cx, owned, view } = self;
        let Some((snapshot, rules)) = owned.snapshot(cx, entity).zip(owned.rules(entity)) else {
            return;
        };
        let last = snapshot.generation.max(if rival < MAX_GENERATION { rival } else { 0 });
        _ = owned.install(
            cx,
            view,
            Snapshot { generation: generation_after(cx, last), ..snapshot },
            rules,
        );
    }

    fn end(&mut self, entity: Entity) {
        _ = self.owned.despawn(self.cx, self.view, entity);
    }
}

impl Ownership {
    pub(super) fn is_busy(&self) -> bool {
        self.handovers.is_busy() || self.saves.unsaved() > 0
    }

    pub(super) fn on_object(&mut self, holdings: &mut Holdings, client: Client, done: Done) {
        match client {
            Client::Claims => self.claims.on_object((holdings, &mut self.saves), done),
            Client::Handovers => self.handovers.on_object(holdings.cx, done),
            _ => {
                if let Some(named) = self.saves.on_object(holdings, done) {
                    self.handovers.on_named(holdings, &mut self.saves, named);
                }
            }
        }
    }

    pub(super) fn on_notice(&mut self, holdings: &mut Holdings, notice: &Notice) {
        match *notice {
            Notice::Lost(peer) => {
                self.saves.on_lost(holdings.cx);
                self.stand_in.on_lost(peer);
                for sent in self.handovers.persistent_transfers(peer) {
                    self.claims.question(
                        holdings.cx,
                        sent.entity,
                        peer,
                        Aim::GiveUp(sent.generation),
                    );
                }
            }
            Notice::Online => self.saves.touch_all(holdings.cx),
            Notice::Resigned => self.stand_in.give_up_all(holdings),
            _ => {}
        }
    }

    pub(super) fn on_message(
        &mut self,
        holdings: &mut Holdings,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let (Message { number, body }, from) = (Message::decode(arrival.payload)?, arrival.from);
        let me = holdings.cx.me();
        // A suspicion may be for the root of a record. Any other for a peer that is gone ends here.
        let is_wanted =
            |it: &Body| arrival.key == me || arrival.keyed && matches!(it, Body::Suspicion(_));
        let Some(body) = body.filter(is_wanted) else { return Ok(()) };
        match body {
            Body::Offer(offer) => self.handovers.on_offer(holdings, from, number, &offer),
            Body::Transfer(transfer) => {
                return self.handovers.on_transfer(
                    holdings,
                    from,
                    number,
                    Snapshot::from_wire(transfer)?,
                );
            }
            Body::OfferStatus(status) => {
                self.handovers.on_offer_status(holdings, &mut self.saves, (from, number), status)
            }
            Body::TransferStatus(status) => {
                self.handovers.on_transfer_status(holdings, from, number, status)
            }
            Body::Reminder(_) => self.handovers.on_reminder(holdings.cx, from, number),
            Body::Settled(_) => self.handovers.on_settled(holdings.cx, from, number),
            Body::Suspicion(suspicion) => match Id::required(suspicion.owner)? {
                owner if owner != me && suspicion.observer == Some(from.into()) => {
                    holdings.cx.reach(owner, (number, body))
                }
                owner if owner != me => {}
                _ if self.vouches_for(holdings, Entity(suspicion.entity)) => {
                    holdings.cx.reach(from, (number, Body::Alive(suspicion)))
                }
                _ => {}
            },
            Body::Alive(suspicion) => match Id::required(suspicion.observer)? {
                observer if observer == me => {
                    self.claims.on_alive(holdings.cx, Entity(suspicion.entity), number)
                }
                observer if suspicion.owner == Some(from.into()) => {
                    holdings.cx.reach(observer, (number, body))
                }
                _ => {}
            },
            Body::Contested(entity) => self.saves.on_contested(holdings.cx, Entity(entity), number),
        }
        Ok(())
    }

    /// Whether this peer tells those who suspect it that an entity still has an owner.
    fn vouches_for(&self, Holdings { cx, owned, .. }: &Holdings, entity: Entity) -> bool {
        match owned.home(entity) {
            Some(Home::Here) => true,
            // It may not be in its new hands yet.
            Some(Home::HandedTo(receiver)) => cx.overlay.is_linked(receiver),
            None => self.saves.has(entity),
        }
    }

    pub(super) fn hand_off(&mut self, holdings: &mut Holdings) {
        (self.claims, self.closed) = (Claims::default(), true);
        holdings.owned.persistent().into_iter().for_each(|it| self.saves.hold(holdings.cx, it));
        // A peer finishes its handovers before it resigns.
        let resigned = holdings.cx.overlay.standing() == Standing::Leaving;
        self.saves.hand_off(holdings, |entity| resigned || !self.handovers.offers(entity));
    }

    pub(super) fn deadline(&self) -> Time {
        let owning = self.handovers.deadline().min(self.saves.deadline());
        owning.min(self.claims.alarm.time()).min(self.stand_in.alarm.time())
    }

    pub(super) fn on_deadline(&mut self, holdings: &mut Holdings, orphans: Vec<Entity>) {
        for entity in orphans.into_iter().filter(|_| !self.closed) {
            // An owner that was taken for dead knows better than the record, and saves that.
            if self.saves.has(entity) {
                let listed = holdings.view.foreign_generation(entity).unwrap_or(0);
                self.saves.on_contested(holdings.cx, entity, listed);
            } else {
                self.claims.consider(holdings, entity);
            }
        }
        self.handovers.on_deadline(holdings);
        self.saves.on_deadline(holdings);
        self.stand_in.on_deadline(holdings.cx, &mut self.claims);
        self.claims.on_deadline(holdings);
    }
}
