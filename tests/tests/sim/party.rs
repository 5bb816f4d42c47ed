//! Ten peers on Scribe alone, most of them in one group, and one that can send anything.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{
    Application, Class, Config, Forwarding, Handle, Id, Malformed, Notice, Overlay, Parcel, Routed,
    Time, Watch,
    sim::{Delays, Peer, Simulator},
};
use palmier_proto::{
    compact,
    scribe::{Message, Proof, Update, Way, message::Body},
};
use palmier_scribe::{Counters, Delivery, Error, Event, PROTOCOL, Scribe};
use prost::Message as _;

/// Runs Scribe as everyone does, and keeps what it is sent, for the test to misuse.
#[derive(Default)]
pub(crate) struct Player {
    pub(crate) scribe: Scribe,
    pub(crate) overheard: Vec<Bytes>,
}

impl Application for Player {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        self.overheard.push(payload.clone());
        self.scribe.on_direct(overlay, from, protocol, payload)
    }

    fn on_forward(
        &mut self,
        overlay: &mut Overlay,
        routed: &Routed,
    ) -> Result<Forwarding, Malformed> {
        self.scribe.on_forward(overlay, routed)
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        self.scribe.on_deliver(overlay, routed)
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        self.scribe.on_notice(overlay, notice);
    }

    fn deadline(&self) -> Time {
        self.scribe.deadline()
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        self.scribe.on_deadline(overlay);
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.scribe.neighbours(list);
    }

    fn has_events(&self) -> bool {
        self.scribe.has_events()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Paper,
    Tree,
    Hub,
    Mesh,
}

/// Those in which ordinary updates are signed.
pub(crate) const SIGNED: [Shape; 3] = [Shape::Paper, Shape::Tree, Shape::Hub];
pub(crate) const BOTH: [Delivery; 2] = [Delivery::Ordinary, Delivery::Reliable];
pub(crate) const ROOT: usize = 0;
pub(crate) const AUTHOR: usize = 1;
pub(crate) const ROGUE: usize = 8;
/// It has not subscribed.
pub(crate) const OUTSIDER: usize = 9;
pub(crate) const LISTENERS: [usize; 7] = [ROOT, 2, 3, 4, 5, 6, 7];

pub(crate) struct Party {
    pub(crate) sim: Simulator<Player>,
    pub(crate) peers: Vec<(Peer, Handle<Player>)>,
    pub(crate) events: Vec<Vec<Event>>,
    pub(crate) group: Id,
}

impl Party {
    pub(crate) fn new(shape: Shape) -> Self {
        let mut config = palmier_scribe::Config::default();
        config.forwarders = shape == Shape::Paper;
        match shape {
            Shape::Tree => (config.mesh, config.fan_out) = (2, 2),
            Shape::Hub => config.gather = Duration::from_millis(50),
            Shape::Paper | Shape::Mesh => {}
        }
        let player = || Player { scribe: Scribe::new(config.clone()), overheard: Vec::new() };
        let mut sim = Simulator::new(1, Delays::uniform());
        let root = sim.spawn(Config::default(), &[], player());
        let (group, first) = (sim.id(root.0), [root.0]);
        let mut party = Self { sim, peers: vec![root], events: vec![Vec::new(); 10], group };
        for _ in 1..10 {
            party.peers.push(party.sim.spawn(Config::default(), &first, player()));
            party.pass(1000);
        }
        // The first child becomes the hub, whose own updates need no signature.
        LISTENERS.into_iter().chain([AUTHOR, ROGUE]).for_each(|peer| party.subscribe(peer));
        party.pass(3000);
        party
    }

    pub(crate) fn pass(&mut self, millis: u64) {
        let end = self.sim.now() + Duration::from_millis(millis);
        while let Some(peer) = self.sim.step(end) {
            let (handle, events) = (&self.peers[peer.index()].1, &mut self.events[peer.index()]);
            handle.take(|player| events.extend(std::iter::from_fn(|| player.scribe.poll())));
        }
    }

    pub(crate) fn with<R>(
        &self,
        peer: usize,
        act: impl FnOnce(&mut Scribe, &mut Overlay) -> R,
    ) -> R {
        self.peers[peer].1.with(|player, overlay| act(&mut player.scribe, overlay))
    }

    pub(crate) fn id(&self, peer: usize) -> Id {
        self.sim.id(self.peers[peer].0)
    }

    pub(crate) fn subscribe(&mut self, peer: usize) {
        self.with(peer, |scribe, overlay| scribe.subscribe(overlay, self.group)).unwrap();
        self.pass(2000);
    }

    pub(crate) fn try_publish(
        &self,
        peer: usize,
        number: u32,
        delivery: Delivery,
    ) -> Result<(), Error> {
        let data = Bytes::from(number.to_be_bytes().to_vec());
        self.with(peer, |scribe, overlay| scribe.publish(overlay, self.group, 0, data, delivery))
    }

