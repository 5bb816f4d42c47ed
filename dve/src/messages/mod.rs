//! Direct messages, to a peer or to one of its entities, and `lookups`, to the owner of a key.
//!
//! A reliable one stays in `outgoing` until a peer acknowledges that its game has it. Nobody passes
//! one on: a peer that lacks the entity refuses it, and may say where to try instead. `incoming`
//! lets each message through once.

mod incoming;
mod lookups;
mod outgoing;

use bytes::Bytes;
use palmier_overlay::{Class, Id, Malformed, Routed, Time};
use palmier_proto::messages::{DirectMessage, Message, message::Body};

use self::{incoming::Incoming, lookups::Lookups, outgoing::Outgoing};
use crate::{
    Delivery, Entity, Error, Event,
    context::{Arrival, Context},
    inbox::{Cause, Inbox},
    wire::Wire,
};

/// The most reliable messages under way to one peer.
const WINDOW: u64 = 1024;
/// The most peers with reliable messages under way, in either direction.
const MAX_RUNS: usize = 4096;

/// Where an entity is that the game has or had.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    Here,
    HandedTo(Id),
}

/// What messages need to know of this peer's entities.
pub(crate) trait Homes {
    fn home(&self, entity: Entity) -> Option<Home>;

    /// Whether a peer has just handed an entity to this one, and so passes on what is told to it.
    fn is_forwarder(&self, now: Time, entity: Entity, peer: Id) -> bool;
}

#[derive(Default)]
pub(crate) struct Messages {
    pub(crate) lookups: Lookups,
    outgoing: Outgoing,
    incoming: Incoming,
    /// Numbers the ordinary messages to all peers, so that the order holds when an entity moves.
    serial: u64,
}

/// What a message replaces, or 0. Each entity has slots of its own, and so has each author whose
/// messages are passed on.
fn slot(message: &DirectMessage, author: Option<Id>) -> u64 {
    let scope = message.entity ^ author.map_or(0, |author| u128::from(author) as u64);
    if message.slot == 0 { 0 } else { scope.wrapping_add(message.slot).max(1) }
}

impl Messages {
    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        (to, entity): (Id, Option<Entity>),
        (data, cause): (Bytes, Option<Cause>),
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_data(&data).and(cx.inbox.check_room_for(delivery))?;
        let (entity, cause) = (entity.map_or(0, |it| it.0), cause.map(Cause::to_wire));
        let message = DirectMessage { data, entity, cause, ..<_>::default() };
        let slot = match delivery {
            Delivery::Reliable => return self.outgoing.send(cx, to, message),
            Delivery::Latest(slot) => u64::from(slot) + 1,
            _ => 0,
        };
        self.send_once(cx, to, DirectMessage { slot, ..message })
    }

    /// Takes a message that has come on a link, or else has come this `way`.
    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        homes: &impl Homes,
        (arrival, way): (Arrival, Option<&Routed>),
    ) -> Result<(), Malformed> {
        let from = arrival.from;
        match Message::decode(arrival.payload)?.body {
            Some(Body::Lookup(lookup)) => {
                Lookups::on_lookup(cx, way.ok_or(Malformed("a lookup is not routed"))?, lookup);
            }
            // It is for a peer that is gone.
            _ if arrival.key != cx.me() => {}
            Some(Body::Found(found)) => self.lookups.on_found(cx, from, found),
            Some(Body::Direct(message)) => return self.on_direct(cx, homes, from, message),
            Some(Body::Acknowledgement(answer)) => self.outgoing.on_ack(cx, from, answer),
            Some(Body::Challenge(challenge)) => self.outgoing.on_challenge(cx, from, challenge),
            None => {}
        }
        Ok(())
    }

    /// Hands the game back all that is under way.
    pub(crate) fn abandon(&mut self, inbox: &mut Inbox) {
        self.outgoing.abandon(inbox);
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.outgoing.is_busy() || !self.lookups.0.is_empty()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.outgoing.deadline().min(self.incoming.deadline()).min(self.lookups.0.deadline())
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        self.lookups.on_deadline(cx);
        self.incoming.on_deadline(cx.now());
        self.outgoing.on_deadline(cx);
    }

    fn on_direct(
        &mut self,
        cx: &mut Context,
        homes: &impl Homes,
        from: Id,
        mut message: DirectMessage,
    ) -> Result<(), Malformed> {
        Error::check_data(&message.data).map_err(|_| Malformed("a message is too large"))?;
        let (now, entity) = (cx.now(), (message.entity != 0).then_some(Entity(message.entity)));
        let home = entity.map_or(Some(Home::Here), |entity| homes.home(entity));
        let home = home.filter(|&home| home != Home::Here || !cx.inbox.is_closed());
        // Only the entity's former owner may name another author.
        if message.run != 0 || !entity.is_some_and(|it| homes.is_forwarder(now, it, from)) {
            message.author = None;
        }
        let due = match message.run {
            0 => self.incoming.admits(cx, from, &message),
            _ => !cx.inbox.is_full() && self.incoming.accepts(cx, from, &message, home),
        };
        let from = message.author.map_or(from, Id::from);
        match home.filter(|_| due && !cx.overlay.is_banned(from)) {
            Some(Home::Here) => {
                cx.inbox
                    .expect(from, message.cause.filter(|_| from != cx.me()).map(Cause::from_wire));
                cx.inbox.push(match entity {
                    Some(entity) => Event::Told { entity, from, data: message.data },
                    None => Event::Direct { from, data: message.data },
                });
            }
            Some(Home::HandedTo(owner)) => self.forward(cx, from, owner, message),
            None => {}
        }
        Ok(())
    }

    /// Passes an ordinary message on to the next owner of its entity.
    fn forward(&mut self, cx: &mut Context, author: Id, to: Id, mut message: DirectMessage) {
        if message.author.is_none() {
            message.author = Some(author.into());
            message.author_incarnation = message.incarnation;
            message.author_sequence = message.sequence;
        }
        _ = self.send_once(cx, to, message);
    }

    fn send_once(&mut self, cx: &mut Context, to: Id, message: DirectMessage) -> Result<(), Error> {
        self.serial += 1;
        let class = Class::Ordinary { slot: slot(&message, message.author.map(Id::from)) };
        let incarnation = cx.overlay.contact().incarnation();
        let body = Body::Direct(DirectMessage { incarnation, sequence: self.serial, ..message });
        let sent = match cx.overlay.contact_of(to) {
            Some(_) => cx.overlay.send(to, &body.parcel(), class),
            None => cx.route_to(to, body),
        };
        sent.then_some(()).ok_or(Error::Busy)
    }
}
