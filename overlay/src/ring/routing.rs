//! Routing a message, be it the application's or a [`join`](super::join): [`Ring::on_routed`] takes
//! it in, [`Ring::next_hop`] picks its way, and [`Ring::dispatch`] acts on it at the key's owner.

use bytes::Bytes;
use palmier_proto::overlay::{
    self as wire, Check, Checked, Connect, Content, content::Body, frame,
};
use rand::seq::IteratorRandom;

use super::{
    Forwarding, Passage, Ring, RouteError, Standing, Upcall,
    envelope::{Envelope, upkeep},
    router::Pending,
    sampling, siblings,
};
use crate::{Contact, Id, MAX_ROUTED, Malformed, Time};

/// How many routes a message takes when it is spread. With a fifth of the ring dropping messages, all
/// of them fail for one message in a thousand.
pub(super) const ROUTES: usize = 8;

enum Hop {
    Here,
    To(Id),
    /// The key may belong to a peer that is neither confirmed nor given up.
    Hold,
}

impl Ring {
    /// Routes a message of the layer above.
    /// Its first hop goes to `via`, if that is a member in reach and nearer to the key.
    pub(crate) fn route(&mut self, content: Content, via: Option<Id>) -> Result<(), RouteError> {
        match &content.body {
            Some(Body::Payload(it)) if it.len() > MAX_ROUTED => Err(RouteError::TooLarge(it.len())),
            _ if !content.upkeep && self.router.is_crowded() => Err(RouteError::Busy),
            _ => {
                let (message, cx) = (self.router.envelope(self.cx.id(), content), &self.cx);
                let nearer =
                    |peer: Id| cx.guest || peer.rank(message.key) < cx.id().rank(message.key);
                let now = cx.now();
                match via
                    .filter(|&it| nearer(it) && cx.may_be_member(it) && cx.links.is_healthy(it))
                {
                    None => self.forward(message, now),
                    via => self.router.send(&mut self.cx, message, via, now),
                }
                Ok(())
            }
        }
    }

    /// Does what the application has decided for a message that is passing through.
    pub(crate) fn pass_on(&mut self, message: Box<Envelope>, forwarding: Forwarding) {
        match forwarding {
            Forwarding::Forward => self.forward(message, self.cx.now()),
            Forwarding::Replace(payload) if payload.len() > MAX_ROUTED => {
                self.cx.links.counters.unroutable += 1;
            }
            Forwarding::Replace(payload) => {
                let content = Content {
                    body: Some(Body::Payload(payload)),
                    traced: false,
                    ..message.content
                };
                let mut own = self.router.envelope(self.cx.id(), content);
                own.wire.hops = message.wire.hops;
                self.forward(own, self.cx.now());
            }
            Forwarding::Stop => {}
        }
    }

    /// Routes new messages from this peer.
    pub(super) fn originate(&mut self, contents: impl IntoIterator<Item = Content>) {
        for content in contents {
            let message = self.router.envelope(self.cx.id(), content);
            self.forward(message, self.cx.now());
        }
    }

    /// Routes a new message, by another first hop than `avoided` if there is one.
    pub(super) fn originate_around(&mut self, content: Content, avoided: Option<Id>) {
        let now = self.cx.now();
        let message = self.router.envelope(self.cx.id(), content);
        let others = Vec::from_iter(
            self.first_hops().filter(|&it| avoided.is_some_and(|avoided| avoided != it)),
        );
        match others.into_iter().choose(&mut self.cx.random) {
            None => self.forward(message, now),
            other => self.router.send(&mut self.cx, message, other, now),
        }
    }

    /// The peers that a route can begin with.
    pub(super) fn first_hops(&self) -> impl Iterator<Item = Id> {
        let Self { cx, hosts, .. } = self;
        cx.table
            .ids()
            .filter(|&it| cx.links.is_healthy(it))
            .chain(hosts.healthy(&cx.links).filter(|_| cx.guest))
    }

