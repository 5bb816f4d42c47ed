//! The rules of the arena. They read no keys and draw nothing, so any front end can run them.
//!
//! Players shoot orcs, which leave loot that goes into a bag. There is a cart to drive or ride in, and
//! a gate to a dungeon that each party has to itself.

#![allow(missing_docs, reason = "an example is read as source")]

use std::{collections::BTreeMap, time::Duration};

use glam::DVec2;
use palmier::{
    Entity, Error, Event, Layer, Object, Outcome, Protocol, Question, Request, Seen, Ticket, Time,
    World,
};
use serde::{Deserialize, Serialize};

/// How far the arena reaches from its centre, in metres.
pub const RADIUS: f64 = 20.0;
pub const GATE: DVec2 = DVec2::new(0.0, 15.0);
pub const ORCS: u32 = 4;
pub const ORC_HEALTH: u32 = 30;
pub const DAMAGE: u32 = 7;
/// The group with all items. One transaction can move an item only within a group.
pub const TREASURE: &str = "treasure";

const HEALTH: u32 = 20;
/// How near a thing must be to be hit, bitten, picked up or boarded.
const REACH: f64 = 1.5;
/// Those of an orc, a player, the cart and a shot, in metres a second.
const SPEEDS: [f64; 4] = [2.0, 5.0, 12.0, 25.0];
const SHOT_LIFE: Duration = Duration::from_millis(600);
const RELOAD: Duration = Duration::from_millis(400);
const LOOT_LIFE: Duration = Duration::from_secs(1800);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Player {
    pub health: u32,
}

/// When an orc dies, the next `life` of its `den` is born.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Orc {
    pub health: u32,
    pub den: u32,
    pub life: u32,
}

pub struct Protocols {
    pub players: Protocol<Player>,
    pub orcs: Protocol<Orc>,
    pub shots: Protocol<()>,
    pub carts: Protocol<()>,
    /// Its state is the item's name.
    pub loot: Protocol<String>,
    /// The damage that is meant, and the damage that is done.
    hurt: Question<u32, u32>,
    /// Whether an orc is dead. The answer comes once that is saved.
    dead: Question<(), bool>,
}

/// What the player does in one frame.
#[derive(Debug, Clone, Copy, Default)]
pub struct Input {
    pub walk: DVec2,
    /// In this direction.
    pub shoot: Option<DVec2>,
    /// Gets on or off the cart, or passes the gate.
    pub interact: bool,
    pub drop: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum News {
    /// A shot has reached an orc of this name. `Wounded` or `Wasted` follows, once it is known which.
    Struck(String),
    Wounded {
        orc: String,
        damage: u32,
        provisional: bool,
    },
    Wasted(String),
    Took(String),
    Died,
    Notice(String),
}

/// What a request under way is for.
enum Task {
    Hit(String),
    Board(Entity),
    /// With the item's name.
    Take(String),
    Drop,
    ReadBag,
    /// The steps after an orc's death. Each may be repeated, by this peer or the next owner.
    Confirm(Entity),
    LeaveLoot(Entity),
    Breed(Entity),
    Populate,
}

struct Shot {
    entity: Entity,
    velocity: DVec2,
    until: Time,
}

pub struct Arena {
    pub world: World,
    pub protocols: Protocols,
    pub me: Entity,
    pub bag: Vec<Object>,
    dungeon: Layer,
    shots: Vec<Shot>,
    fired: u64,
    tasks: BTreeMap<Ticket, Task>,
    news: Vec<News>,
    /// When the last frame was, and when the player may next shoot and orcs next act.
    frame: Time,
    reloaded: Time,
    next_beat: Time,
    /// Whether the layer's orcs and the bag must be looked after again.
    stale: bool,
}

pub fn spot(seen: &Seen) -> DVec2 {
    DVec2::new(seen.position[0], seen.position[1])
}

pub fn orc_name(layer: Layer, den: u32, life: u32) -> String {
    format!("orc {:x}-{den}-{life}", layer.to_bits())
}

/// An entity can go to another peer at any moment, and the rest of the frame goes on without it.
fn unless_gone(result: Result<(), Error>) -> Result<(), Error> {
    match result {
        Err(
            Error::NoSuchEntity
            | Error::UnknownOwner
            | Error::NoSuchRequest
            | Error::Attached
            | Error::Busy,
        ) => Ok(()),
        other => other,
    }
}

impl Arena {
    /// Players of one `party` share their dungeon.
    pub fn new(world: World, name: &str, party: &str) -> Result<Self, Error> {
        let protocols = Protocols {
            players: Protocol::new("player"),
            orcs: Protocol::new("orc"),
            shots: Protocol::new("shot"),
            carts: Protocol::new("cart"),
            loot: Protocol::new("loot"),
            hurt: Question::new("hurt"),
            dead: Question::new("dead"),
        };
        let Protocols { players, orcs, shots, carts, loot, .. } = &protocols;
        world.add_protocol(orcs).and(world.add_protocol(shots))?;
        world.add_protocol(carts).and(world.add_protocol(loot))?;
        let player = world.spawn(players, &format!("@{name}"), &Player { health: HEALTH });
        let me = player.sees(3.0 * RADIUS).speed(SPEEDS[1]).at([0, 0])?;
        let (dungeon, frame) = (Layer::named(&format!("dungeon of {party}")), world.now());
        let (bag, shots, fired, tasks, news, reloaded, next_beat) = Default::default();
        Ok(Self {
            world,
            protocols,
            me,
            bag,
            dungeon,
            shots,
            fired,
            tasks,
            news,
            frame,
            reloaded,
            next_beat,
            stale: true,
        })
    }

