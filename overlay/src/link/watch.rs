//! Probing the links that someone depends on, and closing those that are dead, idle or unwelcome.

use std::time::Duration;

use palmier_proto::overlay::Signal;

use super::{
    Event, Links, Outcome, Request,
    connections::{Connection, Stage},
    liveness::Finding,
    state::{Link, Usage},
};
use crate::{
    Alarm, Contact, DialError, Id, IdMap, Time,
    basics::{ConnectionId, Lane},
};

/// How long a connection may go without a greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a link that nobody needs stays open after its last use.
const IDLE: Duration = Duration::from_secs(8);
/// A link used this recently is not closed at the other side's request.
const RECENT: Duration = Duration::from_secs(3);
const SWEEP: Duration = Duration::from_secs(4);
/// The higher id waits this much longer for a heartbeat, so that only one side pings.
const STAGGER: Duration = Duration::from_millis(400);
/// A member that all have banned goes only if it leaves this many behind. One alone could not
/// carry on the ring's majorities, and guests could not carry on at all.
const MIN_REMAINING: usize = 2;

/// How soon the death of a neighbour must be noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Watch {
    /// As soon as its traffic stops, or within a heartbeat if it sends none.
    Close,
    /// Within a heartbeat, however its traffic comes and goes.
    Steady,
    /// Within four heartbeats.
    Loose,
    /// Whenever the transport does. The link is only kept open.
    Hold,
}

/// Which links are to be looked at, and when.
#[derive(Default)]
pub(super) struct Watchlist {
    heartbeat: Duration,
    /// The peers that someone depends on, in order.
    watched: Vec<(Id, Watch)>,
    /// Links that are being opened or probed.
    pending: Vec<Id>,
    alarm: Alarm,
    next_sweep: Time,
    /// When this peer last lost an address.
    moved: Option<Time>,
}

impl Watchlist {
    pub(super) fn new(heartbeat: Duration) -> Self {
        Self { heartbeat, ..Self::default() }
    }

    pub(super) fn check_at(&mut self, peer: Id, time: Time) {
        if !self.pending.contains(&peer) {
            self.pending.push(peer);
        }
        self.alarm.set(time);
    }

    fn contains(&self, peer: Id) -> bool {
        self.watched.binary_search_by_key(&peer, |(watched, _)| *watched).is_ok()
    }

    /// The peers under these kinds of watch that have been silent for too long.
    fn overdue(&mut self, kinds: &[Watch], links: &IdMap<Link>, me: Id, now: Time) -> Vec<Id> {
        let mut overdue = Vec::new();
        for &(peer, watch) in self.watched.iter().filter(|(_, watch)| kinds.contains(watch)) {
            let Some(link) = links.get(&peer).filter(|link| link.is_open()) else { continue };
            let stagger = if peer < me { STAGGER } else { Duration::ZERO };
            let patience = match watch {
                Watch::Close => link.liveness.patience(self.heartbeat + stagger),
                Watch::Steady => self.heartbeat + stagger,
                _ => 4 * self.heartbeat,
            };
            let due = link.liveness.last_heard + patience;
            if due <= now {
                overdue.push(peer);
            } else if watch == Watch::Close {
                self.alarm.set(due);
            }
        }
        overdue
    }
}

impl Links {
    pub(crate) fn deadline(&self) -> Time {
        let hold = self.holds.next().map_or(Time::NEVER, |hold| hold.due);
        hold.min(self.twins.stop.time())
            .min(self.watchlist.alarm.time())
            .min(self.uplink.retry.time())
            .min(self.uplink.budget.capacity.trailer.time())
    }

    pub(crate) fn on_deadline(&mut self) {
        self.events.extend(self.twins.stop.ring(self.now).then_some(Event::IdentityInUse));
        // The flush that follows is the retry.
        self.uplink.retry.ring(self.now);
        self.tend_holds();
        if !self.watchlist.alarm.ring(self.now) {
            return;
        }
        for peer in std::mem::take(&mut self.watchlist.pending) {
            let Some(link) = self.links.get(&peer) else { continue };
            match link.liveness.next_ping() {
                _ if !link.is_open() => self.tend_opening(peer),
                Some(due) if self.now < due => self.watchlist.check_at(peer, due),
                Some(_) => self.ping(peer),
                // If the other side's close was lost, its transport repeats it for a ping.
                None if link.usage == Usage::Releasing => self.ping(peer),
                None => {}
            }
        }
        self.watch(&[Watch::Close]);
    }

