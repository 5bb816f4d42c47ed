//! Tier three: what one kind of entity sends, and how much of it an observer takes.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::Id;
use serde::{Serialize, de::DeserializeOwned};
use smallvec::SmallVec;

use crate::{
    Entity, Error, Prediction, Rate, Seen,
    codec::{Schema, decode, field_hash, without_fields},
    limits::{MAX_PARTS, MAX_RATES},
};

/// The two rates that a protocol has unless it is given others.
const FINE: Rate = Rate { perspective: true, ..Rate::new(0.1, Duration::from_millis(50)) };
const ROUGH: Rate = Rate::new(1.0, Duration::from_millis(500)).angle(0.3);

/// What a protocol's filter knows of an entity that has passed tier two.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Glimpse {
    /// Which entity it is.
    pub entity: Entity,
    /// The peer that moves it.
    pub owner: Id,
    /// How far it is from the observer.
    pub distance: f64,
    /// Its [size](crate::Spawn::size).
    pub size: f64,
    /// Its [attributes](crate::Spawn::attributes).
    pub attributes: u64,
    /// The observer, which is one of this peer's.
    pub observer: Entity,
    /// The observer's own attributes, such as its team.
    pub observer_attributes: u64,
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

/// The hashes of some of a state's fields.
pub(super) type Fields = SmallVec<[u32; 4]>;
/// The game's choice about an entity by its state, unless it cannot read that.
type Choice<R> = Arc<dyn Fn(&Glimpse, &[u8]) -> Option<R> + Send + Sync>;

/// A protocol without the type of its state.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) name: Arc<str>,
    pub(crate) prediction: Prediction,
    pub(crate) present: bool,
    pub(crate) rates: Arc<[Rate]>,
    pub(crate) filter: Arc<dyn Fn(&Glimpse) -> Detail + Send + Sync>,
    pub(crate) state_filter: Option<Choice<Detail>>,
    /// The fields that an observer gets only if it wants them.
    parts: Arc<[(u32, Choice<bool>)]>,
    pub(crate) schema: Schema,
}

impl Rules {
    /// With the rates and filters that a module gives its kind. The state stays the game's.
    pub(crate) fn under(self, lent: &Self) -> Self {
        let Self { rates, filter, state_filter, .. } = lent.clone();
        Self { rates, filter, state_filter, ..self }
    }

    /// The rate with an index, or the last.
    pub(crate) fn rate(&self, index: usize) -> Rate {
        self.rates.get(index).or(self.rates.last()).copied().unwrap_or(ROUGH)
    }

    pub(super) fn parts(&self) -> Fields {
        self.parts.iter().map(|&(field, _)| field).collect()
    }

    /// The parts that an observer does not want. Until it has a state to go by, it wants none.
    pub(super) fn unwanted(&self, glimpse: &Glimpse, state: Option<&[u8]>) -> Fields {
        let wants = |choice: &Choice<bool>| state.and_then(|it| choice(glimpse, it)) == Some(true);
        self.parts.iter().filter(|(_, choice)| !wants(choice)).map(|&(field, _)| field).collect()
    }

    /// Checks that every observer could read a state.
    pub(crate) fn check_state(&self, state: &Bytes) -> Result<(), Error> {
        self.schema.check(state)?;
        if !self.parts.is_empty()
            && !self.schema.reads(&without_fields(state.clone(), &self.parts()))
        {
            let reason = "a field that is a part must be an `Option`, or have a default".into();
            return Err(Error::WrongType { reason });
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::check_name(&self.name)?;
        Error::check_size("the number of parts", self.parts.len(), MAX_PARTS)?;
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
/// game can add some. An older version that owns the entity leaves those as they are.
#[must_use]
pub struct Protocol<T> {
    pub(crate) rules: Rules,
    state: PhantomData<fn(T) -> T>,
}

impl<T> Protocol<T> {
    /// A protocol with two rates. All observers take the first: within 10 cm and up to 20 times a
    /// second, which loosens with distance for all but the nearest of a crowd. The second, within 1 m
    /// and up to twice a second, is for those who are over their download budget.
    pub fn new(name: &str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        let rules = Rules {
            name: name.into(),
            prediction: Prediction::default(),
            present: false,
            rates: [FINE, ROUGH].into(),
            filter: Arc::new(|_| Detail::Rate(0)),
            state_filter: None,
            parts: [].into(),
            schema: Schema::of::<T>(),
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

impl<T: DeserializeOwned + 'static> Protocol<T> {
    /// Decides by an entity's state how much to take of it, once [`Protocol::filter`] has asked for
    /// detail. The entity is not shown until its state has come. While it is hidden or coarse, only
    /// changes of its state are sent.
    pub fn filter_by_state(
        mut self,
        filter: impl Fn(&Glimpse, &T) -> Detail + Send + Sync + 'static,
    ) -> Self {
        self.rules.state_filter = Some(choice(filter));
        self
    }

    /// Sends this field of the state only to the observers that want it, such as ammunition to
    /// team-mates. For the others it is `None`, or its `#[serde(default)]`.
    ///
    /// The observer's own peer decides, as with a [filter](Protocol::filter). So this saves traffic,
    /// and keeps no secret from a changed game.
    pub fn part(
        mut self,
        field: &str,
        wants: impl Fn(&Glimpse, &T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let field = field_hash(field.as_bytes());
        let others = self.rules.parts.iter().filter(|(other, _)| *other != field).cloned();
        self.rules.parts = others.chain([(field, choice(wants))]).collect();
        self
    }
}

fn choice<T: DeserializeOwned + 'static, R>(
    choose: impl Fn(&Glimpse, &T) -> R + Send + Sync + 'static,
) -> Choice<R> {
    Arc::new(move |glimpse, state| Some(choose(glimpse, &decode(state).ok()?)))
}

impl<T: DeserializeOwned> Protocol<T> {
    /// The state of an entity of this protocol. `None` for an entity of another, for one that is
    /// seen coarsely, and for a state that is not a `T`. [`Protocol::try_state`] says which.
    pub fn state(&self, entity: &Seen) -> Option<T> {
        decode(entity.state.as_ref().filter(|_| entity.protocol == self.rules.name)?).ok()
    }

    /// The same, or an [`Error::Unreadable`] that says why there is none.
    pub fn try_state(&self, entity: &Seen) -> Result<T, Error> {
        match &entity.state {
            _ if entity.protocol != self.rules.name => {
                Err(Error::unreadable::<T>(format_args!("its protocol is `{}`", entity.protocol)))
            }
            None => Err(Error::unreadable::<T>("the entity is seen coarsely")),
            Some(state) => decode(state),
        }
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
