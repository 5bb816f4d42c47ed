//! One peer's part in one zone's tree. It tells each neighbour what all the rest of its side wants,
//! and sends an event only to the neighbours that have asked for it.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Class, Id, Malformed, Map, SharedTime};
use palmier_proto::events::{Spread, SubscriptionFilter, Way, message::Body};

use super::root_watch::{RootWatch, Succession};
use crate::{
    Occurrence,
    events::{
        Context, TICK,
        demand::Demand,
        memory::{Held, MEMORY, Recent, mark},
        raised::Raised,
        value::Fields,
    },
    wire::Wire,
};

/// The least time between two exact filters to one neighbour, and between two unanswered ones.
const CALM: Duration = Duration::from_secs(1);
/// How long those beyond a lost neighbour take to come back.
const REPAIR: Duration = Duration::from_secs(4);
/// This long after its last event a peer makes sure of its link, so that it knows before it leaves.
const CHECK: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Neighbour {
    /// This peer's random number for the time that it has had the neighbour.
    session: u32,
    /// The neighbour's own such number, and its filter, once it has sent one.
    heard: u32,
    wants: Option<Demand>,
    /// Marks the held events that it has.
    mark: u32,
    /// What it has said of the root, and what it was told of that.
    root: Succession,
    told_root: Succession,
    /// The last filter that it was sent, unless it needs that again.
    told: Option<Demand>,
    told_at: SharedTime,
    /// Whether this side's demand may have changed since, and whether it was told too much.
    outdated: bool,
    inexact: bool,
}

impl Neighbour {
    fn wants(&self, event: &Occurrence, fields: &Fields) -> bool {
        let wants = |it: &Demand| it.since <= event.time && it.wants(&event.topic, fields);
        self.wants.as_ref().is_some_and(wants)
    }
}

#[derive(Default)]
pub(crate) struct Relay {
    pub(super) key: Id,
    /// Only a peer that has joined the tree knows the zone's name. Others are its root, or forward.
    pub(crate) name: Option<Arc<str>>,
    /// What this peer wants, while it has an entity in the zone.
    pub(super) own: Option<Demand>,
    /// When the game last had other business with the zone.
    pub(super) used: SharedTime,
    /// When the link to the `witness` was last probed, and when it was last found silent.
    probed: SharedTime,
    suspected: SharedTime,
    attached: bool,
    parent: Option<Id>,
    root_watch: RootWatch,
    /// When a neighbour was last lost.
    torn: Option<SharedTime>,
    neighbours: Map<Id, Neighbour>,
    pub(super) recent: Recent,
}

impl Relay {
    pub(super) fn new(key: Id) -> Self {
        Self { key, ..Self::default() }
    }

    pub(crate) fn has_neighbour(&self, peer: Id) -> bool {
        self.neighbours.contains_key(&peer)
    }

    pub(crate) fn neighbours(&self) -> impl Iterator<Item = Id> {
        self.neighbours.keys().copied()
    }

    /// Whether this peer has its place in the tree, and knows what is wanted beyond it.
    pub(super) fn is_settled(&self) -> bool {
        self.attached && self.neighbours.values().all(|neighbour| neighbour.wants.is_some())
    }

    /// Whether also those beyond a lost neighbour have had the time to come back.
    pub(crate) fn is_whole(&self, now: SharedTime) -> bool {
        self.is_settled() && self.torn.is_none_or(|torn| torn + REPAIR <= now)
    }

    /// Whether this peer has been out of touch with the tree ever since a time. While events from
    /// then are still held, a suspicion is enough, since the tree may not be repaired yet.
    pub(super) fn is_out_of_touch(&self, cx: &Context, since: SharedTime) -> bool {
        // The root watch first looks a tick after the tree is joined.
        self.root_watch.detached.is_some_and(|detached| detached <= since + TICK)
            || cx.clock() < since + MEMORY && since <= self.suspected
    }

    /// A neighbour whose answers show that this peer is in touch.
    fn witness(&self) -> Option<Id> {
        self.parent.or_else(|| self.neighbours().next())
    }

    pub(super) fn is_wanted_beyond(&self, event: &Occurrence) -> bool {
        let fields = Fields::of(&event.data);
        self.neighbours.values().any(|neighbour| neighbour.wants(event, &fields))
    }

    pub(super) fn want(&mut self, own: Option<Demand>) {
        if self.own != own {
            self.own = own;
            self.note_change(None);
        }
    }

    pub(super) fn on_lost(&mut self, now: SharedTime, peer: Id) {
        if self.neighbours.swap_remove(&peer).is_some() {
            self.torn = Some(now);
            self.note_change(None);
        }
    }

    pub(super) fn on_filter(
        &mut self,
        cx: &mut Context,
        from: Id,
        filter: SubscriptionFilter,
    ) -> Result<(), Malformed> {
        let demand = Demand::decode(filter.demand)?;
        self.follow_tree(cx);
        let Some(neighbour) = self.neighbours.get_mut(&from) else { return Ok(()) };
        if std::mem::replace(&mut neighbour.heard, filter.session) != filter.session {
            neighbour.mark = mark(cx);
        }
        if filter.heard != neighbour.session {
            neighbour.told = None;
        }
        let since = demand.since;
        neighbour.wants = Some(demand);
        let [rooted, former] = [filter.rooted, filter.former].map(SharedTime::from_micros);
        neighbour.root = Succession { rooted, former };
        for held in self.recent.since(since, cx.clock()) {
            let event = held.raised.event.clone();
            offer(cx, self.key, held, (from, neighbour), &Fields::of(&event.data));
        }
        self.note_change(Some(from));
        self.follow_root(cx);
        self.tell(cx);
        Ok(())
    }

