//! The full update that the filters without tiers send.

use glam::{DVec3, Vec3};
use palmier::Time;

/// All that there is to know of an entity at one time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Update {
    /// It travels in the stamp.
    pub(super) time: Time,
    pub(super) slot: u32,
    pub(super) species: u8,
    /// Whether the entity has been despawned.
    pub(super) gone: bool,
    pub(super) position: DVec3,
    pub(super) velocity: Vec3,
}

impl Update {
    /// Where the entity is by dead reckoning.
    pub(super) fn at(&self, now: Time) -> DVec3 {
        self.position + self.velocity.as_dvec3() * (now - self.time).as_secs_f64()
    }

    pub(super) fn write(&self) -> Vec<u8> {
        [
            &self.slot.to_le_bytes()[..],
            &[self.species, self.gone.into()],
            self.position.to_array().map(f64::to_le_bytes).as_flattened(),
            self.velocity.to_array().map(f32::to_le_bytes).as_flattened(),
        ]
        .concat()
    }

    pub(super) fn read(time: Time, data: &[u8]) -> Option<Self> {
        let (slot, data) = data.split_first_chunk()?;
        let (&[species, gone], data) = data.split_first_chunk()?;
        let (position, velocity) = data.split_first_chunk::<24>()?;
        Some(Self {
            time,
            slot: u32::from_le_bytes(*slot),
            species,
            gone: gone != 0,
            position: position.as_chunks().0.first_chunk()?.map(f64::from_le_bytes).into(),
            velocity: velocity.as_chunks().0.first_chunk()?.map(f32::from_le_bytes).into(),
        })
    }
}
