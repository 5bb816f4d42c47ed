//! Tier three: what one kind of entity sends, and how much of it an observer takes.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;

use crate::{Error, Prediction, Rate, Seen, codec::decode, limits::MAX_RATES};

/// The two rates that a protocol has unless it is given others.
const FINE: Rate = Rate { perspective: true, ..Rate::new(0.1, Duration::from_millis(50)) };
const ROUGH: Rate = Rate::new(1.0, Duration::from_millis(500)).angle(0.3);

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
    pub(crate) present: bool,
    pub(crate) rates: Arc<[Rate]>,
    pub(crate) filter: Arc<dyn Fn(&Glimpse) -> Detail + Send + Sync>,
}

impl Rules {
    /// The rate with an index, or the last.
    pub(crate) fn rate(&self, index: usize) -> Rate {
        self.rates.get(index).or(self.rates.last()).copied().unwrap_or(ROUGH)
    }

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
    /// A protocol with two rates. All observers take the first: within 10 cm and up to 20 times a
    /// second, which loosens with distance for all but the nearest of a crowd. The second, within 1 m
    /// and up to twice a second, is for those who are over their download budget.
    pub fn new(name: &str) -> Self {
        let rules = Rules {
            name: name.into(),
            prediction: Prediction::default(),
            present: false,
            rates: [FINE, ROUGH].into(),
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

    /// Has observers draw its entities where they are predicted to be now, and not where they were a
    /// moment ago. That suits smooth motion that others react to, as in a flock. A sudden stop or
    /// turn is overshot.
    pub fn in_the_present(mut self) -> Self {
        self.rules.present = true;
        self
    }

    /// Offers these rates, the finest first. One that nobody takes costs nothing.
    pub fn rates(mut self, rates: impl IntoIterator<Item = Rate>) -> Self {
        self.rules.rates = rates.into_iter().collect();
        self
    }

    /// Decides how much to take of each entity. It is asked many times a second, so it must be
    /// quick. It [cannot call](crate::World#callbacks) the `World`.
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