    /// Starts to ping `peer` unless it was heard within `patience`.
    pub(crate) fn probe(&mut self, peer: Id, patience: Duration) {
        let silent = self.open(peer).is_some_and(|link| {
            link.liveness.next_ping().is_none() && link.liveness.last_heard + patience <= self.now
        });
        if silent {
            self.ping(peer);
        }
    }

    /// Most connections do not survive the loss of an address. The sooner that shows the better,
    /// and it says nothing of their peers.
    pub(crate) fn on_address_lost(&mut self) {
        self.watchlist.moved = Some(self.now);
        self.open_peers().into_iter().for_each(|peer| self.probe(peer, Duration::ZERO));
    }

    /// Takes the peers that must be watched, and a test for the others that must stay linked.
    pub(crate) fn survey(
        &mut self,
        neighbours: impl FnOnce(&mut Vec<(Id, Watch)>),
        in_ring: impl Fn(Id) -> bool,
    ) {
        let watched = &mut self.watchlist.watched;
        watched.clear();
        neighbours(watched);
        watched.extend(self.circuits.relays().map(|relay| (relay, Watch::Hold)));
        watched.sort_unstable();
        watched.dedup_by_key(|(peer, _)| *peer);
        self.watch(&[Watch::Close, Watch::Steady]);
        if self.watchlist.next_sweep <= self.now {
            self.watchlist.next_sweep = self.now + SWEEP;
            self.watch(&[Watch::Loose]);
            self.sweep(in_ring);
        }
        self.uplink.budget.capacity.sweep(self.now);
        if self.uplink.budget.capacity.witnesses.has_vacancy() {
            self.open_peers().into_iter().for_each(|peer| self.consider_witness(peer));
        }
    }

    /// Lets a linked peer measure this one's uplink, unless enough others do.
    pub(super) fn consider_witness(&mut self, peer: Id) {
        let Some(link) = self.links.get(&peer).filter(|_| self.is_healthy(peer)) else { return };
        let lane = if link.datagram_size == 0 { Lane::Stream } else { Lane::Datagram };
        // A relay's queue would count as this peer's own.
        let direct = link.connection.filter(|&id| !self.circuits.contains(id));
        if let Some(id) = direct.filter(|_| link.liveness.round_trip().is_some()) {
            let witnesses = &mut self.uplink.budget.capacity.witnesses;
            witnesses.consider(self.now, peer, (id, lane), link.liveness.quickest());
        }
    }

    pub(crate) fn on_release(&mut self, peer: Id, in_ring: bool) {
        let needed = in_ring || self.watchlist.contains(peer);
        let Some(link) = self.links.get_mut(&peer) else { return };
        let used = link.usage != Usage::Releasing && self.now < link.last_sent + RECENT;
        if needed || used || !link.queue.is_empty() {
            link.usage = Usage::Wanted;
            self.signal(peer, Signal::Keep);
        } else {
            self.remove(peer);
        }
    }

