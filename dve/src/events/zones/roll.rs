//! Listing a zone's members: a call goes out over the tree, and the answers are joined on the way back.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::events::{Roll, RollCall, message::Body, roll};
use prost::Message;

use super::{Memberships, relay::Relay};
use crate::{Entity, Error, Event, Outcome, Ticket, events::Context};

/// How long the caller waits, and how much less each peer further on does.
const PATIENCE: Duration = Duration::from_secs(8);
const HOP: Duration = Duration::from_millis(250);
/// A call that some peer has left unanswered is made again after a pause, for this long.
const PAUSE: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(30);
/// The most bytes in a roll, and the most calls that a peer takes part in at once.
const MAX_ROLL: usize = 4 * 1024 * 1024;
const MAX_CALLS: usize = 256;

/// An entity in a zone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ZoneMember {
    /// The zone that it has joined: the one that was listed, or one within it.
    pub zone: Arc<str>,
    /// Its name, unless it is only an [observer](crate::World::watch).
    pub name: Option<Arc<str>>,
    /// The peer that owns it.
    pub owner: Id,
    /// Which entity it is.
    pub entity: Entity,
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Game { ticket: Ticket, began: Time },
    Neighbour(Id),
}

struct Call {
    zone: Id,
    caller: Caller,
    /// Those who have yet to answer, once they are asked.
    awaited: Option<Vec<Id>>,
    roll: Roll,
    deadline: Time,
}

#[derive(Default)]
pub(super) struct Rolls(Map<u64, Call>);

impl Rolls {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        zone: Id,
        ticket: Ticket,
    ) -> Result<(), Error> {
        let (number, caller) = (cx.random(), Caller::Game { ticket, began: cx.now() });
        self.open(cx.now() + PATIENCE, number, zone, caller).then_some(()).ok_or(Error::Busy)
    }

    pub(super) fn on_call(&mut self, cx: &mut Context, from: Id, zone: Id, call: RollCall) {
        let deadline = cx.now() + Duration::from_millis(call.patience_ms.into()).min(PATIENCE);
        if !self.open(deadline, call.number, zone, Caller::Neighbour(from)) {
            cx.send(
                from,
                Body::Roll(Roll { number: call.number, partial: true, ..Roll::default() }),
            );
        }
    }

    pub(super) fn on_roll(&mut self, from: Id, part: Roll) {
        let Some(Call { awaited: Some(awaited), roll, .. }) = self.0.get_mut(&part.number) else {
            return;
        };
        if awaited.extract_if(.., |peer| *peer == from).count() > 0 {
            join(roll, part);
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context, relays: &Map<Id, Relay>, own: &Memberships) {
        let mut again = Vec::new();
        self.0.retain(|_, call| {
            let relay = relays.get(&call.zone);
            let due = call.awaited.is_none() && call.deadline <= cx.now() + PATIENCE;
            if let Some(relay) = relay.filter(|relay| due && relay.is_whole(cx.clock())) {
                call.pass_on(cx, relay, own);
            }
            let is_there = |peer: &Id| relay.is_some_and(|it| it.neighbours().any(|n| n == *peer));
            let lost = call.awaited.iter().flatten().any(|peer| !is_there(peer));
            call.roll.partial |= lost || call.deadline <= cx.now();
            let done = call.roll.partial || call.awaited.as_ref().is_some_and(Vec::is_empty);
            if done && !call.finish(cx) {
                again.push((call.zone, call.caller));
            }
            !done
        });
        for (zone, caller) in again {
            self.open(cx.now() + PAUSE + PATIENCE, cx.random(), zone, caller);
        }
    }

    pub(super) fn into_tickets(self) -> impl Iterator<Item = Ticket> {
        self.0.into_values().filter_map(|call| match call.caller {
            Caller::Game { ticket, .. } => Some(ticket),
            Caller::Neighbour(_) => None,
        })
    }

    fn open(&mut self, deadline: Time, number: u64, zone: Id, caller: Caller) -> bool {
        let room = self.0.len() < MAX_CALLS && !self.0.contains_key(&number);
        if room {
            let roll = Roll { number, ..Roll::default() };
            self.0.insert(number, Call { zone, caller, awaited: None, roll, deadline });
        }
        room
    }
}

impl Call {
    fn pass_on(&mut self, cx: &mut Context, relay: &Relay, own: &Memberships) {
        let member = |(entity, zone): (Entity, &Arc<str>)| {
            let name = cx.tiers.own(entity)?.name().map(|name| name.to_string());
            let (owner, zone) = (Some(cx.me().into()), zone.to_string());
            Some(roll::Member { owner, entity: entity.0, name, zone })
        };
        let members = relay.name.iter().flat_map(|zone| own.members(zone)).filter_map(member);
        join(&mut self.roll, Roll { members: members.collect(), ..Roll::default() });
        let patience_ms = (self.deadline - (cx.now() + HOP)).as_millis() as u32;
        let call = RollCall { zone: Some(self.zone.into()), number: self.roll.number, patience_ms };
        let others = relay.neighbours().filter(|&peer| self.caller != Caller::Neighbour(peer));
        for &peer in self.awaited.insert(others.collect()).iter() {
            cx.send(peer, Body::RollCall(call));
        }
    }

    /// Returns false if the call should be made again.
    fn finish(&mut self, cx: &mut Context) -> bool {
        let roll = std::mem::take(&mut self.roll);
        let (ticket, began) = match self.caller {
            Caller::Game { ticket, began } => (ticket, began),
            Caller::Neighbour(peer) => {
                cx.send(peer, Body::Roll(roll));
                return true;
            }
        };
        let (size, limit) = (MAX_ROLL + 1, MAX_ROLL);
        let result = match (roll.too_long, roll.partial) {
            (true, _) => Err(Error::TooLarge { what: "the list of members", size, limit }),
            (_, true) if cx.now() < began + GIVE_UP => return false,
            (_, true) => Err(Error::Unavailable { reason: "a part of the zone did not answer" }),
            _ => {
                let mut members = read(roll);
                members.retain(|member| !cx.overlay.is_banned(member.owner));
                Ok(Outcome::ZoneMembers { members })
            }
        };
        cx.inbox.push(Event::Done { ticket, result });
        true
    }
}

fn join(roll: &mut Roll, part: Roll) {
    roll.members.extend(part.members);
    roll.partial |= part.partial;
    roll.too_long |= part.too_long || roll.encoded_len() > MAX_ROLL;
    if roll.too_long {
        roll.members = Vec::new();
    }
}

fn read(roll: Roll) -> Vec<ZoneMember> {
    let read = |roll::Member { owner, entity, name, zone }| -> Result<_, Malformed> {
        let (zone, name) = (zone.into(), name.map(Arc::from));
        Ok(ZoneMember { zone, name, owner: Id::required(owner)?, entity: Entity(entity) })
    };
    let mut members: Vec<_> = roll.members.into_iter().flat_map(read).collect();
    members.sort_unstable();
    members.dedup();
    members
}
