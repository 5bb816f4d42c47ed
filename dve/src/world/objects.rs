//! The game's calls about objects.

use std::time::Duration;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Id, Layer, Object, Position, Protocol, Stake, Ticket, Trade, World,
    codec::{Schema, encode},
    peer::{Peer, Write},
    store::proof::own_name,
};

/// Describes writes to one group that take effect together or not at all. [`World::transaction`]
/// makes one, and [`Transaction::commit`] ends it.
#[must_use = "nothing is written until `commit` is called"]
pub struct Transaction<'a> {
    world: &'a World,
    group: String,
    writes: Result<Vec<Write>, Error>,
}

impl Transaction<'_> {
    /// Adds a write like [`World::put`].
    pub fn put(self, object: &str, value: impl Into<Bytes>, expect: Option<u64>) -> Self {
        self.add(Ok(Write::new(object, Some(value.into()), expect)))
    }

    /// The same for a value of any serde type, which [`decode`](crate::decode) reads. Fields that a
    /// later version of the game has added to the object stay as they are.
    pub fn set<T: Serialize + DeserializeOwned>(
        self,
        object: &str,
        value: &T,
        expect: Option<u64>,
    ) -> Self {
        let schema = Some(Schema::of::<T>());
        self.add(
            encode(value).map(|value| Write { schema, ..Write::new(object, Some(value), expect) }),
        )
    }

    /// Adds a write like [`World::place`].
    pub fn place<T: Serialize>(
        self,
        protocol: &Protocol<T>,
        object: &str,
        state: &T,
        (layer, position): (impl Into<Layer>, impl Position),
    ) -> Self {
        let place = self.world.place(protocol, &self.group, object, state).layer(layer);
        self.add(place.into_write(position))
    }

    /// Adds a delete like [`World::delete`].
    pub fn delete(self, object: &str, expect: Option<u64>) -> Self {
        self.add(Ok(Write::new(object, None, expect)))
    }

    /// Has the object of the last write deleted after this long, unless it is written again before.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.writes
            .iter_mut()
            .flat_map(|all| all.last_mut())
            .for_each(|it| it.lifetime = Some(lifetime));
        self
    }

    /// Has the object of the last write take no other peer's writes, until it is deleted. An object that
    /// exists cannot be made one's own. Either refusal is [`Error::Forbidden`].
    pub fn owned(mut self) -> Self {
        self.writes.iter_mut().flat_map(|all| all.last_mut()).for_each(|it| it.owned = true);
        self
    }

    /// Sends it. It ends in [`Outcome::Committed`](crate::Outcome::Committed), or in the error of the
    /// first write that fails. If any write expects a version, all of it is a claim.
    pub fn commit(self) -> Result<Ticket, Error> {
        let writes = self.writes?;
        self.world.call(|peer, overlay| peer.commit(overlay, &self.group, writes))
    }

    fn add(mut self, write: Result<Write, Error>) -> Self {
        match (&mut self.writes, write) {
            (Ok(writes), Ok(write)) => writes.push(write),
            (Ok(_), Err(error)) => self.writes = Err(error),
            (Err(_), _) => {}
        }
        self
    }
}

impl World {
    /// Reads an object at its root. Requests on one group take effect in the order made. It ends in
    /// [`Outcome::Read`](crate::Outcome::Read).
    pub fn get(&self, group: &str, object: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.get(overlay, group, object))
    }

    /// Writes an object. With `expect`, it does so only if the object is at that version, and is a
    /// *claim*: final, or [`Error::NotFinal`]. It ends in [`Outcome::Written`](crate::Outcome::Written).
    pub fn put(
        &self,
        group: &str,
        object: &str,
        value: impl Into<Bytes>,
        expect: Option<u64>,
    ) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.put(overlay, (group, object), Some(value.into()), expect))
    }

    /// Deletes an object, which raises its version like a write.
    pub fn delete(&self, group: &str, object: &str, expect: Option<u64>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.put(overlay, (group, object), None, expect))
    }

    /// The name of this player's own group: `@` and its id. All can read it, and no other peer can write
    /// it without a [grant](Self::grant).
    pub fn own_group(&self) -> String {
        own_name(self.id())
    }

    /// Lets another peer write this player's [own group](Self::own_group). It writes the object `@` and
    /// that peer's id there, and ends like [`World::put`].
    pub fn grant(&self, peer: Id) -> Result<Ticket, Error> {
        self.call(|it, overlay| it.grant(overlay, peer, true))
    }

    /// Takes a [grant](Self::grant) back. What the peer has written stays.
    pub fn revoke(&self, peer: Id) -> Result<Ticket, Error> {
        self.call(|it, overlay| it.grant(overlay, peer, false))
    }

    /// Makes the terms of a trade, which both players then have `within` this time to [sign](Self::trade).
    pub fn draft_trade(&self, stakes: [Stake; 2], within: Duration) -> Result<Trade, Error> {
        self.call(|peer, overlay| peer.draft_trade(overlay, stakes, within))
    }

    /// Signs a trade, and locks this player's object until that has ended. Once both have signed, both
    /// objects get their new values, whoever crashes or cheats. It ends in
    /// [`Outcome::Traded`](crate::Outcome::Traded), or in [`Error::CalledOff`] if the other does not sign.
    ///
    /// It is a claim, so a branch refuses it. An object with a lifetime cannot be traded.
    pub fn trade(&self, trade: &Trade) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.trade(overlay, trade))
    }

    /// Lets a branch grant the claims that are made from now on, for a game that would rather play
    /// on than wait. Such a claim is provisional, and may end in an [`Event::Conflict`](crate::Event::Conflict).
    pub fn accept_provisional_claims(&self, accept: bool) {
        self.handle.take(|peer| peer.accept_provisional_claims(accept));
    }

    /// Says that the peers that are missing are gone for good, so that results are final again. It
    /// holds for all peers in reach. If the others do return, both sides merge as equals, and a final
    /// write can lose.
    pub fn promote(&self) {
        self.handle.with(Peer::promote);
    }

    /// This peer's own copy of a group's objects, which it holds as a member or for the root.
    pub fn objects(&self, group: &str) -> Vec<Object> {
        self.handle.read(|peer, overlay| peer.objects(overlay, group))
    }

    /// Describes writes to one group that take effect together or not at all.
    pub fn transaction(&self, group: &str) -> Transaction<'_> {
        Transaction { world: self, group: group.into(), writes: Ok(Vec::new()) }
    }

    /// Reads the objects whose names begin with `prefix`, one page at a time. It ends in
    /// [`Outcome::Listed`](crate::Outcome::Listed). For the next page, pass the last name as `after`.
    pub fn list(&self, group: &str, prefix: &str, after: Option<&str>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.list(overlay, group, prefix, after))
    }
}
