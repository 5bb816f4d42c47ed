//! What the parts of events share.

use super::{Traffic, courses::Formulas, memory::Memory};
use crate::{Error, entities::Entities};

pub(crate) type Context<'a> = crate::context::Context<'a, Shared<'a>>;

pub(crate) struct Shared<'a> {
    pub(super) entities: &'a Entities,
    pub(super) memory: &'a mut Memory,
    pub(crate) formulas: &'a mut Formulas,
    /// Counts the events and copies that have come for this peer's listeners.
    pub(super) deliveries: &'a mut u64,
}

/// What a context lends of it, which the peer keeps beside its `Events`.
#[derive(Default)]
pub(crate) struct Common {
    memory: Memory,
    formulas: Formulas,
}

impl Common {
    pub(crate) fn share<'a>(
        &'a mut self,
        entities: &'a Entities,
        traffic: &'a mut Traffic,
    ) -> Shared<'a> {
        let Self { memory, formulas } = self;
        Shared { entities, memory, formulas, deliveries: &mut traffic.deliveries }
    }
}

/// What is stamped with the shared time needs that to have begun.
pub(super) fn check_joined(cx: &Context) -> Result<(), Error> {
    cx.has_joined().then_some(()).ok_or(Error::NotJoined)
}
