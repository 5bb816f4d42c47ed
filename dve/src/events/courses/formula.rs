//! The functions of continuous events. They are the game's code, and never travel.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Shape, Topic,
    codec::{decode, encode_event},
};

/// A step's area and its encoded effect, or `None` for parameters of another type.
type Compute = dyn Fn(&[u8], u64) -> Option<(Vec<Shape>, Result<Bytes, Error>)> + Send + Sync;

/// A formula without its types.
#[derive(Clone)]
pub(in crate::events) struct Rule {
    pub(in crate::events) name: Arc<str>,
    pub(in crate::events) topic: Arc<str>,
    compute: Arc<Compute>,
}

impl Rule {
    /// Fails for a step that is beyond the limits of an event.
    pub(super) fn compute(
        &self,
        parameters: &[u8],
        step: u64,
    ) -> Option<Result<(Vec<Shape>, Bytes), Error>> {
        let (area, effect) = (self.compute)(parameters, step)?;
        Some(
            Shape::check_area(&area)
                .and(effect)
                .and_then(|it| Error::check_data(&it).map(|()| (area, it))),
        )
    }
}

/// How to compute the steps of a continuous event from parameters of the type `P`. Peers know it by
/// its name, so it must give the same on all of them.
pub struct Formula<P> {
    pub(in crate::events) rule: Rule,
    parameters: PhantomData<fn(P) -> P>,
}

impl<P: DeserializeOwned> Formula<P> {
    /// `step` gives the area and the effect of the step with a number, from 0. Listeners get that as
    /// an event of `topic`. A step without an area reaches nobody.
    ///
    /// It runs while the peer is locked, on parameters that any peer may have chosen. So it must be
    /// quick and must not panic, and it [cannot call](crate::World#callbacks) the `World`.
    pub fn new<T: Serialize>(
        name: &str,
        topic: &Topic<T>,
        step: impl Fn(&P, u64) -> (Vec<Shape>, T) + Send + Sync + 'static,
    ) -> Self {
        Self::of_bytes(name, topic.name(), move |parameters, number| {
            let (area, effect) = step(&decode(parameters)?, number);
            Some((area, encode_event(&effect)))
        })
    }
}

impl<P> Formula<P> {
    /// The same for parameters and effects that are MessagePack already. `step` gives `None` for
    /// parameters that it cannot read.
    pub fn of_bytes(
        name: &str,
        topic: &str,
        step: impl Fn(&[u8], u64) -> Option<(Vec<Shape>, Result<Bytes, Error>)> + Send + Sync + 'static,
    ) -> Self {
        let rule = Rule { name: name.into(), topic: topic.into(), compute: Arc::new(step) };
        Self { rule, parameters: PhantomData }
    }

    pub(crate) fn untyped(&self) -> Formula<()> {
        Formula { rule: self.rule.clone(), parameters: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.rule.name
    }
}

impl<P> Clone for Formula<P> {
    fn clone(&self) -> Self {
        Self { rule: self.rule.clone(), parameters: PhantomData }
    }
}

impl<P> fmt::Debug for Formula<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.rule.name).finish()
    }
}
