//! Giving an entity to another peer.
//!
//! The owner first makes an offer, so that nothing is at stake until the other peer has been heard,
//! and names that peer in the deed if there is one. Then it gives the entity up and sends it. It
//! takes it back only on a refusal, and the receiver never changes its verdict, so there are never
//! two owners. Neither forgets the handover until the giver has the verdict, so there is one owner
//! again however long they were apart.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Shares, Standing, Time};
use palmier_proto::interest::{self as wire, Verdict, errand::Body};
use rand::RngExt;

use super::{
    Estate,
    deeds::{self, Deeds},
};
use crate::{
    Act, Entity, Error, Event, Outcome, Ticket,
    protocol::Rules,
    tiers::{
        Context,
        essence::Essence,
        sighting::Kind,
        title::{self, Title},
    },
};

const RESEND: Duration = Duration::from_secs(1);
/// How often an offer is sent, and how often the entity.
const OFFERS: u32 = 10;
const GIFTS: u32 = 30;
/// After that a mortal entity's handover is overdue, and the receiver is only reminded of it.
const REMIND: Duration = Duration::from_secs(5);
/// A gift that comes this long after the deed was read waits for another read. Its giver may have
/// been cut off, and the entity adopted.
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
    essence: Essence,
    /// To take it back by.
    rules: Rules,
    /// Whether the offer is accepted. A persistent entity may still wait for its deed.
    accepted: bool,
    /// The receiver's title, once the entity is given.
    given: Option<Title>,
    tries: u32,
    resend: Time,
}

/// An accepted offer.
struct Incoming {
    /// The verdict on its gift.
    verdict: Option<Verdict>,
    settled: bool,
    /// When it was last accepted, or else settled.
    since: Time,
}

#[derive(Default)]
pub(in crate::tiers) struct Handovers {
    outgoing: Map<u64, Outgoing>,
    /// The oldest first.
    incoming: Map<(Id, u64), Incoming>,
    shares: Shares<{ MAX_INCOMING / 4 }>,
    /// The offers that wait for a read of the deed, each with the tenure that it names.
    inquiries: Map<Ticket, ((Id, u64), u64)>,
    pub(super) alarm: Alarm,
}

impl Outgoing {
    fn send(&mut self, cx: &mut Context, number: u64) {
        let whole = self.essence.to_wire();
        let body = if let Some(title) = &self.given {
            Body::Gift(wire::Essence { title: title.to_wire(), ..whole })
        } else {
            let wire::Essence { entity, name, protocol, title, .. } = whole;
            let title = title.filter(|_| self.essence.kind != Kind::Mortal);
            Body::Offer(wire::Essence { entity, name, protocol, title, ..Default::default() })
        };
        cx.send(self.to, number, body);
        cx.overlay.probe(self.to, RESEND);
        (self.tries, self.resend) = (self.tries + 1, cx.now() + RESEND);
    }

    fn finish(&mut self, cx: &mut Context, result: Result<Outcome, Error>) {
        if let Some(ticket) = self.ticket.take() {
            cx.inbox.push(Event::Done { ticket, result });
        }
    }
}

impl Handovers {
    pub(in crate::tiers) fn into_tickets(self) -> impl Iterator<Item = Ticket> {
        self.outgoing.into_values().filter_map(|outgoing| outgoing.ticket)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.outgoing.values().any(|outgoing| outgoing.ticket.is_some())
    }

    /// What has been sent to a peer that has not said yet whether it came.
    pub(super) fn persistent_gifts(&self, to: Id) -> impl Iterator<Item = &Essence> {
        let gifts = self.outgoing.values().filter(move |it| it.to == to && it.given.is_some());
        gifts.map(|gift| &gift.essence).filter(|essence| essence.kind == Kind::Persistent)
    }

    pub(super) fn offers(&self, entity: Entity) -> bool {
        self.offers_of(entity).next().is_some()
    }

    fn offers_of(&self, entity: Entity) -> impl Iterator<Item = (&u64, &Outgoing)> {
        self.outgoing
            .iter()
            .filter(move |(_, it)| it.essence.entity == entity && it.given.is_none())
    }

