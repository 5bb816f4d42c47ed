//! The peers of a scene, and the shots that they get.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use palmier::{
    Bytes, Event, Identity, Settings, SharedTime, Time, World,
    peer::{Batch, Disk, DiskUse, Handle, Overlay, Peer, Saved},
};
use palmier_overlay::{
    Class, Parcel, PublicKey, Signature,
    driver::{ConnectionId, Keys, LinkEvent, Node, Origin, Runtime},
    in_context,
};
use palmier_proto::modules::{self, Decrees, Signed};
use parking_lot::Mutex;
use prost::Message;

use crate::{
    Kind, MODULES, Shot, game,
    wires::{self, Arrival, Wires},
};

const WORLD: &str = "fuzz";
const TICK: Duration = Duration::from_millis(50);
const SIGNATURE: Signature = [0x57; 64];

pub(crate) fn author() -> Identity {
    Identity::from_secret([1; 32])
}

/// One signature fits every text. So a changed message gets as far as one that a rogue has signed,
/// while a changed signature still fails.
struct Forgeable(PublicKey);

impl Keys for Forgeable {
    fn public(&self) -> PublicKey {
        self.0
    }

    fn sign(&self, _: &[&[u8]]) -> Signature {
        SIGNATURE
    }

    fn verify(&self, _: &PublicKey, _: &[&[u8]], signature: &[u8]) -> bool {
        signature == SIGNATURE
    }
}

#[derive(Default)]
struct Ticks(AtomicU32);

impl Runtime for Ticks {
    fn now(&self) -> Time {
        Time::ZERO + TICK * self.0.load(Relaxed)
    }

    fn wake(&self) {}
}

#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Clone, Default)]
struct Folder {
    entries: Arc<Mutex<BTreeMap<Bytes, Bytes>>>,
    saving: bool,
}

impl Disk for Folder {
    fn save(&mut self, _: &Overlay, batch: Batch) {
        let mut entries = self.entries.lock();
        for (key, value) in batch {
            entries.remove(&key);
            entries.extend(value.map(|value| (key, value)));
        }
        self.saving = true;
    }

    fn remember(&mut self, _: &Overlay) {}

    fn clock(&self, _: Time) -> Option<SharedTime> {
        None
    }

    fn deadline(&self) -> Time {
        if self.saving { Time::ZERO } else { Time::NEVER }
    }

    fn finish(&mut self, _: Time) -> Option<bool> {
        std::mem::take(&mut self.saving).then_some(true)
    }
}

#[derive(Default)]
pub(crate) struct Stage {
    /// What the next peer starts with.
    pub(crate) settings: Settings,
    pub(crate) on_lan: bool,
    pub(crate) with_folder: bool,
    pub(crate) worlds: Vec<World>,
    handles: Vec<Handle<Peer>>,
    folders: Vec<Folder>,
    wires: Wires,
    ticks: Arc<Ticks>,
    shots: Vec<Shot>,
    /// In a rehearsal, all that has arrived and all that has happened.
    seen: Option<Vec<Shot>>,
    events: Vec<Event>,
}

impl Stage {
    pub(crate) fn new(shots: Vec<Shot>) -> Self {
        Self { shots, ..Self::default() }
    }

    pub(crate) fn rehearsal() -> Self {
        Self { seen: Some(Vec::new()), ..Self::default() }
    }

    pub(crate) fn into_seen(self) -> Vec<Shot> {
        self.seen.unwrap_or_default()
    }

    /// Stops a rehearsal that has not brought such an event, since its scene would test too little.
    #[track_caller]
    pub(crate) fn expect(&self, is_it: impl Fn(&Event) -> bool) {
        assert!(self.seen.is_none() || self.events.iter().any(is_it), "the scene has gone wrong");
    }

    /// Offers bytes for the fuzzer to start from.
    pub(crate) fn offer(&mut self, kind: Kind, place: u32, bytes: &[u8]) {
        let tick = self.tick();
        self.seen.iter_mut().for_each(|seen| seen.push(Shot::new(tick, kind, place, bytes)));
    }

    pub(crate) fn start(&mut self, count: usize) {
        for _ in 0..count {
            self.folders.push(Folder::default());
            let handle = self.launch(self.worlds.len(), Saved::default());
            self.worlds.push(World::new(handle.clone()));
            self.wires.ids.push(handle.read(|_, overlay| overlay.id()));
            self.handles.push(handle);
        }
    }

    /// Crashes a peer, and starts it from its folder with each changed entry that still loads.
    pub(crate) fn restart(&mut self, peer: usize) {
        self.worlds[peer].halt();
        self.wires.unplug(peer);
        self.pass(2);
        let mut entries = self.folders[peer].entries.lock().clone();
        for (key, value) in entries.clone() {
            self.offer(Kind::Saved, 0, &Pair { key, value }.encode_to_vec());
        }
        let shots = self.shots.iter().filter(|shot| shot.kind() == Kind::Saved);
        for Pair { key, value } in shots.filter_map(|shot| Pair::decode(&shot.bytes[..]).ok()) {
            let mut changed = entries.clone();
            changed.insert(key, value);
            if Saved::load(changed.clone()).is_ok() {
                entries = changed;
            }
        }
        self.handles[peer] = self.launch(peer, Saved::load(entries).unwrap_or_default());
        self.worlds[peer] = World::new(self.handles[peer].clone());
    }