    pub(super) fn on_routed(&mut self, from: Id, wire: wire::Routed) -> Result<(), Malformed> {
        self.cx.links.send_frame(from, frame::Body::RoutedAck(wire.ticket));
        let mut message = Envelope::open(&mut self.cx.links, from, wire)?;
        let joins = matches!(message.content.body, Some(Body::Join(_)));
        message.wire.spread |=
            joins && from == message.origin && !self.cx.knows(from) && self.is_wary();
        let passage = self
            .conduct
            .as_mut()
            .filter(|_| !self.cx.owns(message.key) && message.key != self.cx.id());
        match passage.map_or(Passage::Passed, |conduct| conduct.pass(from, message.key)) {
            Passage::Passed => {}
            Passage::Dropped => return Ok(()),
            Passage::Kept => {
                self.deliver(message);
                return Ok(());
            }
            Passage::Diverted(to) => {
                self.cx.links.connect(&to);
                message.send(&mut self.cx.links, to.id(), 0);
                return Ok(());
            }
        }
        match message.for_application() {
            _ if joins && self.cx.membership == Standing::Waiting => {
                self.cx.links.send_frame(from, frame::Body::Waiting(self.bootstrap.waiting()));
            }
            _ if self.may_be_replayed(&message) => self.cx.links.counters.unroutable += 1,
            Some(passing) if matches!(self.next_hop(&message), Hop::To(_)) => {
                self.cx.upcalls.push_back(Upcall::Forward(passing, message));
            }
            _ => self.forward(message, self.cx.now()),
        }
        Ok(())
    }

    /// Finds another way for what `peer` has not acknowledged.
    pub(super) fn reroute(&mut self, peer: Id) {
        self.retry(|pending| pending.to.is_none_or(|to| to == peer));
    }

    pub(super) fn release_held(&mut self) {
        self.retry(|pending| pending.to.is_none());
    }

    pub(super) fn tend_routes(&mut self) {
        let now = self.cx.now();
        self.router.expire(&mut self.cx);
        self.retry(|pending| pending.to.is_none() && pending.late <= now);
        self.router.probe(&mut self.cx);
    }

    /// Asks a peer that cannot be dialled to dial this one.
    pub(super) fn request_connect(&mut self, peer: Id) {
        let links = &self.cx.links;
        let Some(session) = links.opening_session(peer).filter(|_| self.cx.has_joined()) else {
            return;
        };
        let relay = match self.hosts.relay_for(peer, links).and_then(|host| links.contact(host)) {
            _ if !links.me.is_guest() => Bytes::new(),
            Some(host) => host.encode(),
            None => return,
        };
        let request = Body::Connect(Connect { contact: links.me.encode(), session, relay });
        self.originate([Content { personal: true, ..upkeep(peer, request) }]);
    }

    fn on_connect(&mut self, requester: Contact, request: &Connect) -> Result<(), Malformed> {
        let relay =
            (!request.relay.is_empty()).then(|| Contact::decode(&request.relay)).transpose()?;
        let links = &mut self.cx.links;
        let unknown = relay.as_ref().filter(|&relay| links.contact(relay.id()) != Some(relay));
        if unknown.is_some_and(|relay| !links.is_genuine(relay)) {
            return Err(Malformed("a connect request names a relay that is made up"));
        }
        links.on_connect(requester, request.session, relay);
        self.reachability.on_connect_request(&mut self.cx);
        Ok(())
    }

    fn may_be_replayed(&self, message: &Envelope) -> bool {
        let (now, clock) = (self.cx.now(), &self.cx.links.clock);
        // To a peer that is ahead of all others, everything seems old.
        message.from != message.origin
            && !clock.is_ahead()
            && message.sent().is_some_and(|sent| !self.router.remembers(clock.at(now) - sent, now))
    }

    fn retry(&mut self, wanted: impl Fn(&Pending) -> bool) {
        for mut pending in self.router.take(wanted) {
            pending.message.wire.rerouted |= pending.to.is_some();
            self.forward(pending.message, pending.since);
        }
    }

