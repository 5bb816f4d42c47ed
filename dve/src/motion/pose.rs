//! Where an entity is at one moment, and the way from one pose to another.

use glam::{DQuat, DVec3};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pose {
    pub(crate) position: DVec3,
    pub(crate) orientation: Option<DQuat>,
    pub(crate) values: Vec<f64>,
}

/// What takes one pose to another, in the parts that both have.
#[derive(Clone)]
pub(super) struct Offset {
    position: DVec3,
    /// The axis of the shorter turn, as long as its angle.
    turn: DVec3,
    values: Vec<f64>,
}

impl Pose {
    pub(super) fn offset_to(&self, other: &Self) -> Offset {
        let turn = self.orientation.zip(other.orientation).map(|(from, to)| to * from.inverse());
        let shorter = |turn: DQuat| if turn.w < 0.0 { -turn } else { turn }.to_scaled_axis();
        let same = self.values.len() == other.values.len();
        let values = self.values.iter().zip(&other.values).filter(|_| same);
        Offset {
            position: other.position - self.position,
            turn: turn.map_or(DVec3::ZERO, shorter),
            values: values.map(|(from, to)| to - from).collect(),
        }
    }

    /// Goes a share of an offset's way.
    pub(super) fn shift(&mut self, offset: &Offset, share: f64) {
        self.position += share * offset.position;
        if let Some(orientation) = &mut self.orientation {
            *orientation = DQuat::from_scaled_axis(share * offset.turn) * *orientation;
        }
        if self.values.len() == offset.values.len() {
            self.values.iter_mut().zip(&offset.values).for_each(|(it, by)| *it += share * by);
        }
    }

    /// How far off another pose is, in the worst of the tolerances of distance, angle and value.
    pub(crate) fn error(&self, other: &Self, [distance, angle, value]: [f64; 3]) -> f64 {
        let turned = self.orientation.zip(other.orientation).filter(|(a, b)| a != b);
        let values = self.values.iter().zip(&other.values).map(|(a, b)| (a - b).abs() / value);
        // No error within no tolerance is not a number, which `max` ignores.
        values
            .chain([self.position.distance(other.position) / distance])
            .chain(turned.map(|(a, b)| a.angle_between(b) / angle))
            .fold(0.0, f64::max)
    }
}

impl Offset {
    pub(super) fn is_zero(&self) -> bool {
        self.position == DVec3::ZERO
            && self.turn == DVec3::ZERO
            && self.values.iter().all(|&value| value == 0.0)
    }
}