    /// All that the player sees, with the player last.
    pub fn scene(&self) -> Vec<Seen> {
        self.world.visible(self.me).into_iter().chain(self.world.own(self.me)).collect()
    }

    pub fn frame(&mut self, input: Input) -> Result<Vec<News>, Error> {
        while let Some(event) = self.world.poll() {
            unless_gone(self.on_event(event))?;
        }
        let (now, scene) = (self.world.now(), self.scene());
        let seconds = (now - std::mem::replace(&mut self.frame, now)).min(SECOND / 5).as_secs_f64();
        let me = scene.last().filter(|it| it.entity == self.me).ok_or(Error::Stopped)?;
        let beats = self.next_beat <= now && self.world.status().joined;
        if beats {
            self.next_beat = now + SECOND;
            unless_gone(self.tend(me))?;
        }
        unless_gone(self.walk(me, input.walk.normalize_or_zero() * seconds))?;
        unless_gone(self.act(me, &scene, input))?;
        for shot in std::mem::take(&mut self.shots) {
            unless_gone(self.fly(shot, &scene, seconds))?;
        }
        for seen in self.world.owned() {
            if let Some(orc) = self.protocols.orcs.state(&seen) {
                unless_gone(self.think(&seen, &orc, &scene, (seconds, beats)))?;
            }
        }
        Ok(std::mem::take(&mut self.news))
    }

    fn walk(&mut self, me: &Seen, step: DVec2) -> Result<(), Error> {
        let (body, speed) = match me.parent.map(|cart| self.world.own(cart)) {
            None => (me.clone(), SPEEDS[1]),
            Some(Some(cart)) => (cart, SPEEDS[2]),
            Some(None) => return Ok(()),
        };
        self.world
            .move_to(body.entity, (spot(&body) + step * speed).clamp_length_max(RADIUS).to_array())
    }

    fn act(&mut self, me: &Seen, scene: &[Seen], input: Input) -> Result<(), Error> {
        let (world, Protocols { shots, carts, loot, .. }) = (&self.world, &self.protocols);
        let near = |reach: f64| scene.iter().filter(move |it| spot(it).distance(spot(me)) <= reach);
        if let Some(aim) =
            input.shoot.and_then(DVec2::try_normalize).filter(|_| self.reloaded <= world.now())
        {
            (self.fired, self.reloaded) = (self.fired + 1, world.now() + RELOAD);
            let shot = world.spawn(shots, &format!("shot {}", self.fired), &()).layer(me.layer);
            let (entity, until) = (shot.at(me.position)?, world.now() + SHOT_LIFE);
            self.shots.push(Shot { entity, velocity: aim * SPEEDS[3], until });
        }
        let is_busy = self.tasks.values().any(|it| matches!(it, Task::Take(_) | Task::Drop));
        let found = near(REACH).find_map(|it| it.object.as_ref().zip(loot.state(it)));
        // Both writes or neither, so an item is always in one place. Of several who grab it, one wins.
        if let Some((object, item)) = found.filter(|_| !is_busy) {
            let take = world.transaction(TREASURE).delete(&object.name, Some(object.version));
            let take = take.put(&format!("bag/{}/{item}", world.id()), item.clone(), None);
            self.tasks.insert(take.commit()?, Task::Take(item));
        } else if let Some(object) = self.bag.last().filter(|_| input.drop && !is_busy) {
            let item =
                String::from_utf8_lossy(object.value.as_deref().unwrap_or_default()).into_owned();
            let ahead = (spot(me) + 2.0 * REACH * DVec2::X).to_array();
            let drop = world.transaction(TREASURE).delete(&object.name, Some(object.version));
            let drop = drop.place(loot, &format!("ground/{item}"), &item, (me.layer, ahead));
            self.tasks.insert(drop.expires_in(LOOT_LIFE).commit()?, Task::Drop);
        }
        if let Some(cart) = me.parent.filter(|_| input.interact) {
            world.detach(self.me).and(world.unlock(cart))?;
        } else if let Some(cart) =
            near(2.0 * REACH).find(|it| input.interact && *it.protocol == *carts.name())
        {
            self.tasks.insert(world.lock(cart.entity)?, Task::Board(cart.entity));
        } else if input.interact && spot(me).distance(GATE) <= 2.0 * REACH {
            self.stale = true;
            world.enter_layer(
                self.me,
                if me.layer == Layer::MAIN { self.dungeon } else { Layer::MAIN },
                me.position,
            )?;
        }
        Ok(())
    }

