//! How decrees reach every peer. A new one goes along the links of the ring, and neighbours compare
//! digests when they meet and now and then, so that nobody can keep one from others.
//!
//! One with a file goes as a *wave*: a peer that has the file tells a few others at a time. If all heard
//! at once, all would ask its first holder.

use std::{cell::LazyCell, time::Duration};

use palmier_overlay::{Id, Map, Time};
use palmier_proto::modules::{Decrees, Signed, message::Body};
use rand::seq::{IteratorRandom, SliceRandom};

use super::decree::Decree;
use crate::context::Context;

/// How often it looks for new neighbours, and how often it compares with an old one.
const ROUND: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_secs(20);
/// The most decrees in one message.
pub(super) const BATCH: usize = 256;

/// How many peers a wave waits for at once, and for how long each.
const FRONT: usize = 3;
const PATIENCE: Duration = Duration::from_secs(1);
/// A peer with an uplink of fewer bytes a second would keep those that it tells waiting, so it lets others
/// go first for this long.
const THIN: (u64, Duration) = (128_000, Duration::from_secs(4));

struct Wave {
    version: u64,
    decree: Signed,
    untold: Vec<Id>,
    awaited: Vec<(Id, Time)>,
    begins: Time,
}

#[derive(Default)]
pub(super) struct Gossip {
    waves: Vec<Wave>,
    /// The linked peers that it has compared with, each with when it may next be sent all decrees.
    partners: Map<Id, Time>,
    pub(super) round: Time,
    recheck: Time,
}

fn neighbours(cx: &Context) -> Vec<Id> {
    cx.overlay.leaf_set().iter().copied().chain(cx.overlay.hosts()).collect()
}

fn tell(cx: &mut Context, peer: Id, decree: &Signed) {
    cx.send(peer, Body::Decrees(Decrees { decrees: vec![decree.clone()] }));
}

impl Gossip {
    /// How many peers hear news from this one.
    pub(super) fn reach(&self) -> usize {
        self.partners.len()
    }

    pub(super) fn tend(&mut self, cx: &mut Context, digest: impl FnOnce() -> Id) {
        self.partners.retain(|&peer, _| cx.overlay.contact_of(peer).is_some());
        let mut due = neighbours(cx);
        let old =
            due.iter().copied().choose(cx.overlay.random()).filter(|_| self.recheck <= cx.now());
        due.retain(|peer| !self.partners.contains_key(peer) || Some(*peer) == old);
        let digest = LazyCell::new(digest);
        for peer in due {
            self.partners.entry(peer).or_default();
            cx.send(peer, Body::Digest((*digest).into()));
        }
        old.inspect(|_| self.recheck = cx.now() + RECHECK);
        self.round = cx.now() + ROUND;
    }

    /// Answers a digest. Where that is not its `own`, both sides send all that they have.
    pub(super) fn on_digest(
        &mut self,
        cx: &mut Context,
        (from, theirs): (Id, Id),
        own: Id,
        all: impl FnOnce() -> Vec<Signed>,
    ) {
        if cx.overlay.contact_of(from).is_none() {
            return;
        }
        let next = self.partners.entry(from).or_default();
        if theirs != own && *next <= cx.now() {
            *next = cx.now() + RECHECK / 2;
            all()
                .chunks(BATCH)
                .for_each(|it| cx.send(from, Body::Decrees(Decrees { decrees: it.into() })));
            cx.send(from, Body::Digest(own.into()));
        }
    }

    /// Passes on a decree that is in effect, to all but those that are known to have it.
    pub(super) fn spread(&mut self, cx: &mut Context, decree: &Decree, bearers: &[Id]) {
        let mut untold = Vec::from_iter(self.partners.keys().copied().chain(cx.overlay.table()));
        untold.sort_unstable();
        untold.dedup();
        untold.retain(|peer| !bearers.contains(peer));
        if decree.file().is_some() {
            untold.shuffle(cx.overlay.random());
            let is_thin = cx.overlay.uplink().is_some_and(|it| it < THIN.0);
            let yields = is_thin && !bearers.is_empty();
            self.waves.push(Wave {
                begins: if yields { cx.now() + THIN.1 } else { cx.now() },
                version: decree.text.version,
                decree: decree.signed.clone(),
                untold,
                awaited: Vec::new(),
            });
        } else {
            untold.into_iter().for_each(|peer| tell(cx, peer, &decree.signed));
        }
    }

    pub(super) fn is_spreading(&self) -> bool {
        !self.waves.is_empty()
    }

    pub(super) fn on_obeyed(&mut self, peer: Id, version: u64) {
        for wave in self.waves.iter_mut().filter(|wave| wave.version == version) {
            wave.awaited.retain(|it| it.0 != peer);
            wave.untold.retain(|&it| it != peer);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut Context) {
        self.waves.retain_mut(|Wave { decree, untold, awaited, begins, .. }| {
            if cx.now() < *begins {
                return true;
            }
            awaited.retain(|it| cx.now() < it.1);
            while awaited.len() < FRONT
                && let Some(peer) = untold.pop()
            {
                tell(cx, peer, decree);
                awaited.push((peer, cx.now() + PATIENCE));
            }
            !awaited.is_empty()
        });
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.partners.swap_remove(&peer);
    }
}
