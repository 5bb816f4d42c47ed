//! The root of one cell, which matches the events there against those who listen there.
//!
//! It is itself a listener at the cell above, for all that its own listeners want. So an event that
//! enters above comes down only where somebody is, and goes up only for a wide subscription.

use std::{collections::BTreeSet, sync::Arc};

use palmier_overlay::{Class, Id, Malformed, Map, Parcel, SharedTime};
use palmier_proto::events::{Answer, Assignment, Receipt, Report, Way, message::Body};

use super::{
    cells::{above, fits_below},
    client::{Client, Clients, Who},
    lease::{LEASE, Lease, REPEATED},
    subscription::{AreaSubscription, HINDSIGHT},
};
use crate::{
    Course, Layer,
    cells::Split,
    events::{
        Context,
        courses::{MAX_COPIES, Managed, Record},
        demand::Demand,
        memory::{Held, Recent},
        raised::Raised,
        value::Fields,
    },
    space::Cell,
    wire::Wire,
};

/// A cell whose events a peer matches, because it owns the cell's key.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct EventCellStatus {
    /// The cell's lowest corner.
    pub corner: [f64; 3],
    /// Its layer.
    pub layer: Layer,
    /// Its side in metres.
    pub side: f64,
    /// How many peers report to this very cell.
    pub listeners: usize,
    /// The continuous events whose manager it is.
    pub manages: Vec<Course>,
}

pub(super) struct Broker {
    cell: Cell,
    pub(super) key: Id,
    pub(super) clients: Clients,
    pub(super) recent: Recent,
    pub(super) courses: Map<u64, Managed>,
    lease: Option<Lease>,
    parent_split: bool,
    split: Split,
    /// What the cell above was last told that this one wants, and what the cells below were.
    told_above: Demand,
    told_below: Demand,
    changed: bool,
}

impl Broker {
    pub(super) fn new(cx: &Context, cell: Cell, key: Id) -> Self {
        Self {
            cell,
            key,
            clients: Clients::default(),
            recent: Recent::default(),
            courses: Map::default(),
            lease: above(cell).map(|above| Lease::new(cx, above)),
            parent_split: true,
            split: Split::default(),
            told_above: Demand::default(),
            told_below: Demand::default(),
            changed: true,
        }
    }

    pub(super) fn root_above(&self) -> Option<Id> {
        self.lease.as_ref()?.root
    }

