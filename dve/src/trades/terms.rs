//! What two players agree on, and the objects that stand for it.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, SharedTime};
use palmier_proto::{interest::Place, trades as wire};
use prost::Message;

use crate::{
    Error,
    keys::{Reserved, key_of},
    limits::{MAX_NAME, MAX_STAKE},
    store::{Fact, proof::own_name},
};

/// What precedes an object's name in that of its lock.
pub(crate) const LOCK: &str = "@lock/";
/// For how long a decision is kept, since a lock may have to wait out a cut.
pub(super) const KEPT: Duration = Duration::from_secs(365 * 24 * 3600);

/// One player's side of a [`Trade`]: an object in that player's [own group](crate::World::own_group).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stake {
    /// Whose it is.
    pub player: Id,
    /// The object's name.
    pub object: String,
    /// The version that it must be at.
    pub version: u64,
    /// Its value at that version.
    pub old: Bytes,
    /// Its value after the trade.
    pub new: Bytes,
}

impl Stake {
    /// `old` is the object's value and version, as [`World::get`](crate::World::get) gives them.
    pub fn new(
        player: Id,
        object: &str,
        old: (impl Into<Bytes>, u64),
        new: impl Into<Bytes>,
    ) -> Self {
        Self { player, object: object.into(), version: old.1, old: old.0.into(), new: new.into() }
    }

    pub(super) fn group(&self) -> String {
        own_name(self.player)
    }

    pub(super) fn lock(&self) -> String {
        format!("{LOCK}{}", self.object)
    }

    /// The tag of its lock, by which the group's root hears of that.
    pub(super) fn tag(&self) -> Bytes {
        Place { group: self.group(), ..Place::default() }.encode_to_vec().into()
    }

    fn check(&self) -> Result<(), Error> {
        Error::check_name(&self.object)?;
        Error::check_size("a name in a trade", self.object.len(), MAX_NAME - LOCK.len())?;
        Error::check_size("a value in a trade", self.old.len().max(self.new.len()), MAX_STAKE)?;
        (self.version > 0 && !self.object.starts_with('@')).then_some(()).ok_or(Error::BadTrade)
    }
}

/// The terms of a trade. One player [drafts](crate::World::draft_trade) them and sends them to the other,
/// and each [signs](crate::World::trade) them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trade {
    nonce: u64,
    pub(super) deadline: SharedTime,
    stakes: [Stake; 2],
}

impl Trade {
    pub(crate) fn new(
        nonce: u64,
        deadline: SharedTime,
        mut stakes: [Stake; 2],
    ) -> Result<Self, Error> {
        stakes.iter().try_for_each(Stake::check)?;
        stakes.sort_by_key(|stake| stake.player);
        (stakes[0].player != stakes[1].player)
            .then_some(Self { nonce, deadline, stakes })
            .ok_or(Error::BadTrade)
    }

    /// Both sides, in the order of their players' ids.
    pub fn stakes(&self) -> &[Stake; 2] {
        &self.stakes
    }

    /// The terms as they are sent.
    pub fn to_bytes(&self) -> Bytes {
        self.encode().encode_to_vec().into()
    }

    /// Reads what [`Trade::to_bytes`] has made. Look at the [stakes](Trade::stakes) before signing it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let terms = wire::Terms::decode(Bytes::copy_from_slice(bytes));
        Self::decode(terms.map_err(Error::unreadable::<Self>)?)
    }

    pub(super) fn encode(&self) -> wire::Terms {
        let stake = |Stake { player, object, version, old, new }| wire::Stake {
            player: Some(Id::into(player)),
            object,
            version,
            old,
            new,
        };
        wire::Terms {
            nonce: self.nonce,
            deadline: self.deadline.as_micros(),
            stakes: self.stakes.clone().map(stake).into(),
        }
    }

    pub(super) fn decode(
        wire::Terms { nonce, deadline, stakes }: wire::Terms,
    ) -> Result<Self, Error> {
        let stake = |wire::Stake { player, object, version, old, new }| Stake {
            player: player.unwrap_or_default().into(),
            object,
            version,
            old,
            new,
        };
        let stakes = <[_; 2]>::try_from(stakes).map_err(|_| Error::BadTrade)?;
        Self::new(nonce, SharedTime::from_micros(deadline), stakes.map(stake))
    }

    /// Which of the stakes is a player's.
    pub(super) fn side_of(&self, player: Id) -> Option<usize> {
        self.stakes.iter().position(|stake| stake.player == player)
    }

    pub(super) fn id(&self) -> Id {
        id_of(&self.decision(false))
    }

    pub(super) fn decision(&self, concluded: bool) -> wire::Decision {
        let mut outline = self.encode();
        outline.stakes.iter_mut().for_each(|it| (it.old, it.new) = Default::default());
        wire::Decision {
            outline: Some(outline),
            digest: Some(Id::hash(&self.to_bytes()).into()),
            concluded,
        }
    }

    /// That it has been decided so.
    pub(super) fn decided(&self, overlay: &Overlay, concluded: bool) -> Fact {
        let (group, object) = address(overlay, self.id());
        Fact { group, object, mark: Id::hash(&self.decision(concluded).encode_to_vec()) }
    }

    /// That both objects are locked for the trade with an id.
    pub(super) fn locked(&self, overlay: &Overlay, mark: Id) -> [Fact; 2] {
        self.stakes.each_ref().map(|it| Fact {
            group: key_of(overlay, &it.group()),
            object: it.lock(),
            mark,
        })
    }
}

pub(super) fn id_of(decision: &wire::Decision) -> Id {
    Id::hash(&wire::Decision { concluded: false, ..decision.clone() }.encode_to_vec())
}

/// The group and the object of a trade's decision. A group that trades shared could be filled.
pub(super) fn address(overlay: &Overlay, trade: Id) -> (Id, String) {
    (Reserved::Trade(trade).key(overlay), "decision".into())
}

/// A lock's value, with its terms.
pub(super) fn read_lock(value: &Bytes) -> Option<(Trade, wire::Lock)> {
    let lock = wire::Lock::decode(value.clone()).ok()?;
    Some((Trade::decode(lock.terms.clone()?).ok()?, lock))
}
