//! Listing a zone's members: a query goes out over the tree, and the answers are merged on the way
//! back.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Map, Time};
use palmier_proto::events::{MemberList, MemberQuery, member_list::Member, message::Body};
use prost::Message;

use super::{
    Context,
    memberships::{Memberships, joined, lineage},
    zones::{Relay, Zones},
};
use crate::{
    Entity, Error, Outcome, Ticket, ZoneMember,
    requests::{Due, Requests, Retry},
};

/// How long the caller waits for one query, and how much less each peer further on does.
const PATIENCE: Duration = Duration::from_secs(8);
const HOP: Duration = Duration::from_millis(250);
/// A query that some peer has left unanswered is made again.
const RETRY: Retry = Retry::every(Duration::from_secs(1), Duration::from_secs(30));
/// The most bytes in a list, and the most queries that a peer takes part in at once.
const MAX_LIST: usize = 4 * 1024 * 1024;
const MAX_QUERIES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Game(Ticket),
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
pub(super) struct Queries {
    /// The zones that the game has asked about.
    requests: Requests<Ticket, Id>,
    open: Map<u64, Query>,
}

impl Queries {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.open.is_empty()
    }

    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        zone: Id,
        ticket: Ticket,
    ) -> Result<(), Error> {
        if self.requests.len() >= MAX_QUERIES
            || !self.open(cx.now() + PATIENCE, cx.random(), zone, Caller::Game(ticket))
        {
            return Err(Error::Busy);
        }
        self.requests.start(cx.now(), ticket, zone, RETRY);
        Ok(())
    }

    pub(super) fn on_query(
        &mut self,
        cx: &mut Context,
        zones: &Zones,
        from: Id,
        query: MemberQuery,
    ) {
        let (zone, number) = (query.zone.map(Id::from).unwrap_or_default(), query.number);
        let deadline = cx.now() + Duration::from_millis(query.patience_ms.into()).min(PATIENCE);
        if zones.relay(zone).is_some_and(|relay| relay.has_neighbour(from))
            && !self.open(deadline, number, zone, Caller::Neighbour(from))
        {
            cx.send(from, Body::MemberList(MemberList { number, partial: true, ..<_>::default() }));
        }
    }

    pub(super) fn on_list(&mut self, from: Id, part: MemberList) {
        if let Some(Query { awaited: Some(awaited), list, .. }) = self.open.get_mut(&part.number)
            && awaited.extract_if(.., |peer| *peer == from).count() > 0
        {
            merge(list, part);
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context, zones: &Zones, own: &Memberships) {
        let ended = self.open.extract_if(.., |_, it| it.advance(cx, zones.relay(it.zone), own));
        for (_, Query { caller, list, .. }) in Vec::from_iter(ended) {
            match caller {
                Caller::Neighbour(peer) => cx.send(peer, Body::MemberList(list)),
                Caller::Game(_) if list.partial && !list.too_long => {}
                Caller::Game(ticket) => {
                    self.requests.remove(ticket);
                    let outcome = outcome(cx, list);
                    cx.inbox.finish(ticket, outcome);
                }
            }
        }
        while let Some(due) = self.requests.next_due(cx.now()) {
            match due {
                Due::Again(ticket, &mut zone, _) => {
                    if self.open.values().all(|query| query.caller != Caller::Game(ticket)) {
                        self.open(cx.now() + PATIENCE, cx.random(), zone, Caller::Game(ticket));
                    }
                }
                Due::Expired(ticket, _) => {
                    let reason = "a part of the zone did not answer";
                    cx.inbox.finish(ticket, Err(Error::Unavailable { reason }));
                }
            }
        }
    }

    fn open(&mut self, deadline: Time, number: u64, zone: Id, caller: Caller) -> bool {
        let room = self.open.len() < MAX_QUERIES && !self.open.contains_key(&number);
        if room {
            let list = MemberList { number, ..MemberList::default() };
            self.open.insert(number, Query { zone, caller, awaited: None, list, deadline });
        }
        room
    }
}

impl Query {
    /// Asks the neighbours once the tree is whole. Returns whether the query has ended.
    fn advance(&mut self, cx: &mut Context, relay: Option<&Relay>, own: &Memberships) -> bool {
        if let Some(relay) = relay.filter(|it| self.awaited.is_none() && it.is_whole(cx.clock())) {
            self.pass_on(cx, relay, own);
        }
        let is_lost = |&peer: &Id| !relay.is_some_and(|relay| relay.has_neighbour(peer));
        self.list.partial |=
            self.deadline <= cx.now() || self.awaited.iter().flatten().any(is_lost);
        self.list.partial || self.awaited.as_ref().is_some_and(Vec::is_empty)
    }

    fn pass_on(&mut self, cx: &mut Context, relay: &Relay, own: &Memberships) {
        let mut members = Vec::new();
        let is_within =
            |zone: &&Arc<str>| lineage(zone).any(|it| Some(it) == relay.name.as_deref());
        for entity in own.entities() {
            let name = cx.shared.entities.own(entity).and_then(|own| own.name());
            members.extend(joined(cx, entity).filter(is_within).map(|zone| Member {
                owner: Some(cx.me().into()),
                entity: entity.0,
                name: name.as_ref().map(|name| name.to_string()),
                zone: zone.to_string(),
            }));
        }
        merge(&mut self.list, MemberList { members, ..MemberList::default() });
        let patience_ms = (self.deadline - (cx.now() + HOP)).as_millis() as u32;
        let query =
            MemberQuery { zone: Some(self.zone.into()), number: self.list.number, patience_ms };
        let others = relay.neighbours().filter(|&peer| self.caller != Caller::Neighbour(peer));
        for &peer in self.awaited.insert(others.collect()).iter() {
            cx.send(peer, Body::MemberQuery(query));
        }
    }
}

fn merge(list: &mut MemberList, part: MemberList) {
    list.members.extend(part.members);
    list.partial |= part.partial;
    list.too_long |= part.too_long || list.encoded_len() > MAX_LIST;
    if list.too_long {
        list.members = Vec::new();
    }
}

fn outcome(cx: &Context, list: MemberList) -> Result<Outcome, Error> {
    if list.too_long {
        let what = "the list of members";
        return Err(Error::TooLarge { what, size: MAX_LIST + 1, limit: MAX_LIST });
    }
    let read = |Member { owner, entity, name, zone }| {
        let owner = owner.map(Id::from).filter(|&owner| !cx.overlay.is_banned(owner))?;
        let name = name.map(Arc::from);
        Some(ZoneMember { zone: zone.into(), name, owner, entity: Entity(entity) })
    };
    let mut members: Vec<_> = list.members.into_iter().filter_map(read).collect();
    members.sort_unstable();
    members.dedup();
    Ok(Outcome::ZoneMembers { members })
}
