//! Listing a zone's members: a call goes out over the tree, and the answers are joined on the way back.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::events::{MemberList, MemberQuery, member_list, message::Body};
use prost::Message;

use super::{Memberships, relay::Relay};
use crate::{Entity, Error, Outcome, Ticket, ZoneMember, events::Context};

/// How long the caller waits, and how much less each peer further on does.
const PATIENCE: Duration = Duration::from_secs(8);
const HOP: Duration = Duration::from_millis(250);
/// A call that some peer has left unanswered is made again after a pause, for this long.
const PAUSE: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(30);
/// The most bytes in a roll, and the most calls that a peer takes part in at once.
const MAX_LIST: usize = 4 * 1024 * 1024;
const MAX_QUERIES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Game { ticket: Ticket, began: Time },
    Neighbour(Id),
}

struct Query {
    zone: Id,
    caller: Caller,
    /// Those who have yet to answer, once they are asked.
    awaited: Option<Vec<Id>>,
    list: MemberList,
    deadline: Time,
}

#[derive(Default)]
pub(super) struct Queries(Map<u64, Query>);

impl Queries {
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

    pub(super) fn on_query(&mut self, cx: &mut Context, from: Id, zone: Id, query: MemberQuery) {
        let deadline = cx.now() + Duration::from_millis(query.patience_ms.into()).min(PATIENCE);
        if !self.open(deadline, query.number, zone, Caller::Neighbour(from)) {
            cx.send(
                from,
                Body::MemberList(MemberList {
                    number: query.number,
                    partial: true,
                    ..MemberList::default()
                }),
            );
        }
    }

    pub(super) fn on_member_list(&mut self, from: Id, part: MemberList) {
        let Some(Query { awaited: Some(awaited), list, .. }) = self.0.get_mut(&part.number) else {
            return;
        };
        if awaited.extract_if(.., |peer| *peer == from).count() > 0 {
            join(list, part);
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context, relays: &Map<Id, Relay>, own: &Memberships) {
        let mut again = Vec::new();
        self.0.retain(|_, query| {
            let relay = relays.get(&query.zone);
            let due = query.awaited.is_none() && query.deadline <= cx.now() + PATIENCE;
            if let Some(relay) = relay.filter(|relay| due && relay.is_whole(cx.clock())) {
                query.pass_on(cx, relay, own);
            }
            let is_there = |peer: &Id| relay.is_some_and(|it| it.neighbours().any(|n| n == *peer));
            let lost = query.awaited.iter().flatten().any(|peer| !is_there(peer));
            query.list.partial |= lost || query.deadline <= cx.now();
            let done = query.list.partial || query.awaited.as_ref().is_some_and(Vec::is_empty);
            if done && !query.finish(cx) {
                again.push((query.zone, query.caller));
            }
            !done
        });
        for (zone, caller) in again {
            self.open(cx.now() + PAUSE + PATIENCE, cx.random(), zone, caller);
        }
    }

    fn open(&mut self, deadline: Time, number: u64, zone: Id, caller: Caller) -> bool {
        let room = self.0.len() < MAX_QUERIES && !self.0.contains_key(&number);
        if room {
            let list = MemberList { number, ..MemberList::default() };
            self.0.insert(number, Query { zone, caller, awaited: None, list, deadline });
        }
        room
    }
}

impl Query {
    fn pass_on(&mut self, cx: &mut Context, relay: &Relay, own: &Memberships) {
        let member = |(entity, zone): (Entity, &Arc<str>)| {
            let name = cx.shared.entities.own(entity)?.name().map(|name| name.to_string());
            let (owner, zone) = (Some(cx.me().into()), zone.to_string());
            Some(member_list::Member { owner, entity: entity.0, name, zone })
        };
        let members = relay.name.iter().flat_map(|zone| own.members(zone)).filter_map(member);
        join(&mut self.list, MemberList { members: members.collect(), ..MemberList::default() });
        let patience_ms = (self.deadline - (cx.now() + HOP)).as_millis() as u32;
        let query =
            MemberQuery { zone: Some(self.zone.into()), number: self.list.number, patience_ms };
        let others = relay.neighbours().filter(|&peer| self.caller != Caller::Neighbour(peer));
        for &peer in self.awaited.insert(others.collect()).iter() {
            cx.send(peer, Body::MemberQuery(query));
        }
    }

    /// Returns false if the call should be made again.
    fn finish(&mut self, cx: &mut Context) -> bool {
        let list = std::mem::take(&mut self.list);
        let (ticket, began) = match self.caller {
            Caller::Game { ticket, began } => (ticket, began),
            Caller::Neighbour(peer) => {
                cx.send(peer, Body::MemberList(list));
                return true;
            }
        };
        let (size, limit) = (MAX_LIST + 1, MAX_LIST);
        let result = match (list.too_long, list.partial) {
            (true, _) => Err(Error::TooLarge { what: "the list of members", size, limit }),
            (_, true) if cx.now() < began + GIVE_UP => return false,
            (_, true) => Err(Error::Unavailable { reason: "a part of the zone did not answer" }),
            _ => {
                let mut members = read(list);
                members.retain(|member| !cx.overlay.is_banned(member.owner));
                Ok(Outcome::ZoneMembers { members })
            }
        };
        cx.inbox.finish(ticket, result);
        true
    }
}

fn join(list: &mut MemberList, part: MemberList) {
    list.members.extend(part.members);
    list.partial |= part.partial;
    list.too_long |= part.too_long || list.encoded_len() > MAX_LIST;
    if list.too_long {
        list.members = Vec::new();
    }
}

fn read(list: MemberList) -> Vec<ZoneMember> {
    let read = |member_list::Member { owner, entity, name, zone }| -> Result<_, Malformed> {
        let (zone, name) = (zone.into(), name.map(Arc::from));
        Ok(ZoneMember { zone, name, owner: Id::required(owner)?, entity: Entity(entity) })
    };
    let mut members: Vec<_> = list.members.into_iter().flat_map(read).collect();
    members.sort_unstable();
    members.dedup();
    members
}
