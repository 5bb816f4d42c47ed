//! What the game says of its own entities, and the checks on that.

use std::sync::Arc;

use bytes::Bytes;
use glam::DVec4;

use super::{
    coarse::Kind,
    own::{Description, OwnEntity},
};
use crate::{
    Error, Interest, Position, Protocol,
    context::Context,
    entities::Rules,
    limits::{MAX_COORDINATE, MAX_SPEED, MAX_VALUES},
    space::locate,
};

/// The largest of an entity's other values, either way.
const MAX_VALUE: f64 = 1e9;
/// The speed of an entity that states none: a brisk walk.
pub(super) const USUAL_SPEED: f64 = 2.0;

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
}

impl NewEntity {
    /// A mortal point that sees nothing. Its state is MessagePack.
    pub fn new<T>(protocol: &Protocol<T>, name: &str, state: Bytes) -> Self {
        let (rules, name, speed) = (protocol.rules.clone(), name.into(), USUAL_SPEED);
        let (size, attributes, interest, persistent) = Default::default();
        Self { rules, name, state, size, attributes, speed, interest, persistent }
    }

    pub(super) fn at(self, cx: &Context, position: impl Position) -> Result<OwnEntity, Error> {
        let Self { rules, name, state, size, attributes, speed, interest, persistent } = self;
        let position = locate(position)?;
        Error::check_name(&name).and(rules.check()).and(Error::check_data(&state))?;
        check_size(size).and(Error::check_number("a speed", speed, 0.0, MAX_SPEED))?;
        interest.iter().try_for_each(Interest::check)?;
        let kind = if persistent { Kind::Persistent } else { Kind::Mortal };
        let description = Description { name, rules, kind, state, size, attributes };
        Ok(OwnEntity::new(cx, position, speed, Some(description), interest))
    }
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
}

impl Change<'_> {
    pub(super) fn check(&self) -> Result<(), Error> {
        match *self {
            Self::MoveTo(position) | Self::Teleport(position) => locate(position).map(drop),
            Self::TurnTo(turn) => Error::check_number(
                "the length of a quaternion",
                DVec4::from(turn).length(),
                0.5,
                2.0,
            ),
            Self::SetValues(values) => {
                Error::check_number(
                    "the number of values",
                    values.len() as f64,
                    0.0,
                    MAX_VALUES as f64,
                )?;
                values
                    .iter()
                    .try_for_each(|&it| Error::check_number("a value", it, -MAX_VALUE, MAX_VALUE))
            }
            Self::SetState(ref state) => Error::check_data(state),
            Self::SetSize(size) => check_size(size),
            Self::SetAttributes(_) => Ok(()),
            Self::SetInterest(interest) => interest.iter().try_for_each(Interest::check),
        }
    }

    /// Whether it comes every frame, and so waits for the next regular save.
    pub(super) fn is_motion(&self) -> bool {
        matches!(self, Self::MoveTo(_) | Self::TurnTo(_) | Self::SetValues(_))
    }

    pub(super) fn apply(self, own: &mut OwnEntity, cx: &Context) {
        match self {
            Self::MoveTo(position) => own.move_to(cx, position.into()),
            Self::Teleport(position) => own.teleport(cx, position.into()),
            Self::TurnTo(turn) => own.mover.turn_to(cx.clock(), DVec4::from(turn).normalize()),
            Self::SetValues(values) => own.mover.set_values(cx.clock(), values),
            Self::SetState(state) => own.revise(|it| it.state = state),
            Self::SetSize(size) => own.revise(|it| it.size = size),
            Self::SetAttributes(attributes) => own.revise(|it| it.attributes = attributes),
            Self::SetInterest(interest) => own.interest = interest,
        }
    }
}

fn check_size(size: f64) -> Result<(), Error> {
    Error::check_number("a size", size, 0.0, MAX_COORDINATE)
}