    pub(super) fn forward(&mut self, mut message: Box<Envelope>, since: Time) {
        // A search is judged by how many of its routes arrive, so it takes them even to a near key.
        let spreads = message.wire.spread
            && matches!(message.content.body, Some(Body::Locate(_)))
            && self.cx.leaves.is_full();
        match self.next_hop(&message) {
            Hop::Here => {
                if spreads {
                    self.spread(&mut message, self.cx.id());
                }
                self.deliver(message)
            }
            Hop::To(peer) if spreads || self.cx.guest || !self.cx.leaves.covers(message.key) => {
                self.send_far(message, peer, since)
            }
            Hop::To(peer) => self.router.send(&mut self.cx, message, Some(peer), since),
            Hop::Hold => self.router.send(&mut self.cx, message, None, since),
        }
    }

    /// Sends a message on a route of several hops, of which `usual` is the first. A wary peer trusts
    /// none of them: it finds the owner for a payload, and spreads what is small.
    fn send_far(&mut self, mut message: Box<Envelope>, usual: Id, since: Time) {
        let (key, wary) = (message.key, message.is_own() && self.is_wary());
        let is_small = matches!(
            message.content.body,
            Some(Body::Join(_) | Body::Locate(_) | Body::Connect(_))
        );
        let mut next = Some(usual);
        if is_small && (wary || message.wire.spread) {
            self.spread(&mut message, usual);
        } else if wary && matches!(message.content.body, Some(Body::Payload(_))) {
            let owner = self.find_owner(key);
            next = owner
                .map(|owner| owner.filter(|&it| self.cx.links.is_healthy(it)).unwrap_or(usual));
        } else if message.is_own() && message.wire.content.is_empty() {
            self.checks.note(&mut self.cx, (key, usual), &message.content);
        }
        self.router.send(&mut self.cx, message, next, since);
    }

    /// Sends copies of a message on other routes than the `usual` one.
    fn spread(&mut self, message: &mut Envelope, usual: Id) {
        // A guest's hosts spread it further.
        message.wire.spread = self.cx.guest;
        let others =
            Vec::from_iter(self.first_hops().filter(|&it| it != usual && it != message.origin));
        for hop in others.into_iter().sample(&mut self.cx.random, ROUTES - 1) {
            message.send(&mut self.cx.links, hop, 0);
        }
    }

    fn deliver(&mut self, mut message: Box<Envelope>) {
        let (key, me, cx) = (message.key, self.cx.id(), &mut self.cx);
        // The member that had the key before may still have the guest, or have got the message.
        let is_missed = match message.content.body {
            Some(Body::Check(check)) => {
                !self.router.has_delivered((message.origin, message.content.run), check.serial)
            }
            _ => message.content.personal && key != me,
        };
        if is_missed && !message.wire.fallback {
            let former = cx.nearest(key, 2).into_iter().find(|&peer| peer != me);
            if let Some(former) = former.filter(|&peer| cx.links.is_healthy(peer)) {
                message.wire.fallback = true;
                return message.send(&mut cx.links, former, 0);
            }
        }
        // Each copy of a search is answered, so that the searcher can count them.
        let is_search = matches!(message.content.body, Some(Body::Locate(_)));
        if (is_search || self.router.admit(&message, cx.now())) && self.dispatch(&message).is_err()
        {
            // Its origin has signed it, and those who passed it on could not tell.
            self.cx.links.counters.malformed += 1;
            self.cx.links.blame(message.origin);
        }
    }

