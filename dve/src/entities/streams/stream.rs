//! The stream to one observing peer, or to several on one LAN.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time};
use palmier_proto::streams::{Packet, Sight, Want};
use palmier_scribe::Sieve;

use super::{
    audience::{Audience, Member},
    packet::{Acknowledgement, MAX_ENTRIES, Packed, Window},
    slot::{MAX_LEVEL, Moment, Motion, Need, STATE_ONLY, Slot, Wish},
};
use crate::{
    Entity,
    context::Context,
    entities::own::{OwnEntities, Subject},
    limits::MAX_PARTS,
};

/// The least time between two packets, unless a rate is finer, so that entities share them. An
/// entity's beginning or end waits for less.
const SPACING: Duration = Duration::from_millis(50);
const ABRUPT_SPACING: Duration = Duration::from_millis(10);
/// How long after a round trip an acknowledgement is taken to be missing.
const PATIENCE: Duration = Duration::from_millis(120);
/// How soon a link that can take nothing is tried again.
const RETRY: Duration = Duration::from_millis(20);
/// While this many bytes wait on the link, what must not be lost joins them only so often.
const QUEUED: usize = 4096;
const PUSHING: Duration = Duration::from_millis(200);
/// The motion of this many entities rides in a reliable packet. That of more goes in a datagram,
/// so that one loss does not hold them all up.
const FEW: usize = 2;
/// About the bytes of one entity's motion, of a change of its state, and of its introduction.
const ENTRY_BYTES: usize = 14;
const STATE_BYTES: usize = 10;
const INTRODUCTION_BYTES: usize = 96;
/// A new entity is compared with so many of those that the observer has.
const ANCHORS: usize = 8;

pub(super) struct Stream {
    pub(super) audience: Audience,
    pub(super) opened: Time,
    slots: Map<Entity, Slot>,
    next_slot: u32,
    /// The entities that have changed, move, or await an acknowledgement.
    active: Map<Entity, ()>,
    /// What is due, the most urgent last.
    needs: Vec<Need>,
    last_packet: u64,
    /// When it last sent more than beginnings and ends, and more than motion.
    last_sent: Time,
    last_told: Time,
    acknowledged: Window,
    pub(super) due: Time,
}

/// The packets of one sending.
struct Sending<'a, 'b> {
    cx: &'a mut Context<'b>,
    acknowledgement: Option<Acknowledgement>,
}

