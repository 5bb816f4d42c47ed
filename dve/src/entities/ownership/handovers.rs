//! Giving an entity to another peer.
//!
//! The owner first makes an offer, so that nothing is at stake until the other peer has been heard,
//! and names that peer in the record if there is one. Then it gives the entity up and sends it. It
//! takes it back only on a refusal, and the receiver never changes its answer, so there are never
//! two owners. Neither forgets the handover until the giver has the answer, so there is one owner
//! again however long they were apart.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Shares, Standing, Time};
use palmier_proto::ownership::{self as wire, HandoverStatus as Status, message::Body};

use super::{
    record::{self, Record},
    saves::Saves,
};
use crate::{
    Act, Entity, Error, Event, Outcome, Ticket,
    context::Context,
    entities::{
        Rules,
        coarse::{Kind, generation_after},
        grants::{self, GrantChain},
        own::Local,
        snapshot::Snapshot,
    },
    requests::{Due, Requests, Retry},
    store::{Client, Done},
};

const RESEND: Duration = Duration::from_secs(1);
const OFFER: Retry = Retry::every(RESEND, Duration::from_secs(10));
const TRANSFER: Retry = Retry::every(RESEND, Duration::from_secs(30));
/// After that a mortal entity's handover is overdue, and the receiver is only reminded of it.
const REMINDER: Retry = Retry::every(Duration::from_secs(5), Duration::MAX);
/// A transfer that comes this long after the record was read waits for another read. Its giver may
/// have been cut off, and the entity adopted.
const FRESH: Duration = Duration::from_secs(2);
/// The receiver remembers a handover for this long after it is settled, to know late copies.
const MEMORY: Duration = Duration::from_secs(180);
/// The most handovers that a peer has under way, and the most that it remembers. One giver may have
/// a quarter of those.
const MAX_OUTGOING: usize = 4096;
const MAX_INCOMING: usize = 65_536;
const UNSAVED: &str = "the entity could not be saved first";
const TOO_MANY_OWNERS: &str =
    "the entity has had too many different owners: spawn it anew, or make it persistent";

/// The other peer, and the number that the giver has chosen.
type HandoverId = (Id, u64);

struct Outgoing {
    /// `None` once it is overdue.
    ticket: Option<Ticket>,
    /// Whether the game has not asked for it, so that the ticket is nobody's.
    automatic: bool,
    to: Id,
    snapshot: Snapshot,
    /// To take it back by.
    rules: Rules,
    /// Whether the offer is accepted. A persistent entity may still wait for its record.
    accepted: bool,
    /// The receiver's grant chain, once the entity is given.
    given: Option<GrantChain>,
}

/// An accepted offer.
struct Incoming {
    /// The answer to its transfer.
    status: Option<Status>,
    settled: bool,
    /// When it was last accepted, or else settled.
    since: Time,
}

#[derive(Default)]
pub(in crate::entities) struct Handovers {
    outgoing: Requests<u64, Outgoing>,
    /// The peers that have lately failed to take an entity that the game did not ask to give.
    pub(super) unfit: Vec<Id>,
    /// The oldest first.
    incoming: Map<HandoverId, Incoming>,
    shares: Shares<{ MAX_INCOMING / 4 }>,
    /// The offers that wait for a read of the record, each with the tenure that it names.
    inquiries: Map<Ticket, (HandoverId, u64)>,
    alarm: Alarm,
}

impl Outgoing {
    fn send(&self, cx: &mut Context, number: u64) {
        let whole = self.snapshot.to_wire();
        let body = if let Some(chain) = &self.given {
            Body::Transfer(wire::Snapshot { chain: chain.to_wire(), ..whole })
        } else {
            let wire::Snapshot { entity, name, protocol, chain, .. } = whole;
            let chain = chain.filter(|_| self.snapshot.kind != Kind::Mortal);
            Body::Offer(wire::Snapshot { entity, name, protocol, chain, ..Default::default() })
        };
        cx.reach(self.to, (number, body));
        cx.overlay.probe(self.to, RESEND);
    }

    /// Ends the handover for the game and for the receiver.
    fn settle(self, cx: &mut Context, number: u64, result: Result<Outcome, Error>) {
        self.ticket.inspect(|&ticket| cx.inbox.finish(ticket, result));
        cx.reach(self.to, (number, Body::Settled(true)));
    }
}

/// The giver's side.
impl Handovers {
    pub(in crate::entities) fn is_busy(&self) -> bool {
        self.outgoing.iter().any(|(_, outgoing)| outgoing.ticket.is_some())
    }

