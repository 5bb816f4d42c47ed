//! Tier three: what one kind of entity sends, and how much of it an observer takes.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Error, Prediction, Seen, limits::MAX_RATES, serializer::Guard};

/// The deepest nesting of a state or other data. A list, a map, a struct and an enum's variant with
/// data count one each.
pub(crate) const MAX_NESTING: usize = 64;

/// How closely one of an entity's feeds follows it. An update is sent when the observers'
/// prediction is off by more than a tolerance, when the state changes, and when motion ends.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Rate {
    pub(crate) distance: f64,
    pub(crate) interval: Duration,
    pub(crate) angle: f64,
    pub(crate) value: f64,
}

impl Rate {
    /// Tolerates an error of `distance` metres, and sends at most once in an `interval`.
    pub const fn new(distance: f64, interval: Duration) -> Self {
        Self { distance, interval, angle: 0.05, value: 0.01 }
    }

    /// Tolerates this error of orientation, in radians. The default is 0.05.
    pub const fn angle(self, radians: f64) -> Self {
        Self { angle: radians, ..self }
    }

    /// Tolerates this error in each of the entity's other values. The default is 0.01.
    pub const fn value(self, error: f64) -> Self {
        Self { value: error, ..self }
    }
}

/// What a protocol's filter knows of an entity that has passed tier two.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Glimpse {
    /// How far it is from the observer.
    pub distance: f64,
    /// Its [size](crate::Spawn::size).
    pub size: f64,
    /// Its [attributes](crate::Spawn::attributes).
    pub attributes: u64,
}

/// How much an observer takes of an entity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Its state and motion, at the [rate](Protocol::rates) with this index, or the last.
    Rate(usize),
    /// Only its rough position.
    Coarse,
    /// Nothing: it is not shown.
    Hidden,
}

/// A protocol without the type of its state.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) name: Arc<str>,
    pub(crate) prediction: Prediction,
    pub(crate) rates: Arc<[Rate]>,
    pub(crate) filter: Arc<dyn Fn(&Glimpse) -> Detail + Send + Sync>,
}

impl Rules {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::check_name(&self.name)?;
        Error::check_number("the number of rates", self.rates.len() as f64, 1.0, MAX_RATES as f64)?;
        let mut tolerances =
            self.rates.iter().flat_map(|rate| [rate.distance, rate.angle, rate.value]);
        tolerances
            .try_for_each(|error| Error::check_number("a tolerance", error, 0.0, f64::INFINITY))
    }
}

/// A kind of entity, whose state has the type `T`. Peers know it by its name.
///
/// The state travels as MessagePack with the names of its fields, so that a later version of a
/// game can add some.
#[must_use]
pub struct Protocol<T> {
    pub(crate) rules: Rules,
    state: PhantomData<fn(T) -> T>,
}

impl<T> Protocol<T> {
    /// A protocol with two rates: within 10 cm up to 20 times a second, which all observers take,
    /// and within 1 m up to twice a second, for those who are over their download budget.
    pub fn new(name: &str) -> Self {
        let fine = Rate::new(0.1, Duration::from_millis(50));
        let rough = Rate::new(1.0, Duration::from_millis(500)).angle(0.3);
        let rules = Rules {
            name: name.into(),
            prediction: Prediction::default(),
            rates: [fine, rough].into(),
            filter: Arc::new(|_| Detail::Rate(0)),
        };
        Self { rules, state: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.rules.name
    }

    /// Predicts motion in this way, in place of [`Prediction::Linear`].
    pub fn prediction(mut self, prediction: Prediction) -> Self {
        self.rules.prediction = prediction;
        self
    }

    /// Offers these rates, the finest first. One that nobody takes costs nothing.
    pub fn rates(mut self, rates: impl IntoIterator<Item = Rate>) -> Self {
        self.rules.rates = rates.into_iter().collect();
        self
    }

    /// Decides how much to take of each entity. It is asked many times a second while the peer is
    /// locked, so it must be quick and must not call the [`World`](crate::World).
    pub fn filter(mut self, filter: impl Fn(&Glimpse) -> Detail + Send + Sync + 'static) -> Self {
        self.rules.filter = Arc::new(filter);
        self
    }
}

impl<T: DeserializeOwned> Protocol<T> {
    /// The state of an entity of this protocol. `None` for an entity of another, for one that is
    /// seen coarsely, and for a state that is not a `T`.
    pub fn state(&self, entity: &Seen) -> Option<T> {
        decode(entity.state.as_ref().filter(|_| entity.protocol == self.rules.name)?)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(data: &[u8]) -> Option<T> {
    // Reading a `T` does not count the depth of its enums, so it comes second.
    read::<IgnoredAny>(data).and_then(|_| read(data)).ok()
}

fn read<T: DeserializeOwned>(data: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(data);
    // It refuses the level that it is given.
    reader.set_max_depth(MAX_NESTING + 1);
    T::deserialize(&mut reader)
}

/// Encodes a state or parameters, unless no peer would read them.
pub(crate) fn encode(state: &impl Serialize) -> Result<Bytes, Error> {
    write(Guard::STATE, state)
}

/// The same for an event's data.
pub(crate) fn encode_event(data: &impl Serialize) -> Result<Bytes, Error> {
    write(Guard::EVENT, data)
}

fn write(guard: Guard, data: &impl Serialize) -> Result<Bytes, Error> {
    let unfit = |error: &dyn fmt::Display| Error::BadData { reason: error.to_string() };
    let data = rmp_serde::to_vec_named(&guard.around(data)).map_err(|error| unfit(&error))?;
    Error::check_data(&data)?;
    match read::<IgnoredAny>(&data) {
        Ok(_) => Ok(data.into()),
        Err(rmp_serde::decode::Error::DepthLimitExceeded) => {
            let (size, limit) = (MAX_NESTING + 1, MAX_NESTING);
            Err(Error::TooLarge { what: "the nesting of the data", size, limit })
        }
        Err(error) => Err(unfit(&error)),
    }
}

impl<T> Clone for Protocol<T> {
    fn clone(&self) -> Self {
        Self { rules: self.rules.clone(), state: PhantomData }
    }
}

impl<T> fmt::Debug for Protocol<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Protocol").field(&self.rules.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No call writes such data, so only a peer with other code could send it.
    #[test]
    fn nested_variants_are_read_only_up_to_the_limit() {
        #[derive(serde::Deserialize)]
        enum Chain {
            End,
            Link(#[expect(dead_code, reason = "only its depth matters")] Box<Chain>),
        }

        for (links, is_read) in [(MAX_NESTING, true), (MAX_NESTING + 1, false), (32_000, false)] {
            // Maps of one entry, each with the number of its variant.
            let data = [b"\x81\x01".repeat(links), b"\xa3End".into()].concat();
            assert_eq!(decode::<Chain>(&data).is_some(), is_read, "{links}");
        }
    }
}