    pub(in crate::tiers) fn start(
        &mut self,
        (Estate { cx, entities, .. }, deeds): (&mut Estate, &mut Deeds),
        ticket: Ticket,
        entity: Entity,
        to: Id,
    ) -> Result<(), Error> {
        let (essence, rules) =
            entities.essence(cx, entity).zip(entities.rules(entity)).ok_or(Error::NoSuchEntity)?;
        if to == cx.overlay.id() {
            cx.inbox.push(Event::Done { ticket, result: Ok(Outcome::HandedOver) });
            return Ok(());
        }
        if self.outgoing.len() >= MAX_OUTGOING {
            let oldest = self.outgoing.values().position(|outgoing| outgoing.ticket.is_none());
            self.outgoing.shift_remove_index(oldest.ok_or(Error::Busy)?);
        }
        let (number, resend, ticket) = (cx.overlay.random().random(), cx.now(), Some(ticket));
        let (accepted, given, tries) = Default::default();
        let mut outgoing = Outgoing { ticket, to, essence, rules, accepted, given, tries, resend };
        outgoing.send(cx, number);
        self.alarm.set(outgoing.resend);
        self.outgoing.insert(number, outgoing);
        self.name_heir(cx, deeds, entity);
        Ok(())
    }

    /// A deed has one heir: the first that has accepted, or else the first that was asked.
    fn name_heir(&self, cx: &Context, deeds: &mut Deeds, entity: Entity) {
        if title::is_persistent(entity)
            && let Some((_, offer)) = self.offers_of(entity).min_by_key(|(_, it)| !it.accepted)
        {
            deeds.name_heir(cx, entity, offer.to);
        }
    }

    pub(super) fn on_offer(
        &mut self,
        estate: &mut Estate,
        from: Id,
        number: u64,
        offer: &wire::Essence,
    ) {
        let (now, name, protocol) = (estate.cx.now(), &*offer.name, &*offer.protocol);
        if self.incoming.len() >= MAX_INCOMING
            && self.incoming.first().is_some_and(|(_, oldest)| oldest.since + MEMORY <= now)
        {
            // Givers that have died never settle.
            let mut excess = 0..MAX_INCOMING / 16;
            self.incoming.retain(|_, it| now < it.since + MEMORY || excess.next().is_none());
        }
        let all = || self.incoming.keys().map(|&(giver, _)| (giver, 1));
        let verdict = match judge(estate, Entity(offer.entity), name, protocol) {
            Ok(_) if estate.cx.overlay.is_banned(from) => Verdict::Unwanted,
            Ok(_) if !estate.cx.vet.allows(Act::Handover { from, name, protocol }) => {
                Verdict::Unwanted
            }
            Ok(_)
                if self.incoming.len() >= MAX_INCOMING || !self.shares.take(now, from, 1, all) =>
            {
                Verdict::Full
            }
            Ok(_) if title::is_persistent(Entity(offer.entity)) => {
                let tenure = Title::from_wire(offer.title.clone()).map_or(0, |it| it.tenure());
                return self.inquire(estate.cx, (from, number), Entity(offer.entity), tenure);
            }
            Ok(_) => Verdict::Accepted,
            Err(refusal) => refusal,
        };
        self.answer_offer(estate.cx, (from, number), verdict);
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.inquiries.contains_key(&ticket)
    }

    /// Takes the deed of an entity that is on offer.
    pub(super) fn on_object(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        if let Some((offer, tenure)) = self.inquiries.swap_remove(&ticket)
            && let Ok(Outcome::Read { value, version, .. }) = result
        {
            let deed = value.and_then(|value| Essence::decode(&value).ok());
            let rightful = deed.map_or(version == 0, |deed| deed.title.tenure() == tenure);
            let refusal = (!rightful).then_some(Verdict::Superseded);
            if let Some(open) = self.incoming.get_mut(&offer).filter(|it| it.verdict.is_none()) {
                (open.verdict, open.since) = (refusal, cx.now());
            }
            self.answer_offer(cx, offer, refusal.unwrap_or(Verdict::Accepted));
        }
    }

    /// Reads the deed first, since a giver that has been cut off may not know that it has lost it.
    fn inquire(&mut self, cx: &mut Context, offer: (Id, u64), entity: Entity, tenure: u64) {
        let asked = self.inquiries.values().any(|(other, _)| *other == offer);
        if !asked && self.inquiries.len() < MAX_OUTGOING {
            let ticket = deeds::read(cx, entity);
            self.inquiries.extend(ticket.map(|ticket| (ticket, (offer, tenure))));
        }
    }

    fn answer_offer(&mut self, cx: &mut Context, (from, number): (Id, u64), verdict: Verdict) {
        if verdict == Verdict::Accepted {
            let new = Incoming { verdict: None, settled: false, since: cx.now() };
            self.incoming.entry((from, number)).or_insert(new);
        }
        cx.send(from, number, Body::OfferVerdict(verdict.into()));
    }