    /// What has been sent to a peer that has not said yet whether it came.
    pub(super) fn persistent_transfers(&self, to: Id) -> impl Iterator<Item = &Snapshot> {
        let sent = self.outgoing.iter().filter(move |(_, it)| it.to == to && it.given.is_some());
        sent.map(|(_, it)| &it.snapshot).filter(|snapshot| snapshot.kind == Kind::Persistent)
    }

    /// Whether an entity only waits for something here before it goes.
    pub(in crate::entities) fn is_giving(&self, entity: Entity) -> bool {
        self.offers_of(entity).any(|(_, offer)| offer.accepted)
    }

    pub(super) fn offered(&self) -> impl Iterator<Item = Entity> {
        self.outgoing.iter().filter(|(_, it)| it.given.is_none()).map(|(_, it)| it.snapshot.entity)
    }

    /// The receivers of the handovers under way that the game has not asked for.
    pub(super) fn automatic(&self) -> impl Iterator<Item = Id> {
        self.outgoing.iter().filter(|(_, it)| it.automatic).map(|(_, it)| it.to)
    }

    /// Goes on with a handover that has waited for the game to answer a request.
    pub(in crate::entities) fn resume(
        &mut self,
        local: &mut Local,
        saves: &mut Saves,
        entity: Entity,
    ) {
        let accepted = self.offers_of(entity).find(|(_, it)| it.accepted).map(|(number, _)| number);
        accepted.inspect(|&number| self.give(local, saves, number));
    }

    pub(in crate::entities) fn offers(&self, entity: Entity) -> bool {
        self.offers_of(entity).next().is_some()
    }

    /// The number of an offer that this receiver has accepted.
    pub(super) fn accepted_offer(&self, entity: Entity, receiver: Id) -> Option<u64> {
        Some(self.offers_of(entity).find(|(_, it)| it.accepted && it.to == receiver)?.0)
    }

    fn offers_of(&self, entity: Entity) -> impl Iterator<Item = (u64, &Outgoing)> {
        let offers = self.outgoing.iter().filter(|(_, it)| it.given.is_none());
        offers.filter(move |(_, it)| it.snapshot.entity == entity)
    }

    /// Without a ticket, the game hears of it only when the entity goes.
    pub(in crate::entities) fn start(
        &mut self,
        Local { cx, owned, .. }: &mut Local,
        saves: &mut Saves,
        ticket: Option<Ticket>,
        (entity, to): (Entity, Id),
    ) -> Result<(), Error> {
        let (automatic, ticket) = (ticket.is_none(), ticket.unwrap_or_else(|| cx.inbox.number()));
        let (snapshot, rules) = owned.snapshot(cx, entity).ok_or(Error::NoSuchEntity)?;
        if to == cx.me() {
            cx.inbox.finish(ticket, Ok(Outcome::HandedOver));
            return Ok(());
        }
        if self.outgoing.len() >= MAX_OUTGOING {
            let overdue = self.outgoing.iter().find(|(_, outgoing)| outgoing.ticket.is_none());
            self.outgoing.remove(overdue.ok_or(Error::Busy)?.0);
        }
        let (number, ticket) = (cx.random(), Some(ticket));
        let outgoing =
            Outgoing { ticket, automatic, to, snapshot, rules, accepted: false, given: None };
        outgoing.send(cx, number);
        self.outgoing.start(cx.now(), number, outgoing, OFFER);
        self.name_receiver(cx, saves, entity);
        Ok(())
    }

    /// A record names one receiver: one that has accepted, or else one that was asked.
    fn name_receiver(&self, cx: &Context, saves: &mut Saves, entity: Entity) {
        if grants::is_persistent(entity)
            && let Some((_, offer)) = self.offers_of(entity).min_by_key(|(_, it)| !it.accepted)
        {
            saves.name_receiver(cx, entity, offer.to);
        }
    }

    /// Returns whether the entity is now to be [given](Self::give).
    pub(super) fn on_offer_status(
        &mut self,
        cx: &mut Context,
        id: HandoverId,
        status: i32,
    ) -> bool {
        let (from, number) = id;
        match (self.outgoing.get(number), result(status)) {
            (None, _) => cx.reach(from, (number, Body::Settled(true))),
            (Some(outgoing), _) if outgoing.to != from => {}
            // It answers a reminder, or else a repeated offer.
            (Some(outgoing), _) if outgoing.ticket.is_none() => outgoing.send(cx, number),
            (Some(outgoing), _) if outgoing.given.is_some() => {}
            (Some(_), Ok(_)) => return true,
            (Some(_), Err(refusal)) => self.settle(cx, number, Err(refusal)),
        }
        false
    }

