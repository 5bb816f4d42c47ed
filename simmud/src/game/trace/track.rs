//! Where one id of a trace is at any time.

use std::{ops::Range, time::Duration};

use glam::DVec3;

/// A longer step from one row to the next is a teleport.
const LONGEST_STEP: f64 = 50.0;

/// A time since the trace's first row, and the position then.
pub(super) type Point = (Duration, DVec3);

/// At least one point, at rising times.
pub(super) struct Track(pub(super) Vec<Point>);

impl Track {
    pub(super) fn life(&self) -> Range<Duration> {
        self.0[0].0..self.0[self.0.len() - 1].0
    }

    /// Before a teleport it waits where it is, and so it does before and after its life.
    pub(super) fn at(&self, time: Duration) -> DVec3 {
        let last = self.last_by(time);
        let (then, from) = self.0[last];
        match self.0.get(last + 1) {
            Some(&(next, to)) if !is_teleport(from, to) => {
                from.lerp(to, time.saturating_sub(then).div_duration_f64(next - then))
            }
            _ => from,
        }
    }

    /// Whether it teleports after one time and by another.
    pub(super) fn jumps(&self, after: Duration, by: Duration) -> bool {
        let points = self.0.get(self.last_by(after)..=self.last_by(by)).unwrap_or_default();
        points.windows(2).any(|step| is_teleport(step[0].1, step[1].1))
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = DVec3> {
        self.0.iter().map(|&(_, position)| position)
    }

    /// The speed of each step in which it moves and does not teleport.
    pub(super) fn speeds(&self) -> impl Iterator<Item = f64> {
        let steps = self.0.windows(2).filter(|step| !is_teleport(step[0].1, step[1].1));
        let speed =
            |step: &[Point]| step[0].1.distance(step[1].1) / (step[1].0 - step[0].0).as_secs_f64();
        steps.map(speed).filter(|&speed| speed > 0.0)
    }

    fn last_by(&self, time: Duration) -> usize {
        self.0.partition_point(|&(then, _)| then <= time).saturating_sub(1)
    }
}

fn is_teleport(from: DVec3, to: DVec3) -> bool {
    from.distance(to) > LONGEST_STEP
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_fifty_is_a_line_and_a_longer_one_a_jump_at_its_end() {
        let ms = Duration::from_millis;
        let rows = [(1000, 0.0), (2000, 50.0), (3000, 100.5), (5000, 90.5)];
        let track = Track(rows.map(|(time, x)| (ms(time), DVec3::X * x)).into());
        let places = [0, 1500, 2999, 3000, 4000, 9000].map(|time| track.at(ms(time)).x);
        assert_eq!(places, [0.0, 25.0, 50.0, 100.5, 95.5, 90.5]);
        let spans = [(0, 2999), (2999, 3000), (3000, 9000), (0, 9000)];
        assert_eq!(
            spans.map(|(after, by)| track.jumps(ms(after), ms(by))),
            [false, true, false, true]
        );
    }
}
