//! Times a frame in Rust: `frame ADDRESS`. Each binding has a program that does the same.

use std::{hint::black_box, thread, time::Instant};

use palmier_bindings_tests::{CROWD, FRAME, Result, Walker, join};

const WARM_UP: usize = 120;
const TIMED: usize = 600;

#[allow(clippy::disallowed_methods, reason = "it measures real time")]
fn main() -> Result {
    let world = join("crowd")?;
    let spawn = world.spawn(&Walker::protocol(), "observer", &Walker::FRESH);
    let me = spawn.sees(200.0).at([0.0, 0.0])?;
    while world.visible(me).iter().filter(|seen| !seen.is_coarse()).count() < CROWD {
        while world.poll().is_some() {}
        thread::sleep(FRAME);
    }
    let (mut times, mut count) = (Vec::new(), 0);
    for frame in 0..WARM_UP + TIMED {
        let start = Instant::now();
        world.move_to(me, [(frame as f64 / 60.0).sin(), 0.0])?;
        while world.poll().is_some() {}
        let visible = world.visible(me);
        black_box(visible.iter().map(|seen| seen.position[0]).sum::<f64>());
        count = visible.len();
        drop(visible);
        times.push(start.elapsed());
        thread::sleep(FRAME.saturating_sub(start.elapsed()));
    }
    let timed = &mut times[WARM_UP..];
    timed.sort();
    println!("{:.1} {count}", timed[TIMED / 2].as_secs_f64() * 1e6);
    Ok(())
}