    /// Sends the entity of an accepted offer, unless its record has yet to name the receiver.
    pub(super) fn give(&mut self, local: &mut Local, saves: &mut Saves, number: u64) {
        let Some(outgoing) = self.outgoing.get_mut(number) else { return };
        let (entity, to) = (outgoing.snapshot.entity, outgoing.to);
        let Some((snapshot, _)) = local.owned.snapshot(local.cx, entity) else {
            return self.settle(local.cx, number, Err(Error::NoSuchEntity));
        };
        let own = local.owned.get(entity);
        if outgoing.automatic && own.is_some_and(|own| own.locked) {
            return self.settle(local.cx, number, Err(Error::Cancelled));
        }
        let in_hand = own.is_some_and(|own| own.has_request_in_hand());
        let Some(chain) = snapshot.chain.granted(local.cx.overlay, entity, to) else {
            return self.settle(local.cx, number, Err(Error::Declined { reason: TOO_MANY_OWNERS }));
        };
        // If this peer died now, nobody would know to ask the receiver.
        if in_hand || snapshot.kind == Kind::Persistent && !saves.take_receiver(entity, to) {
            outgoing.accepted = true;
            return self.name_receiver(local.cx, saves, entity);
        }
        local.release(entity, Some(to));
        if outgoing.automatic {
            local.cx.inbox.push(Event::Yielded { entity });
        }
        (outgoing.snapshot, outgoing.given) = (snapshot, Some(chain));
        outgoing.send(local.cx, number);
        self.outgoing.restart(local.cx.now(), number, TRANSFER);
    }

    pub(super) fn on_transfer_status(&mut self, local: &mut Local, id: HandoverId, status: i32) {
        let (from, number) = id;
        let outgoing = self.outgoing.get(number).filter(|it| it.to == from && it.given.is_some());
        let Some(Outgoing { ticket, automatic, snapshot, rules, .. }) = outgoing else { return };
        if ticket.is_some() {
            local.owned.free_name(snapshot.entity, &snapshot.name);
        }
        let mut result = result(status);
        // Taken back, it would displace its new owner from the observers' views.
        if status == Status::Superseded as i32 {
            let reason = "the entity was sent, but another peer has adopted it meanwhile";
            result = Err(Error::Unavailable { reason });
        }
        if matches!(result, Err(Error::Declined { .. })) {
            let generation = generation_after(local.cx, snapshot.generation);
            let snapshot = Snapshot { generation, ..snapshot.clone() };
            if ticket.is_some() && !automatic {
                result = local.install(snapshot, rules.clone()).and(result);
            } else if local.cx.overlay.standing() == Standing::Leaving
                || !local.adopt(snapshot, rules.clone(), Some(from))
            {
                // There may be room for it after the next reminder.
                return;
            }
        }
        self.settle(local.cx, number, result);
    }

    pub(super) fn deadline(&self) -> Time {
        self.outgoing.deadline().min(self.alarm.time())
    }

    pub(super) fn on_deadline(&mut self, local: &mut Local) {
        let now = local.cx.now();
        if self.alarm.ring(now) {
            self.incoming.retain(|_, it| !it.settled || now < it.since + MEMORY);
            let oldest = self.incoming.values().filter(|it| it.settled).map(|it| it.since).min();
            oldest.inspect(|&since| self.alarm.set((since + MEMORY).max(now + RESEND)));
        }
        while let Some(due) = self.outgoing.next_due(now) {
            match due {
                Due::Again(number, Outgoing { ticket: None, to, .. }, _) => {
                    local.cx.reach(*to, (number, Body::Reminder(true)));
                }
                Due::Again(number, outgoing, _) => outgoing.send(local.cx, number),
                Due::Expired(number, outgoing) => {
                    self.unfit.extend(outgoing.automatic.then_some(outgoing.to));
                    self.on_overdue(local, number, outgoing);
                }
            }
        }
    }