    /// Cuts a peer off, or ends that.
    pub(crate) fn cut(&mut self, peer: Option<usize>) {
        self.wires.cut = peer;
        peer.inspect(|&peer| self.wires.unplug(peer));
    }

    pub(crate) fn pass(&mut self, ticks: u32) {
        for _ in 0..ticks {
            let tick = self.ticks.0.fetch_add(1, Relaxed) + 1;
            // Shots come first, so that it is the honest message that is taken for a repeat.
            let due = Vec::from_iter(self.shots.iter().filter(|it| it.tick == tick).cloned());
            due.iter().for_each(|shot| self.fire(shot));
            for (peer, arrival) in std::mem::take(&mut self.wires.queue) {
                self.deliver(peer, arrival);
            }
            for (peer, (world, handle)) in self.worlds.iter().zip(&self.handles).enumerate() {
                self.wires.current = peer;
                handle.drive(|node| {
                    if node.deadline() <= node.overlay().now() {
                        node.on_deadline();
                    }
                    node.flush(&mut self.wires);
                });
                while let Some(event) = world.poll() {
                    game::react(world, &event);
                    self.events.extend(self.seen.is_some().then_some(event));
                }
            }
        }
    }

    fn tick(&self) -> u32 {
        self.ticks.0.load(Relaxed)
    }

    fn launch(&self, peer: usize, saved: Saved) -> Handle<Peer> {
        let seed = u64::from(self.tick()) << 8 | peer as u64;
        let mut origin = Origin::new(Forgeable(PublicKey([peer as u8; 32])), seed + 1);
        origin.addresses.push(vec![peer as u8].into());
        origin.bootstrap.extend((peer > 0).then(|| "the founder".into()));
        let parts = if self.with_folder {
            let uses = DiskUse { quota: 1 << 20, keep_all: peer == 0, copied: false };
            Peer::on_disk(&self.settings, saved, uses, self.folders[peer].clone())
        } else {
            Peer::new(&self.settings)
        };
        let mut config = self.settings.overlay(WORLD);
        config.lan = self.on_lan;
        Handle::new(Node::new(config, origin, parts, self.ticks.now()), self.ticks.clone())
    }

    fn fire(&mut self, shot: &Shot) {
        let (end, peer) = (ConnectionId(shot.place), shot.place as usize % self.worlds.len());
        match shot.kind() {
            Kind::Frame => self.deliver(peer, Arrival::Packet(end, wires::packet(&shot.bytes))),
            Kind::Packet => self.deliver(peer, Arrival::Packet(end, shot.bytes.clone().into())),
            Kind::Multicast => {
                let sender = u128::from(self.wires.ids[peer]).to_be_bytes();
                let packet = [&sender[..], &wires::packet(&shot.bytes)].concat();
                self.deliver(peer, Arrival::Multicast(packet.into()));
            }
            Kind::Decree => self.decree(peer, &shot.bytes),
            Kind::Data => game::read(&self.worlds[peer], &shot.bytes),
            Kind::Saved => {}
        }
    }

    fn deliver(&mut self, peer: usize, arrival: Arrival) {
        match arrival {
            Arrival::Link(event) => {
                if let LinkEvent::Down(end) = event
                    && self.wires.ends[end.0 as usize].take().is_none()
                {
                    return;
                }
                self.handles[peer].drive(|node| node.on_link(event));
            }
            Arrival::Packet(end, packet) => {
                let Some(peer) = self.wires.peer_at(end) else { return };
                wires::frames(&packet).for_each(|frame| self.offer(Kind::Frame, end.0, frame));
                self.handles[peer].drive(|node| node.on_packet(end, packet));
            }
            Arrival::Multicast(packet) => {
                wires::frames(&packet[size_of::<u128>()..])
                    .for_each(|frame| self.offer(Kind::Multicast, peer as u32, frame));
                for handle in &self.handles {
                    handle.drive(|node| node.on_multicast(packet.clone()));
                }
            }
        }
    }

    /// Decrees have real signatures, whatever the peers' keys are.
    fn decree(&self, peer: usize, text: &[u8]) {
        let author = author();
        let signature = author.sign(&in_context(WORLD, "decree", &[text])).to_vec().into();
        let signed =
            Signed { text: text.to_vec().into(), key: author.public().encode(), signature };
        let body = Some(modules::message::Body::Decrees(Decrees { decrees: vec![signed] }));
        let parcel = Parcel::new(MODULES, &modules::Message { body });
        let to = self.wires.ids[(peer + 1) % self.worlds.len()];
        self.worlds[peer].with_overlay(|overlay| overlay.send(to, &parcel, Class::Reliable));
    }
}
