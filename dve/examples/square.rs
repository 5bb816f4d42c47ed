//! The tutorial's game: a town square, where players walk, shout and write on a sign.

use std::{env, error::Error, io, sync::mpsc, thread, time::Duration};

use palmier::{Entity, Event, Protocol, Shape, Topic, World};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Shout {
    by: String,
    words: String,
}

struct Game {
    world: World,
    name: String,
    me: Entity,
    here: [f64; 2],
    shouts: Topic<Shout>,
}

impl Game {
    fn new(world: World, name: &str) -> Result<Self, palmier::Error> {
        let (players, shouts) = (Protocol::<()>::new("player"), Topic::new("shout"));
        let here = [0.0, 0.0];
        let me = world.spawn(&players, name, &()).sees(20.0).at(here)?;
        world.listen(me, &shouts).start()?;
        world.subscribe("square")?;
        Ok(Self { world, name: name.into(), me, here, shouts })
    }
}

impl Game {
    fn act(&mut self, line: &str) -> Result<(), Box<dyn Error>> {
        match line.split_once(' ') {
            Some(("go", x)) => {
                let there = [x.trim().parse()?, 0.0];
                self.world.teleport(self.me, there)?;
                self.here = there;
            }
            Some(("shout", words)) => {
                let shout = Shout { by: self.name.clone(), words: words.into() };
                self.world
                    .raise(&self.shouts, &shout)
                    .area(Shape::sphere(self.here, 80.0))
                    .send()?;
            }
            Some(("write", words)) => {
                _ = self.world.put("square", "sign", words.to_owned(), None)?
            }
            _ => return Err("try: go 50, shout Hello, or write Gone fishing".into()),
        }
        Ok(())
    }
}

impl Game {
    fn news(&self) -> Vec<String> {
        let events = std::iter::from_fn(|| self.world.poll());
        events.filter_map(|event| self.describe(event)).collect()
    }

    fn describe(&self, event: Event) -> Option<String> {
        Some(match event {
            Event::Joined => "You are in the square".into(),
            Event::Entered { seen, .. } => format!("{:?} is here", seen.name),
            Event::Left { seen, .. } => format!("{:?} is gone", seen.name),
            Event::Heard { occurrence, .. } => {
                let Shout { by, words } = self.shouts.read(&occurrence)?;
                format!("{by:?} shouts {words:?}")
            }
            Event::Object { object, .. } => {
                format!("The sign says {:?}", String::from_utf8_lossy(&object.value?))
            }
            Event::Conflict { lost, .. } => {
                format!("Another has written over your {:?}", String::from_utf8_lossy(&lost?))
            }
            Event::Done { result: Err(error), .. } => format!("That failed: {error}"),
            Event::Waiting { reason, .. } | Event::Refused { reason, .. } => reason,
            _ => return None,
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let name = env::args().nth(1).ok_or("give your name, and an address unless you are first")?;
    let mut builder = World::named("square").data_dir(format!("{name}-data"));
    if let Some(address) = env::args().nth(2) {
        builder = builder.bootstrap(address.parse()?);
    }
    let mut game = Game::new(builder.start()?, &name)?;

    let (keys, typed) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|it| keys.send(it))
    });
    loop {
        match typed.recv_timeout(Duration::from_millis(50)) {
            Ok(line) => game.act(&line).unwrap_or_else(|error| println!("{error}")),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
        game.news().iter().for_each(|line| println!("{line}"));
    }
    Ok(())
}

#[test]
fn a_shout_carries_further_than_sight_and_the_sign_outlives_its_author() {
    use palmier::{Settings, sim};

    fn wait(sim: &mut sim::Simulation) {
        let end = sim.now() + Duration::from_secs(15);
        while sim.step(end).is_some() {}
    }

    let (mut sim, settings) =
        (sim::Simulation::new(1, sim::Delays::uniform()), Settings::default());
    let (first, world) = sim.start(&settings, &[]);
    let mut ada = Game::new(world, "Ada").unwrap();
    let (second, world) = sim.start(&settings, &[first]);
    let mut bo = Game::new(world, "Bo").unwrap();
    wait(&mut sim);
    assert_eq!(bo.news(), ["You are in the square", r#""Ada" is here"#]);

    bo.act("go 90").unwrap();
    wait(&mut sim);
    ada.act("shout Come back").unwrap();
    wait(&mut sim);
    assert_eq!(bo.news(), [r#""Ada" is gone"#, r#""Ada" shouts "Come back""#]);

    ada.act("write Gone fishing").unwrap();
    wait(&mut sim);
    sim.crash(first);
    let cy = Game::new(sim.start(&settings, &[second]).1, "Cy").unwrap();
    (0..2).for_each(|_| wait(&mut sim));
    assert_eq!(cy.news(), ["You are in the square", r#"The sign says "Gone fishing""#]);
}
