//! A file for thirty players who are in a fight.

use std::{collections::VecDeque, f64::consts::TAU};

use palmier::{Entity, Event, FileHash, Outcome, Protocol};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{FRAME, HOMES, apart, heroes, homes};
use crate::{objects::for_seeds, town::Town};

const SQUARE: f64 = 30.0;

struct Fighter {
    entity: Entity,
    /// Where it was in each frame of the last 2 s, the latest first.
    path: VecDeque<[f64; 3]>,
    heading: f64,
    turns: u32,
    shot: Option<(Entity, [f64; 3], f64)>,
}

/// Players who run at 5 m/s, turn every 0.3 to 1.2 s and shoot twice a second.
struct Fight {
    town: Town,
    fighters: Vec<Fighter>,
    random: StdRng,
    frame: u32,
}

fn ahead([x, y, z]: [f64; 3], heading: f64, speed: f64) -> [f64; 3] {
    let step = speed * FRAME.as_secs_f64();
    [x + step * heading.cos(), y + step * heading.sin(), z]
}

impl Fighter {
    /// How many milliseconds ago it was nearest to a place.
    fn lag(&self, drawn: [f64; 3]) -> f64 {
        let between = |tenths: usize| {
            let ([a, b], share) =
                ([0, 1].map(|it| self.path[tenths / 10 + it]), (tenths % 10) as f64 / 10.0);
            [0, 1, 2].map(|axis| a[axis] + share * (b[axis] - a[axis]))
        };
        let distances = (0..10 * (self.path.len() - 1)).map(|it| (apart(between(it), drawn), it));
        distances.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1 as f64 * FRAME.as_secs_f64() * 100.0
    }
}

impl Fight {
    fn new(players: usize, seed: u64) -> Self {
        let (town, mut random) = (homes(players, seed), StdRng::seed_from_u64(seed));
        let fighters = town.worlds.iter().map(|world| {
            let at = [random.random_range(0.0..SQUARE), random.random_range(0.0..SQUARE), 0.0];
            let entity = world.spawn(&heroes(), "me", &()).sees(60.0).speed(5.0).at(at).unwrap();
            Fighter { entity, path: [at].into(), heading: 0.0, turns: 0, shot: None }
        });
        Self { fighters: fighters.collect(), town, random, frame: 0 }
    }

    /// Plays one frame. Returns the lags of near players, each with the player that is seen.
    fn step(&mut self) -> Vec<(usize, f64)> {
        self.town.pass(FRAME);
        self.frame += 1;
        for (peer, (it, world)) in (0..).zip(self.fighters.iter_mut().zip(&self.town.worlds)) {
            let leaves = |it: &Fighter| {
                ahead(it.path[0], it.heading, 5.0)[..2].iter().any(|at| !(0.0..SQUARE).contains(at))
            };
            while it.turns <= self.frame || leaves(it) {
                (it.heading, it.turns) = (
                    self.random.random_range(0.0..TAU),
                    self.frame + self.random.random_range(9..36),
                );
            }
            it.path.push_front(ahead(it.path[0], it.heading, 5.0));
            it.path.truncate(60);
            world.move_to(it.entity, it.path[0]).unwrap();
            if (self.frame + peer).is_multiple_of(15) {
                it.shot.inspect(|shot| world.despawn(shot.0).unwrap());
                let shot = world
                    .spawn(&Protocol::new("shot"), &format!("shot {}", self.frame), &())
                    .at(it.path[0]);
                it.shot = Some((shot.unwrap(), it.path[0], it.heading));
            } else if let Some((shot, at, heading)) = &mut it.shot {
                *at = ahead(*at, *heading, 40.0);
                world.move_to(*shot, *at).unwrap();
            }
        }
        let mut lags = Vec::new();
        for (me, world) in
            self.fighters.iter().zip(&self.town.worlds).filter(|_| self.frame.is_multiple_of(10))
        {
            for seen in world.visible(me.entity) {
                let other =
                    self.fighters.iter().enumerate().find(|(_, it)| it.entity == seen.entity);
                let near = other.filter(|(_, it)| apart(it.path[0], me.path[0]) <= 10.0);
                lags.extend(near.map(|(peer, it)| (peer, it.lag(seen.position))));
            }
        }
        lags
    }
}

/// The median and the 99th percentile of all lags, and the median of those of the first player.
fn summary(lags: &[(usize, f64)]) -> [f64; 3] {
    let quantile = |only_first: bool, share: f64| {
        let mut lags =
            Vec::from_iter(lags.iter().filter(|it| !only_first || it.0 == 0).map(|it| it.1));
        lags.sort_by(f64::total_cmp);
        lags[(share * lags.len() as f64) as usize].round()
    };
    [quantile(false, 0.5), quantile(false, 0.99), quantile(true, 0.5)]
}

fn spread(players: usize, size: usize, seed: u64) {
    let (mut fight, mut calm) = (Fight::new(players, seed), Fight::new(players, seed));
    let mut data = vec![0; size];
    StdRng::seed_from_u64(seed).fill(&mut data[..]);
    (0..900).for_each(|_| _ = (fight.step(), calm.step()));
    let (hash, began) = (FileHash::of(&data), fight.town.sim.now());
    let before = [&fight, &calm].map(|it| it.town.bytes_out(0));
    fight.town.worlds[0].share(data).unwrap();
    fight.town.worlds[1..].iter().for_each(|world| _ = world.fetch(hash, u64::MAX).unwrap());

    let (mut lags, mut usual, mut waiting) = (Vec::new(), Vec::new(), players - 1);
    while waiting > 0 {
        lags.extend(fight.step());
        usual.extend(calm.step());
        for peer in 0..players {
            calm.town.take_events(peer);
            for event in fight.town.take_events(peer) {
                if let Event::Done { result, .. } = event
                    && let Outcome::Fetched { data, .. } = result.unwrap()
                {
                    assert_eq!(FileHash::of(&data.unwrap()), hash);

                    waiting -= 1;
                }
            }
        }
    }
    let seconds = (fight.town.sim.now() - began).as_secs_f64();
    let needed = size as f64 / (HOMES.iter().min().unwrap() * 1250) as f64;
    let sent = (fight.town.bytes_out(0) - before[0]) - (calm.town.bytes_out(0) - before[1]);
    let (copies, lags, usual) = (sent as f64 / size as f64, summary(&lags), summary(&usual));
    println!(
        "{seconds:.1} s, {:.2} times what the slowest downlink needs; the sharer sends it {copies:.2} times",
        seconds / needed
    );
    println!(
        "near lag in ms (median, p99, the sharer's median): {lags:?}, and {usual:?} without the file"
    );
    assert!(seconds <= 3.0 * needed && copies < 3.0);
    assert!(lags[0] <= usual[0] + 30.0 && lags[2] <= usual[2] + 30.0);
}

#[test]
fn a_file_reaches_ten_players_and_leaves_their_fight_alone() {
    for_seeds(1, |seed| spread(11, 8_000_000, seed));
}

#[test]
#[ignore = "a figure of the manual"]
fn twenty_megabytes_reach_thirty_players() {
    for_seeds(1, |seed| spread(31, 20_000_000, seed));
}