    fn on_overdue(&mut self, local: &mut Local, number: u64, mut outgoing: Outgoing) {
        let Local { cx, owned, .. } = local;
        if outgoing.given.is_none() {
            let reason = if outgoing.accepted { UNSAVED } else { "it does not answer" };
            return outgoing.settle(cx, number, Err(Error::Declined { reason }));
        }
        owned.free_name(outgoing.snapshot.entity, &outgoing.snapshot.name);
        let reason = "the entity was sent, but the other peer has not said that it came";
        // A persistent one has found an owner through its record by now.
        if outgoing.snapshot.kind != Kind::Mortal {
            return outgoing.settle(cx, number, Err(Error::Unavailable { reason }));
        }
        outgoing
            .ticket
            .take()
            .inspect(|&it| cx.inbox.finish(it, Err(Error::Unavailable { reason })));
        outgoing.snapshot.replicated.track = outgoing.snapshot.replicated.track.halted();
        self.outgoing.start(cx.now(), number, outgoing, REMINDER);
        self.outgoing.hasten(number, cx.now() + RESEND);
    }

    fn settle(&mut self, cx: &mut Context, number: u64, result: Result<Outcome, Error>) {
        if let Some(outgoing) = self.outgoing.remove(number) {
            let declined = outgoing.automatic && matches!(result, Err(Error::Declined { .. }));
            self.unfit.extend(declined.then_some(outgoing.to));
            outgoing.settle(cx, number, result);
        }
    }
}

/// The receiver's side.
impl Handovers {
    pub(super) fn on_offer(&mut self, local: &mut Local, id: HandoverId, offer: wire::Snapshot) {
        let (now, from, entity) = (local.cx.now(), id.0, Entity(offer.entity));
        if self.incoming.len() >= MAX_INCOMING
            && self.incoming.first().is_some_and(|(_, oldest)| oldest.since + MEMORY <= now)
        {
            // Givers that have died never settle.
            let mut excess = 0..MAX_INCOMING / 16;
            self.incoming.retain(|_, it| now < it.since + MEMORY || excess.next().is_none());
        }
        let act = Act::Handover { from, name: &offer.name, protocol: &offer.protocol };
        let all = || self.incoming.keys().map(|&(giver, _)| (giver, 1));
        let status = match rules_for(local, entity, &offer.name, &offer.protocol) {
            Ok(_) if local.cx.overlay.is_banned(from) || !local.cx.vet.allows(act) => {
                Status::Unwanted
            }
            Ok(_) if self.incoming.len() >= MAX_INCOMING => Status::Full,
            Ok(_) if !self.shares.take(now, from, 1, all) => Status::Full,
            Ok(_) if grants::is_persistent(entity) => {
                let tenure = offer.chain.map_or(0, |chain| chain.salt);
                return self.inquire(local.cx, id, entity, tenure);
            }
            Ok(_) => Status::Accepted,
            Err(refusal) => refusal,
        };
        self.answer_offer(local.cx, id, status);
    }

    /// Reads the record first, since a giver that was cut off may not know that it has lost it.
    fn inquire(&mut self, cx: &mut Context, id: HandoverId, entity: Entity, tenure: u64) {
        let asked = self.inquiries.values().any(|(other, _)| *other == id);
        if !asked && self.inquiries.len() < MAX_OUTGOING {
            let ticket = record::read(cx, Client::Handovers, entity);
            self.inquiries.extend(ticket.map(|ticket| (ticket, (id, tenure))));
        }
    }

    /// Takes the record of an entity that is on offer.
    pub(super) fn on_record(&mut self, cx: &mut Context, Done { ticket, result, .. }: Done) {
        if let Some((id, tenure)) = self.inquiries.swap_remove(&ticket)
            && let Ok(Outcome::Read { value, version, .. }) = result
        {
            let record = value.and_then(|value| Record::decode(value).ok());
            let rightful = record.map_or(version == 0, |it| it.snapshot.chain.tenure() == tenure);
            let refusal = (!rightful).then_some(Status::Superseded);
            if let Some(open) = self.incoming.get_mut(&id).filter(|it| it.status.is_none()) {
                (open.status, open.since) = (refusal, cx.now());
            }
            self.answer_offer(cx, id, refusal.unwrap_or(Status::Accepted));
        }
    }

    fn answer_offer(&mut self, cx: &mut Context, (from, number): HandoverId, status: Status) {
        if status == Status::Accepted {
            let new = Incoming { status: None, settled: false, since: cx.now() };
            self.incoming.entry((from, number)).or_insert(new);
        }
        cx.reach(from, (number, Body::OfferStatus(status.into())));
    }

