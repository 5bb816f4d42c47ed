//! Kinds of event.

use std::{fmt, marker::PhantomData, sync::Arc};

use serde::de::DeserializeOwned;

use crate::{Occurrence, codec::decode};

/// A kind of event, whose data has the type `T`. Peers know it by its name.
///
/// The data travels as MessagePack with the names of its fields, which is how a
/// [`Condition`](crate::Condition) finds them.
pub struct Topic<T> {
    pub(crate) name: Arc<str>,
    data: PhantomData<fn(T) -> T>,
}

impl<T> Topic<T> {
    /// The topic with this name.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), data: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T: DeserializeOwned> Topic<T> {
    /// The data of an event of this topic. `None` for an event of another, and for data that is not
    /// a `T`. [`decode`] says why it is not.
    pub fn read(&self, event: &Occurrence) -> Option<T> {
        (event.topic == self.name).then(|| decode(&event.data).ok())?
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), data: PhantomData }
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}
