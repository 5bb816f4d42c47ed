//! Probing the links that someone depends on, and closing those that nobody does.

use std::time::Duration;

use palmier_proto::overlay::{Signal, frame::Body};

use super::{Links, News, Use, connection::Stage, liveness::Finding};
use crate::{Id, Parcel, Time, Watch};

/// How long a connection may go without a greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a link that nobody needs stays open after its last use.
const IDLE: Duration = Duration::from_secs(8);
/// A link used this recently is not closed at the other side's request.
const RECENT: Duration = Duration::from_secs(3);
const SWEEP: Duration = Duration::from_secs(4);
/// The higher id waits this much longer for a heartbeat, so that only one side pings.
const STAGGER: Duration = Duration::from_millis(400);

impl Links {
    pub(crate) fn deadline(&self) -> Time {
        self.alarm.time().min(self.retry.time())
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
    pub(crate) fn note_move(&mut self) {
        self.moved = Some(self.now);
        self.open_peers().into_iter().for_each(|peer| self.probe(peer, Duration::ZERO));
    }

    pub(crate) fn on_deadline(&mut self) {
        // The flush that follows is the retry.
        self.retry.ring(self.now);
        if !self.alarm.ring(self.now) {
            return;
        }
        self.tend_holds();
        for peer in std::mem::take(&mut self.doubted) {
            let Some(link) = self.links.get(&peer) else { continue };
            match link.liveness.next_ping() {
                _ if link.connection.is_none() => self.tend_opening(peer),
                Some(due) if self.now < due => self.doubt(peer, due),
                Some(_) => self.ping(peer),
                // If the other side's close was lost, its transport repeats it for a ping.
                None if link.usage == Use::Releasing => self.ping(peer),
                None => {}
            }
        }
        self.watch(&[Watch::Close]);
    }

    /// Takes the peers that must be watched, and a test for the others that must stay linked.
    pub(crate) fn survey(
        &mut self,
        neighbours: impl FnOnce(&mut Vec<(Id, Watch)>),
        in_ring: impl Fn(Id) -> bool,
    ) {
        self.watched.clear();
        neighbours(&mut self.watched);
        self.circuits.watches(&mut self.watched);
        self.watched.sort_unstable();
        self.watched.dedup_by_key(|(peer, _)| *peer);
        self.watch(&[Watch::Close, Watch::Steady]);
        if self.next_sweep <= self.now {
            self.next_sweep = self.now + SWEEP;
            self.watch(&[Watch::Loose]);
            self.sweep(in_ring);
        }
    }

    pub(crate) fn on_release(&mut self, peer: Id, in_ring: bool) {
        let needed = in_ring || self.is_watched(peer);
        let Some(link) = self.links.get_mut(&peer) else { return };
        let used = link.usage != Use::Releasing && self.now < link.last_sent + RECENT;
        if needed || used || !link.queue.is_empty() {
            link.usage = Use::Wanted;
            self.signal(peer, Signal::Keep);
        } else {
            self.remove(peer);
        }
    }

    pub(super) fn on_keep(&mut self, peer: Id) {
        if let Some(link) = self.links.get_mut(&peer).filter(|link| link.usage == Use::Releasing) {
            link.usage = Use::Kept;
        }
    }

    pub(super) fn doubt(&mut self, peer: Id, until: Time) {
        if !self.doubted.contains(&peer) {
            self.doubted.push(peer);
        }
        self.alarm.set(until);
    }

    fn is_watched(&self, peer: Id) -> bool {
        self.watched.binary_search_by_key(&peer, |(watched, _)| *watched).is_ok()
    }

    fn watch(&mut self, kinds: &[Watch]) {
        for index in 0..self.watched.len() {
            let (peer, watch) = self.watched[index];
            let Some(link) = kinds.contains(&watch).then(|| self.open(peer)).flatten() else {
                continue;
            };
            let stagger = if peer < self.me.id() { STAGGER } else { Duration::ZERO };
            let patience = match watch {
                Watch::Close => link.liveness.patience(self.heartbeat + stagger),
                Watch::Steady => self.heartbeat + stagger,
                _ => 4 * self.heartbeat,
            };
            let due = link.liveness.last_heard + patience;
            if due <= self.now {
                self.probe(peer, patience);
            } else if watch == Watch::Close {
                self.alarm.set(due);
            }
        }
    }

    fn ping(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        let outdated = self.moved.is_some_and(|moved| link.liveness.last_heard <= moved);
        let finding = link.liveness.ping(self.now);
        let next = link.liveness.next_ping().unwrap_or(self.now);
        match finding {
            Finding::Dead => {
                // The other side may take long to notice, so it is shown a new link.
                let contact = link.contact.clone().filter(|_| outdated);
                self.lose(peer, !outdated);
                return contact.iter().for_each(|contact| self.connect(contact));
            }
            Finding::Suspect => self.news.push_back(News::Suspected(peer)),
            Finding::Late => {}
        }
        self.ask_time(peer);
        self.doubt(peer, next);
    }

    fn sweep(&mut self, in_ring: impl Fn(Id) -> bool) {
        let now = self.now;
        self.news.shrink_to_fit();
        self.close_where(|new| new.stage != Stage::Open && new.since + GREETING_TIMEOUT <= now);
        self.sweep_circuits();
        self.sweep_shunned();
        self.heed_bans();
        let mut idle = Vec::new();
        for (&peer, link) in self.links.iter() {
            let unused = link.last_sent + IDLE <= now && link.queue.is_empty();
            if unused && link.usage != Use::Kept && link.connection.is_some() && !in_ring(peer) {
                idle.push((peer, link.usage));
            }
        }
        for (peer, usage) in idle {
            if usage == Use::Releasing {
                self.lose(peer, true);
            } else if !self.is_watched(peer) {
                self.release(peer);
            }
        }
    }

    fn release(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        (link.usage, link.last_sent) = (Use::Releasing, self.now);
        // It goes past the queue, which is closed from now on.
        let frame = Parcel::frame(Body::Signal(Signal::Release.into()));
        self.unqueued.extend(link.connection.map(|connection| (connection, frame)));
        self.doubt(peer, self.now + self.timeout(peer));
    }
}
