//! Who owns an entity. `docs/internals/entities.md` describes the protocols.
//!
//! An entity changes owners by one of the [`handovers`], or by one of its observers' [`claims`].
//! [`migration`] starts handovers by itself. Whoever owns a persistent entity [`saves`] it in its
//! [`record`]. The root of a group is the [`stand_in`] for what no game owns.

mod claims;
mod handovers;
mod migration;
pub(crate) mod record;
mod saves;
mod stand_in;

use palmier_overlay::{Id, Malformed, Notice, Standing, Time};
use palmier_proto::ownership::{Message, Suspicion, message::Body};

use self::{
    claims::{Claims, Goal},
    handovers::Handovers,
    migration::Migration,
    saves::Saves,
    stand_in::StandIn,
};
use super::{coarse::Kind, own::Local, streams::Streams};
use crate::{
    Entity,
    context::{Arrival, Context},
    messages::{Home, Homes},
    store::{Client, Done, Tenure},
};

/// Asks a peer whether it still owns an entity whose record this one holds.
pub(crate) fn question(cx: &mut Context, (owner, entity): Tenure) {
    cx.alert(owner, (0, Body::Question(entity)));
}

#[derive(Default)]
pub(super) struct Ownership {
    pub(super) handovers: Handovers,
    pub(super) saves: Saves,
    pub(super) stand_in: StandIn,
    pub(super) migration: Migration,
    claims: Claims,
    /// Whether this peer is leaving, and takes nothing more.
    closed: bool,
}

impl Ownership {
    /// Takes the store's answer to a request about a record.
    pub(super) fn on_record(&mut self, local: &mut Local, client: Client, done: Done) {
        let Self { handovers, saves, claims, .. } = self;
        match client {
            Client::Claims => claims.on_record(local, saves, done),
            Client::Handovers => handovers.on_record(local.cx, done),
            _ => {
                if let Some((entity, receiver)) = saves.on_record(local, done)
                    && let Some(number) = handovers.accepted_offer(entity, receiver)
                {
                    handovers.give(local, saves, number);
                }
            }
        }
    }

    pub(super) fn on_notice(&mut self, local: &mut Local, notice: &Notice) {
        match *notice {
            Notice::Lost(peer) => {
                self.saves.on_lost(local.cx);
                self.stand_in.on_lost(peer);
                for sent in self.handovers.persistent_transfers(peer) {
                    let goal = Goal::DormantAsGiver(sent.generation);
                    self.claims.make_dormant(local.cx, sent.entity, peer, goal);
                }
            }
            Notice::Online => self.saves.touch_all(local.cx),
            Notice::Resigned => self.stand_in.give_up_all(local),
            _ => {}
        }
    }

    pub(super) fn on_message(
        &mut self,
        local: &mut Local,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed, payload } = arrival;
        let Message { number, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        let (handovers, me) = (&mut self.handovers, local.cx.me());
        match body {
            // It may be for the root of a record. Any other for a peer that is gone ends here.
            Body::Suspicion(suspicion) if key == me || keyed => {
                let owner = Id::required(suspicion.owner)?;
                if keyed {
                    let siblings = local.cx.overlay.siblings(key).into_iter().flat_map(|it| it.ids);
                    siblings.for_each(|it| local.cx.alert(it, (0, Body::Warning(suspicion))));
                }
                if owner == me && self.vouches_for(local, Entity(suspicion.entity)) {
                    local.cx.alert(from, (number, Body::Alive(suspicion)));
                } else if suspicion.observer == Some(from.into())
                    && local.cx.overlay.is_linked(owner)
                {
                    // The observer has routed it too. Further copies would swamp a dead owner's neighbours.
                    local.cx.alert(owner, (number, body));
                }
            }
            Body::Suspicion(_) => {}
            _ if key != me => {}
            Body::Alive(suspicion) => {
                let observer = Id::required(suspicion.observer)?;
                if observer == me {
                    self.claims.on_alive(local.cx, Entity(suspicion.entity), number);
                } else if suspicion.owner == Some(from.into()) {
                    local.cx.alert(observer, (number, body));
                }
            }
            Body::Warning(Suspicion { entity, owner, .. }) => {
                let (group, _) = record::address(&local.cx.overlay.config().world, Entity(entity));
                if from == me || local.cx.could_own(from, group) {
                    local.cx.store.anticipate(local.cx.overlay, (Id::required(owner)?, entity));
                }
            }
            Body::Question(entity) => {
                let home = local.owned.is(Entity(entity), Kind::Persistent);
                if home
                    || local.owned.home(Entity(entity)).is_none() && self.saves.has(Entity(entity))
                {
                    local.cx.alert(from, (0, Body::Affirmation(entity)));
                }
            }
            Body::Affirmation(entity) => local.cx.store.on_affirmed((from, entity)),
            Body::Contested(entity) => self.saves.on_contested(local.cx, Entity(entity), number),
            Body::Offer(offer) => handovers.on_offer(local, (from, number), offer),
            Body::OfferStatus(status) => {
                if handovers.on_offer_status(local.cx, (from, number), status) {
                    handovers.give(local, &mut self.saves, number);
                }
            }
            Body::Transfer(it) => handovers.on_transfer(local, (from, number), it)?,
            Body::TransferStatus(it) => handovers.on_transfer_status(local, (from, number), it),
            Body::Reminder(_) => handovers.report(local.cx, (from, number)),
            Body::Settled(_) => handovers.on_settled(local.cx, (from, number)),
        }
        Ok(())
    }

    /// Whether this peer tells those who suspect it that an entity still has an owner.
    fn vouches_for(&self, Local { cx, owned, .. }: &Local, entity: Entity) -> bool {
        match owned.home(entity) {
            Some(Home::Here) => true,
            // It may not be in its new hands yet.
            Some(Home::HandedTo(receiver)) => cx.overlay.is_linked(receiver),
            None => self.saves.has(entity),
        }
    }

    pub(super) fn hand_off(&mut self, local: &mut Local) {
        (self.claims, self.closed) = (Claims::default(), true);
        local.owned.persistent().for_each(|it| self.saves.hold(local.cx, it));
        // A peer finishes its handovers before it resigns.
        let resigned = local.cx.overlay.standing() == Standing::Leaving;
        self.saves.hand_off(local, |entity| resigned || !self.handovers.offers(entity));
    }

    pub(super) fn deadline(&self) -> Time {
        let owning = self.handovers.deadline().min(self.saves.deadline());
        owning
            .min(self.claims.alarm.time())
            .min(self.stand_in.alarm.time())
            .min(self.migration.alarm.time())
    }

    pub(super) fn on_deadline(
        &mut self,
        local: &mut Local,
        streams: &Streams,
        orphans: Vec<Entity>,
    ) {
        for entity in orphans.into_iter().filter(|_| !self.closed) {
            // An owner that was taken for dead knows better than the record, and saves that.
            if self.saves.has(entity) {
                let listed = local.view.known(entity).filter(|known| !known.own);
                let generation = listed.map_or(u64::MAX, |known| known.coarse.generation);
                self.saves.on_contested(local.cx, entity, generation);
            } else {
                self.claims.consider(local, entity);
            }
        }
        self.handovers.on_deadline(local);
        self.migration.on_deadline(local, streams, (&mut self.handovers, &mut self.saves));
        self.saves.on_deadline(local);
        self.stand_in.on_deadline(local.cx, &mut self.claims);
        self.claims.on_deadline(local);
    }
}
