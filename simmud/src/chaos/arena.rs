//! Bots play the example game `arena` through faults. No item and no damage may be lost or doubled.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use glam::DVec2;
use palmier::{
    Error, Event, Interest, Layer, Outcome, Seen, Settings, Ticket, Time, World,
    sim::{Delays, Faults, Peer, Simulation},
};
use palmier_arena::{
    Arena, DAMAGE, GATE, Input, News, ORC_HEALTH, ORCS, Orc, RADIUS, TREASURE, orc_name, spot,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::trial::Coverage;

const FRAME: Duration = Duration::from_millis(50);
const PARTIES: [&str; 2] = ["red", "blue"];
const FAULTY: Duration = Duration::from_secs(90);
/// Long enough for a branch to be merged, and for all that its end sets off.
const CALM: Duration = Duration::from_secs(75);

/// The hits on one orc, as their shooters were told.
#[derive(Debug, Default)]
struct Hits {
    /// The damage that is final, and how many hits may or may not have counted.
    certain: u32,
    doubtful: u32,
}

struct Bot {
    peer: Peer,
    /// `None` while it is away.
    game: Option<Arena>,
    /// Until when it is paused, or away.
    wakes: Time,
    errand: Errand,
}

#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Hunt,
    Ride,
    Delve,
}

struct Match {
    sim: Simulation,
    settings: Settings,
    random: StdRng,
    bots: Vec<Bot>,
    hits: BTreeMap<String, Hits>,
    coverage: Coverage,
}

pub(super) fn play(seed: u64, settings: &Settings) -> Result<Coverage> {
    Match::new(seed, settings).and_then(Match::play).context("in the arena")
}

impl Match {
    fn new(seed: u64, settings: &Settings) -> Result<Self> {
        let sim = Simulation::new(seed, Delays::uniform()).with_folders();
        let (random, (bots, hits, coverage)) = (StdRng::seed_from_u64(seed), Default::default());
        let mut new = Self { sim, settings: settings.clone(), random, bots, hits, coverage };
        for index in 0..new.random.random_range(4..=9) {
            let bootstrap = Vec::from_iter(new.bots.first().map(|first| first.peer));
            let (peer, world) = new.sim.start(settings, &bootstrap);
            let game = Some(enter(world, index)?);
            new.bots.push(Bot { peer, game, wakes: Time::ZERO, errand: Errand::Hunt });
            new.run(Duration::from_secs(1), true)?;
        }
        Ok(new)
    }

    fn play(mut self) -> Result<Coverage> {
        let end = self.sim.now() + FAULTY;
        while self.sim.now() < end {
            let span = Duration::from_secs_f64(self.random.random_range(2.0..12.0));
            let lasts = self.inject(span);
            self.run(lasts, true)?;
            self.sim.heal();
            self.sim.set_faults(Faults::default());
        }
        self.run(CALM, false)?;
        self.check().map(|()| self.coverage)
    }

    /// Returns how long to play before the network is mended.
    fn inject(&mut self, span: Duration) -> Duration {
        let (now, index) = (self.sim.now(), self.random.random_range(0..self.bots.len()));
        let others = self.bots.iter().filter(|bot| bot.game.is_some()).count() - 1;
        let bot = &mut self.bots[index];
        if bot.game.is_none() || now < bot.wakes {
            return span;
        }
        let fault = self.random.random_range(0..6);
        tracing::debug!(?now, index, fault, ?span, "a fault in the arena");
        self.coverage.faults += 1;
        match fault {
            0 | 1 if others > 0 => {
                if fault == 0 {
                    self.sim.crash(bot.peer);
                }
                (bot.game, bot.wakes) = (None, now + 2 * span);
            }
            2 => {
                self.sim.pause(bot.peer, span);
                bot.wakes = now + span;
            }
            3 => self.sim.set_faults(Faults { loss: 0.15, duplication: 0.05, reordering: FRAME }),
            _ => {
                self.sim.partition(&[bot.peer]);
                return if fault == 5 { 5 * span } else { span };
            }
        }
        span
    }

    fn run(&mut self, span: Duration, plays: bool) -> Result<()> {
        let end = self.sim.now() + span;
        while self.sim.now() < end {
            let next = self.sim.now() + FRAME;
            while self.sim.step(next).is_some() {}
            for index in 0..self.bots.len() {
                self.frame(index, plays)?;
            }
        }
        Ok(())
    }

