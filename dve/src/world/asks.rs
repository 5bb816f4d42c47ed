//! The game's calls about requests.

use serde::Serialize;

use crate::{Addressee, Entity, Error, Question, Request, Ticket, World, codec::encode};

impl World {
    /// Asks an entity or a peer, whose game gets [`Event::Asked`](crate::Event::Asked). The request
    /// follows an entity from owner to owner. A mortal one must be in view, this peer's own, or lately
    /// [found](World::find).
    ///
    /// | It ends in | Its effect |
    /// |---|---|
    /// | [`Outcome::Answered`](crate::Outcome::Answered) | Has happened once. A persistent entity has been saved with it |
    /// | [`Error::Refused`] | Will never happen |
    /// | [`Error::Unanswered`] | Has happened once or not at all. [Ask again](World::ask_again) to find out |
    pub fn ask<Q: Serialize, A>(
        &self,
        to: impl Into<Addressee>,
        question: &Question<Q, A>,
        data: &Q,
    ) -> Result<Ticket, Error> {
        let data = encode(data)?;
        self.call(|peer, overlay| peer.ask(overlay, to.into(), question, data))
    }

    /// Repeats the request whose ticket has ended in [`Error::Unanswered`], which never doubles its
    /// effect. That works until the request is [`MAX_REQUEST_AGE`](crate::limits::MAX_REQUEST_AGE) old.
    pub fn ask_again(&self, unanswered: Ticket) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.ask_again(overlay, unanswered))
    }

    /// Answers a request. Change or despawn its entity first, so that both are saved together.
    ///
    /// A crash may undo both until they are saved, which the asker learns by the answer. So leave what
    /// must follow only once, such as dropping loot, to the asker.
    pub fn answer<Q, A: Serialize>(
        &self,
        _question: &Question<Q, A>,
        request: &Request,
        answer: &A,
    ) -> Result<(), Error> {
        let data = encode(answer)?;
        self.call(|peer, overlay| peer.answer(overlay, request, data))
    }

    /// Refuses a request, which ends in [`Error::Refused`] with this reason.
    pub fn refuse(&self, request: &Request, reason: &str) -> Result<(), Error> {
        self.call(|peer, overlay| peer.refuse(overlay, request, reason))
    }

    /// Asks for an entity. One that [migrates](crate::Spawn::migrating) comes unless it is locked. For
    /// any other, its owner's game gets [`Event::Requested`](crate::Event::Requested) and decides.
    ///
    /// It ends in [`Outcome::Granted`](crate::Outcome::Granted) after
    /// [`Event::Adopted`](crate::Event::Adopted), or else like [`World::ask`].
    pub fn request(&self, entity: Entity) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.request_entity(overlay, entity, false))
    }

    /// [Requests](World::request) an entity unless it is this peer's, and keeps it: it does not
    /// migrate, and all requests for it are refused. That ends when it is unlocked or handed over, or
    /// this peer goes.
    pub fn lock(&self, entity: Entity) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.request_entity(overlay, entity, true))
    }

    /// Undoes [`World::lock`].
    pub fn unlock(&self, entity: Entity) -> Result<(), Error> {
        self.call(|peer, overlay| peer.unlock(overlay, entity))
    }
}