    pub(super) fn on_named(
        &mut self,
        giver: (&mut Estate, &mut Deeds),
        (entity, heir): (Entity, Id),
    ) {
        let waiting = self.offers_of(entity).find(|(_, it)| it.accepted && it.to == heir);
        if let Some((&number, _)) = waiting {
            self.on_offer_verdict(giver, heir, number, Verdict::Accepted.into());
        }
    }

    pub(super) fn on_offer_verdict(
        &mut self,
        (estate, deeds): (&mut Estate, &mut Deeds),
        from: Id,
        number: u64,
        verdict: i32,
    ) {
        let Estate { cx, entities, view } = estate;
        let Some(outgoing) = self.outgoing.get_mut(&number) else {
            return cx.send(from, number, Body::Settled(true));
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
        let present = entities.essence(cx, outgoing.essence.entity).ok_or(Error::NoSuchEntity);
        let grant = |essence: Essence| {
            let title = essence.title.granted(cx.overlay, essence.entity, from);
            Ok((title.ok_or(Error::Declined { reason: WORN })?, essence))
        };
        match result(verdict).and(present).and_then(grant) {
            // If this peer died now, nobody would know to ask the receiver.
            Ok((_, Essence { entity, kind: Kind::Persistent, .. }))
                if !deeds.take_heir(entity, from) =>
            {
                outgoing.accepted = true;
                self.name_heir(cx, deeds, entity);
            }
            Ok((title, essence)) => {
                entities.release(cx, view, essence.entity, Some(from));
                (outgoing.essence, outgoing.given, outgoing.tries) = (essence, Some(title), 0);
                outgoing.send(cx, number);
            }
            Err(error) => {
                outgoing.finish(cx, Err(error));
                self.settle(cx, from, number);
            }
        }
    }

    pub(super) fn on_gift(
        &mut self,
        estate: &mut Estate,
        from: Id,
        number: u64,
        gift: Essence,
    ) -> Result<(), Malformed> {
        // Without a record of the offer, this peer cannot tell what it has said before.
        let Some(Incoming { verdict, since, .. }) = self.incoming.get_mut(&(from, number)) else {
            self.on_reminder(estate.cx, from, number);
            return Ok(());
        };
        let (me, now) = (estate.cx.overlay.id(), estate.cx.now());
        if verdict.is_none() {
            let owned = matches!(estate.entities.kind(gift.entity), Some(Kind::Mortal));
            if owned || !gift.title.fits(gift.entity, &gift.kind.awake(), me) {
                return Err(Malformed("a gift is not its sender's to give"));
            }
            gift.title.check(estate.cx.overlay, gift.entity, me)?;
            if title::is_persistent(gift.entity) && *since + FRESH <= now {
                self.inquire(estate.cx, (from, number), gift.entity, gift.title.tenure());
                return Ok(());
            }
        }
        let verdict = *verdict.get_or_insert_with(|| {
            let taken = judge(estate, gift.entity, &gift.name, &gift.protocol).and_then(|rules| {
                let (entity, name, protocol) = (gift.entity, &*gift.name, &*gift.protocol);
                if !estate.cx.vet.allows(Act::Handover { from, name, protocol }) {
                    return Err(Verdict::Unwanted);
                } else if estate.entities.kind(entity) == Some(&Kind::Persistent) {
                    return Err(Verdict::Superseded);
                } else if !estate.entities.admits_gift(now, from) {
                    return Err(Verdict::Full);
                }
                let generation = estate.cx.generation_after(gift.generation);
                let gift = Essence { generation, kind: gift.kind.awake(), ..gift };
                estate.adopt(gift, rules, Some(from)).map_err(|_| Verdict::Full)?;
                estate.entities.note_giver(now, entity, from);
                Ok(())
            });
            taken.err().unwrap_or(Verdict::Accepted)
        });
        estate.cx.send(from, number, Body::GiftVerdict(verdict.into()));
        Ok(())
    }

    pub(super) fn on_gift_verdict(
        &mut self,
        estate: &mut Estate,
        from: Id,
        number: u64,
        verdict: i32,
    ) {
        let outgoing = self.outgoing.get_mut(&number);
        let Some(outgoing) = outgoing.filter(|it| it.to == from && it.given.is_some()) else {
            return;
        };
        let (Outgoing { essence, rules, .. }, mut result) = (&*outgoing, result(verdict));
        if outgoing.ticket.is_some() {
            estate.entities.free_name(essence.entity, &essence.name);
        }
        if matches!(result, Err(Error::Declined { .. })) {
            let generation = estate.cx.generation_after(essence.generation);
            let (essence, rules) = (Essence { generation, ..essence.clone() }, rules.clone());
            if outgoing.ticket.is_some() {
                result =
                    estate.entities.install(estate.cx, estate.view, essence, rules).and(result);
            } else if estate.cx.overlay.standing() == Standing::Leaving
                || estate.adopt(essence, rules, Some(from)).is_err()
            {
                // There may be room for it after the next reminder.
                return;
            }
        }
        outgoing.finish(estate.cx, result);
        self.settle(estate.cx, from, number);
    }

    pub(super) fn on_reminder(&self, cx: &mut Context, from: Id, number: u64) {
        let answer = match self.incoming.get(&(from, number)).map(|it| it.verdict) {
            Some(Some(verdict)) => Body::GiftVerdict(verdict.into()),
            Some(None) => Body::OfferVerdict(Verdict::Accepted.into()),
            None => Body::GiftVerdict(Verdict::Forgotten.into()),
        };
        cx.send(from, number, answer);
    }

    pub(super) fn on_settled(&mut self, cx: &Context, from: Id, number: u64) {
        if let Some(incoming) = self.incoming.get_mut(&(from, number)).filter(|it| !it.settled) {
            (incoming.settled, incoming.since) = (true, cx.now());
            self.alarm.set(cx.now() + MEMORY);
        }
    }

    pub(super) fn on_deadline(&mut self, Estate { cx, entities, .. }: &mut Estate) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        self.incoming.retain(|_, it| !it.settled || now < it.since + MEMORY);
        let oldest = self.incoming.values().filter(|it| it.settled).map(|it| it.since).min();
        oldest.inspect(|&since| self.alarm.set((since + MEMORY).max(now + RESEND)));
        self.outgoing.retain(|&number, outgoing| {
            match (outgoing.given.is_some(), outgoing.tries) {
                _ if now < outgoing.resend => {}
                _ if outgoing.ticket.is_none() => {
                    cx.send(outgoing.to, number, Body::Reminder(true));
                    outgoing.resend = now + REMIND;
                }
                (false, OFFERS) => {
                    let reason = if outgoing.accepted { UNSAVED } else { "it does not answer" };
                    outgoing.finish(cx, Err(Error::Declined { reason }));
                    cx.send(outgoing.to, number, Body::Settled(true));
                    return false;
                }
                (true, GIFTS) => {
                    let reason =
                        "the entity was sent, but the other peer has not said that it came";
                    outgoing.finish(cx, Err(Error::Unavailable { reason }));
                    let essence = &mut outgoing.essence;
                    entities.free_name(essence.entity, &essence.name);
                    // A persistent one has found an owner through its deed by now.
                    if essence.kind != Kind::Mortal {
                        cx.send(outgoing.to, number, Body::Settled(true));
                        return false;
                    }
                    essence.likeness.track = essence.likeness.track.halted();
                    outgoing.resend = now + RESEND;
                }
                _ => outgoing.send(cx, number),
            }
            self.alarm.set(outgoing.resend);
            true
        });
    }