    fn frame(&mut self, index: usize, plays: bool) -> Result<()> {
        if self.sim.now() < self.bots[index].wakes {
            return Ok(());
        } else if self.bots[index].game.is_none() {
            let present =
                Vec::from_iter(self.bots.iter().filter(|it| it.game.is_some()).map(|it| it.peer));
            self.bots[index].game = Some(enter(
                self.sim.restart(self.bots[index].peer, &self.settings, &present),
                index,
            )?);
        }
        let Bot { game: Some(game), errand, .. } = &mut self.bots[index] else { return Ok(()) };
        let input = if plays { decide(game, errand, &mut self.random) } else { Input::default() };
        for news in
            game.frame(input).with_context(|| format!("the game of player {index} fails"))?
        {
            tracing::debug!(now = ?self.sim.now(), index, ?news);
            match news {
                News::Struck(orc) => self.hits.entry(orc).or_default().doubtful += 1,
                News::Wasted(orc) => self.hits.entry(orc).or_default().doubtful -= 1,
                News::Wounded { orc, damage, provisional: false } => {
                    let hits = self.hits.entry(orc).or_default();
                    (hits.certain, hits.doubtful) = (hits.certain + damage, hits.doubtful - 1);
                    self.coverage.hits += 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (orcs, mut items) = (self.census()?, self.items()?);
        let mut dens = BTreeMap::new();
        for (seen, orc) in &orcs {
            ensure!(orc.health > 0, "{} lies dead and is not replaced", seen.name);
            let other = dens.insert((seen.layer.to_bits(), orc.den), orc.life);
            ensure!(other.is_none(), "{} shares its den with another", seen.name);
        }
        for layer in layers() {
            for den in (0..ORCS).filter(|&den| !dens.contains_key(&(layer.to_bits(), den))) {
                let is_excused = layer != Layer::MAIN && self.is_unused(layer, den)?;
                ensure!(is_excused, "a den has lost its orc: {dens:?}");
            }
        }
        let mut lost = BTreeMap::new();
        for (&(layer, den), &life) in &dens {
            for name in (0..life).map(|life| orc_name(Layer::from_bits(layer), den, life)) {
                let places = items.remove(&format!("tusk of {name}")).unwrap_or_default();
                ensure!(places.len() == 1, "the tusk of {name} is in these places: {places:?}");
                lost.insert(name, ORC_HEALTH);
                self.coverage.items += 1;
            }
        }
        ensure!(items.is_empty(), "no orc has left these items: {items:?}");
        lost.extend(
            orcs.iter().map(|(seen, orc)| (seen.name.to_string(), ORC_HEALTH - orc.health)),
        );
        for (name, lost) in lost {
            let Hits { certain, doubtful } = self.hits.remove(&name).unwrap_or_default();
            let fits = (certain..=certain + doubtful * DAMAGE).contains(&lost);
            ensure!(
                fits,
                "{name} has lost {lost} health to {certain} of sure damage and {doubtful} hits in doubt"
            );
        }
        ensure!(self.hits.is_empty(), "these orcs were hit, and are nowhere: {:?}", self.hits);
        Ok(())
    }

    /// Wakes the orcs of every layer, and returns all once the dead have been replaced.
    fn census(&mut self) -> Result<Vec<(Seen, Orc)>> {
        for layer in layers() {
            let world = &self.first()?.world;
            world.enter_layer(
                world.watch(Interest::sphere(3.0 * RADIUS), [0, 0])?,
                layer,
                [0, 0],
            )?;
        }
        self.run(Duration::from_secs(20), false)?;
        let games = self.bots.iter().filter_map(|bot| bot.game.as_ref());
        let owned = games.flat_map(|game| {
            game.world.owned().into_iter().map(move |seen| (game.protocols.orcs.state(&seen), seen))
        });
        let mut orcs = Vec::from_iter(owned.filter_map(|(orc, seen)| Some((seen, orc?))));
        orcs.sort_by_key(|(seen, _)| seen.entity);
        let twin = orcs.array_windows().find(|[a, b]| a.0.entity == b.0.entity);
        ensure!(twin.is_none(), "an orc has two owners: {twin:?}");
        Ok(orcs)
    }

    /// The objects that hold each item.
    fn items(&mut self) -> Result<BTreeMap<String, Vec<String>>> {
        let ticket = self.first()?.world.list(TREASURE, "", None)?;
        let objects = match self.finish(ticket)? {
            Outcome::Listed { objects, more: false, provisional: false, .. } => objects,
            other => bail!("the treasure is not listed whole and final: {other:?}"),
        };
        let mut items = BTreeMap::<_, Vec<_>>::new();
        for object in objects.into_iter().filter(|it| !it.name.starts_with("made/")) {
            items
                .entry(object.name.rsplit('/').next().unwrap_or_default().to_owned())
                .or_default()
                .push(object.name);
        }
        Ok(items)
    }

    /// Whether a den has never had an orc. A dungeon's only visitor may go before it has filled all.
    fn is_unused(&mut self, layer: Layer, den: u32) -> Result<bool> {
        let (game, name) = (self.first()?, orc_name(layer, den, 0));
        let orc = Orc { health: ORC_HEALTH, den, life: 0 };
        let spawn = game.world.spawn(&game.protocols.orcs, &name, &orc).layer(layer);
        let ticket = spawn.once(&name, [0, 0])?;
        Ok(matches!(self.finish(ticket)?, Outcome::Spawned { new: true, .. }))
    }

    /// Awaits a request of the first game, while no game has a frame.
    fn finish(&mut self, ticket: Ticket) -> Result<Outcome> {
        let end = self.sim.now() + CALM;
        loop {
            match self.first()?.world.poll() {
                Some(Event::Done { ticket: done, result, .. }) if done == ticket => {
                    return Ok(result?);
                }
                Some(_) => {}
                None => _ = self.sim.step(end).context("a request does not end")?,
            }
        }
    }

    fn first(&self) -> Result<&Arena> {
        self.bots.iter().find_map(|bot| bot.game.as_ref()).context("nobody plays")
    }
}

fn layers() -> impl Iterator<Item = Layer> {
    let dungeons = PARTIES.map(|party| Layer::named(&format!("dungeon of {party}")));
    dungeons.into_iter().chain([Layer::MAIN])
}

fn enter(world: World, index: usize) -> Result<Arena, Error> {
    Arena::new(world, &index.to_string(), PARTIES[index % PARTIES.len()])
}

/// A bot shoots at the nearest orc and runs for loot. Now and then it makes for the cart or the gate.
fn decide(game: &Arena, errand: &mut Errand, random: &mut StdRng) -> Input {
    let scene = game.scene();
    let Some(me) = scene.last() else { return Input::default() };
    let nearest = |protocol: &str| {
        let ways =
            scene.iter().filter(|it| *it.protocol == *protocol).map(|it| spot(it) - spot(me));
        ways.min_by(|a, b| a.length().total_cmp(&b.length()))
    };
    if random.random_ratio(1, 200) {
        *errand = [Errand::Hunt, Errand::Ride, Errand::Delve][random.random_range(0..3)];
    }
    let goal = match errand {
        Errand::Hunt => None,
        Errand::Ride => nearest("cart"),
        Errand::Delve => Some(GATE - spot(me)),
    };
    let arrived = goal.is_some_and(|way| way.length() < 2.0);
    *errand = if arrived { Errand::Hunt } else { *errand };
    let stroll = DVec2::from_angle(game.world.now().as_micros() as f64 / 2e6);
    Input {
        walk: goal
            .or(nearest("loot"))
            .or(nearest("orc").filter(|way| way.length() > 10.0))
            .unwrap_or(stroll),
        shoot: nearest("orc").filter(|_| random.random_ratio(1, 12)),
        interact: arrived || me.parent.is_some() && random.random_ratio(1, 100),
        drop: random.random_ratio(1, 150),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the check says of a short match without faults, after which every game cheats.
    fn verdict(cheat: impl Fn(&Arena)) -> String {
        let mut game = Match::new(1, &Settings::default()).unwrap();
        game.run(Duration::from_secs(10), true).unwrap();
        game.run(Duration::from_secs(5), false).unwrap();
        game.bots.iter().flat_map(|bot| &bot.game).for_each(cheat);
        game.run(Duration::from_secs(2), false).unwrap();
        game.check().map_or_else(|error| error.to_string(), |()| "fair".into())
    }

    #[test]
    fn a_copied_item_damage_from_nowhere_and_a_lost_orc_are_caught() {
        assert_eq!(verdict(|_| {}), "fair");
        let copied = verdict(|game| {
            for item in &game.bag {
                game.world.put(TREASURE, &format!("copy/{}", item.name), "", None).unwrap();
            }
        });
        assert!(copied.contains("is in these places"), "{copied}");
        let wounded = verdict(|game| {
            for seen in game.world.owned() {
                if let Some(orc) = game.protocols.orcs.state(&seen).filter(|orc| orc.health > 1) {
                    game.world.set_state(seen.entity, &Orc { health: 1, ..orc }).unwrap();
                }
            }
        });
        assert!(wounded.contains("has lost 29 health"), "{wounded}");
        let robbed = verdict(|game| {
            let orcs = game.world.owned().into_iter().filter(|it| &*it.protocol == "orc");
            orcs.for_each(|orc| game.world.despawn(orc.entity).unwrap());
        });
        assert!(robbed.contains("has lost its orc"), "{robbed}");
    }
}
