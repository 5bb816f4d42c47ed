//! Direct messages, to a peer or to one of its entities, and `lookups`, to the owner of a key.
//!
//! A reliable one stays with its sender, `outgoing`, until a peer acknowledges that its game has it.
//! Nobody passes one on: a peer that lacks the entity refuses it, and may say where to try instead.
//! `incoming` lets each message through once.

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
    inbox::Inbox,
    wire::Wire,
};

/// The most reliable messages under way to one peer.
const WINDOW: u64 = 1024;
/// The most peers with reliable messages under way, in either direction.
const MAX_RUNS: usize = 4096;

/// Where an entity is that the game has or had.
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
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_data(&data).and(cx.inbox.check_room_for(delivery))?;
        let message = DirectMessage { data, entity: entity.map_or(0, |it| it.0), ..<_>::default() };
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
            Some(Body::Acknowledgement(it)) => {
                self.outgoing.on_acknowledgement(cx.now(), cx.inbox, from, it)
            }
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
        self.outgoing.is_busy() || self.lookups.is_busy()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.outgoing.deadline().min(self.incoming.deadline()).min(self.lookups.deadline())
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
        message: DirectMessage,
    ) -> Result<(), Malformed> {
        Error::check_data(&message.data).map_err(|_| Malformed("a message is too large"))?;
        let (now, entity) = (cx.now(), (message.entity != 0).then_some(Entity(message.entity)));
        let verdict = match entity.map_or(Some(Home::Here), |entity| homes.home(entity)) {
            Some(Home::Here) if !cx.inbox.is_closed() => Ok(()),
            Some(Home::HandedTo(heir)) => Err(Some(heir)),
            _ => Err(None),
        };
        let forwarded =
            message.run == 0 && entity.is_some_and(|it| homes.is_forwarder(now, it, from));
        let author = message.author.filter(|_| forwarded).map(Id::from);
        let due = match message.run {
            0 => self
                .incoming
                .admits(now, (from, author), &message)
                .unwrap_or_else(|| cx.admits(false)),
            _ => !cx.inbox.is_full() && self.incoming.accepts(cx, from, &message, verdict),
        };
        let from = author.unwrap_or(from);
        match (verdict, entity) {
            _ if !due || cx.overlay.is_banned(from) => {}
            (Ok(()), None) => cx.inbox.push(Event::Direct { from, data: message.data }),
            (Ok(()), Some(entity)) => {
                cx.inbox.push(Event::Told { entity, from, data: message.data })
            }
            (Err(Some(heir)), _) => self.forward(cx, heir, from, message),
            (Err(None), _) => {}
        }
        Ok(())
    }

    /// Passes an ordinary message on to the next owner of its entity.
    fn forward(&mut self, cx: &mut Context, to: Id, author: Id, message: DirectMessage) {
        let (author_incarnation, author_sequence) = match message.author {
            Some(_) => (message.author_incarnation, message.author_sequence),
            None => (message.incarnation, message.sequence),
        };
        let author = Some(author.into());
        _ = self.send_once(
            cx,
            to,
            DirectMessage { author, author_incarnation, author_sequence, ..message },
        );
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