    pub(super) fn on_transfer(
        &mut self,
        local: &mut Local,
        id: HandoverId,
        transfer: wire::Snapshot,
    ) -> Result<(), Malformed> {
        let transfer = Snapshot::from_wire(transfer)?;
        // Without a note of the offer, this peer cannot tell what it has said before.
        if let Some(incoming) = self.incoming.get_mut(&id).filter(|it| it.status.is_none()) {
            let (entity, chain, me) = (transfer.entity, &transfer.chain, local.cx.me());
            if local.owned.is(entity, Kind::Mortal)
                || !chain.fits(entity, &transfer.kind.awake(), me)
            {
                return Err(Malformed("a transfer is not its sender's to give"));
            }
            chain.verify(local.cx.overlay, entity, me)?;
            if grants::is_persistent(entity) && incoming.since + FRESH <= local.cx.now() {
                self.inquire(local.cx, id, entity, chain.tenure());
                return Ok(());
            }
            incoming.status = Some(take(local, id.0, transfer));
        }
        self.report(local.cx, id);
        Ok(())
    }

    /// Tells the giver how its handover stands. That also answers a reminder.
    pub(super) fn report(&self, cx: &mut Context, (from, number): HandoverId) {
        let answer = match self.incoming.get(&(from, number)).map(|it| it.status) {
            Some(Some(status)) => Body::TransferStatus(status.into()),
            Some(None) => Body::OfferStatus(Status::Accepted.into()),
            None => Body::TransferStatus(Status::Forgotten.into()),
        };
        cx.reach(from, (number, answer));
    }

    pub(super) fn on_settled(&mut self, cx: &Context, id: HandoverId) {
        if let Some(incoming) = self.incoming.get_mut(&id).filter(|it| !it.settled) {
            (incoming.settled, incoming.since) = (true, cx.now());
            self.alarm.set(cx.now() + MEMORY);
        }
    }
}

/// Gives the game an entity that has been transferred, unless there is a reason to refuse it.
fn take(local: &mut Local, from: Id, transfer: Snapshot) -> Status {
    let (Snapshot { entity, name, protocol, .. }, now) = (&transfer, local.cx.now());
    let rules = match rules_for(local, *entity, name, protocol) {
        Ok(_) if !local.cx.vet.allows(Act::Handover { from, name, protocol }) => {
            return Status::Unwanted;
        }
        Ok(_) if local.owned.is(*entity, Kind::Persistent) => return Status::Superseded,
        Ok(rules) if !rules.schema.reads(&transfer.replicated.state) => return Status::Unreadable,
        Ok(rules) => rules,
        Err(refusal) => return refusal,
    };
    let (entity, generation) = (*entity, generation_after(local.cx, transfer.generation));
    let snapshot = Snapshot { generation, kind: transfer.kind.awake(), ..transfer };
    if !local.owned.admits_transfer(now, from) || !local.adopt(snapshot, rules, Some(from)) {
        return Status::Full;
    }
    local.owned.note_giver(now, entity, from);
    Status::Accepted
}

/// The rules by which this peer would own an entity, or why it would not.
pub(super) fn rules_for(
    local: &Local,
    entity: Entity,
    name: &str,
    protocol: &str,
) -> Result<Rules, Status> {
    if local.cx.overlay.standing() == Standing::Leaving {
        return Err(Status::Leaving);
    }
    let rules = local.view.protocols.of_game(protocol).ok_or(Status::UnknownProtocol)?;
    match local.owned.check_room(entity, name) {
        Ok(()) => Ok(rules.clone()),
        Err(Error::NameTaken) => Err(Status::NameTaken),
        Err(_) => Err(Status::Full),
    }
}

fn result(status: i32) -> Result<Outcome, Error> {
    let reason = match Status::try_from(status) {
        Ok(Status::Accepted) => return Ok(Outcome::HandedOver),
        Ok(Status::UnknownProtocol) => "it lacks the entity's protocol",
        Ok(Status::NameTaken) => "it has an entity with that name",
        Ok(Status::Full) => "it has too many entities",
        Ok(Status::Leaving) => "it is leaving",
        Ok(Status::Unwanted) => "its game does not allow it",
        Ok(Status::Superseded) => "another peer has adopted the entity",
        Ok(Status::Unreadable) => "its game cannot read the entity's state",
        Ok(Status::Forgotten) => {
            let reason = "the entity was sent, but the other peer has restarted";
            return Err(Error::Unavailable { reason });
        }
        Err(_) => "its reason is one that this release lacks",
    };
    Err(Error::Declined { reason })
}
