//! Kinds of request.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;

use crate::{Outcome, Request, codec::decode};

/// Long enough for an entity's owner to be found dead, and for another to adopt it.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

/// A kind of request, with data of the type `Q` and an answer of the type `A`. Peers know it by its
/// name. Both travel as MessagePack with the names of their fields.
#[must_use]
pub struct Question<Q, A> {
    pub(crate) name: Arc<str>,
    pub(crate) timeout: Duration,
    types: PhantomData<fn(Q) -> A>,
}

impl<Q, A> Question<Q, A> {
    /// The question with this name. Its asker waits for 15 s.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), timeout: TIMEOUT, types: PhantomData }
    }

    /// Has its asker wait for this long, up to [`MAX_REQUEST_AGE`](crate::limits::MAX_REQUEST_AGE).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The data of a request of this kind. `None` for one of another, and for data that is not a `Q`.
    pub fn read(&self, request: &Request) -> Option<Q>
    where
        Q: DeserializeOwned,
    {
        (request.question == self.name).then(|| decode(&request.data).ok())?
    }

    /// The answer in which a request has ended. `None` for any other outcome, and for an answer that
    /// is not an `A`.
    pub fn answer(&self, outcome: &Outcome) -> Option<A>
    where
        A: DeserializeOwned,
    {
        let Outcome::Answered { data, .. } = outcome else { return None };
        decode(data).ok()
    }
}

impl<Q, A> Clone for Question<Q, A> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), ..*self }
    }
}

impl<Q, A> fmt::Debug for Question<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(&self.name).finish()
    }
}
