//! The observer's side of prediction: gliding from the old track onto a new one.

use std::time::Duration;

use palmier_overlay::SharedTime;

use super::{Pose, Track};

/// How long the glide takes.
const CONVERGENCE: Duration = Duration::from_millis(400);

/// What is added to a track's pose, and fades.
#[derive(Default)]
pub(crate) struct Blend {
    offset: Pose,
    since: SharedTime,
}

impl Blend {
    /// Makes `new` start from what is being shown of `old`, unless the entity has teleported.
    pub(crate) fn switch(&mut self, old: &Track, new: &Track, now: SharedTime) {
        let shared = match () {
            () if old.continues(new) => usize::MAX,
            () if old.jumps == new.jumps => 3,
            () => 0,
        };
        let pairs = self.pose(old, now).into_iter().zip(new.pose(now)).take(shared);
        (self.offset, self.since) = (pairs.map(|(shown, due)| shown - due).collect(), now);
    }

    pub(crate) fn pose(&self, track: &Track, now: SharedTime) -> Pose {
        let mut pose = track.pose(now);
        // Quick at first, so that a glide that is begun anew at every update still gains.
        let left = (1.0 - (now - self.since).div_duration_f64(CONVERGENCE)).max(0.0).powi(2);
        pose.iter_mut().zip(&self.offset).for_each(|(value, offset)| *value += left * offset);
        pose
    }
}
