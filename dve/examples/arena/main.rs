//! A co-op shooter for the terminal: `arena NAME [ADDRESS] [PARTY]`. Its rules are in `rules.rs`.
//!
//! Without an address, this peer founds the world. The folder `arena-NAME` keeps the player's bag.

#[allow(unreachable_pub, reason = "other front ends use the rules too")]
mod rules;

use std::{env, error::Error, sync::mpsc, thread, time::Duration};

use console::{Key, Term};
use glam::DVec2;
use palmier::{Layer, Seen, World};

use self::rules::{Arena, GATE, Input, News, RADIUS, spot};

const FRAME: Duration = Duration::from_millis(33);
/// A cell of the screen is a metre wide and two high.
const ROWS: usize = RADIUS as usize + 1;
const COLUMNS: usize = 2 * RADIUS as usize + 1;
const HELP: &str =
    "wasd: walk   x: stop   space: shoot   e: cart (C), gate (#)   g: drop   q: quit";

fn main() -> Result<(), Box<dyn Error>> {
    let (terminal, mut arguments) = (Term::stdout(), env::args().skip(1));
    let name = arguments.next().ok_or("give your name, and an address unless you are first")?;
    if !terminal.is_term() {
        return Err("the arena needs a terminal".into());
    }
    let mut builder = World::named("arena").data_dir(format!("arena-{name}"));
    if let Some(address) = arguments.next() {
        builder = builder.bootstrap(address.parse()?);
    }
    let mut arena = Arena::new(builder.start()?, &name, &arguments.next().unwrap_or_default())?;

    let (keys, typed) = mpsc::channel();
    // It ends at a key that quits, which leaves the terminal as it was.
    thread::spawn(move || {
        let read = std::iter::from_fn(|| Term::stdout().read_key_raw().ok());
        read.take_while(|key| !matches!(key, Key::Char('q') | Key::CtrlC))
            .try_for_each(|key| keys.send(key))
    });
    terminal.clear_screen()?;
    let (mut walk, mut aim, mut message) = (DVec2::ZERO, DVec2::X, String::new());
    loop {
        let key = match typed.recv_timeout(FRAME) {
            Ok(Key::Char(key)) => key.to_ascii_lowercase(),
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(terminal.write_line("")?),
            _ => char::default(),
        };
        let ways = [
            ('w', DVec2::Y),
            ('a', -DVec2::X),
            ('s', -DVec2::Y),
            ('d', DVec2::X),
            ('x', DVec2::ZERO),
        ];
        walk = ways.into_iter().find(|way| way.0 == key).map_or(walk, |way| way.1);
        aim = walk.normalize_or(aim);
        let input = Input {
            walk,
            shoot: (key == ' ').then_some(aim),
            interact: key == 'e',
            drop: key == 'g',
        };
        match arena.frame(input) {
            Ok(news) => message = news.iter().rev().find_map(describe).unwrap_or(message),
            Err(error) => {
                println!("\r\n{error}. Press q.");
                typed.iter().count();
                return Err(error.into());
            }
        }
        terminal
            .write_str(&format!("\x1b[H{}", draw(&arena, &message).replace('\n', "\x1b[K\r\n")))?;
    }
}

/// Names come from other players, so they are printed with `{:?}`.
fn describe(news: &News) -> Option<String> {
    Some(match news {
        News::Wounded { damage, .. } => format!("You deal {damage}"),
        News::Took(item) => format!("You pick up the {item:?}"),
        News::Died => "You have died, and wake in the middle of the arena".into(),
        News::Notice(text) => text.escape_debug().collect(),
        News::Struck(_) | News::Wasted(_) => return None,
    })
}

fn draw(arena: &Arena, message: &str) -> String {
    let cell =
        |at: DVec2| (((RADIUS - at.y) / 2.0).round() as usize, (at.x + RADIUS).round() as usize);
    let floor = |row: usize, column: usize| {
        DVec2::new(column as f64 - RADIUS, RADIUS - 2.0 * row as f64).length() <= RADIUS + 0.5
    };
    let mut screen: [[char; COLUMNS]; ROWS] = std::array::from_fn(|row| {
        std::array::from_fn(|column| if floor(row, column) { '.' } else { ' ' })
    });
    let scene = arena.scene();
    for (at, sign) in
        [(GATE, '#')].into_iter().chain(scene.iter().map(|seen| (spot(seen), sign(arena, seen))))
    {
        let (row, column) = cell(at);
        if let Some(cell) = screen.get_mut(row).and_then(|row| row.get_mut(column)) {
            *cell = sign;
        }
    }
    let health =
        scene.last().and_then(|me| arena.protocols.players.state(me)).map_or(0, |me| me.health);
    let place =
        if scene.last().is_some_and(|me| me.layer == Layer::MAIN) { "arena" } else { "dungeon" };
    let map = String::from_iter(screen.iter().flat_map(|row| row.iter().chain(&['\n'])));
    format!(
        "{map}In the {place}, with {health} health and {} tusks\n{message:.79}\n{HELP}",
        arena.bag.len()
    )
}

fn sign(arena: &Arena, seen: &Seen) -> char {
    match (&*seen.protocol, arena.protocols.orcs.state(seen)) {
        _ if seen.entity == arena.me => '@',
        (_, Some(orc)) if orc.health == 0 => '%',
        ("orc", _) => 'O',
        ("player", _) => 'P',
        ("cart", _) => 'C',
        ("loot", _) => '$',
        _ => '*',
    }
}
