//! Compares what one player draws, frame by frame, with the true paths and states.

use std::{collections::BTreeMap, time::Duration};

use glam::DVec3;
use palmier::{Entity, Time};

use super::{Count, Kind, Metric, State, Tally, Truth, micros, truth::Change};

/// An entity within this many metres is near.
const NEAR: f64 = 10.0;
/// One that is faster than this is moving.
const MOVING: f64 = 1.0;
/// A state that takes longer to be shown counts as this late.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a player's `visible` gave in one frame.
pub(crate) trait Picture {
    /// Where each entity is drawn.
    fn positions(&self) -> impl Iterator<Item = (Entity, DVec3)>;

    fn state(&self, entity: Entity) -> Option<State>;
}

/// One player's view.
#[derive(Default)]
pub(crate) struct View {
    /// The time of its last frame.
    drawn: Option<Time>,
    /// The changes of near entities that it has yet to show, each entity's oldest first.
    awaited: BTreeMap<Entity, Vec<Change>>,
}

impl View {
    /// Whether it needs further frames to tell how late a state is.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Measures the positions in a frame of `player`, and notes the states that it should show.
    pub(crate) fn measure(
        &mut self,
        player: Entity,
        picture: &impl Picture,
        truth: &Truth,
        now: Time,
        tally: &mut Tally,
    ) {
        let Some(centre) = truth.get(player).map(|track| track.motion.at(now)) else { return };
        let is_near = |place: DVec3| place.distance_squared(centre) <= NEAR * NEAR;
        let (mut near, mut shown) = (0_u64, 0);
        for (entity, track) in truth.tracks() {
            if entity != player && track.kind != Kind::Projectile && is_near(track.motion.at(now)) {
                near += 1;
                let since = self.drawn.unwrap_or(now);
                for &change in track.changes.iter().filter(|change| change.time > since) {
                    self.awaited.entry(entity).or_default().push(change);
                }
            }
        }
        for (entity, drawn) in picture.positions().filter(|&(entity, _)| entity != player) {
            let Some(track) = truth.get(entity).filter(|it| it.kind != Kind::Projectile) else {
                continue;
            };
            let place = track.motion.at(now);
            tally.record_metres(Metric::ViewError, drawn.distance(place));
            if is_near(place) {
                shown += 1;
                let (off_path, lag) = track.nearest(drawn, now);
                tally.record_metres(Metric::NearError, drawn.distance(place));
                tally.record_metres(Metric::NearOffPath, off_path);
                if track.motion.velocity.length() > MOVING {
                    tally.spreads[Metric::NearLag].record(micros(lag));
                }
            }
        }
        tally.add(Count::Near, near);
        tally.add(Count::NearMissing, near.saturating_sub(shown));
    }

    /// Ends a frame, measured or not: times the awaited states that it shows, or shows later ones of.
    pub(crate) fn end_frame(
        &mut self,
        picture: &impl Picture,
        truth: &Truth,
        now: Time,
        tally: &mut Tally,
    ) {
        self.drawn = Some(now);
        self.awaited.retain(|&entity, changes| {
            // A state may return to an earlier one, which a late view is still showing.
            let state = picture.state(entity).filter(|&state| state != changes[0].from);
            let shown = changes.iter().position(|change| Some(change.to) == state);
            let overdue = changes.partition_point(|change| now - change.time >= PATIENCE);
            for change in changes.drain(..shown.map_or(0, |last| last + 1).max(overdue)) {
                tally.spreads[Metric::StateDelay].record(micros(now - change.time));
            }
            !changes.is_empty() && truth.get(entity).is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Motion;

    struct One(Entity, DVec3, State);

    impl Picture for One {
        fn positions(&self) -> impl Iterator<Item = (Entity, DVec3)> {
            [(self.0, self.1)].into_iter()
        }

        fn state(&self, entity: Entity) -> Option<State> {
            (entity == self.0).then_some(self.2)
        }
    }

    #[test]
    fn a_view_that_is_late_and_aside_is_measured_as_just_that() {
        let [player, walker, unseen] = ["1", "2", "3"].map(|id| serde_json::from_str(id).unwrap());
        let time = |frame: i32| Time::from_micros((frame + 100) as u64 * 50_000);
        let velocity = DVec3::X * 2.0;
        let place = |frame: i32| velocity * f64::from(frame) / 20.0;
        // It returns to its first state before the view has shown the second.
        let state = |frame| State { health: if frame / 2 == 10 { 1 } else { 100 }, ..State::FRESH };
        let (mut truth, mut view, mut tally) =
            (Truth::default(), View::default(), Tally::default());
        for (author, entity) in (0..).zip([player, walker, unseen]) {
            truth.add(entity, Kind::Player, author, Motion::resting(DVec3::ZERO, time(0)));
        }
        for frame in 0..60 {
            let now = time(frame);
            let motion = Motion { time: now, position: place(frame), velocity };
            truth.record(walker, 1, motion, state(frame));
            let picture = One(walker, place(frame - 4) + DVec3::Y * 0.3, state(frame - 3));
            if frame >= 10 {
                view.measure(player, &picture, &truth, now, &mut tally);
            }
            view.end_frame(&picture, &truth, now, &mut tally);
        }
        let metrics = [Metric::NearOffPath, Metric::NearError, Metric::NearLag, Metric::StateDelay];
        let means = metrics.map(|it| (tally.spreads[it].mean() / it.scale() as f64 * 10.0).round());
        assert_eq!(means, [3.0, 5.0, 2000.0, 1500.0]);
        assert_eq!(tally.spreads[Metric::StateDelay].count(), 2);
        assert_eq!(tally.ratio(Count::NearMissing, Count::Near), Some(0.5));
    }
}
