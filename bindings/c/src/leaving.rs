//! Leaving, and learning what is lost by it.

use std::{iter, thread, time::Duration};

use palmier::{Event, World};

use crate::status::{PALMIER_ERROR_UNSAVED, Result};

const PAUSE: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(30);

/// It takes no event. A conflict that is taken counts as seen, and would not come again after a restart.
pub(crate) fn leave_and_wait(world: &World) {
    let deadline = world.now() + PATIENCE;
    world.leave();
    while !world.has_stopped() && world.now() < deadline {
        thread::sleep(PAUSE);
    }
    world.halt();
}

/// Leaves, and fails if the unread events tell of a loss. A world that simply ends is none.
pub(crate) fn end(world: &World) -> Result<()> {
    leave_and_wait(world);
    iter::from_fn(|| world.poll()).try_for_each(|event| match event {
        Event::Unsaved { writes, groups, last, .. } if writes > 0 || !last => {
            Err(PALMIER_ERROR_UNSAVED.because(format_args!(
                "this peer has left with {writes} writes unconfirmed and {groups} groups not handed over"
            )))
        }
        _ => Ok(()),
    })
}