    pub(super) fn on_down(&mut self, id: ConnectionId) {
        let needed = !self.circuits.remove(id);
        let gone = self.forget(id).filter(|gone| gone.stage == Stage::Open && needed);
        let Some(Connection { peer, .. }) = gone else { return };
        if self.links.get(&peer).is_none_or(|link| link.usage != Usage::Releasing) {
            return self.lose(peer, false);
        }
        // The close that we asked for. What has been queued since goes on a new link.
        let Some(old) = self.remove(peer) else { return };
        if let Some(contact) = old.contact.filter(|_| !old.queue.is_empty()) {
            self.connect(&contact);
            if let Some(link) = self.links.get_mut(&peer) {
                link.queue = old.queue;
            }
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        self.forget(id);
        self.connections.request(id, Request::Close);
    }

    /// Drops a link, and tells the layers above.
    pub(super) fn lose(&mut self, peer: Id, silent: bool) {
        if let Some(link) = self.remove(peer) {
            tracing::debug!(%peer, silent, "lost a link");
            self.events.push_back(Event::Lost { peer, contact: link.contact, silent });
        }
    }

    /// Drops a peer's link, and refuses it a new one for a while.
    pub(super) fn exclude(&mut self, peer: Id) {
        self.bans.shun(peer, self.now);
        self.lose(peer, true);
        self.close_where(|connection| connection.peer == peer);
    }

    /// Parts from all linked peers, if each has banned this one.
    pub(super) fn leave_if_banned(&mut self) {
        let open = || self.links.values().filter(|link| link.is_open());
        let members = || open().flat_map(|link| &link.contact).filter(|it| !it.is_guest()).count();
        if open().all(|link| link.bans_us) && (self.me.is_guest() || members() >= MIN_REMAINING) {
            // For a while, or their own dials would bring it back before they have all noticed.
            self.open_peers().into_iter().for_each(|peer| self.exclude(peer));
        }
    }

    fn watch(&mut self, kinds: &[Watch]) {
        for peer in self.watchlist.overdue(kinds, &self.links, self.me.id(), self.now) {
            self.probe(peer, Duration::ZERO);
        }
    }

    fn ping(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        let outdated = self.watchlist.moved.is_some_and(|moved| link.liveness.last_heard <= moved);
        let finding = link.liveness.ping(self.now);
        let next = link.liveness.next_ping().unwrap_or(self.now);
        match finding {
            Finding::Dead => {
                // The other side may take long to notice, so it is shown a new link.
                let contact = link.contact.clone().filter(|_| outdated);
                self.lose(peer, !outdated);
                return contact.iter().for_each(|contact| self.connect(contact));
            }
            Finding::Suspect => self.events.push_back(Event::Suspected(peer)),
            Finding::Late => {}
        }
        self.ask_time(peer);
        self.watchlist.check_at(peer, next);
    }

    fn sweep(&mut self, in_ring: impl Fn(Id) -> bool) {
        let now = self.now;
        self.events.shrink_to_fit();
        self.close_where(|new| new.stage != Stage::Open && new.since + GREETING_TIMEOUT <= now);
        self.circuits.sweep().into_iter().for_each(|spent| self.close(spent));
        // A guest that has become a member can be dialled, and can host only on a direct link.
        let relayed = self.circuits.relayed(&self.links).flat_map(|link| &link.contact);
        let members: Vec<Contact> = relayed.filter(|it| !it.is_guest()).cloned().collect();
        members.iter().for_each(|member| self.dial(member));
        self.bans.sweep(now);
        self.leave_if_banned();
        let idle = self.links.iter().filter(|&(&peer, link)| {
            let unused = link.last_sent + IDLE <= now && link.queue.is_empty();
            unused && link.usage != Usage::Kept && link.is_open() && !in_ring(peer)
        });
        for peer in Vec::from_iter(idle.map(|(&peer, _)| peer)) {
            self.release(peer);
        }
    }

    /// Asks the other side to close an idle link, or drops it if that has had no answer.
    fn release(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        if link.usage == Usage::Releasing {
            self.lose(peer, true);
        } else if let Some(id) = link.connection.filter(|_| !self.watchlist.contains(peer)) {
            (link.usage, link.last_sent) = (Usage::Releasing, self.now);
            // It goes past the queue, which is closed from now on.
            self.connections.signal(id, Signal::Release);
            self.watchlist.check_at(peer, self.now + link.liveness.timeout());
        }
    }

    /// Forgets a link, and closes its greeted connections and those that went through its peer.
    fn remove(&mut self, peer: Id) -> Option<Link> {
        let link = self.links.remove(&peer)?;
        self.reassembly.take(peer);
        if link.is_open() {
            self.close_where(|it| it.peer == peer && it.stage == Stage::Open);
        }
        while let Some(circuit) = self.circuits.lose_relay(peer) {
            self.on_down(circuit);
            self.connections.request(circuit, Request::Close);
        }
        self.holds.make_due(peer, self.now);
        Some(link)
    }

    fn close_where(&mut self, unwanted: impl Fn(&Connection) -> bool) {
        self.connections.select(unwanted).into_iter().for_each(|id| self.close(id));
    }

    fn forget(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.connections.remove(id)?;
        self.circuits.remove(id);
        self.holds.remove(id);
        self.uplink.budget.capacity.witnesses.remove(id);
        let why = match connection.stage {
            Stage::Held => "two peers with one identity answer, and neither has stopped",
            _ => "it did not greet like a Palmier peer",
        };
        self.report(connection.bootstrap, Outcome::Failed(DialError::Unreachable(why.into())));
        Some(connection)
    }
}
