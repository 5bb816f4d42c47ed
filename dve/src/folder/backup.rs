//! A folder's objects apart from any world, and a new folder made of them.

use std::{collections::BTreeMap, path::Path};

use bytes::Bytes;
use palmier_overlay::{Id, Time};
use palmier_proto::{
    interest::Place,
    store::{Operation, Record},
};
use prost::Message;

use super::{Folder, FolderError, FolderProblem, image};
use crate::{
    Entity, Error,
    limits::MAX_COORDINATE,
    reserved::group_key,
    space::{locate, metres, millimetres},
    store::import::import,
    tiers::{deed_address, deed_tag, is_deed},
};

/// The latest time of a write in microseconds, about 285 years. A world's clock goes on from it.
const MAX_TIME: f64 = (1u64 << 53) as f64;

/// All that a game has saved in a data folder. It has neither the peer's key nor deleted objects.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Backup {
    /// In the order of their groups and names.
    pub objects: Vec<SavedObject>,
}

/// One object of a [`Backup`], or the deed of a persistent entity.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SavedObject {
    /// Its group, or `None` for a deed.
    pub group: Option<String>,
    /// Its name, which for a deed is the entity's id in hex.
    pub name: String,
    /// Its value. That of a deed is empty if its entity was spawned [once](crate::Spawn::once) and
    /// has ended.
    pub value: Bytes,
    /// Its version.
    pub version: u64,
    /// The shared time of its last write.
    pub time: Time,
    /// Whether a branch has written it. Restoring it makes it final.
    pub provisional: bool,
    /// Where it is, if it was [placed](crate::World::place).
    pub place: Option<SavedPlace>,
}

/// What a placed object has beside its value.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SavedPlace {
    /// The name of its protocol.
    pub protocol: String,
    /// In metres.
    pub position: [f64; 3],
    /// Its radius in metres.
    pub size: f64,
    /// Its attributes.
    pub attributes: u64,
}

impl Backup {
    /// Reads a data folder of any world, and changes nothing in it. Its peer may be running.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = path.as_ref();
        let image = image::peek(path).map_err(|problem| FolderError::new(path, problem))?;
        let objects = image.saved.objects().filter_map(|(group, record, provisional)| {
            let place = Place::decode(record.tag.clone()).ok().filter(|_| !record.tag.is_empty());
            let value = record.value.clone()?;
            // The rest of Palmier's own objects are of no use to another world.
            (!group.is_empty() || deed("", &record.name, &value).is_some()).then(|| SavedObject {
                group: (!group.is_empty()).then(|| group.into()),
                name: record.name.clone(),
                value,
                version: record.version,
                time: Time::from_micros(record.time),
                provisional,
                place: place.and_then(SavedPlace::from_wire),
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
        let mut groups = BTreeMap::<(Id, &str), BTreeMap<String, Record>>::new();
        for object in &self.objects {
            let group = object.group.as_deref().unwrap_or_default();
            let named = || format!("the object {:?} of the group {group:?}", object.name);
            let (key, record) = object.record(world).map_err(|error| unfit(named(), &error))?;
            if groups.entry((key, group)).or_default().insert(record.name.clone(), record).is_some()
            {
                return Err(unfit(named(), &"it is there twice"));
            }
        }
        let mut batch = Vec::new();
        for (group, records) in groups {
            import(group, records.into_values().collect(), &mut batch)
                .map_err(|error| unfit(format!("the group {:?}", group.1), &error))?;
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
                let tag = self.place.as_ref().map(|place| place.to_wire(group)).transpose()?;
                let tag = tag.map(|place| place.encode_to_vec()).unwrap_or_default();
                (group_key(world, group.as_bytes()), self.name.clone(), tag.into())
            }
            None => deed(world, &self.name, &self.value).ok_or(UnfitObject::Deed)?,
        };
        let (value, version, time) =
            (Some(self.value.clone()), self.version, self.time.as_micros());
        Ok((key, Record { name, value, version, tag, time, ..Record::default() }))
    }
}

/// The group's key, the name and the tag under which a world holds a deed, if this is one.
fn deed(world: &str, id: &str, value: &Bytes) -> Option<(Id, String, Bytes)> {
    let (key, object) = deed_address(world, Entity(u64::from_str_radix(id, 16).ok()?));
    let tag = if value.is_empty() { Bytes::new() } else { deed_tag() };
    let write = Operation { object, value: Some(value.clone()), tag, ..Operation::default() };
    is_deed(world, key, &write).then_some((key, write.object, write.tag))
}

/// Why no folder can hold an object.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UnfitObject {
    /// A name, a size or a number is past its limit.
    #[error(transparent)]
    Limit(#[from] Error),
    /// A deed is not as [`Backup::read`] gave it.
    #[error("that is no saved entity, or its id has been changed")]
    Deed,
}

impl SavedPlace {
    fn from_wire(place: Place) -> Option<Self> {
        let position = <[i64; 3]>::try_from(&place.position[..]).ok()?.map(metres);
        let (protocol, attributes) = (place.protocol, place.attributes);
        Some(Self { protocol, position, size: place.size as f64 / 1000.0, attributes })
    }

    fn to_wire(&self, group: &str) -> Result<Place, Error> {
        Error::check_name(&self.protocol)?;
        Error::check_number("a size", self.size, 0.0, MAX_COORDINATE)?;
        Ok(Place {
            deed: false,
            group: group.into(),
            protocol: self.protocol.clone(),
            position: locate(self.position)?.to_array().map(millimetres).into(),
            size: millimetres(self.size).unsigned_abs(),
            attributes: self.attributes,
        })
    }
}
