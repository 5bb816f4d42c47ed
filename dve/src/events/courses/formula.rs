//! The functions of continuous events. They are the game's code, or a module's.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use palmier_overlay::Map;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Shape, Topic,
    codec::{decode, encode_event},
    events::Context,
};

/// The most formulas that a peer knows.
const MAX_FORMULAS: usize = 4096;

/// A step's area and its encoded effect, or `None` for parameters of another type.
type Compute = dyn Fn(&[u8], u64) -> Option<(Vec<Shape>, Result<Bytes, Error>)> + Send + Sync;

/// How to compute the steps of a continuous event from parameters of the type `P`. Peers know it by
/// its name, so it must give the same on all of them.
pub struct Formula<P> {
    name: Arc<str>,
    pub(super) topic: Arc<str>,
    compute: Arc<Compute>,
    parameters: PhantomData<fn(P) -> P>,
}

impl<P: DeserializeOwned> Formula<P> {
    /// `step` gives the area and the effect of the step with a number, from 0. Listeners get that
    /// as an event of `topic`. A step without an area reaches nobody.
    ///
    /// It runs while the peer is locked, on parameters that any peer may have chosen. So it must be
    /// quick and must not panic, and it [cannot call](crate::World#callbacks) the `World`.
    pub fn new<T: Serialize>(
        name: &str,
        topic: &Topic<T>,
        step: impl Fn(&P, u64) -> (Vec<Shape>, T) + Send + Sync + 'static,
    ) -> Self {
        Self::of_bytes(name, topic.name(), move |parameters, number| {
            let (area, effect) = step(&decode(parameters).ok()?, number);
            Some((area, encode_event(&effect)))
        })
    }
}

impl<P> Formula<P> {
    /// The same for parameters and effects that are MessagePack already. `step` gives `None` for
    /// parameters that it cannot read.
    pub fn of_bytes<F>(name: &str, topic: &str, step: F) -> Self
    where
        F: Fn(&[u8], u64) -> Option<(Vec<Shape>, Result<Bytes, Error>)> + Send + Sync + 'static,
    {
        let compute = Arc::new(step);
        Self { name: name.into(), topic: topic.into(), compute, parameters: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A clone with another type of parameters. A peer keeps all its formulas with `()`.
    pub(crate) fn cast<Q>(&self) -> Formula<Q> {
        let (name, topic) = (self.name.clone(), self.topic.clone());
        Formula { name, topic, compute: self.compute.clone(), parameters: PhantomData }
    }

    /// Makes it known to this peer, in place of any with its name.
    pub(crate) fn add(&self, cx: &mut Context) -> Result<(), Error> {
        Error::check_name(&self.name).and(Error::check_name(&self.topic))?;
        let formulas = &mut cx.shared.formulas.own;
        let count = formulas.len() + usize::from(!formulas.contains_key(&self.name));
        Error::check_size("the number of formulas", count, MAX_FORMULAS)?;
        formulas.insert(self.name.clone(), self.cast());
        Ok(())
    }

    /// `None` for parameters of another type. Fails for a step beyond the limits of an event.
    pub(super) fn compute(
        &self,
        parameters: &[u8],
        step: u64,
    ) -> Option<Result<(Vec<Shape>, Bytes), Error>> {
        let (area, effect) = (self.compute)(parameters, step)?;
        let effect = Shape::check_area(&area).and(effect);
        Some(effect.and_then(|data| Error::check_data(&data).map(|()| (area, data))))
    }
}

/// Those that a peer knows.
#[derive(Default)]
pub(crate) struct Formulas {
    own: Map<Arc<str>, Formula<()>>,
    lent: Map<Arc<str>, Formula<()>>,
}

impl Formulas {
    /// A module's goes before the game's, so that all peers compute the same.
    pub(super) fn get(&self, name: &str) -> Option<&Formula<()>> {
        self.lent.get(name).or_else(|| self.own.get(name))
    }

    /// Takes those of the modules, in place of all that were lent before.
    pub(crate) fn lend(&mut self, all: Vec<Formula<()>>) {
        self.lent = all.into_iter().map(|formula| (formula.name.clone(), formula)).collect();
    }
}

impl<P> Clone for Formula<P> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<P> fmt::Debug for Formula<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.name).finish()
    }
}
