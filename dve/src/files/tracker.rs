//! Who has a file or wants it, as the owners of its two keys know.

use std::time::Duration;

use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Shares, Time};
use palmier_proto::files::{Announcement, Peer, Peers, message::Body};
use rand::seq::IteratorRandom;

use crate::{FileHash, context::Context, keys::Reserved, limits::MAX_FILES};

/// Each file has so many trackers, so that one may crash.
const TRACKERS: u8 = 2;
/// How often a peer announces a file, and how long that holds.
pub(super) const RENEWAL: Duration = Duration::from_secs(30);
const LEASE: Duration = Duration::from_secs(75);
/// How many peers an answer names, of those that have the whole file and in all.
const WHOLE: usize = 8;
pub(super) const NAMED: usize = 24;
/// The most peers that are kept for one file, of each kind, and the most for all files.
const MAX_PEERS: usize = 32;
const MAX_ENTRIES: usize = 131_072;

struct Entry {
    peer: Peer,
    until: Time,
    /// The peer whose share it takes.
    sender: Id,
}

#[derive(Default)]
pub(super) struct Tracker {
    /// By key. The peers are in the order of their last announcements.
    files: Map<Id, (FileHash, Map<Id, Entry>)>,
    entries: usize,
    shares: Shares<{ 4 * MAX_FILES }>,
    pub(super) alarm: Alarm,
}

fn keys(cx: &Context, hash: FileHash) -> Vec<Id> {
    (0..TRACKERS).map(|tracker| Reserved::File(hash, tracker).key(cx.overlay)).collect()
}

/// Tells a file's trackers that this peer has all of it, or else asks them who has any.
pub(super) fn announce(cx: &mut Context, hash: FileHash, whole: bool) {
    let peer = Some(Peer { contact: cx.overlay.contact().encode(), whole });
    for key in keys(cx, hash) {
        cx.route(
            key,
            (hash, Body::Announcement(Announcement { peer: peer.clone(), seeks: !whole })),
        );
    }
}

impl Tracker {
    pub(super) fn on_announcement(
        &mut self,
        cx: &mut Context,
        (from, key, hash): (Id, Id, FileHash),
        Announcement { peer, seeks }: Announcement,
    ) -> Result<(), Malformed> {
        self.on_entrusted(cx, (from, key, hash), Vec::from_iter(peer))?;
        if let Some((_, entries)) = self.files.get(&key).filter(|_| seeks) {
            let others =
                entries.iter().filter(|(id, _)| **id != from).map(|(_, it)| it.peer.clone());
            let mut peers = others.clone().filter(|it| it.whole).sample(cx.overlay.random(), WHOLE);
            peers.extend(others.filter(|it| !it.whole).sample(cx.overlay.random(), NAMED - WHOLE));
            cx.send(from, (hash, Body::Peers(Peers { peers })));
        }
        Ok(())
    }

    /// A contact is signed by its peer, so anybody may pass one on.
    pub(super) fn on_entrusted(
        &mut self,
        cx: &mut Context,
        (sender, key, hash): (Id, Id, FileHash),
        peers: Vec<Peer>,
    ) -> Result<(), Malformed> {
        if peers.len() > 2 * MAX_PEERS || !keys(cx, hash).contains(&key) {
            return Err(Malformed("a tracker is told of too many peers, or of another's file"));
        }
        for Peer { contact, whole } in peers {
            let (id, now) = (Contact::decode(&contact)?.id(), cx.now());
            let known = self.files.get(&key).is_some_and(|(_, all)| all.contains_key(&id));
            let all =
                || self.files.values().flat_map(|(_, all)| all.values()).map(|it| (it.sender, 1));
            let room = known || self.entries < MAX_ENTRIES && self.shares.take(now, sender, 1, all);
            if !cx.admits(room) || known && id != sender {
                continue;
            }
            let (_, entries) = self.files.entry(key).or_insert_with(|| (hash, Map::default()));
            let alike = entries.iter().filter(|(it, old)| **it != id && old.peer.whole == whole);
            let oldest = alike.map(|(&it, _)| it).nth_back(MAX_PEERS - 1);
            self.entries -= [Some(id), oldest]
                .iter()
                .flatten()
                .filter_map(|it| entries.shift_remove(it))
                .count();
            let peer = Peer { contact: contact.to_vec().into(), whole };
            entries.insert(id, Entry { peer, until: now + LEASE, sender });
            self.entries += 1;
            self.alarm.set(now + RENEWAL);
        }
        Ok(())
    }

    /// Passes on what it knows under the keys that are no longer this peer's.
    pub(super) fn on_ring_changed(&mut self, cx: &mut Context) {
        for (key, (hash, entries)) in
            Vec::from_iter(self.files.extract_if(.., |&key, _| !cx.overlay.owns(key)))
        {
            self.entries -= entries.len();
            let peers = entries.into_values().map(|entry| entry.peer).collect();
            cx.route(key, (hash, Body::Entrusted(Peers { peers })));
        }
    }

    pub(super) fn on_deadline(&mut self, now: Time) {
        if self.alarm.ring(now) {
            self.files.retain(|_, (_, entries)| {
                self.entries -= entries.extract_if(.., |_, entry| entry.until <= now).count();
                !entries.is_empty()
            });
            self.files.first().inspect(|_| self.alarm.set(now + RENEWAL));
        }
    }
}
