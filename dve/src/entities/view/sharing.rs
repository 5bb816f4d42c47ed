//! An observer's part in a stream that a LAN shares: as its gateway, or as a rider.

use palmier_overlay::{Id, Malformed, Overlay, PublicKey};
use palmier_proto::streams::{Sealed, Shared, message::Body};

use crate::{context::Context, entities::streams::audience::with_text};

/// A packet that may be lost is no longer taken once so many later ones have come.
const REORDERING: u64 = 128;

#[derive(Default)]
pub(super) enum Sharing {
    #[default]
    Alone,
    /// With its riders.
    Gateway(Vec<Id>),
    Rider(Box<Ride>),
}

pub(super) struct Ride {
    pub(super) gateway: Id,
    /// The stream's, which is that of the gateway's subscription.
    pub(super) epoch: u64,
    key: PublicKey,
    /// The numbers of the last reliable packet, and of the latest of any kind.
    reliable: u64,
    latest: u64,
}

impl Sharing {
    pub(super) fn ride(&self) -> Option<&Ride> {
        if let Self::Rider(ride) = self { Some(ride) } else { None }
    }

    /// As the gateway, passes an owner's packet on. It is all reliable from here, since the owner
    /// takes the gateway's acknowledgement for everybody's.
    pub(super) fn forward(&mut self, cx: &mut Context, owner: Id, shared: Shared, it: &Sealed) {
        if let Some(audience) = &it.audience {
            let riders = audience.riders.iter().filter_map(|rider| rider.peer.map(Id::from));
            let mut riders = Vec::from_iter(riders.filter(|&peer| cx.overlay.is_islander(peer)));
            riders.sort_unstable();
            riders.dedup();
            *self = Self::Gateway(riders);
        }
        self.tell_riders(cx, Body::Shared(Shared { owner: Some(owner.into()), ..shared }));
    }

    /// Tells the riders that no more will come this way.
    pub(super) fn end(&mut self, cx: &mut Context, owner: Id) {
        std::mem::take(self).tell_riders(cx, Body::Unshared(owner.into()));
    }

    fn tell_riders(&self, cx: &mut Context, body: Body) {
        if let Self::Gateway(riders) = self {
            riders.iter().for_each(|&rider| cx.send(rider, body.clone()));
        }
    }
}

impl Ride {
    /// The ride that a packet announces for this peer's subscription of an `epoch`, if it does.
    /// That is to be believed once the ride [admits](Self::admits) the packet.
    pub(super) fn announced(
        (me, epoch): (Id, u64),
        (owner, gateway): (Id, Id),
        sealed: &Sealed,
    ) -> Option<Self> {
        let audience = sealed.audience.as_ref()?;
        audience.riders.iter().find(|it| it.peer == Some(me.into()) && it.epoch == epoch)?;
        let key = PublicKey::decode(&audience.key).ok().filter(|key| key.id() == owner)?;
        Some(Self { gateway, epoch: audience.epoch, key, reliable: sealed.after?, latest: 0 })
    }

    /// Checks that a packet is the owner's and that no reliable one is left out or repeated. Returns
    /// whether it is still of use.
    pub(super) fn admits(
        &mut self,
        overlay: &mut Overlay,
        shared: &Shared,
        &Sealed { number, after, .. }: &Sealed,
    ) -> Result<bool, Malformed> {
        with_text((self.gateway, self.epoch), &shared.sealed, |purpose, text| {
            overlay.verify(&self.key, purpose, text, &shared.signature)
        })?;
        if after.is_some_and(|after| std::mem::replace(&mut self.reliable, number) != after) {
            return Err(Malformed("a gateway has left out or repeated a packet"));
        }
        self.latest = self.latest.max(number);
        Ok(after.is_some() || self.latest - number < REORDERING)
    }
}
