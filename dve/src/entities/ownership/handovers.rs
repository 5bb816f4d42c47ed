//! Giving an entity to another peer.
//!
//! The owner first makes an offer, so that nothing is at stake until the other peer has been heard,
//! and names that peer in the record if there is one. Then it gives the entity up and sends it. It
//! takes it back only on a refusal, and the receiver never changes its answer, so there are never
//! two owners. Neither forgets the handover until the giver has the answer, so there is one owner
//! again however long they were apart.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Shares, Standing, Time};
use palmier_proto::{
    ownership as wire,
    ownership::{HandoverStatus, message::Body},
};

use super::{Holdings, record, saves::Saves};
use crate::{
    Act, Entity, Error, Outcome, Ticket,
    context::Context,
    entities::{
        Rules,
        coarse::Kind,
        grants,
        grants::GrantChain,
        snapshot::{Snapshot, generation_after},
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
/// The most handovers that a peer has under way, and the most that it remembers. One
/// giver may have a quarter of those.
const MAX_OUTGOING: usize = 4096;
const MAX_INCOMING: usize = 65_536;
const UNSAVED: &str = "the entity could not be saved first";
const WORN: &str =
    "the entity has had too many different owners: spawn it anew, or make it persistent";

struct Outgoing {
    /// `None` once it is overdue.
    ticket: Option<Ticket>,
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
    status: Option<HandoverStatus>,
    settled: bool,
    /// When it was last accepted, or else settled.
    since: Time,
}

#[derive(Default)]
pub(in crate::entities) struct Handovers {
    outgoing: Requests<u64, Outgoing>,
    /// The oldest first.
    incoming: Map<(Id, u64), Incoming>,
    shares: Shares<{ MAX_INCOMING / 4 }>,
    /// The offers that wait for a read of the record, each with the tenure that it names.
    inquiries: Map<Ticket, ((Id, u64), u64)>,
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

    fn finish(&mut self, cx: &mut Context, result: Result<Outcome, Error>) {
        if let Some(ticket) = self.ticket.take() {
            cx.inbox.finish(ticket, result);
        }
    }
}

impl Handovers {
    pub(super) fn deadline(&self) -> Time {
        self.outgoing.deadline().min(self.alarm.time())
    }

    pub(super) fn is_busy(&self) -> bool {
        self.outgoing.iter().any(|(_, outgoing)| outgoing.ticket.is_some())
    }

    /// What has been sent to a peer that has not said yet whether it came.
    pub(super) fn persistent_transfers(&self, to: Id) -> impl Iterator<Item = &Snapshot> {
        let sent = self.outgoing.iter().filter(move |(_, it)| it.to == to && it.given.is_some());
        sent.map(|(_, it)| &it.snapshot).filter(|snapshot| snapshot.kind == Kind::Persistent)
    }

    pub(super) fn offers(&self, entity: Entity) -> bool {
        self.offers_of(entity).next().is_some()
    }

    fn offers_of(&self, entity: Entity) -> impl Iterator<Item = (u64, &Outgoing)> {
        self.outgoing
            .iter()
            .filter(move |(_, it)| it.snapshot.entity == entity && it.given.is_none())
    }

    pub(in crate::entities) fn start(
        &mut self,
        Holdings { cx, owned, .. }: &mut Holdings,
        saves: &mut Saves,
        ticket: Ticket,
        entity: Entity,
        to: Id,
    ) -> Result<(), Error> {
        let (snapshot, rules) =
            owned.snapshot(cx, entity).zip(owned.rules(entity)).ok_or(Error::NoSuchEntity)?;
        if to == cx.overlay.id() {
            cx.inbox.finish(ticket, Ok(Outcome::HandedOver));
            return Ok(());
        }
        if self.outgoing.len() >= MAX_OUTGOING {
            let overdue = self.outgoing.iter().find(|(_, outgoing)| outgoing.ticket.is_none());
            self.outgoing.remove(overdue.ok_or(Error::Busy)?.0);
        }
        let (number, ticket) = (cx.random(), Some(ticket));
        let outgoing = Outgoing { ticket, to, snapshot, rules, accepted: false, given: None };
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

    pub(super) fn on_offer(
        &mut self,
        holdings: &mut Holdings,
        from: Id,
        number: u64,
        offer: &wire::Snapshot,
    ) {
        let (now, name, protocol) = (holdings.cx.now(), &*offer.name, &*offer.protocol);
        if self.incoming.len() >= MAX_INCOMING
            && self.incoming.first().is_some_and(|(_, oldest)| oldest.since + MEMORY <= now)
        {
            // Givers that have died never settle.
            let mut excess = 0..MAX_INCOMING / 16;
            self.incoming.retain(|_, it| now < it.since + MEMORY || excess.next().is_none());
        }
        let all = || self.incoming.keys().map(|&(giver, _)| (giver, 1));
        let status = match judge(holdings, Entity(offer.entity), name, protocol) {
            Ok(_) if holdings.cx.overlay.is_banned(from) => HandoverStatus::Unwanted,
            Ok(_) if !holdings.cx.vet.allows(Act::Handover { from, name, protocol }) => {
                HandoverStatus::Unwanted
            }
            Ok(_)
                if self.incoming.len() >= MAX_INCOMING || !self.shares.take(now, from, 1, all) =>
            {
                HandoverStatus::Full
            }
            Ok(_) if grants::is_persistent(Entity(offer.entity)) => {
                let tenure = GrantChain::from_wire(offer.chain.clone()).map_or(0, |it| it.tenure());
                return self.inquire(holdings.cx, (from, number), Entity(offer.entity), tenure);
            }
            Ok(_) => HandoverStatus::Accepted,
            Err(refusal) => refusal,
        };
        self.answer_offer(holdings.cx, (from, number), status);
    }

    /// Takes the record of an entity that is on offer.
    pub(super) fn on_object(&mut self, cx: &mut Context, Done { ticket, result, .. }: Done) {
        if let Some((offer, tenure)) = self.inquiries.swap_remove(&ticket)
            && let Ok(Outcome::Read { value, version, .. }) = result
        {
            let record = value.and_then(|value| Snapshot::decode(&value).ok());
            let rightful = record.map_or(version == 0, |record| record.chain.tenure() == tenure);
            let refusal = (!rightful).then_some(HandoverStatus::Superseded);
            if let Some(open) = self.incoming.get_mut(&offer).filter(|it| it.status.is_none()) {
                (open.status, open.since) = (refusal, cx.now());
            }
            self.answer_offer(cx, offer, refusal.unwrap_or(HandoverStatus::Accepted));
        }
    }

    /// Reads the record first, since a giver that has been cut off may not know that it has lost it.
    fn inquire(&mut self, cx: &mut Context, offer: (Id, u64), entity: Entity, tenure: u64) {
        let asked = self.inquiries.values().any(|(other, _)| *other == offer);
        if !asked && self.inquiries.len() < MAX_OUTGOING {
            let ticket = record::read(cx, Client::Handovers, entity);
            self.inquiries.extend(ticket.map(|ticket| (ticket, (offer, tenure))));
        }
    }

    fn answer_offer(
        &mut self,
        cx: &mut Context,
        (from, number): (Id, u64),
        status: HandoverStatus,
    ) {
        if status == HandoverStatus::Accepted {
            let new = Incoming { status: None, settled: false, since: cx.now() };
            self.incoming.entry((from, number)).or_insert(new);
        }
        cx.reach(from, (number, Body::OfferStatus(status.into())));
    }

    pub(super) fn on_named(
        &mut self,
        holdings: &mut Holdings,
        saves: &mut Saves,
        (entity, receiver): (Entity, Id),
    ) {
        let waiting = self.offers_of(entity).find(|(_, it)| it.accepted && it.to == receiver);
        if let Some((number, _)) = waiting {
            self.on_offer_status(
                holdings,
                saves,
                (receiver, number),
                HandoverStatus::Accepted.into(),
            );
        }
    }

    pub(super) fn on_offer_status(
        &mut self,
        holdings: &mut Holdings,
        saves: &mut Saves,
        (from, number): (Id, u64),
        status: i32,
    ) {
        let Holdings { cx, owned, view } = holdings;
        let Some(outgoing) = self.outgoing.get_mut(number) else {
            return cx.reach(from, (number, Body::Settled(true)));
        };
        if outgoing.to != from {
            return;
        } else if outgoing.given.is_some() {
            // It answers a reminder, or else a repeated offer.
            if outgoing.ticket.is_none() {
                outgoing.send(cx, number);
            }
            return;
        }
        let present = owned.snapshot(cx, outgoing.snapshot.entity).ok_or(Error::NoSuchEntity);
        let grant = |snapshot: Snapshot| {
            let chain = snapshot.chain.granted(cx.overlay, snapshot.entity, from);
            Ok((chain.ok_or(Error::Declined { reason: WORN })?, snapshot))
        };
        match result(status).and(present).and_then(grant) {
            // If this peer died now, nobody would know to ask the receiver.
            Ok((_, Snapshot { entity, kind: Kind::Persistent, .. }))
                if !saves.take_receiver(entity, from) =>
            {
                outgoing.accepted = true;
                self.name_receiver(cx, saves, entity);
            }
            Ok((chain, snapshot)) => {
                owned.release(cx, view, snapshot.entity, Some(from));
                (outgoing.snapshot, outgoing.given) = (snapshot, Some(chain));
                outgoing.send(cx, number);
                self.outgoing.restart(cx.now(), number, TRANSFER);
            }
            Err(error) => {
                outgoing.finish(cx, Err(error));
                self.settle(cx, from, number);
            }
        }
    }

    pub(super) fn on_transfer(
        &mut self,
        holdings: &mut Holdings,
        from: Id,
        number: u64,
        transfer: Snapshot,
    ) -> Result<(), Malformed> {
        // Without a record of the offer, this peer cannot tell what it has said before.
        let Some(Incoming { status, since, .. }) = self.incoming.get_mut(&(from, number)) else {
            self.on_reminder(holdings.cx, from, number);
            return Ok(());
        };
        let (me, now) = (holdings.cx.overlay.id(), holdings.cx.now());
        if status.is_none() {
            let owned = matches!(holdings.owned.kind(transfer.entity), Some(Kind::Mortal));
            if owned || !transfer.chain.fits(transfer.entity, &transfer.kind.awake(), me) {
                return Err(Malformed("a transfer is not its sender's to give"));
            }
            transfer.chain.check(holdings.cx.overlay, transfer.entity, me)?;
            if grants::is_persistent(transfer.entity) && *since + FRESH <= now {
                self.inquire(holdings.cx, (from, number), transfer.entity, transfer.chain.tenure());
                return Ok(());
            }
        }
        let status = *status.get_or_insert_with(|| {
            let taken = judge(holdings, transfer.entity, &transfer.name, &transfer.protocol)
                .and_then(|rules| {
                    let (entity, name, protocol) =
                        (transfer.entity, &*transfer.name, &*transfer.protocol);
                    if !holdings.cx.vet.allows(Act::Handover { from, name, protocol }) {
                        return Err(HandoverStatus::Unwanted);
                    } else if holdings.owned.kind(entity) == Some(&Kind::Persistent) {
                        return Err(HandoverStatus::Superseded);
                    } else if !holdings.owned.admits_transfer(now, from) {
                        return Err(HandoverStatus::Full);
                    }
                    let generation = generation_after(holdings.cx, transfer.generation);
                    let transfer = Snapshot { generation, kind: transfer.kind.awake(), ..transfer };
                    holdings
                        .adopt(transfer, rules, Some(from))
                        .map_err(|_| HandoverStatus::Full)?;
                    holdings.owned.note_giver(now, entity, from);
                    Ok(())
                });
            taken.err().unwrap_or(HandoverStatus::Accepted)
        });
        holdings.cx.reach(from, (number, Body::TransferStatus(status.into())));
        Ok(())
    }

    pub(super) fn on_transfer_status(
        &mut self,
        holdings: &mut Holdings,
        from: Id,
        number: u64,
        status: i32,
    ) {
        let outgoing = self.outgoing.get_mut(number);
        let Some(outgoing) = outgoing.filter(|it| it.to == from && it.given.is_some()) else {
            return;
        };
        let (Outgoing { snapshot, rules, .. }, mut result) = (&*outgoing, result(status));
        if outgoing.ticket.is_some() {
            holdings.owned.free_name(snapshot.entity, &snapshot.name);
        }
        if matches!(result, Err(Error::Declined { .. })) {
            let generation = generation_after(holdings.cx, snapshot.generation);
            let (snapshot, rules) = (Snapshot { generation, ..snapshot.clone() }, rules.clone());
            if outgoing.ticket.is_some() {
                result =
                    holdings.owned.install(holdings.cx, holdings.view, snapshot, rules).and(result);
            } else if holdings.cx.overlay.standing() == Standing::Leaving
                || holdings.adopt(snapshot, rules, Some(from)).is_err()
            {
                // There may be room for it after the next reminder.
                return;
            }
        }
        outgoing.finish(holdings.cx, result);
        self.settle(holdings.cx, from, number);
    }

    pub(super) fn on_reminder(&self, cx: &mut Context, from: Id, number: u64) {
        let answer = match self.incoming.get(&(from, number)).map(|it| it.status) {
            Some(Some(status)) => Body::TransferStatus(status.into()),
            Some(None) => Body::OfferStatus(HandoverStatus::Accepted.into()),
            None => Body::TransferStatus(HandoverStatus::Forgotten.into()),
        };
        cx.reach(from, (number, answer));
    }

    pub(super) fn on_settled(&mut self, cx: &Context, from: Id, number: u64) {
        if let Some(incoming) = self.incoming.get_mut(&(from, number)).filter(|it| !it.settled) {
            (incoming.settled, incoming.since) = (true, cx.now());
            self.alarm.set(cx.now() + MEMORY);
        }
    }

    pub(super) fn on_deadline(&mut self, holdings: &mut Holdings) {
        let now = holdings.cx.now();
        if self.alarm.ring(now) {
            self.incoming.retain(|_, it| !it.settled || now < it.since + MEMORY);
            let oldest = self.incoming.values().filter(|it| it.settled).map(|it| it.since).min();
            oldest.inspect(|&since| self.alarm.set((since + MEMORY).max(now + RESEND)));
        }
        while let Some(due) = self.outgoing.next_due(now) {
            match due {
                Due::Again(number, Outgoing { ticket: None, to, .. }, _) => {
                    holdings.cx.reach(*to, (number, Body::Reminder(true)));
                }
                Due::Again(number, outgoing, _) => outgoing.send(holdings.cx, number),
                Due::Expired(number, outgoing) => self.on_overdue(holdings, number, outgoing),
            }
        }
    }

    fn on_overdue(
        &mut self,
        Holdings { cx, owned, .. }: &mut Holdings,
        number: u64,
        mut outgoing: Outgoing,
    ) {
        if outgoing.given.is_none() {
            let reason = if outgoing.accepted { UNSAVED } else { "it does not answer" };
            outgoing.finish(cx, Err(Error::Declined { reason }));
            return self.settle(cx, outgoing.to, number);
        }
        let reason = "the entity was sent, but the other peer has not said that it came";
        outgoing.finish(cx, Err(Error::Unavailable { reason }));
        let snapshot = &mut outgoing.snapshot;
        owned.free_name(snapshot.entity, &snapshot.name);
        // A persistent one has found an owner through its record by now.
        if snapshot.kind != Kind::Mortal {
            return self.settle(cx, outgoing.to, number);
        }
        snapshot.replicated.track = snapshot.replicated.track.halted();
        self.outgoing.start(cx.now(), number, outgoing, REMINDER);
        self.outgoing.hasten(number, cx.now() + RESEND);
    }

    fn settle(&mut self, cx: &mut Context, to: Id, number: u64) {
        self.outgoing.remove(number);
        cx.reach(to, (number, Body::Settled(true)));
    }
}

/// The rules by which this peer would own an entity, or why it would not.
pub(super) fn judge(
    holdings: &Holdings,
    entity: Entity,
    name: &str,
    protocol: &str,
) -> Result<Rules, HandoverStatus> {
    if holdings.cx.overlay.standing() == Standing::Leaving {
        return Err(HandoverStatus::Leaving);
    }
    let rules = holdings.view.rules(protocol).ok_or(HandoverStatus::UnknownProtocol)?;
    match holdings.owned.check_room(entity, name) {
        Ok(()) => Ok(rules.clone()),
        Err(Error::NameTaken) => Err(HandoverStatus::NameTaken),
        Err(_) => Err(HandoverStatus::Full),
    }
}

fn result(status: i32) -> Result<Outcome, Error> {
    let reason = match HandoverStatus::try_from(status) {
        Ok(HandoverStatus::Accepted) => return Ok(Outcome::HandedOver),
        Ok(HandoverStatus::UnknownProtocol) => "it lacks the entity's protocol",
        Ok(HandoverStatus::NameTaken) => "it has an entity with that name",
        Ok(HandoverStatus::Full) => "it has too many entities",
        Ok(HandoverStatus::Leaving) => "it is leaving",
        Ok(HandoverStatus::Unwanted) => "its game does not allow it",
        Ok(HandoverStatus::Superseded) => "another peer has adopted the entity",
        Ok(HandoverStatus::Forgotten) => {
            let reason = "the entity was sent, but the other peer has restarted";
            return Err(Error::Unavailable { reason });
        }
        Err(_) => "its reason is one that this release lacks",
    };
    Err(Error::Declined { reason })
}
