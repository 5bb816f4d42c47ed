//! Fuzzing of Palmier's parsers in their context.
//!
//! Most bytes are read only by a peer that expects them. So each run plays the same short *scene* among
//! new peers, and its input is a list of *shots*: bytes that arrive beside the honest ones.

mod game;
mod mutation;
mod scenes;
mod stage;
mod wires;

use std::{collections::BTreeMap, sync::LazyLock};

use palmier_overlay::Random;
use prost::Message;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use self::{
    mutation::{mutate, shape},
    stage::Stage,
};

/// The overlay's protocols, as the wire numbers them.
const GROUPS: u32 = 0;
const STORE: u32 = 2;
const FEEDS: u32 = 3;
const INDEX: u32 = 4;
const OWNERSHIP: u32 = 7;
const STREAMS: u32 = 9;
const ASKS: u32 = 10;
const MODULES: u32 = 12;

/// A link is cut after 200 malformed frames at once. These are spread over all links and ticks.
const MAX_SHOTS: usize = 512;

#[derive(Clone, PartialEq, Message)]
struct Input {
    #[prost(message, repeated, tag = "1")]
    shots: Vec<Shot>,
}

#[derive(Clone, PartialEq, Message)]
struct Shot {
    #[prost(uint32, tag = "1")]
    tick: u32,
    #[prost(enumeration = "Kind", tag = "2")]
    kind: i32,
    /// The end of a connection at which it arrives, or the peer that multicasts it.
    #[prost(uint32, tag = "3")]
    place: u32,
    #[prost(bytes = "vec", tag = "4")]
    bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
enum Kind {
    /// One frame, without its length.
    Frame = 0,
    /// A whole packet, with the lengths of its frames.
    Packet = 1,
    /// One frame on the LAN.
    Multicast = 2,
    /// A key and its value, which a peer finds in its folder when it restarts.
    Saved = 3,
    /// The text of a decree, which the world's author signs.
    Decree = 4,
    /// What a game reads by itself: a state, or the terms of a trade.
    Data = 5,
}

impl Shot {
    fn new(tick: u32, kind: Kind, place: u32, bytes: &[u8]) -> Self {
        Self { tick, kind: kind.into(), place, bytes: bytes.into() }
    }
}

/// A scene, and what is sent in it when all are honest.
pub struct Target {
    scene: fn(&mut Stage),
    /// By shape, so that a rare message is picked as often as a frequent one.
    honest: Vec<Vec<Shot>>,
}

pub static FRAMES: LazyLock<Target> = LazyLock::new(|| {
    Target::new(scenes::frames, |protocol| if protocol.is_none() { 4 } else { 1 })
});
pub static COMPACT: LazyLock<Target> = LazyLock::new(|| {
    Target::new(scenes::compact, |protocol| match protocol {
        Some(STREAMS) => 8,
        Some(GROUPS | FEEDS) => 2,
        Some(INDEX | OWNERSHIP | ASKS) => 1,
        _ => 0,
    })
});
pub static RECORDS: LazyLock<Target> = LazyLock::new(|| {
    Target::new(scenes::records, |protocol| {
        matches!(protocol, Some(GROUPS | STORE | OWNERSHIP | MODULES)).into()
    })
});

impl Target {
    /// `weight` says how often a frame is picked, by the protocol that it carries.
    fn new(scene: fn(&mut Stage), weight: fn(Option<u32>) -> usize) -> Self {
        let mut stage = Stage::rehearsal();
        scene(&mut stage);
        let mut shapes = BTreeMap::<_, Vec<Shot>>::new();
        for shot in stage.into_seen() {
            let protocol = wires::protocol(&shot.bytes);
            let weight = match shot.kind() {
                Kind::Frame | Kind::Packet | Kind::Multicast => weight(protocol),
                Kind::Saved => 1,
                Kind::Decree | Kind::Data => 4,
            };
            let key = (weight, shot.kind, protocol, shape(&shot.bytes));
            shapes.entry(key).or_default().push(shot);
        }
        let honest = shapes.into_iter().flat_map(|((weight, ..), shots)| vec![shots; weight]);
        Self { scene, honest: honest.collect() }
    }

    pub fn run(&self, input: &[u8]) {
        if let Ok(Input { shots }) = Input::decode(input) {
            (self.scene)(&mut Stage::new(shots));
        }
    }

    /// Keeps some shots of an input, and adds changed copies of them and of honest messages. A scene
    /// costs far more than a shot, so it adds many.
    pub fn mutate(&self, data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
        let random = &mut Random::seed_from_u64(seed.into());
        let old = Input::decode(&data[..size]).unwrap_or_default().shots;
        let kept = [0.0, 0.3, 0.9][random.random_range(0..3)];
        let mut shots = Vec::from_iter(old.iter().filter(|_| random.random_bool(kept)).cloned());
        // Few leave the scene on its course, so that the late ones still meet what they answer.
        for _ in 0..MAX_SHOTS >> random.random_range(0..6) {
            let honest = self.honest.choose(random).map_or(&[][..], Vec::as_slice);
            let parents = if old.is_empty() || random.random() { honest } else { &old };
            shots.extend(parents.choose(random).map(|parent| vary(parent.clone(), random)));
        }
        let mut input = Input { shots: shots.split_off(shots.len().saturating_sub(MAX_SHOTS)) };
        while input.encoded_len() > max_size {
            input.shots.truncate(input.shots.len() / 2);
        }
        let bytes = input.encode_to_vec();
        data[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    }
}

fn vary(mut shot: Shot, random: &mut Random) -> Shot {
    match random.random_range(0..32) {
        0..3 => shot.tick = shot.tick.saturating_add_signed(random.random_range(-20..40)),
        3..6 => shot.place = random.random_range(0..24),
        6 if shot.kind() == Kind::Frame => {
            shot = Shot::new(shot.tick, Kind::Packet, shot.place, &wires::packet(&shot.bytes));
        }
        _ => {}
    }
    for _ in 0..[1, 1, 2, 4][random.random_range(0..4)] {
        mutate(&mut shot.bytes, random);
    }
    shot
}
