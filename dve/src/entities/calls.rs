//! The arguments of the game's calls about its own entities, and the checks on them.

use std::sync::Arc;

use bytes::Bytes;
use glam::DVec4;

use super::{Description, OwnEntity, Rules, coarse::Kind};
use crate::{
    Entity, Error, Interest, Layer, Position, Protocol,
    context::Context,
    limits::{MAX_COORDINATE, MAX_SPEED, MAX_VALUES},
    space::locate,
};

/// The largest of an entity's other values, either way.
const MAX_VALUE: f64 = 1e9;
/// The speed of an entity that states none: a brisk walk.
const USUAL_SPEED: f64 = 2.0;

/// An entity that is to be spawned. [`Spawn`](crate::Spawn) explains its fields.
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NewEntity {
    rules: Rules,
    pub name: Arc<str>,
    pub state: Bytes,
    pub size: f64,
    pub attributes: u64,
    pub speed: f64,
    pub interest: Option<Interest>,
    pub persistent: bool,
    pub migrates: bool,
    pub layer: Layer,
}

impl NewEntity {
    /// A mortal point that sees nothing. Its state is MessagePack.
    pub fn new<T>(protocol: &Protocol<T>, name: &str, state: Bytes) -> Self {
        let (rules, name, speed) = (protocol.rules.clone(), name.into(), USUAL_SPEED);
        let (size, attributes, interest, persistent, migrates, layer) = Default::default();
        Self { rules, name, state, size, attributes, speed, interest, persistent, migrates, layer }
    }

    pub(crate) fn at(self, cx: &Context, position: impl Position) -> Result<OwnEntity, Error> {
        let Self { rules, name, state, size, attributes, speed, interest, .. } = self;
        let position = locate(position)?;
        Error::check_name(&name).and(rules.check()).and(Error::check_data(&state))?;
        check_size(size).and(Error::check_number("a speed", speed, 0.0, MAX_SPEED))?;
        interest.iter().try_for_each(Interest::check).and(rules.check_state(&state))?;
        let kind = if self.persistent || self.migrates { Kind::Persistent } else { Kind::Mortal };
        let description = Description { name, rules, kind, state, size, attributes };
        let mut own = OwnEntity::new(cx, position, speed, Some(description), interest);
        (own.layer, own.migrates) = (self.layer, self.migrates);
        Ok(own)
    }
}

/// An observer that nobody sees.
pub(crate) fn observer(cx: &Context, interest: Interest, at: [f64; 3]) -> Result<OwnEntity, Error> {
    interest.check()?;
    Ok(OwnEntity::new(cx, locate(at)?, USUAL_SPEED, None, Some(interest)))
}

/// A change to one of the peer's own entities. Each is explained at the call of
/// [`World`](crate::World) with its name.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Change<'a> {
    MoveTo([f64; 3]),
    Teleport([f64; 3]),
    TurnTo([f64; 4]),
    SetValues(&'a [f64]),
    SetState(Bytes),
    SetSize(f64),
    SetAttributes(u64),
    SetInterest(Option<Interest>),
    EnterLayer(Layer, [f64; 3]),
    Attach(Entity, [f64; 3]),
    Detach,
}

impl Change<'_> {
    /// Whether it comes every frame, and so waits for the next regular save.
    pub(super) fn is_motion(&self) -> bool {
        matches!(self, Self::MoveTo(_) | Self::TurnTo(_) | Self::SetValues(_))
    }

    /// Changes nothing if it fails.
    pub(super) fn apply(self, own: &mut OwnEntity, cx: &Context) -> Result<(), Error> {
        match self {
            Self::MoveTo(_) | Self::Teleport(_) | Self::EnterLayer(..)
                if own.attachment.is_some() =>
            {
                return Err(Error::Attached);
            }
            // They need more than the entity.
            Self::Attach(..) | Self::Detach => {}
            Self::EnterLayer(layer, position) => {
                own.teleport(cx, locate(position)?);
                own.layer = layer;
            }
            Self::MoveTo(position) => own.move_to(cx, locate(position)?),
            Self::Teleport(position) => own.teleport(cx, locate(position)?),
            Self::TurnTo(turn) => {
                let turn = DVec4::from(turn);
                Error::check_number("the length of a quaternion", turn.length(), 0.5, 2.0)?;
                own.mover.turn_to(cx.clock(), turn.normalize());
            }
            Self::SetValues(values) => {
                let count = values.len() as f64;
                Error::check_number("the number of values", count, 0.0, MAX_VALUES as f64)?;
                for &value in values {
                    Error::check_number("a value", value, -MAX_VALUE, MAX_VALUE)?;
                }
                own.mover.set_values(cx.clock(), values);
            }
            Self::SetState(state) => own.set_state(state)?,
            Self::SetSize(size) => {
                check_size(size)?;
                own.revise(|it| it.size = size);
            }
            Self::SetAttributes(attributes) => own.revise(|it| it.attributes = attributes),
            Self::SetInterest(interest) => {
                interest.iter().try_for_each(Interest::check)?;
                own.interest = interest;
            }
        }
        Ok(())
    }
}

fn check_size(size: f64) -> Result<(), Error> {
    Error::check_number("a size", size, 0.0, MAX_COORDINATE)
}
