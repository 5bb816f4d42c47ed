//! The game's calls about objects.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Overlay};

use super::Peer;
use crate::{
    Error, Object, Placement, Stake, Ticket, Trade,
    codec::Schema,
    limits::{MAX_LIFETIME, MAX_NAME, MAX_TRADE_TIME, MAX_TRANSACTION_WRITES},
    store::{Amend, Request, proof::own_name},
};

/// A write of one object.
#[derive(Clone)]
#[non_exhaustive]
pub struct Write {
    /// The object's name.
    pub object: String,
    /// Without a value, it deletes.
    pub value: Option<Bytes>,
    /// The version that it [claims](crate::World::put).
    pub expect: Option<u64>,
    /// After how long the object is deleted.
    pub lifetime: Option<Duration>,
    /// Where the object is [placed](crate::World::place).
    pub placement: Option<Placement>,
    /// Whether the object is to take no other peer's writes.
    pub owned: bool,
    /// The type of the value, if fields of the old value that it lacks are to stay.
    pub(crate) schema: Option<Schema>,
}

impl Write {
    /// One that lasts, and leaves the object where it is.
    pub fn new(object: &str, value: Option<Bytes>, expect: Option<u64>) -> Self {
        Self {
            object: object.into(),
            value,
            expect,
            lifetime: None,
            placement: None,
            owned: false,
            schema: None,
        }
    }

    fn check(self, group: &str, provisional: bool) -> Result<Request, Error> {
        let Self { object, value, expect, lifetime, placement, owned, schema } = self;
        Error::check_name(&object).and(value.as_deref().map_or(Ok(()), Error::check_data))?;
        let seconds = lifetime.unwrap_or(MAX_LIFETIME).as_secs_f64();
        Error::check_number("a lifetime in seconds", seconds, 0.001, MAX_LIFETIME.as_secs_f64())?;
        let tag = placement.map(|it| it.tag(group)).transpose()?.unwrap_or_default();
        let mut request =
            Request::write(object, value, expect).tagged(tag).lasting(lifetime).owned(owned);
        (request.operation.provisional, request.amends) = (
            provisional,
            schema
                .filter(|_| expect != Some(0))
                .map(|it| Arc::new(move |old: &[u8], new| it.amend(old, new)) as Amend),
        );
        Ok(request)
    }
}

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    pub fn get(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        object: &str,
    ) -> Result<Ticket, Error> {
        Error::check_name(object)?;
        self.operate(overlay, group, vec![Request::get(object)])
    }

    pub fn list(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        prefix: &str,
        after: Option<&str>,
    ) -> Result<Ticket, Error> {
        let after = after.unwrap_or_default();
        Error::check_size("a name", prefix.len().max(after.len()), MAX_NAME)?;
        self.operate(overlay, group, vec![Request::list(prefix, after)])
    }

    /// Without a value, it [deletes](crate::World::delete).
    pub fn put(
        &mut self,
        overlay: &mut Overlay,
        (group, object): (&str, &str),
        value: Option<Bytes>,
        expect: Option<u64>,
    ) -> Result<Ticket, Error> {
        self.write(overlay, group, Write::new(object, value, expect))
    }

    /// The same for any write, such as one that [places](crate::World::place) its object.
    pub fn write(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        write: Write,
    ) -> Result<Ticket, Error> {
        self.operate(overlay, group, vec![write.check(group, self.provisional_claims)?])
    }

    /// See [`World::transaction`](crate::World::transaction).
    pub fn commit(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        writes: Vec<Write>,
    ) -> Result<Ticket, Error> {
        Error::check_size("the number of writes", writes.len(), MAX_TRANSACTION_WRITES)?;
        if BTreeSet::from_iter(writes.iter().map(|it| &it.object)).len() != writes.len().max(1) {
            return Err(Error::BadTransaction);
        }
        let check =
            |it: Write| Ok(Request { atomic: true, ..it.check(group, self.provisional_claims)? });
        let requests = writes.into_iter().map(check).collect::<Result<_, Error>>()?;
        self.operate(overlay, group, requests)
    }

    /// With `allowed` false, it [revokes](crate::World::revoke).
    pub fn grant(
        &mut self,
        overlay: &mut Overlay,
        peer: Id,
        allowed: bool,
    ) -> Result<Ticket, Error> {
        let (group, object) = (own_name(overlay.id()), own_name(peer));
        self.put(overlay, (&group, &object), allowed.then(Bytes::new), None)
    }

    pub fn draft_trade(
        &mut self,
        overlay: &mut Overlay,
        stakes: [Stake; 2],
        within: Duration,
    ) -> Result<Trade, Error> {
        Error::check_number(
            "a trade's time in seconds",
            within.as_secs_f64(),
            1.0,
            MAX_TRADE_TIME.as_secs_f64(),
        )?;
        let cx = &mut self.services.on(overlay);
        cx.has_joined().then_some(()).ok_or(Error::NotJoined)?;
        Trade::new(cx.random(), cx.clock() + within, stakes)
    }

    pub fn trade(&mut self, overlay: &mut Overlay, trade: &Trade) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.trades.sign(&mut peer.services.on(overlay), ticket, trade)
        })
    }

    pub fn accept_provisional_claims(&mut self, accept: bool) {
        self.provisional_claims = accept;
    }

    pub fn promote(&mut self, overlay: &mut Overlay) {
        self.services.store.promote(overlay);
        self.settle(overlay);
    }

    pub fn objects(&self, overlay: &Overlay, group: &str) -> Vec<Object> {
        let objects = self.services.store.objects(self.key_of(overlay, group));
        let Some(veil) = self.privacy.veil(group) else { return objects };
        let mut objects = Vec::from_iter(objects.into_iter().filter_map(|it| veil.reveal(it)));
        objects.sort_by(|a, b| a.name.cmp(&b.name));
        objects
    }

    fn operate(
        &mut self,
        overlay: &mut Overlay,
        name: &str,
        requests: Vec<Request>,
    ) -> Result<Ticket, Error> {
        Error::check_name(name)?;

        self.request(overlay, |peer, overlay, ticket| {
            peer.privacy.request(&mut peer.services.on(overlay), ticket, name, requests)
        })
    }
}
