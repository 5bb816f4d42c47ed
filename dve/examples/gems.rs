//! A game for the terminal: walk with w, a, s and d and Enter, and get to the gem first. Start one
//! without an address, and the others with `127.0.0.1:4000`.

use std::{error::Error, io, sync::mpsc, thread, time::Duration};

use palmier::{Event, Outcome, Protocol, Seen, World};

/// The field reaches this far from its centre.
const EDGE: i32 = 7;

fn main() -> Result<(), Box<dyn Error>> {
    let mut builder = World::named("gems");
    if let Some(address) = std::env::args().nth(1) {
        builder = builder.bootstrap(address.parse()?);
    }
    let world = builder.start()?;
    // A player who is cut off would rather play on than wait, though a gem may then count twice.
    world.accept_provisional_claims(true);
    let (players, gems) = (Protocol::<u32>::new("player"), Protocol::<()>::new("gem"));
    world.add_protocol(&gems)?;
    let (mut here, mut score, mut grab, mut shown) = ([0, 0], 0, None, String::new());
    let me = world.spawn(&players, "player", &score).sees(30.0).at(here)?;
    // Only the first player's write finds no gem there.
    world.place(&gems, "field", "gem", &()).expect(0).at([3, 2])?;

    let (keys, typed) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|it| keys.send(it))
    });
    loop {
        let line = match typed.recv_timeout(Duration::from_millis(50)) {
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            line => line.unwrap_or_default(),
        };
        for key in line.chars() {
            let step = |axis: usize, less, more| {
                (here[axis] + i32::from(key == more) - i32::from(key == less)).clamp(-EDGE, EDGE)
            };
            here = [step(0, 'a', 'd'), step(1, 'w', 's')];
        }
        world.move_to(me, here)?;

        let seen = world.visible(me);
        let gem = seen.iter().filter(|it| square(it) == here).find_map(|it| it.object.as_ref());
        if let (Some(gem), None) = (gem, grab) {
            // Of all who move this version of the gem, one succeeds.
            let spot = [5, 11].map(|stride| (gem.version * stride % 15) as i32 - EDGE);
            grab = Some(world.place(&gems, "field", "gem", &()).expect(gem.version).at(spot)?);
        }
        while let Some(event) = world.poll() {
            match event {
                Event::Done { ticket, result, .. } if grab == Some(ticket) => {
                    (score, grab) =
                        (score + u32::from(matches!(result, Ok(Outcome::Written { .. }))), None);
                    world.set_state(me, &score)?;
                }
                Event::Refused { reason, .. } => return Err(reason.into()),
                _ => {}
            }
        }

        let rivals: Vec<_> = seen.iter().filter_map(|it| players.state(it)).collect();
        let frame = format!("{}You have {score}, and the others {rivals:?}", field(here, &seen));
        if frame != shown {
            println!("\x1b[2J\x1b[H{frame}");
            shown = frame;
        }
    }
    Ok(())
}

fn square(seen: &Seen) -> [i32; 2] {
    [seen.position[0].round() as i32, seen.position[1].round() as i32]
}

fn field(here: [i32; 2], seen: &[Seen]) -> String {
    let sign = |at| match seen.iter().find(|it| square(it) == at) {
        _ if at == here => " @",
        Some(it) if it.object.is_some() => " *",
        Some(_) => " P",
        None => " .",
    };
    (-EDGE..=EDGE).flat_map(|y| (-EDGE..=EDGE).map(move |x| sign([x, y])).chain(["\n"])).collect()
}