    pub(crate) fn publish(&self, peer: usize, number: u32, delivery: Delivery) {
        self.try_publish(peer, number, delivery).unwrap();
    }

    /// What a peer has been given as the words of `author`, sorted.
    pub(crate) fn received(&self, peer: usize, author: usize) -> Vec<u32> {
        let number = |event: &Event| match event {
            Event::Message { from, data, .. } if *from == self.id(author) => {
                Some(data[..].try_into().map_or(u32::MAX, u32::from_be_bytes))
            }
            _ => None,
        };
        let mut numbers = Vec::from_iter(self.events[peer].iter().filter_map(number));
        numbers.sort_unstable();
        numbers
    }

    #[track_caller]
    pub(crate) fn assert_heard(&self, author: usize, numbers: impl IntoIterator<Item = u32>) {
        let numbers = Vec::from_iter(numbers);
        for peer in LISTENERS {
            assert_eq!(self.received(peer, author), numbers, "at peer {peer}");
            assert!(!self.events[peer].iter().any(|event| matches!(event, Event::Gap { .. })));
        }
    }

    pub(crate) fn total(&self, count: impl Fn(Counters, palmier_overlay::Counters) -> u64) -> u64 {
        let at = |peer| self.with(peer, |it, overlay| count(it.counters(), overlay.counters()));
        (0..self.peers.len()).map(at).sum()
    }

    /// The first ordinary update and the first reliable message that the rogue was sent, with their key.
    pub(crate) fn overheard(&self) -> [Update; 2] {
        let key = self.with(AUTHOR, |_, overlay| overlay.key().encode());
        let read = |payload: &Bytes| match compact::decode(payload.clone()) {
            Some((_, update)) => Some(update),
            None => match Message::decode(payload.clone()).ok()?.body? {
                Body::Update(update) => Some(update),
                _ => None,
            },
        };
        let all = self.peers[ROGUE].1.read(|player, _| player.overheard.clone());
        [false, true].map(|reliable| {
            let update = all.iter().filter_map(read).find(|it| (it.run != 0) == reliable).unwrap();
            Update {
                proof: update.proof.map(|proof| Proof { key: key.clone(), ..proof }),
                ..update
            }
        })
    }

    /// Signs as `scribe.proto` says, with the rogue's key.
    pub(crate) fn signed(&self, update: Update) -> Update {
        let seconds = self.with(ROGUE, |_, overlay| overlay.clock().as_micros() / 1_000_000);
        self.signed_at(seconds as u32, update)
    }

    pub(crate) fn signed_at(&self, stamp: u32, update: Update) -> Update {
        self.with(ROGUE, |_, overlay| {
            let (time, sequence) = (stamp.to_be_bytes(), update.sequence.to_be_bytes());
            let digest = Id::hash(&[&time[..], &sequence, &[0; 8], &update.data].concat());
            let [group, digest] = [self.group, digest].map(|id| u128::from(id).to_be_bytes());
            let (life, run) = (update.incarnation.to_be_bytes(), update.run.to_be_bytes());
            let signature =
                overlay.sign("update", &[&group, &life, &run, &sequence, &time, &digest]);
            let (key, signature) = (overlay.key().encode(), signature.to_vec().into());
            Update { proof: Some(Proof { key, stamp, signature, path: Bytes::new() }), ..update }
        })
    }

    pub(crate) fn message(&self, body: Body) -> Message {
        Message { group: Some(self.group.into()), body: Some(body) }
    }

    pub(crate) fn send_bytes(&self, to: usize, payload: &[u8]) {
        let contact = self.with(to, |_, overlay| overlay.contact().clone());
        let parcel = Parcel::encoded(PROTOCOL, payload);
        self.with(ROGUE, |_, overlay| overlay.send_to(&contact, &parcel, Class::Reliable));
    }

    /// The rogue sends a message to every other peer, and routes it to the root.
    pub(crate) fn tell_all(&self, body: Body) {
        let message = self.message(body);
        let others = (0..self.peers.len()).filter(|&peer| peer != ROGUE);
        others.for_each(|peer| self.send_bytes(peer, &message.encode_to_vec()));
        self.route(self.group, &message);
    }

    pub(crate) fn route(&self, key: Id, message: &Message) {
        self.with(ROGUE, |_, overlay| overlay.route(key, PROTOCOL, message, Class::Upkeep))
            .unwrap();
    }

    pub(crate) fn push_every_way(&mut self, update: &Update) {
        for way in [Way::Direct, Way::Tree, Way::Enter, Way::Hub] {
            self.tell_all(Body::Update(Update { way: way.into(), ..update.clone() }));
        }
        self.pass(1000);
    }

    /// The author publishes an ordinary update and a reliable message.
    pub(crate) fn speak(&mut self, numbers: [u32; 2]) {
        numbers.into_iter().zip(BOTH).for_each(|(number, how)| self.publish(AUTHOR, number, how));
        self.pass(2000);
    }
}