    /// A shot hits what its shooter sees.
    fn fly(&mut self, shot: Shot, scene: &[Seen], seconds: f64) -> Result<(), Error> {
        let at = spot(&self.world.own(shot.entity).ok_or(Error::NoSuchEntity)?)
            + shot.velocity * seconds;
        let lives = |it: &Seen| self.protocols.orcs.state(it).is_some_and(|orc| orc.health > 0);
        let target = scene.iter().find(|it| spot(it).distance(at) <= REACH && lives(it));
        if target.is_none() && self.world.now() < shot.until {
            self.world.move_to(shot.entity, at.to_array())?;
            self.shots.push(shot);
            return Ok(());
        }
        self.world.despawn(shot.entity)?;
        if let Some(orc) = target {
            self.tasks.insert(
                self.world.ask(orc.entity, &self.protocols.hurt, &DAMAGE)?,
                Task::Hit(orc.name.to_string()),
            );
            self.news.push(News::Struck(orc.name.to_string()));
        }
        Ok(())
    }

    /// Moves an orc that this peer simulates. Once a second it bites, or what is left of it is dealt with.
    fn think(
        &mut self,
        seen: &Seen,
        orc: &Orc,
        scene: &[Seen],
        (seconds, beats): (f64, bool),
    ) -> Result<(), Error> {
        let is_its = |task: &Task| match task {
            Task::Confirm(it) | Task::LeaveLoot(it) | Task::Breed(it) => *it == seen.entity,
            _ => false,
        };
        // Until its death is saved, a crash or another owner may bring it back to life.
        if orc.health == 0 && beats && !self.tasks.values().any(is_its) {
            let ticket = self.world.ask(seen.entity, &self.protocols.dead, &())?;
            self.tasks.insert(ticket, Task::Confirm(seen.entity));
        }
        let distance = |player: &Seen| spot(player).distance(spot(seen));
        let players = scene
            .iter()
            .filter(|it| it.layer == seen.layer && self.protocols.players.state(it).is_some());
        match players.min_by(|a, b| distance(a).total_cmp(&distance(b))).filter(|_| orc.health > 0)
        {
            Some(prey) if distance(prey) > REACH => self.world.move_to(
                seen.entity,
                spot(seen).move_towards(spot(prey), SPEEDS[0] * seconds).to_array(),
            ),
            Some(prey) if beats => self.world.ask(prey.entity, &self.protocols.hurt, &1).map(drop),
            _ => Ok(()),
        }
    }

    /// The object `made/` lets each orc leave its tusk only once.
    fn leave_loot(&mut self, orc: Entity) -> Result<(), Error> {
        let Seen { name, layer, position, .. } = self.world.own(orc).ok_or(Error::NoSuchEntity)?;
        let (item, loot) = (format!("tusk of {name}"), &self.protocols.loot);
        let once = self.world.transaction(TREASURE).put(&format!("made/{item}"), "", Some(0));
        let drop = once.place(loot, &format!("ground/{item}"), &item, (layer, position));
        self.tasks.insert(drop.expires_in(LOOT_LIFE).commit()?, Task::LeaveLoot(orc));
        Ok(())
    }

    /// Every player asks for the same orcs and cart, and the world gets each once.
    fn tend(&mut self, me: &Seen) -> Result<(), Error> {
        if std::mem::take(&mut self.stale) {
            let cart =
                self.world.spawn(&self.protocols.carts, "cart", &()).speed(SPEEDS[2]).migrating();
            self.tasks.insert(cart.once("cart", [5, 0])?, Task::Populate);
            for den in 0..ORCS {
                self.tasks.insert(self.breed(me.layer, den, 0)?, Task::Populate);
            }
            self.read_bag()?;
        }
        Ok(())
    }

