//! The root of one cell, which matches the events there against those who listen there.
//!
//! It is itself a listener at the cell above, for all that its own listeners want. So an event that
//! enters above comes down only where somebody is, and one goes up only if a wide area subscription wants it.

use std::{collections::BTreeSet, sync::Arc};

use palmier_overlay::{Class, Id, Malformed, Map, Parcel, SharedTime};
use palmier_proto::events::{Answer, Post, Report, Way, message::Body};

use super::{
    cells::{above, fits_below},
    client::{Client, Clients, Who},
    subscription::HINDSIGHT,
    uplink::{LEASE, REPEATED, Uplink},
};
use crate::{
    cells::Split,
    events::{
        Context,
        courses::{Assigned, Managed},
        demand::Demand,
        memory::{Held, Recent},
        raised::Raised,
        value::Fields,
        zones::Wanted,
    },
    space::Cell,
    wire::Wire,
};

pub(super) struct Broker {
    pub(super) cell: Cell,
    pub(super) key: Id,
    pub(super) clients: Clients,
    pub(super) recent: Recent,
    pub(super) courses: Map<u64, Managed>,
    uplink: Option<Uplink>,
    parent_split: bool,
    split: Split,
    /// What the cell above was last told that this one wants, and what the cells below were.
    told_above: Demand,
    told_below: Demand,
    changed: bool,
}

impl Broker {
    pub(super) fn new(cx: &Context, cell: Cell, key: Id) -> Self {
        let (clients, recent, courses, split, told_above, told_below) = Default::default();
        let (uplink, parent_split) = (above(cell).map(|above| Uplink::new(cx, above)), true);
        Self {
            cell,
            key,
            clients,
            recent,
            courses,
            uplink,
            parent_split,
            split,
            told_above,
            told_below,
            changed: true,
        }
    }

    pub(super) fn root_above(&self) -> Option<Id> {
        self.uplink.as_ref()?.root
    }

    pub(super) fn on_post(&mut self, cx: &mut Context, raised: Arc<Raised>, way: Way) {
        let mut held = Held::new(cx.clock(), raised.clone(), way);
        let (fields, mut plain) = (Fields::of(&raised.event.data), None);
        for (&who, client) in &self.clients {
            offer(cx, &mut held, (who, client), &fields, &mut plain);
        }
        self.recent.push(cx.shared.memory, held);
    }

