//! Drawing the past: an entity is shown as it was a moment ago, by which time its next update has
//! come. So it is drawn where it really was, and never runs on into a wall.

use std::{collections::VecDeque, time::Duration};

use glam::DVec3;
use palmier_overlay::SharedTime;

use super::{
    Pose, Track,
    pose::Offset,
    track::{after, seconds},
};
use crate::limits::MAX_REWIND;

/// How long it takes to glide from what was drawn onto what a late update says.
const GLIDE: Duration = Duration::from_millis(400);
/// The delay changes over this many seconds, or longer where the entity would else stand still.
const RAMP: f64 = 0.6;
/// The most updates that are kept. That is more than a second's, at any frame rate up to 250.
const MAX_UPDATES: usize = 256;

/// A track as it has come to an observer.
#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) track: Track,
    /// For how long before its time the track before it may have been wrong.
    pub(crate) wait: Duration,
    /// How many seconds in the past it should be drawn.
    pub(crate) delay: f64,
    /// The entity halts at this time, unless there is news by then.
    pub(crate) until: SharedTime,
}

/// A sample, and how drawing went on from its arrival.
struct Update {
    sample: Sample,
    arrived: SharedTime,
    /// The delay at that moment.
    delay: f64,
    glide: Option<Box<Glide>>,
}

/// What is added to the pose and fades.
#[derive(Clone)]
struct Glide {
    offset: Offset,
    since: SharedTime,
    /// It ends with the entity's next teleport.
    jumps: u64,
}

/// The recent updates of one entity.
pub(crate) struct Playback {
    /// In the order of their arrival.
    earlier: VecDeque<Update>,
    last: Update,
}

/// An entity as it is drawn.
pub(crate) struct Drawn {
    pub(crate) pose: Pose,
    pub(crate) velocity: DVec3,
    jumps: u64,
}

impl Sample {
    /// One that is drawn at once and holds for good.
    pub(crate) fn present(track: Track) -> Self {
        Self { track, wait: Duration::ZERO, delay: 0.0, until: SharedTime::NEVER }
    }

    pub(crate) fn position(&self, time: SharedTime) -> DVec3 {
        self.track.position(time.min(self.until))
    }

    /// The entity on this track alone.
    pub(crate) fn at(&self, time: SharedTime) -> Drawn {
        let velocity = if time < self.until { self.track.velocity(time) } else { DVec3::ZERO };
        let pose = self.track.pose(time.min(self.until));
        Drawn { pose, velocity, jumps: self.track.jumps }
    }
}

impl Update {
    fn delay(&self, clock: SharedTime) -> f64 {
        let change = self.sample.delay - self.delay;
        let share = seconds(self.arrived, clock) / RAMP.max(2.0 * change);
        self.delay + change * share.clamp(0.0, 1.0)
    }
}

impl Playback {
    pub(crate) fn new(sample: Sample, clock: SharedTime) -> Self {
        let last = Update { delay: sample.delay, sample, arrived: clock, glide: None };
        Self { earlier: VecDeque::new(), last }
    }

    pub(crate) fn latest(&self) -> &Sample {
        &self.last.sample
    }

    /// Takes the next sample, without a jump in what is drawn.
    pub(crate) fn push(&mut self, sample: Sample, clock: SharedTime) {
        let delay = self.last.delay(clock);
        self.glide_onto(Update { sample, arrived: clock, delay, glide: None });
    }

    /// Takes a track that is exact, and is drawn at once. Only what went before such tracks fades.
    pub(crate) fn push_exact(&mut self, track: Track, clock: SharedTime) {
        let glide = self.last.glide.clone().filter(|glide| clock < glide.since + GLIDE);
        let update = Update { sample: Sample::present(track), arrived: clock, delay: 0.0, glide };
        if !self.last.sample.wait.is_zero() {
            self.glide_onto(update);
        } else if self.last.arrived == clock {
            self.last = update;
        } else {
            self.append(update);
        }
    }

    /// Has the entity halt at the time of its last track. Returns how long it takes to get there.
    pub(crate) fn finish(&mut self, clock: SharedTime) -> Duration {
        let drawn = after(clock, -self.last.delay(clock));
        let Sample { track, until, .. } = &mut self.last.sample;
        *until = track.at.max(drawn).min(*until);
        (track.at - drawn).min(MAX_REWIND)
    }

    /// The entity as it is drawn at a time, by what was known then.
    pub(crate) fn draw(&self, clock: SharedTime) -> Option<Drawn> {
        let all = [&self.last].into_iter().chain(self.earlier.iter().rev());
        let mut known = all.skip_while(|update| clock < update.arrived);
        let last = known.next()?;
        let time = after(clock, -last.delay(clock));
        // A sample takes the place of those before it from its own time on.
        let (mut current, mut next) = (&last.sample, None::<&Sample>);
        for Update { sample, .. } in known {
            if current.track.at <= time || current.wait.is_zero() {
                break;
            } else if sample.track.at < current.track.at {
                (current, next) = (sample, Some(current));
            }
        }
        let mut drawn =
            current.at(if current.wait.is_zero() { time } else { time.max(current.track.at) });
        if let Some(next) = next.filter(|next| next.track.jumps == current.track.jumps) {
            let (end, start) = (next.track.at, current.track.at.max(next.track.at - next.wait));
            if start < time {
                let offset = current.at(end).pose.offset_to(&next.at(end).pose);
                let share = seconds(start, time) / seconds(start, end);
                drawn.pose.shift(&offset, share);
                // A parabola that has turned out wrong would bulge beyond both ends.
                drawn.pose.position = current.position(start).lerp(next.position(end), share);
                drawn.velocity = drawn.velocity.lerp(next.at(end).velocity, share);
            }
        }
        if let Some(Glide { offset, since, .. }) =
            last.glide.as_deref().filter(|it| it.jumps == drawn.jumps)
        {
            // Quick at first, so that a glide that is begun anew at every update still gains.
            let left = 1.0 - (clock - *since).div_duration_f64(GLIDE);
            if left > 0.0 {
                drawn.pose.shift(offset, left * left);
            }
        }
        Some(drawn)
    }

    fn glide_onto(&mut self, update: Update) {
        let (since, before) = (update.arrived, self.draw(update.arrived));
        self.append(update);
        if let Some((before, Drawn { pose, jumps, .. })) = before.zip(self.draw(since)) {
            let offset = pose.offset_to(&before.pose);
            let glides = before.jumps == jumps && !offset.is_zero();
            self.last.glide = glides.then(|| Box::new(Glide { offset, since, jumps }));
        }
    }

    fn append(&mut self, update: Update) {
        // The first is of no more use once the second was already being drawn at the earliest time.
        let earliest = update.arrived - MAX_REWIND;
        let is_past = |it: &Update| {
            let delay = it.delay.max(it.sample.delay).max(update.delay);
            it.arrived <= earliest && after(it.sample.track.at, delay) <= earliest
        };
        let second_is_past = |all: &VecDeque<_>| is_past(all.get(1).unwrap_or(&self.last));
        while self.earlier.len() >= MAX_UPDATES
            || !self.earlier.is_empty() && second_is_past(&self.earlier)
        {
            self.earlier.pop_front();
        }
        self.earlier.push_back(std::mem::replace(&mut self.last, update));
    }
}