    fn breed(&self, layer: Layer, den: u32, life: u32) -> Result<Ticket, Error> {
        let (name, at) =
            (orc_name(layer, den, life), DVec2::from_angle(1.5 * f64::from(den)) * RADIUS);
        let orc =
            self.world.spawn(&self.protocols.orcs, &name, &Orc { health: ORC_HEALTH, den, life });
        orc.layer(layer).migrating().once(&name, at.to_array())
    }

    fn read_bag(&mut self) -> Result<(), Error> {
        let ticket = self.world.list(TREASURE, &format!("bag/{}/", self.world.id()), None)?;
        self.tasks.insert(ticket, Task::ReadBag);
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Asked { request, .. } => return self.on_request(&request),
            Event::Done { ticket, result, .. } => return self.on_done(ticket, result),
            Event::Waiting { reason, .. } | Event::Refused { reason, .. } => {
                self.news.push(News::Notice(reason))
            }
            Event::Offline => self.news.push(News::Notice("The others are out of reach".into())),
            Event::Online => self.news.push(News::Notice("The others are back".into())),
            _ => {}
        }
        Ok(())
    }

    fn on_request(&mut self, request: &Request) -> Result<(), Error> {
        let (world, Protocols { players, orcs, hurt, dead, .. }) = (&self.world, &self.protocols);
        let Some(victim) = request.entity.and_then(|it| world.own(it)) else {
            return world.refuse(request, "there is nothing to hurt");
        };
        let damage = hurt.read(request).unwrap_or(0);
        if dead.read(request).is_some() {
            world.answer(dead, request, &orcs.state(&victim).is_some_and(|orc| orc.health == 0))
        } else if let Some(orc) = orcs.state(&victim).filter(|orc| orc.health > 0) {
            let damage = damage.min(orc.health);
            world.set_state(victim.entity, &Orc { health: orc.health - damage, ..orc })?;
            world.answer(hurt, request, &damage)
        } else if let Some(Player { health }) =
            players.state(&victim).filter(|_| victim.parent.is_none())
        {
            world.set_state(
                self.me,
                &Player { health: if health > damage { health - damage } else { HEALTH } },
            )?;
            if health <= damage {
                self.news.push(News::Died);
                world.enter_layer(self.me, Layer::MAIN, [0, 0])?;
            }
            world.answer(hurt, request, &damage.min(health))
        } else {
            world.refuse(request, "it cannot be hurt")
        }
    }

    fn on_done(&mut self, ticket: Ticket, result: Result<Outcome, Error>) -> Result<(), Error> {
        let Some(task) = self.tasks.remove(&ticket) else { return Ok(()) };
        match (task, result) {
            (Task::Hit(orc), Ok(ref outcome @ Outcome::Answered { provisional, .. })) => {
                let damage = self.protocols.hurt.answer(outcome).unwrap_or(0);
                self.news.push(News::Wounded { orc, damage, provisional });
            }
            (Task::Hit(orc), Err(Error::Refused { .. })) => self.news.push(News::Wasted(orc)),
            (task @ Task::Hit(_), Err(Error::Unanswered)) => {
                _ = self.tasks.insert(self.world.ask_again(ticket)?, task)
            }
            // Whoever has the cart drives, and the others ride behind.
            (Task::Board(cart), result) => {
                self.world.attach(self.me, cart, if result.is_ok() { [0, 0] } else { [-1, 0] })?
            }
            (Task::Take(item), Ok(_)) => {
                self.news.push(News::Took(item));
                self.read_bag()?;
            }
            (Task::Take(_), Err(Error::Stale { .. } | Error::NotFinal)) => {}
            (Task::Take(_) | Task::Drop, _) => self.read_bag()?,
            (Task::ReadBag, Ok(Outcome::Listed { objects, .. })) => self.bag = objects,
            (
                Task::Confirm(entity),
                Ok(ref outcome @ Outcome::Answered { provisional: false, .. }),
            ) if self.protocols.dead.answer(outcome) == Some(true) => self.leave_loot(entity)?,
            (Task::LeaveLoot(entity), Ok(_) | Err(Error::Stale { .. })) => {
                let seen = self.world.own(entity).ok_or(Error::NoSuchEntity)?;
                let Orc { den, life, .. } = self.protocols.orcs.try_state(&seen)?;
                self.tasks.insert(self.breed(seen.layer, den, life + 1)?, Task::Breed(entity));
            }
            (Task::Breed(entity), Ok(_)) => self.world.despawn(entity)?,
            (Task::Populate | Task::ReadBag, Err(_)) => self.stale = true,
            _ => {}
        }
        Ok(())
    }
}
