//! Requests to an entity or a peer, which its game answers.
//!
//! The [`asker`] repeats a request, and follows its entity from owner to owner. The [`answerer`] lets
//! each through to the game once, by the entity's [`Log`](super::log::Log). That goes where the
//! entity goes, and a persistent entity's answer leaves only once both are saved.

mod answerer;
mod asker;
mod question;

use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::asks::{Message, message::Body};

pub(crate) use self::asker::NewRequest;
pub use self::question::Question;
use self::{answerer::Answerer, asker::Asker};
use super::{own::Local, ownership::Ownership};
use crate::{Entity, context::Arrival};

#[derive(Default)]
pub(super) struct Asks {
    pub(super) asker: Asker,
    pub(super) answerer: Answerer,
}

impl Asks {
    pub(super) fn on_message(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let mut message = Message::decode(arrival.payload)?;
        // Or it is for a peer that is gone.
        match message.body.take().filter(|_| arrival.key == local.cx.me()) {
            Some(Body::Ask(ask)) => {
                self.answerer.on_ask(local, ownership, (arrival.from, message), ask)?
            }
            Some(body) => self.asker.on_reply(local, (arrival.from, message), body),
            None => {}
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        self.asker.deadline().min(self.answerer.alarm.time())
    }
}

/// What a log knows an asker's session by. Each entity has its own, as it has its own floor.
fn session_key(asker: Id, session: u64, entity: Option<Entity>) -> u64 {
    let [session, entity] = [session, entity.map_or(0, |it| it.0)].map(u64::to_be_bytes);
    u128::from(Id::hash(&[&u128::from(asker).to_be_bytes()[..], &session, &entity].concat())) as u64
}
