//! A folder's objects apart from any world, and a new folder made of them.

use std::{collections::BTreeMap, path::Path};

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime};
use palmier_proto::{interest::Place, store::Record};

use prost::Message;

use crate::{
    Error, Placement,
    entities::record,
    keys::group_key,
    store::{
        Client, Owner,
        folder::{Folder, FolderError, FolderProblem, image},
        import::import,
        proof::{self, Custody},
    },
    trades::LOCK,
};

/// The latest time of a write in microseconds, about 285 years. A world's clock goes on from it.
const MAX_TIME: f64 = (1u64 << 53) as f64;

/// All that a game has saved in a data folder. It has neither the peer's key nor deleted objects.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Backup {
    /// In the order of their groups and names.
    pub objects: Vec<SavedObject>,
}

/// One object of a [`Backup`], or the ownership record of a persistent entity.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SavedObject {
    /// Its group, or `None` for an ownership record.
    pub group: Option<String>,
    /// Its name, which for an ownership record is the entity's id in hex.
    pub name: String,
    /// Its value. That of an ownership record is empty if its entity was spawned
    /// [once](crate::Spawn::once) and has ended.
    pub value: Bytes,
    /// Its version.
    pub version: u64,
    /// The shared time of its last write.
    pub time: SharedTime,
    /// When it is deleted, if it has a lifetime.
    pub expires: Option<SharedTime>,
    /// Whether a branch has written it. Restoring it makes it final.
    pub provisional: bool,
    /// Where it is, if it was [placed](crate::World::place).
    pub place: Option<Placement>,
    /// Who has written it, if that is known.
    pub author: Option<Id>,
    /// Whether it takes only its author's writes.
    pub owned: bool,
    /// Its author's signature. Restoring keeps that if the world's name and the object are the same.
    pub signature: Option<Bytes>,
}

impl Backup {
    /// Reads a data folder of any world, and changes nothing in it. Its peer may be running.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = path.as_ref();
        let contents = image::peek(path).map_err(|problem| FolderError::new(path, problem))?;
        let objects = contents.saved.records().filter_map(|(group, record, provisional)| {
            let place = Place::decode(record.tag.clone()).ok().filter(|_| !record.tag.is_empty());
            let value = record.value.clone()?;
            let value = if group.is_some() { value } else { record::lasting(&record.name, value)? };
            // The rest of Palmier's own objects are of no use to another world.
            let wanted = group.is_some() || ownership_record("", &record.name, &value).is_some();
            let is_lock = group.is_some_and(|it| matches!(Custody::of(it), Custody::Player(_)))
                && record.name.starts_with(LOCK);
            let signed = |signature| Record {
                signature: Some(signature),
                replaced: record.replaced,
                owned: record.owned,
                ..Record::default()
            };
            (wanted && !is_lock).then(|| SavedObject {
                author: record.author.map(Id::from),
                owned: record.owner.is_some(),
                signature: record.signature.clone().map(|it| signed(it).encode_to_vec().into()),
                group: group.map(Into::into),
                name: record.name.clone(),
                value,
                version: record.version,
                time: SharedTime::from_micros(record.time),
                expires: (record.expires > 0).then(|| SharedTime::from_micros(record.expires)),
                provisional,
                place: place.and_then(|place| Placement::from_wire(&place).ok()),
            })
        });
        let mut objects: Vec<_> = objects.collect();
        objects.sort_by(|a, b| (&a.group, &a.name).cmp(&(&b.group, &b.name)));
        Ok(Self { objects })
    }

    /// Makes a new data folder for a world, from which a peer founds that world with these objects.
    pub fn restore(&self, path: impl AsRef<Path>, world: &str) -> Result<(), FolderError> {
        let path = path.as_ref();
        self.write(path, world).map_err(|problem| FolderError::new(path, problem))
    }

    fn write(&self, path: &Path, world: &str) -> Result<(), FolderProblem> {
        let unfit = |what: String, why: &dyn ToString| {
            FolderProblem::Unfit(format!("{what}: {}", why.to_string()))
        };
        let config = crate::Settings::default().overlay(world);
        config.validate().map_err(|error| unfit("the world's name".into(), &error))?;
        let mut groups = BTreeMap::<(Id, Option<&str>), BTreeMap<String, Record>>::new();
        for object in &self.objects {
            let group = object.group.as_deref();
            let named = || match group {
                Some(group) => format!("the object {:?} of the group {group:?}", object.name),
                None => format!("the entity {:?}", object.name),
            };
            let (key, record) = object.record(world).map_err(|error| unfit(named(), &error))?;
            let records = groups.entry((key, group)).or_default();
            if records.insert(record.name.clone(), record).is_some() {
                return Err(unfit(named(), &"it is there twice"));
            }
        }
        let mut batch = Vec::new();
        for ((key, group), records) in groups {
            let (owner, named) = match group {
                Some(name) => (Owner::Game(name.into()), format!("the group {name:?}")),
                None => (Owner::Part(Client::Saves), "the persistent entities".into()),
            };
            import((key, &owner), records.into_values().collect(), &mut batch)
                .map_err(|error| unfit(named, &error))?;
        }
        let clock = self.objects.iter().map(|object| object.time).max().unwrap_or_default();
        Folder::create(path, world, clock, batch)
    }
}