    fn settle(&mut self, cx: &mut Context, to: Id, number: u64) {
        self.outgoing.shift_remove(&number);
        cx.send(to, number, Body::Settled(true));
    }
}

/// The rules by which this peer would own an entity, or why it would not.
pub(super) fn judge(
    estate: &Estate,
    entity: Entity,
    name: &str,
    protocol: &str,
) -> Result<Rules, Verdict> {
    if estate.cx.overlay.standing() == Standing::Leaving {
        return Err(Verdict::Leaving);
    }
    let rules = estate.view.rules(protocol).ok_or(Verdict::UnknownProtocol)?;
    match estate.entities.check_room(entity, name) {
        Ok(()) => Ok(rules.clone()),
        Err(Error::NameTaken) => Err(Verdict::NameTaken),
        Err(_) => Err(Verdict::Full),
    }
}

fn result(verdict: i32) -> Result<Outcome, Error> {
    let reason = match Verdict::try_from(verdict) {
        Ok(Verdict::Accepted) => return Ok(Outcome::HandedOver),
        Ok(Verdict::UnknownProtocol) => "it lacks the entity's protocol",
        Ok(Verdict::NameTaken) => "it has an entity with that name",
        Ok(Verdict::Full) => "it has too many entities",
        Ok(Verdict::Leaving) => "it is leaving",
        Ok(Verdict::Unwanted) => "its game does not allow it",
        Ok(Verdict::Superseded) => "another peer has adopted the entity",
        Ok(Verdict::Forgotten) => {
            let reason = "the entity was sent, but the other peer has restarted";
            return Err(Error::Unavailable { reason });
        }
        Err(_) => "its reason is one that this release lacks",
    };
    Err(Error::Declined { reason })
}
