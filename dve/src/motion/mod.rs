//! How values that change with time are predicted, sent and shown.

mod blend;
mod history;
mod patch;
mod rate;
mod stream;
mod track;

pub use self::rate::Rate;
pub(crate) use self::{
    blend::Blend,
    history::Mover,
    stream::{ReplicatedState, Stream},
    track::{Pose, Track, seconds},
};

/// How observers guess where an entity is between two updates. The better the guess, the fewer
/// updates are sent. The same goes for its orientation and its other values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prediction {
    /// It is where it was last reported. For things that move in steps.
    Hold,
    /// It goes straight on at its last velocity: first-order dead reckoning.
    #[default]
    Linear,
    /// It follows a parabola fitted to its recent positions. For things that turn or fall.
    Fitted,
}