    /// Whether there has been a way from here to the top. Until then no report or post counts as
    /// answered, since this peer may yet take with it what it holds, or hold it for too long.
    pub(super) fn is_attached(&self) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.confirmed)
    }

    /// Since when the cell above has not answered, if that is longer than events are repeated.
    pub(super) fn outage(&self, now: SharedTime) -> Option<SharedTime> {
        self.lease.as_ref()?.outage(now)
    }

    pub(super) fn status(&self) -> EventCellStatus {
        let peers = self.clients.iter().filter(|(who, _)| matches!(who, Who::Peer(_)));
        EventCellStatus {
            corner: self.cell.bounds().min.into(),
            side: self.cell.side(),
            layer: self.cell.layer(),
            listeners: peers.filter(|(_, client)| client.is_present()).count(),
            manages: self.courses.values().filter_map(Managed::managed).collect(),
        }
    }

    pub(super) fn on_post(&mut self, cx: &mut Context, raised: Arc<Raised>, way: Way) {
        let mut held = Held::new(cx.clock(), raised.clone(), way);
        let (fields, mut plain) = (Fields::of(&raised.event.data), None);
        for (&who, client) in &self.clients {
            offer(cx, &mut held, (who, client), &fields, &mut plain);
        }
        self.recent.push(cx.shared.memory, held);
    }

    pub(super) fn on_assignment(&mut self, cx: &mut Context, record: Arc<Record>, new: Assignment) {
        let managed = self.courses.entry(record.course.id);
        let managed = managed.or_insert_with(|| Managed::new(self.cell, record.clone()));
        managed.on_assignment(cx, &self.clients, record, new);
    }

    pub(super) fn on_report(&mut self, cx: &mut Context, who: Who, client: Client) {
        let time = client.time;
        if self.clients.get(&who).is_none_or(|old| old.time <= time) {
            self.serve(cx, who, client);
            self.answer(cx, who, time);
        }
    }

    pub(super) fn on_withdrawal(&mut self, who: Who, time: SharedTime) {
        if self.clients.get(&who).is_some_and(|old| old.time <= time) {
            self.changed |= self.clients.swap_remove(&who).is_some();
        }
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
    ) -> Result<(), Malformed> {
        let Some(lease) = &mut self.lease else { return Ok(()) };
        let was_attached = lease.confirmed;
        if lease.on_answer(cx, from, &answer) {
            self.parent_split = answer.split || self.cell.depth() <= Cell::DISTRICT;
            // The answer is the report of the cell above, and costs its root no share here.
            let (who, time) = (Who::Cell(lease.cell, Way::Up), cx.clock().as_micros());
            let Answer { demand, copies, .. } = answer;
            let report = Report { demand, copies, time, ..Report::default() };
            let client = Client { size: 0, ..Client::new(cx, who, (from, 0), report)? };
            self.serve(cx, who, client);
        }
        if self.is_attached() && !was_attached {
            self.acknowledge(cx);
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.lease.iter_mut().for_each(|lease| lease.on_lost(peer));
        self.drop_clients(|client| client.peer == peer);
    }

    /// Returns whether the cell is still of use.
    pub(super) fn tend(&mut self, cx: &mut Context) -> bool {
        let now = cx.clock();
        self.recent.tend(now);
        self.drop_clients(|client| client.time + LEASE < now || cx.overlay.is_banned(client.peer));
        self.courses.retain(|_, managed| managed.tend(cx, &self.clients));
        if self.lease.as_ref().is_some_and(|lease| lease.is_due(now)) || self.changed {
            self.update(cx);
        }
        let listens = self.clients.keys().any(|who| who.is_beyond(Way::Down));
        listens || !self.recent.is_empty() || !self.courses.is_empty()
    }

    /// Sends everybody to the key's new owner, and gives that the continuous events and the recent
    /// ones, whose raisers may have had a receipt.
    pub(super) fn hand_over(mut self, cx: &mut Context) {
        for held in self.recent.since(cx.clock() - REPEATED, cx.clock()) {
            cx.route(self.key, held.raised.post(self.cell, held.way));
        }
        self.courses.values_mut().for_each(|managed| managed.hand_off(cx));
        for (&who, client) in self.clients.iter().filter(|(who, _)| who.is_beyond(Way::Down)) {
            cx.send(client.peer, Body::Answer(Answer { moved: true, ..self.address(who) }));
        }
    }

    /// Answers the reports and posts that came before this cell was attached.
    fn acknowledge(&mut self, cx: &mut Context) {
        for (&who, client) in self.clients.iter().filter(|(who, _)| who.is_beyond(Way::Down)) {
            self.answer(cx, who, client.time);
        }
        let held = self.recent.since(SharedTime::ZERO, cx.clock());
        for Held { raised, .. } in held.filter(|held| held.way == Way::Across) {
            let receipt = Receipt {
                cell: self.cell.path(),
                layer: self.cell.layer().0,
                number: raised.number,
            };
            cx.send(raised.event.from, Body::Receipt(receipt));
        }
    }

    /// Takes a client's latest report, and sends it what that shows it to lack.
    fn serve(&mut self, cx: &mut Context, who: Who, mut client: Client) {
        let same = |old: &&Client| (old.peer, old.incarnation) == (client.peer, client.incarnation);
        let old = self.clients.get(&who).filter(same);
        let changed = old.is_none_or(|old| !old.demand.is_like(&client.demand));
        let since = match (old, who) {
            (Some(_), Who::Peer(_)) => client.demand.since.max(client.pending - HINDSIGHT),
            (Some(_), Who::Cell(..)) if !changed => SharedTime::NEVER,
            // A new root's first listeners may be younger than those that have yet to find it.
            (_, Who::Cell(..)) => cx.clock() - REPEATED,
            (None, Who::Peer(_)) => client.demand.since,
        };
        client.mark = old.map_or(client.mark, |old| old.mark);
        for held in self.recent.since(since, cx.clock()) {
            let event = held.raised.event.clone();
            offer(cx, held, (who, &client), &Fields::of(&event.data), &mut None);
        }
        for managed in self.courses.values_mut() {
            managed.on_client(cx, (who, &client), since, old);
        }
        self.clients.insert(who, client);
        self.changed |= changed;
    }

    fn drop_clients(&mut self, is_gone: impl Fn(&Client) -> bool) {
        self.changed |= self.clients.extract_if(.., |_, client| is_gone(client)).count() > 0;
    }

    /// Splits or merges, and tells the cells above and below what has changed.
    fn update(&mut self, cx: &mut Context) {
        let (now, most) = (cx.clock(), cx.config.listeners + 1);
        let is_small = |it: &AreaSubscription| it.is_current() && fits_below(it.reach(), self.cell);
        let fits = |client: &Client| client.subscriptions.iter().any(is_small);
        let small = self.crowd(most, |_, client| fits(client)).len();
        let below =
            self.crowd(most, |who, client| matches!(who, Who::Cell(..)) && fits(client)).len();
        self.split.count(cx.now(), cx.config.listeners, small, below);
        let crowd =
            self.crowd(most, |_, _| self.cell.depth() > Cell::DISTRICT).into_iter().collect();

        self.changed = false;
        let (up, down) = (self.wanted(Way::Down), self.wanted_above());
        if let Some(lease) = &mut self.lease
            && (lease.is_due(now) || !up.is_like(&self.told_above))
        {
            let (child, demand) = (self.cell.path(), up.encode());
            let copies = self.courses.values().take(MAX_COPIES).map(Managed::version).collect();
            lease.report(cx, Report { demand, child, crowd, copies, ..Report::default() });
        }
        self.told_above = up;
        if !down.is_like(&self.told_below) {
            self.told_below = down;
            let children = self.clients.keys().filter(|who| !who.is_beyond(Way::Up));
            children.for_each(|&child| self.answer(cx, child, SharedTime::ZERO));
        }
    }

    /// Up to `most` of the peers that some clients stand for. One may be in several cells below.
    fn crowd(&self, most: usize, counts: impl Fn(Who, &Client) -> bool) -> BTreeSet<u32> {
        let clients = self.clients.iter().filter(|(who, it)| it.is_present() && counts(**who, it));
        let (mut peers, mut crowd) =
            (clients.flat_map(|(_, client)| &client.crowd), BTreeSet::new());
        while crowd.len() < most
            && let Some(&peer) = peers.next()
        {
            crowd.insert(peer);
        }
        crowd
    }

    /// What the clients want of events that come one way.
    fn wanted(&self, way: Way) -> Demand {
        let clients = self.clients.iter().filter(|(who, _)| who.is_beyond(way));
        Demand::merged(clients.map(|(_, client)| &client.demand))
    }

    /// Nothing enters below a district, so nothing rises from there.
    fn wanted_above(&self) -> Demand {
        if self.cell.depth() < Cell::DISTRICT { self.wanted(Way::Up) } else { Demand::default() }
    }

    fn address(&self, who: Who) -> Answer {
        let child = if let Who::Cell(child, _) = who { child.path() } else { 0 };
        Answer { cell: self.cell.path(), layer: self.cell.layer().0, child, ..Answer::default() }
    }

    fn answer(&self, cx: &mut Context, who: Who, time: SharedTime) {
        let Some(client) = self.clients.get(&who) else { return };
        let time = if self.is_attached() { time } else { SharedTime::ZERO };
        let parent_split = self.parent_split;
        let split = parent_split && self.split.holds(cx.now());
        let mut answer =
            Answer { time: time.as_micros(), split, parent_split, ..self.address(who) };
        if let Who::Cell(..) = who {
            answer.demand = self.wanted_above().encode();
        }
        let shared = client.copies.keys().filter_map(|course| self.courses.get(course));
        answer.copies = shared.map(Managed::version).collect();
        cx.send(client.peer, Body::Answer(answer));
    }
}

/// `plain` keeps the message that all peers get alike.
fn offer(
    cx: &mut Context,
    held: &mut Held,
    (who, client): (Who, &Client),
    fields: &Fields,
    plain: &mut Option<Parcel>,
) {
    let Raised { event, signed, .. } = &*held.raised;
    if !client.is_touched(event, event.time, fields)
        || !who.is_beyond(held.way)
        || who == Who::Peer(event.from)
        || held.sent.contains(&client.mark)
    {
        return;
    }
    held.sent.push(client.mark);
    match who {
        Who::Peer(peer) => {
            let parcel = plain.get_or_insert_with(|| Body::Raised(signed.clone()).parcel());
            cx.overlay.send(peer, parcel, Class::Reliable);
        }
        Who::Cell(cell, way) => cx.send(client.peer, held.raised.post(cell, way)),
    }
}
