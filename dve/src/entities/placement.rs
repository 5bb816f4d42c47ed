//! The position of an object, which travels as its tag in the store.

use bytes::Bytes;
use palmier_overlay::Malformed;
use palmier_proto::interest::Place;
use prost::Message;

use crate::{
    Error, Layer,
    limits::{MAX_COORDINATE, MAX_NAME},
    space::{locate, metres, millimetres},
};

/// What makes an object enter views.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Placement {
    /// The name of the protocol that it is seen by.
    pub protocol: String,
    /// Where it is, to the millimetre.
    pub position: [f64; 3],
    /// Its [size](crate::Spawn::size).
    pub size: f64,
    /// Its [attributes](crate::Spawn::attributes).
    pub attributes: u64,
    /// Its layer.
    pub layer: Layer,
}

impl Placement {
    pub(crate) fn from_wire(place: &Place) -> Result<Self, Malformed> {
        let position = <[i64; 3]>::try_from(&place.position[..]).ok().map(|at| at.map(metres));
        let fits = place.group.len().max(place.protocol.len()) <= MAX_NAME;
        let position = position.filter(|&at| fits && locate(at).is_ok());
        Ok(Self {
            protocol: place.protocol.clone(),
            position: position.ok_or(Malformed("an object's place is out of its limits"))?,
            size: (place.size as f64 / 1000.0).min(MAX_COORDINATE),
            attributes: place.attributes,
            layer: Layer(place.layer),
        })
    }

    /// The tag of an object in this group.
    pub(crate) fn tag(&self, group: &str) -> Result<Bytes, Error> {
        Error::check_name(&self.protocol)?;
        Error::check_number("a size", self.size, 0.0, MAX_COORDINATE)?;
        let place = Place {
            ownership: false,
            group: group.into(),
            protocol: self.protocol.clone(),
            position: locate(self.position)?.to_array().map(millimetres).into(),
            size: millimetres(self.size).unsigned_abs(),
            attributes: self.attributes,
            layer: self.layer.0,
        };
        Ok(place.encode_to_vec().into())
    }
}
