//! What a greeting must agree on, and the reasons to refuse one.

use palmier_proto::overlay::{self as wire, Hello};

use crate::{
    Config, Id,
    basics::{Games, Keys, MAX_WORLD_NAME},
};

/// The version of the wire protocol. Peers with different versions refuse each other.
const VERSION: u32 = 2;

/// Why a peer will have nothing to do with this one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It belongs to another world, or to another version. Match what differs.
    #[error(transparent)]
    Mismatch(Mismatch),
    /// Its world is private. Give this peer the secret.
    #[error("its world is private, and this peer has no secret")]
    NoSecret,
    /// Its world has another secret. Give this peer the same.
    #[error("its world is private, and this peer has the wrong secret")]
    WrongSecret,
    /// Its world has no secret. Start without one to play in the open.
    #[error("this peer has a secret, but the world there is open to all")]
    NotPrivate,
    /// Its game has banned this peer. Try another bootstrap address.
    #[error("it has banned this peer")]
    Banned,
    /// Its world has as many players as it takes. Try again later.
    #[error("the world is full, with {0} players")]
    Full(u32),
    /// It runs a later release, and gives a reason that this one does not know. Upgrade to see it.
    #[error("it gives a reason that this release does not know")]
    Unknown,
}

/// Two peers cannot play together, because they differ in something that they must agree on.
/// Give both the same value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field} is {ours:?} here and {theirs:?} there")]
#[non_exhaustive]
pub struct Mismatch {
    /// What differs.
    pub field: String,
    /// The value on this peer.
    pub ours: String,
    /// The value on the other.
    pub theirs: String,
}

const WORLD_NAME: &str = "the world name";

impl Refusal {
    pub(crate) fn is_from_another_world(&self) -> bool {
        matches!(self, Self::Mismatch(it) if it.field == WORLD_NAME)
    }
}

/// The part of a greeting that is the same on every connection.
pub(super) fn template(config: &Config) -> Hello {
    let own = [("digit-bits", config.digit_bits as usize), ("leaf-set", config.leaf_set)];
    let own = own.map(|(name, value)| (name.to_owned(), value.to_string()));
    let settings = config.agreed.iter().cloned().chain(own);
    Hello {
        version: VERSION,
        world: config.world.clone(),
        settings: settings.map(|(name, value)| wire::Setting { name, value }).collect(),
        capacity: config.max_players.unwrap_or(0),
        game: Games::one(config.game_version, config.plays_with).to_wire(),
        ..Default::default()
    }
}

/// Fails if a greeting is a refusal, or its sender and this peer do not have the same secret.
pub(super) fn check_secret(keys: &dyn Keys, peer: Id, hello: &Hello) -> Result<(), Refusal> {
    let private = keys.prove_secret(peer).is_some();
    let wrong = if private { Refusal::WrongSecret } else { Refusal::NoSecret };
    match wire::Refusal::try_from(hello.refusal).map_err(|_| Refusal::Unknown)? {
        wire::Refusal::Banned => Err(Refusal::Banned),
        wire::Refusal::None if hello.secret_proof.is_empty() && !private => Ok(()),
        wire::Refusal::None if hello.secret_proof.is_empty() => Err(Refusal::NotPrivate),
        wire::Refusal::None if keys.check_secret(peer, &hello.secret_proof) => Ok(()),
        wire::Refusal::None | wire::Refusal::Secret => Err(wrong),
    }
}

/// Fails with the first thing in which two greetings differ.
pub(super) fn check_agreement(ours: &Hello, theirs: &Hello) -> Result<(), Mismatch> {
    compare("the protocol version", ours.version, theirs.version)?;
    compare(WORLD_NAME, &ours.world, &theirs.world)?;
    if ours.capacity != 0 && theirs.capacity != 0 {
        compare("max-players", ours.capacity, theirs.capacity)?;
    }
    ours.settings
        .iter()
        .try_for_each(|it| compare(&it.name, &*it.value, value(theirs, &it.name)))?;
    // Both lists count, or only one side would know why there is no link.
    theirs.settings.iter().try_for_each(|it| compare(&it.name, value(ours, &it.name), &it.value))
}

/// Fails if a peer would enter the world among games that it does not play with. Peers that are both
/// in it keep their link whatever their versions, since the ring needs it.
pub(super) fn check_versions(ours: Games, alone: bool, theirs: &Hello) -> Result<(), Mismatch> {
    let clash = ours.clash(Games::from_wire(theirs.games)).filter(|_| alone || theirs.alone);
    clash.map_or(Ok(()), |(ours, theirs)| compare("the game version", ours, theirs))
}

fn compare<T: PartialEq + ToString>(field: &str, ours: T, theirs: T) -> Result<(), Mismatch> {
    if ours == theirs {
        return Ok(());
    }
    let shown = |text: &str| text.chars().take(MAX_WORLD_NAME).collect::<String>();
    let field = shown(field).escape_debug().to_string();
    Err(Mismatch { field, ours: ours.to_string(), theirs: shown(&theirs.to_string()) })
}

fn value<'a>(hello: &'a Hello, name: &str) -> &'a str {
    let setting = hello.settings.iter().find(|setting| setting.name == name);
    setting.map_or("unset", |setting| &setting.value)
}