impl SavedObject {
    /// Fails if [`Backup::restore`] would refuse this object, whatever the others are.
    pub fn check(&self) -> Result<(), UnfitObject> {
        self.record("").map(drop)
    }

    /// The object with the key of its group in a world.
    fn record(&self, world: &str) -> Result<(Id, Record), UnfitObject> {
        Error::check_number("a time in µs", self.time.as_micros() as f64, 0.0, MAX_TIME)?;
        let (key, name, tag) = match &self.group {
            Some(group) => {
                Error::check_name(group).and(Error::check_name(&self.name))?;
                Error::check_data(&self.value)?;
                let tag = self.place.as_ref().map(|place| place.tag(group)).transpose()?;
                (group_key(world, group.as_bytes()), self.name.clone(), tag.unwrap_or_default())
            }
            None => ownership_record(world, &self.name, &self.value).ok_or(UnfitObject::Entity)?,
        };
        let (value, version, time) =
            (Some(self.value.clone()), self.version, self.time.as_micros());
        let expires = self.expires.map_or(0, SharedTime::as_micros);
        let (author, owner) =
            (self.author.map(Into::into), self.author.filter(|_| self.owned).map(Into::into));
        let plain =
            Record { name, value, version, tag, time, expires, author, owner, ..Record::default() };
        let signed = self.signature.clone().and_then(|it| Record::decode(it).ok());
        let signed = signed.map(|Record { signature, replaced, owned, .. }| Record {
            signature,
            replaced,
            owned,
            ..plain.clone()
        });
        Ok((key, signed.filter(|it| proof::is_signed_in(world, key, it)).unwrap_or(plain)))
    }
}

/// The group's key, the name and the tag of an ownership record in a world, if this is one.
fn ownership_record(world: &str, id: &str, value: &Bytes) -> Option<(Id, String, Bytes)> {
    let (key, object) = record::address(world, record::entity_of(id)?);
    let tag = if value.is_empty() { Bytes::new() } else { record::tag() };
    let write = Record { name: object, value: Some(value.clone()), tag, ..Record::default() };
    record::is_record(world, key, &write).then_some((key, write.name, write.tag))
}

/// Why no folder can hold an object.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UnfitObject {
    /// A name, a size or a number is past its limit.
    #[error(transparent)]
    Limit(#[from] Error),
    /// An ownership record is not as [`Backup::read`] gave it.
    #[error("that is no saved entity, or its id has been changed")]
    Entity,
}
