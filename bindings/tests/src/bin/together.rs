//! Puts players of several languages in one private world: `together LANGUAGE=COMMAND...`.
//!
//! A shell runs each command, with the invitation in `$ADDRESS`. A player spawns an entity that is named
//! after its language, with the state `{"language": ..., "health": 100}`, and subscribes to `table`.
//!
//! | When | It prints |
//! |---|---|
//! | It has subscribed | `ready` |
//! | It knows another's state | `sees NAME LANGUAGE HEALTH` |
//! | It has claimed the object of `loot` that a message names, with its language | `won OBJECT` or `lost OBJECT` |
//!
//! At the message `end` it leaves.

use std::{
    collections::BTreeSet,
    env,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use futures::executor::block_on;
use palmier::{Delivery, Outcome, Secret, World};
use palmier_bindings_tests::{Result, found};

const RACES: usize = 30;
const PATIENCE: Duration = Duration::from_secs(60);

struct Player {
    language: String,
    process: Child,
    lines: Receiver<String>,
}

impl Player {
    fn start(argument: &str, invitation: &str) -> Result<Self> {
        let (language, command) = argument.split_once('=').ok_or("write LANGUAGE=COMMAND")?;
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command}")]).env("ADDRESS", invitation);
        let mut process = shell.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().ok_or("it has no output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(std::io::Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { language: language.into(), process, lines })
    }

    fn line(&self) -> Result<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        Ok(line.map_err(|error| format!("{} says no more: {error}", self.language))?)
    }

    fn expect_in_any_order(&self, mut lines: BTreeSet<String>) -> Result {
        while !lines.is_empty() {
            let line = self.line().map_err(|error| format!("{error}; {lines:?} are missing"))?;
            if !lines.remove(&line) {
                return Err(format!("{} says {line:?}", self.language).into());
            }
        }
        Ok(())
    }

    fn has_won(&self, object: &str) -> Result<bool> {
        let line = self.line()?;
        match line.split_once(' ') {
            Some((end @ ("won" | "lost"), named)) if named == object => Ok(end == "won"),
            _ => Err(format!("{} says {line:?} of {object}", self.language).into()),
        }
    }

    fn expect_end(&mut self) -> Result {
        let last = self.lines.recv_timeout(PATIENCE);
        if last == Err(RecvTimeoutError::Disconnected) && self.process.wait()?.success() {
            return Ok(());
        }
        Err(format!("{} has not ended well: {last:?}", self.language).into())
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Returns the one winner, whom the object must name.
fn race<'a>(world: &World, players: &'a [Player], object: &str) -> Result<&'a str> {
    world.publish("table", object.to_owned(), Delivery::Reliable)?;
    let mut winners = Vec::new();
    for player in players {
        winners.extend(player.has_won(object)?.then_some(&*player.language));
    }
    match (&winners[..], block_on(world.outcome(world.get("loot", object)?))?) {
        (&[winner], Outcome::Read { value: Some(value), .. }) if value == winner => Ok(winner),
        (_, read) => Err(format!("{winners:?} have won {object}, which is {read:?}").into()),
    }
}

fn main() -> Result {
    let (world, invitation) = found(World::named("together").secret(Secret::new("a party")))?;
    let start = |argument: String| Player::start(&argument, &invitation);
    let mut players = env::args().skip(1).map(start).collect::<Result<Vec<_>>>()?;
    if players.len() < 2 {
        return Err("give two players or more, each as LANGUAGE=COMMAND".into());
    }
    for player in &players {
        let others = players.iter().filter(|other| other.language != player.language);
        let sights = others.map(|other| format!("sees {0} {0} 100", other.language));
        player.expect_in_any_order(sights.chain(["ready".into()]).collect())?;
    }
    println!("each of {} players sees all others with their state", players.len());
    // A player's folder may bring the objects of an earlier run.
    let race = |number| race(&world, &players, &format!("gem{number}-{}", world.id()));
    let winners = (0..RACES).map(race).collect::<Result<Vec<_>>>()?;
    println!("each of {RACES} races has one winner: {}", winners.join(" "));
    world.publish("table", "end", Delivery::Reliable)?;
    players.iter_mut().try_for_each(Player::expect_end)
}