    /// Hands a message that has arrived to the protocol that it belongs to.
    fn dispatch(&mut self, message: &Envelope) -> Result<(), Malformed> {
        let (key, cx) = (message.key, &mut self.cx);
        let author = |contact| Contact::decode_of(message.origin, contact);
        match &message.content.body {
            Some(Body::Join(_) | Body::Seek(_) | Body::Locate(_)) if message.content.personal => {
                return Err(Malformed("a message for a key's owner is routed to a peer"));
            }
            Some(Body::Join(join)) => self.on_join(&author(&join.contact)?, join.member),
            Some(Body::Seek(seek)) => sampling::on_seek(cx, key, &author(&seek.contact)?, seek),
            Some(Body::Connect(request)) if key == cx.id() => {
                self.on_connect(author(&request.contact)?, request)?
            }
            Some(Body::Locate(search)) => {
                author(&search.contact).and_then(|_| siblings::summon(cx, key, search))?
            }
            &Some(Body::Check(Check { serial, number })) => {
                let came = self.router.has_delivered((message.origin, message.content.run), serial);
                self.originate([Content {
                    personal: true,
                    ..upkeep(message.origin, Body::Checked(Checked { number, came }))
                }]);
            }
            &Some(Body::Checked(answer)) if key == cx.id() => self.checks.on_checked(cx, answer),
            Some(Body::Admission(request)) => {
                let answer = self.admission.on_routed(cx, message, request)?;
                self.originate(answer);
            }
            _ => cx.upcalls.extend(message.for_application().map(Upcall::Deliver)),
        }
        Ok(())
    }

    fn next_hop(&mut self, message: &Envelope) -> Hop {
        let (key, cx) = (message.key, &self.cx);
        if message.content.personal {
            if key == cx.id() && cx.standing() != Standing::Waiting {
                return Hop::Here;
            } else if self.guests.contains(key) && cx.links.is_healthy(key) {
                return Hop::To(key);
            } else if message.wire.fallback {
                return Hop::Here;
            }
        } else if message.wire.fallback && matches!(message.content.body, Some(Body::Check(_))) {
            return Hop::Here;
        }
        // What comes to a guest that is becoming a member is meant for the member.
        let joining = cx.membership == Standing::Joining && !message.is_own();
        if cx.guest && !joining {
            return self.hosts.nearest(key, &cx.links).map_or(Hop::Hold, Hop::To);
        }
        // The owner itself could hide its siblings, so the first peer that knows them summons them.
        let is_search = matches!(&message.content.body, Some(Body::Locate(it)) if !it.owner);
        if is_search && cx.is_member() && siblings::in_sight(cx, key).is_some() {
            return Hop::Here;
        }
        // A join avoids its joiner, which after a restart may still be in the leaf sets.
        let around = matches!(message.content.body, Some(Body::Join(_))).then_some(key);
        self.next_member(key, around)
    }

    /// Pastry's three cases. Unlike the paper's, every hop must come nearer to the key, which
    /// rules out loops while peers disagree about the ring.
    fn next_member(&mut self, key: Id, around: Option<Id>) -> Hop {
        let bar = match self.cx.membership {
            Standing::Waiting | Standing::Joining | Standing::Guest => return Hop::Hold,
            Standing::Member => self.cx.id().rank(key),
            Standing::Leaving => (u128::MAX, key),
        };
        let nearer = |peer: &Id| peer.rank(key) < bar && Some(*peer) != around;
        let usable = |peer: &Id| nearer(peer) && self.cx.links.is_healthy(*peer);
        let (leaves, table) = (&self.cx.leaves, &self.cx.table);
        let covered = leaves.covers(key);
        let entry = table.entry_for(key);
        if let Some(peer) = entry.filter(|peer| !covered && usable(peer)) {
            return Hop::To(peer);
        }
        let shared = table.shared_digits(self.cx.id(), key);
        let loses_digits = |peer: Id| !covered && table.shared_digits(peer, key) < shared;
        let known = || leaves.ids().iter().copied().chain(table.ids());
        let order = |peer: &Id| (loses_digits(*peer), peer.rank(key));
        let best = match known().filter(nearer).min_by_key(order) {
            Some(peer) if !usable(&peer) => known().filter(usable).min_by_key(order),
            best => best,
        };
        let doubtful = || known().chain(self.neighbours.awaited(self.cx.now())).any(|p| nearer(&p));
        let hop = match best {
            Some(peer) => Hop::To(peer),
            None if doubtful() => Hop::Hold,
            None => Hop::Here,
        };
        if !covered && entry.is_none() {
            self.sampling.note_gap(&mut self.cx);
        }
        hop
    }
}