impl Stream {
    pub(super) fn new(observer: Member, now: Time) -> Self {
        Self {
            audience: Audience::new(observer),
            opened: now,
            slots: Map::default(),
            next_slot: 0,
            active: Map::default(),
            needs: Vec::new(),
            last_packet: 0,
            last_sent: Time::ZERO,
            last_told: Time::ZERO,
            acknowledged: Window::default(),
            due: now,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn has(&self, entity: Entity) -> bool {
        self.slots.contains_key(&entity)
    }

    pub(super) fn want(&mut self, peer: Id, want: Want) {
        let narrow = |number: u32| number.min(u8::MAX.into()) as u8;
        let wish = Wish {
            peer,
            rate: narrow(want.rate),
            level: narrow(want.level).min(MAX_LEVEL),
            asked: Some(want.generation),
            omitted: (!want.undecided).then(|| want.omitted.into_iter().take(MAX_PARTS).collect()),
            distance: want.distance.map(narrow),
        };
        self.add(Entity(want.entity), wish);
    }

    /// The peers that would take an entity, each with its distance and its load.
    pub(super) fn takers(&self, entity: Entity) -> impl Iterator<Item = (Id, u8, u32)> {
        self.slots.get(&entity).into_iter().flat_map(|slot| &slot.wishes).filter_map(|wish| {
            let member = self.audience.members().find(|member| member.id == wish.peer)?;
            Some((wish.peer, wish.distance?, member.load))
        })
    }

    pub(super) fn drop(&mut self, peer: Id, entity: Entity) {
        if self.slots.get_mut(&entity).is_some_and(|slot| !withdraw(slot, peer)) {
            self.slots.swap_remove(&entity);
        }
    }

    pub(super) fn remove_rider(&mut self, rider: Id) {
        self.audience.remove(rider);
        self.slots.retain(|_, slot| withdraw(slot, rider));
    }

    /// Sends a new entity unasked if the observer may see it. Whatever is in an observer's view is
    /// within twice its reach of all else that is.
    pub(super) fn offer(&mut self, owned: &OwnEntities, entity: Entity) {
        let Some(new) = owned.subject(entity) else { return };
        let source = new.own.source.and_then(|source| self.slots.get_key_value(&source));
        let apart = |(&other, slot): (&Entity, &Slot)| {
            let other = owned.subject(other).filter(|it| it.own.layer == new.own.layer)?;
            let sizes = other.description.size + other.own.range() + new.description.size;
            Some((
                other.own.mover.position().distance(new.own.mover.position()) - sizes,
                slot.level(),
            ))
        };
        let anchors = source.into_iter().chain(self.slots.iter().take(ANCHORS)).filter_map(apart);
        let Some((distance, level)) = anchors.min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        let wishes = self.slots.get(&entity).map_or(&[][..], |slot| &slot.wishes);
        let sees = |&&Member { id, sight: Sight { reach, with, without }, .. }: &&Member| {
            distance <= 2.0 * f64::from(reach)
                && Sieve::new(with, without).passes(new.description.attributes)
                && wishes.iter().all(|wish| wish.peer != id)
        };
        for peer in Vec::from_iter(self.audience.members().filter(sees).map(|member| member.id)) {
            self.add(
                entity,
                Wish { peer, rate: 0, level, asked: None, omitted: None, distance: None },
            );
        }
    }

    pub(super) fn on_changes(&mut self, changed: &Map<Entity, ()>) {
        let mut wake = |entity: &Entity| {
            self.active.insert(*entity, ());
            self.due = Time::ZERO;
        };
        if changed.len() <= self.slots.len() {
            changed.keys().filter(|it| self.slots.contains_key(*it)).for_each(&mut wake);
        } else {
            self.slots.keys().filter(|it| changed.contains_key(*it)).for_each(&mut wake);
        }
    }

    pub(super) fn on_acknowledgement(&mut self, acknowledgement: Acknowledgement) {
        let epoch = self.audience.gateway.epoch;
        acknowledgement.add_to(&mut self.acknowledged, epoch, self.last_packet);
    }

    /// Finds what is due. If it is `hurried`, nothing waits for company.
    pub(super) fn prepare(&mut self, cx: &Context, owned: &OwnEntities, hurried: bool) {
        let (now, observer) = (cx.now(), self.audience.gateway.id);
        self.needs.clear();
        self.due = if self.last_packet == 0 { now + RETRY } else { Time::NEVER };
        let timeout = cx.overlay.round_trip(observer).unwrap_or(PATIENCE) + PATIENCE;
        let moment = Moment { now, clock: cx.clock(), acknowledged: self.acknowledged, timeout };
        self.active.retain(|&entity, ()| {
            let Some(slot) = self.slots.get_mut(&entity) else { return false };
            match slot.need(entity, subject(owned, entity, slot).as_ref(), moment) {
                Ok(need) => self.needs.push(need),
                Err(Time::NEVER) => return false,
                Err(time) => self.due = self.due.min(time),
            }
            true
        });
        // What would only wait in the link's queue waits here, where it stays up to date.
        let tells = self.last_told
            + if cx.overlay.queued(observer) < QUEUED { ABRUPT_SPACING } else { PUSHING };
        let others = self.needs.iter().filter(|need| !need.abrupt);
        let opens = self.last_sent + others.map(|it| it.interval).fold(SPACING, Duration::min);
        let (known, linked) =
            (cx.overlay.contact_of(observer).is_some(), cx.overlay.is_linked(observer));
        self.needs.retain_mut(|need| {
            let due = if need.abrupt { tells } else { opens };
            self.due = self.due.min(due.max(now + RETRY / 2));
            need.facts &= hurried || known && tells <= now;
            let moves = linked && !need.abrupt && need.motion.is_some();
            (hurried || due <= now) && (need.facts || moves)
        });
        self.needs.sort_unstable_by(|a, b| a.urgency.total_cmp(&b.urgency));
    }

    /// The most urgent of what is due.
    pub(super) fn next(&self) -> Option<&Need> {
        self.needs.last()
    }

    /// Leaves some of what is due to a later pass, so that it does not hold up the rest.
    pub(super) fn defer(&mut self, waits: impl Fn(&Need) -> bool) {
        self.needs.retain(|need| !waits(need));
    }

    /// Sends the most urgent of what is due, in about `room` bytes.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        acknowledgement: Option<Acknowledgement>,
        owned: &OwnEntities,
        room: usize,
    ) {
        let (mut needs, mut bytes) = (Vec::new(), 0);
        while let Some(need) = self.needs.pop_if(|_| bytes < room && needs.len() < MAX_ENTRIES) {
            let values = owned.subject(need.entity).map_or(0, |it| it.own.track().values());
            bytes += usize::from(need.motion.is_some()) * (ENTRY_BYTES + 4 * values);
            bytes += usize::from(need.facts)
                * if need.abrupt { INTRODUCTION_BYTES } else { STATE_BYTES };
            self.slots.entry(need.entity).and_modify(|it| it.take_number(&mut self.next_slot));
            needs.push(need);
        }
        needs.sort_unstable_by_key(|need| self.slots.get(&need.entity).map(|slot| slot.number));
        // Only the midst of a near entity's burst is worth an acknowledgement of its own.
        let hasty =
            |it: &Need| it.near && !it.facts && it.motion == Some(Motion::Fresh { burst: true });
        let few = needs.iter().filter(|need| need.motion.is_some()).count() <= FEW;
        let tells = needs.iter().any(|need| need.facts);
        let free = !cx.overlay.is_backed_up(self.audience.gateway.id);
        let together = few && free && (tells || !needs.iter().any(hasty));
        let certain =
            |it: &Need| it.abrupt || free && it.motion == Some(Motion::Again { lost: true });
        let mut sending = Sending { cx, acknowledgement };
        let (reliable, other): (Vec<_>, _) = needs.iter().partition(|it| together || certain(it));
        let facts = needs.iter().filter(|need| need.facts);
        self.send_packet(&mut sending, owned, Some(facts.collect()), reliable);
        self.send_packet(&mut sending, owned, None, other);
        let now = sending.cx.now();
        self.last_sent = if needs.iter().all(|need| need.abrupt) { self.last_sent } else { now };
        self.last_told = if tells { now } else { self.last_told };
    }

    /// A packet is reliable if it has a list of `facts`, which may be empty.
    fn send_packet(
        &mut self,
        Sending { cx, acknowledgement }: &mut Sending,
        owned: &OwnEntities,
        facts: Option<Vec<&Need>>,
        motions: Vec<&Need>,
    ) {
        let (number, reliable) = (self.last_packet + 1, facts.is_some());
        let entries = Vec::from_iter(motions.into_iter().filter_map(|need| {
            let slot = self.slots.get_mut(&need.entity)?;
            let subject = subject(owned, need.entity, slot)?;
            slot.entry(&subject, need.motion?, (number, reliable), cx.now())
        }));
        let mut packet = Packet::default();
        for &&Need { entity, .. } in facts.iter().flatten() {
            let Some(slot) = self.slots.get_mut(&entity) else { continue };
            if slot.tell(cx, entity, subject(owned, entity, slot).as_ref(), &mut packet) {
                self.slots.swap_remove(&entity);
            }
        }
        if entries.is_empty()
            && packet == Packet::default()
            && !(reliable && self.audience.has_news())
        {
            return;
        }
        let (epoch, millis) = (self.audience.gateway.epoch, cx.clock().as_micros() / 1000);
        let acknowledgement = *acknowledgement;
        packet.packed = Packed { epoch, number, millis, acknowledgement, entries }.encode();
        packet.opened = if number == 1 { epoch } else { 0 };
        self.last_packet = number;
        self.audience.send(cx, packet, number, reliable);
    }

    fn add(&mut self, entity: Entity, wish: Wish) {
        let old = self.slots.get_mut(&entity);
        // One that joins others needs the introduction, and tracks that build on nothing earlier.
        if old.as_ref().is_none_or(|slot| slot.is_strange_to(wish.peer)) {
            let wishes = old.map(|slot| std::mem::take(&mut slot.wishes)).unwrap_or_default();
            self.slots.insert(entity, Slot::new(wishes));
        }
        if let Some(slot) = self.slots.get_mut(&entity) {
            withdraw(slot, wish.peer);
            slot.paused |= wish.rate == STATE_ONLY;
            slot.wishes.push(wish);
        }
        self.active.insert(entity, ());
        self.due = Time::ZERO;
    }
}

/// Returns whether anybody else wants the entity.
fn withdraw(slot: &mut Slot, peer: Id) -> bool {
    slot.wishes.retain(|wish| wish.peer != peer);
    !slot.wishes.is_empty()
}

/// The entity in a slot, unless this peer lacks it in the generation that was asked for.
fn subject<'a>(owned: &'a OwnEntities, entity: Entity, slot: &Slot) -> Option<Subject<'a>> {
    owned.subject(entity).filter(|it| slot.asked().is_none_or(|asked| asked <= it.own.generation()))
}