    /// Passes on an event that this peer has raised, or that has come from a neighbour.
    pub(super) fn spread(&mut self, cx: &mut Context, from: Id, raised: &Arc<Raised>) {
        let mut held = Held::new(cx.clock(), raised.clone(), Way::Across);
        held.sent.extend(self.neighbours.get(&from).map(|neighbour| neighbour.mark));
        let fields = Fields::of(&raised.event.data);
        for (&peer, neighbour) in &self.neighbours {
            offer(cx, self.key, &mut held, (peer, neighbour), &fields);
        }
        // A first link between two guests takes seconds to open, and the root is nearer than that.
        if from == cx.me() && !self.attached {
            let spread =
                Spread { zone: Some(self.key.into()), raised: Some(raised.signed.clone()) };
            cx.route(self.key, Body::Spread(spread));
        }
        self.recent.push(cx.shared.memory, held);
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.recent.tend(cx.clock());
        self.follow_tree(cx);
        self.follow_root(cx);
        self.tell(cx);
        if self.probed < self.used && self.used + CHECK <= cx.clock() {
            self.probed = cx.clock();
            // What was heard lately may have left before the event did.
            self.witness().inspect(|&peer| cx.overlay.probe(peer, Duration::ZERO));
        }
    }

    fn follow_root(&mut self, cx: &mut Context) {
        let told = self.parent.and_then(|parent| self.neighbours.get(&parent)).map(|it| it.root);
        let place = (self.attached && self.parent.is_none(), self.parent);
        let away = self.root_watch.follow(cx, place, told.map(|it| it.rooted));
        let now = cx.clock();
        let apart = self.neighbours.values().filter_map(|it| self.root_watch.hear(now, it.root));
        if let Some(since) = apart.chain(away).min().filter(|_| self.name.is_some()) {
            cx.shared.memory.miss(since);
        }
    }

    fn follow_tree(&mut self, cx: &mut Context) {
        let is_silent = |peer| cx.overlay.contact_of(peer).is_some() && !cx.overlay.is_linked(peer);
        if self.witness().is_some_and(is_silent) {
            self.suspected = cx.clock();
        }
        let tree = cx.scribe.tree(self.key);
        self.parent = tree.as_ref().and_then(|it| it.parent);
        self.attached =
            tree.as_ref().is_some_and(|it| it.parent.is_some() || it.root == Some(cx.me()));
        let mut peers =
            tree.map_or(Vec::new(), |it| it.children.into_iter().chain(it.parent).collect());
        peers.sort_unstable();
        let before = self.neighbours.len();
        self.neighbours.retain(|peer, _| peers.binary_search(peer).is_ok());
        if self.neighbours.len() < before {
            self.note_change(None);
        }
        for peer in peers {
            let new = || Neighbour { session: mark(cx), mark: mark(cx), ..Neighbour::default() };
            self.neighbours.entry(peer).or_insert_with(new);
        }
    }

    fn note_change(&mut self, at: Option<Id>) {
        let others = self.neighbours.iter_mut().filter(|(peer, _)| Some(**peer) != at);
        others.for_each(|(_, neighbour)| neighbour.outdated = true);
    }

    /// A filter for more goes at once. While changes follow each other closely it is for whole
    /// topics, so that a crowd of arrivals costs a few small messages.
    fn tell(&mut self, cx: &mut Context) {
        let now = cx.clock();
        for index in 0..self.neighbours.len() {
            let Some((&peer, neighbour)) = self.neighbours.get_index_mut(index) else { continue };
            let root = Some(self.root_watch.root)
                .filter(|root| self.parent != Some(peer) || root.extends(neighbour.root))
                .unwrap_or_default();
            if std::mem::replace(&mut neighbour.told_root, root) != root {
                neighbour.told = None;
            }
            let (calm, unanswered) = (neighbour.told_at + CALM <= now, neighbour.wants.is_none());
            let is_news = neighbour.told.is_none() || neighbour.outdated;
            if !(is_news || calm && (neighbour.inexact || unanswered)) {
                continue;
            }
            let exact = self.wanted_apart_from(peer);
            let neighbour = &mut self.neighbours[index];
            let filter = match &neighbour.told {
                None => Some(exact.clone()),
                Some(told) if calm => (*told != exact || unanswered).then(|| exact.clone()),
                Some(told) if told.covers(&exact) => None,
                Some(_) => Some(exact.opened()),
            };
            if let Some(demand) = &filter {
                let body = SubscriptionFilter {
                    zone: Some(self.key.into()),
                    demand: demand.encode(),
                    session: neighbour.session,
                    heard: neighbour.heard,
                    rooted: root.rooted.as_micros(),
                    former: root.former.as_micros(),
                };
                // Without a link the neighbour is about to be lost, or will ask again.
                cx.overlay.send(peer, &Body::Filter(body).parcel(), Class::Reliable);
                (neighbour.told, neighbour.told_at) = (filter, now);
            }
            (neighbour.outdated, neighbour.inexact) = (false, neighbour.told != Some(exact));
        }
    }

    fn wanted_apart_from(&self, peer: Id) -> Demand {
        let others = self.neighbours.iter().filter(|(other, _)| **other != peer);
        Demand::merged(others.filter_map(|(_, it)| it.wants.as_ref()).chain(&self.own))
    }
}

fn offer(
    cx: &mut Context,
    zone: Id,
    held: &mut Held,
    (peer, to): (Id, &Neighbour),
    fields: &Fields,
) {
    let Raised { event, signed, .. } = &*held.raised;
    if to.wants(event, fields) && !held.sent.contains(&to.mark) {
        held.sent.push(to.mark);
        let spread = Spread { zone: Some(zone.into()), raised: Some(signed.clone()) };
        cx.overlay.send(peer, &Body::Spread(spread).parcel(), Class::Reliable);
    }
}