    pub(super) fn on_assigned(&mut self, cx: &mut Context, assigned: Assigned) {
        let managed = self.courses.entry(assigned.record.course.id);
        let managed = managed.or_insert_with(|| Managed::new(self.cell, assigned.record.clone()));
        managed.on_assigned(cx, &self.clients, assigned);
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
        let Some(uplink) = &mut self.uplink else { return Ok(()) };
        if uplink.on_answer(cx, from, &answer) {
            self.parent_split = answer.split || self.cell.depth() <= Cell::DISTRICT;
            let (who, client) = (Who::Cell(uplink.cell, Way::Up), Client::above(cx, from, answer)?);
            self.serve(cx, who, client);
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.uplink.iter_mut().for_each(|uplink| uplink.on_lost(peer));
        self.drop_clients(|client| client.peer == peer);
    }

    /// Returns whether the cell is still of use.
    pub(super) fn tend(&mut self, cx: &mut Context) -> bool {
        let now = cx.clock();
        self.recent.tend(now);
        self.drop_clients(|client| client.time + LEASE < now || cx.overlay.is_banned(client.peer));
        self.courses.retain(|_, managed| managed.tend(cx, &self.clients));
        if self.uplink.as_ref().is_some_and(|uplink| uplink.is_due(now)) || self.changed {
            self.take_stock(cx);
        }
        let listens = self.clients.keys().any(|who| who.is_beyond(Way::Down));
        listens || !self.recent.is_empty() || !self.courses.is_empty()
    }

    /// Sends everybody to the key's new owner, and gives that the continuous events and the recent
    /// ones, whose raisers may have had a receipt.
    pub(super) fn hand_over(mut self, cx: &mut Context) {
        for held in self.recent.since(cx.clock() - REPEATED, cx.clock()) {
            let (raised, way) = (Some(held.raised.signed.clone()), held.way.into());
            cx.route(self.key, Body::Post(Post { cell: self.cell.path(), raised, way }));
        }
        self.courses.values_mut().for_each(|managed| managed.hand_off(cx));
        for (&who, client) in self.clients.iter().filter(|(who, _)| who.is_beyond(Way::Down)) {
            cx.send(client.peer, Body::Answer(Answer { moved: true, ..self.address(who) }));
        }
    }

    /// Takes a client's latest word, and sends it what that shows it to lack.
    fn serve(&mut self, cx: &mut Context, who: Who, mut client: Client) {
        let same = |old: &&Client| (old.peer, old.incarnation) == (client.peer, client.incarnation);
        let old = self.clients.get(&who).filter(same);
        let changed = old.is_none_or(|old| old.demand != client.demand);
        let since = match (old, who) {
            (Some(_), Who::Peer(_)) => client.since.max(client.pending - HINDSIGHT),
            (Some(_), Who::Cell(..)) if !changed => SharedTime::NEVER,
            (_, Who::Cell(..)) => client.since.max(cx.clock() - REPEATED),
            (None, Who::Peer(_)) => client.since,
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
    fn take_stock(&mut self, cx: &mut Context) {
        let (now, most) = (cx.clock(), cx.config.listeners + 1);
        let fits = |client: &Client| {
            client.subscriptions.iter().any(|subscription| {
                subscription.is_current() && fits_below(subscription.reach(), self.cell)
            })
        };
        let small = self.crowd(most, |_, client| fits(client)).len();
        let below =
            self.crowd(most, |who, client| matches!(who, Who::Cell(..)) && fits(client)).len();
        self.split.count(cx.now(), cx.config.listeners, small, below);
        let crowd =
            self.crowd(most, |_, _| self.cell.depth() > Cell::DISTRICT).into_iter().collect();

        self.changed = false;
        let ((up, since), (down, _)) = (self.wanted(Way::Down), self.wanted_above());
        if let Some(uplink) =
            self.uplink.as_mut().filter(|it| it.is_due(now) || up != self.told_above)
        {
            let (demand, child) = (up.encode(), self.cell.path());
            let since = since.as_micros();
            uplink.report(cx, Report { demand, since, child, crowd, ..Report::default() });
        }
        self.told_above = up;
        if down != self.told_below {
            self.told_below = down;
            let children = self.clients.keys().filter(|who| !who.is_beyond(Way::Up));
            children.for_each(|&child| self.answer(cx, child, SharedTime::ZERO));
        }
    }

    /// Up to `most` of the peers that some clients stand for. One may listen in several cells below.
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
    fn wanted(&self, way: Way) -> Wanted {
        let clients = self.clients.iter().filter(|(who, _)| who.is_beyond(way)).map(|(_, it)| it);
        let since = clients.clone().map(|client| client.since).min().unwrap_or(SharedTime::NEVER);
        (Demand::merged(clients.map(|client| &client.demand)), since)
    }

    /// Nothing enters below a district, so nothing rises from there.
    fn wanted_above(&self) -> Wanted {
        let wide = self.cell.depth() < Cell::DISTRICT;
        if wide { self.wanted(Way::Up) } else { (Demand::default(), SharedTime::NEVER) }
    }

    fn address(&self, who: Who) -> Answer {
        let child = if let Who::Cell(child, _) = who { child.path() } else { 0 };
        Answer { cell: self.cell.path(), child, ..Answer::default() }
    }

    fn answer(&self, cx: &mut Context, who: Who, time: SharedTime) {
        let Some(client) = self.clients.get(&who) else { return };
        let parent_split = self.parent_split;
        let split = parent_split && self.split.holds(cx.now());
        let mut answer =
            Answer { time: time.as_micros(), split, parent_split, ..self.address(who) };
        if let Who::Cell(..) = who {
            let (demand, since) = self.wanted_above();
            (answer.demand, answer.since) = (demand.encode(), since.as_micros());
        }
        let good = |(id, version): &(&u64, &u64)| {
            self.courses.get(*id).is_some_and(|managed| managed.record.version == **version)
        };
        answer.vouched = client.copies.iter().filter(good).map(|(&id, _)| id).collect();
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
    if !client.is_touched((&event.area, event.time), &event.topic, fields)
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
        Who::Cell(cell, way) => {
            let post = Post { cell: cell.path(), raised: Some(signed.clone()), way: way.into() };
            cx.send(client.peer, Body::Post(post));
        }
    }
}
