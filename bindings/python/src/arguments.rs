//! Python's arguments as Palmier's types.

use std::{fmt::Display, str::FromStr, time::Duration};

use palmier::{
    Addressee, Bytes, Condition, Delivery, Entity, FileHash, Id, Interest, Layer, Prediction,
    Profile, Protocol, Rate, Secret, Settings, Shape, Ticket, limits::MAX_CONDITION_BYTES,
    sim::Nat,
};
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBool, PyInt, PyMemoryView, PyString},
};
use rmpv::Value;

use crate::errors::{invalid, raise};

/// An argument of a type that PyO3 does not know.
pub(crate) struct Arg<T>(pub(crate) T);

pub(crate) type Vector = Arg<[f64; 3]>;

macro_rules! arguments {
    ($($type:ty = |$object:ident| $read:expr;)*) => {$(
        impl FromPyObject<'_, '_> for Arg<$type> {
            type Error = PyErr;

            fn extract($object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                let $object = &*$object;
                $read.map(Self)
            }
        }
    )*};
}

arguments! {
    Entity = |it| it.extract().map(Entity::from_bits);
    Ticket = |it| it.extract().map(Ticket::from_bits);
    Id = |it| parse(it.extract()?);
    FileHash = |it| parse(it.extract()?);
    Addressee = |it| addressee(it);
    Layer = |it| it.extract().map(Layer::named).or_else(|_| it.extract().map(Layer::from_bits));
    [f64; 3] = |it| vector(it);
    Duration = |it| duration(it.extract()?);
    Bytes = |it| bytes(it);
    // Stretching it takes a while.
    Secret = |it| bytes(it).map(|bytes| it.py().detach(|| Secret::new(bytes)));
    Delivery = |it| delivery(it);
    Interest = |it| interest(it);
    Protocol<Value> = |it| protocol(it);
    Shape = |it| shape(it);
    Condition = |it| condition(it, &mut 0);
    Nat = |it| nat(it.extract()?);
    Settings = |it| settings(it);
}

/// The number that a layer goes by, as in `Seen.layer`.
#[pyfunction]
pub(crate) fn layer(name: &str) -> u64 {
    Layer::named(name).to_bits()
}

pub(crate) fn parse<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(invalid)
}

fn field<'py, T: FromPyObjectOwned<'py>>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<T> {
    object.getattr(name)?.extract().map_err(Into::into)
}

fn is_a(object: &Bound<'_, PyAny>, class: &str) -> PyResult<bool> {
    object.is_instance(&object.py().import("palmier")?.getattr(class)?)
}

fn mismatch<T>(wanted: &str, object: &Bound<'_, PyAny>) -> PyResult<T> {
    Err(PyTypeError::new_err(format!("expected {wanted}, not '{}'", object.get_type().name()?)))
}

fn addressee(object: &Bound<'_, PyAny>) -> PyResult<Addressee> {
    match object.extract() {
        Ok(id) => parse(id).map(Addressee::Peer),
        Err(_) => object.extract().map(|bits| Entity::from_bits(bits).into()),
    }
}

fn vector(object: &Bound<'_, PyAny>) -> PyResult<[f64; 3]> {
    let at = |index: usize| object.get_item(index)?.extract();
    match object.len() {
        Ok(2) => Ok([at(0)?, at(1)?, 0.0]),
        Ok(3) => Ok([at(0)?, at(1)?, at(2)?]),
        Ok(count) => Err(invalid(format!("a position has 2 or 3 numbers, not {count}"))),
        Err(_) => mismatch("a sequence of 2 or 3 numbers", object),
    }
}

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid(format!("a time must be from 0 to 2**64 seconds, not {seconds:?}")))
}

fn bytes(object: &Bound<'_, PyAny>) -> PyResult<Bytes> {
    if let Ok(text) = object.cast::<PyString>() {
        Ok(Bytes::copy_from_slice(text.to_str()?.as_bytes()))
    } else if object.is_instance_of::<PyMemoryView>() {
        bytes(&object.call_method0("tobytes")?)
    } else if let Ok(bytes) = object.extract::<PyBackedBytes>() {
        Ok(Bytes::copy_from_slice(&bytes))
    } else {
        mismatch("bytes or str (`palmier.encode` makes bytes of other values)", object)
    }
}

fn delivery(object: &Bound<'_, PyAny>) -> PyResult<Delivery> {
    match object.extract() {
        Ok("reliable") => Ok(Delivery::Reliable),
        Ok("ordinary") => Ok(Delivery::Ordinary),
        _ if is_a(object, "Latest")? => field(object, "slot").map(Delivery::Latest),
        _ => Err(invalid(format!(
            "a delivery is 'reliable', 'ordinary' or a Latest, not {object:?}"
        ))),
    }
}

fn interest(object: &Bound<'_, PyAny>) -> PyResult<Interest> {
    if !is_a(object, "Interest")? {
        let sphere = object.extract().map(Interest::sphere);
        return sphere.or_else(|_| mismatch("a radius or an Interest", object));
    }
    let reach = object.getattr("reach")?;
    let area =
        reach.extract().map(Interest::sphere).or_else(|_| vector(&reach).map(Interest::cuboid))?;
    let mut interest = area
        .smallest(field(object, "smallest")?)
        .with(field(object, "having")?)
        .without(field(object, "lacking")?);
    if let Some(count) = field(object, "nearest")? {
        interest = interest.nearest(count);
    }
    if let Some(distance) = field(object, "crowds_beyond")? {
        interest = interest.crowds_beyond(distance);
    }
    Ok(if field(object, "coarse")? { interest.coarse() } else { interest })
}

#[derive(FromPyObject)]
struct Tolerances {
    distance: f64,
    interval: Arg<Duration>,
    angle: f64,
    value: f64,
}

fn protocol(object: &Bound<'_, PyAny>) -> PyResult<Protocol<Value>> {
    if let Ok(name) = object.cast::<PyString>() {
        return name.to_str().map(Protocol::new);
    }
    if !is_a(object, "Protocol")? {
        return mismatch("a protocol or its name", object);
    }
    let prediction = match &*field::<String>(object, "prediction")? {
        "hold" => Prediction::Hold,
        "linear" => Prediction::Linear,
        "fitted" => Prediction::Fitted,
        other => Err(invalid(format!("a prediction is hold, linear or fitted, not {other:?}")))?,
    };
    let mut protocol = Protocol::new(&field::<String>(object, "name")?).prediction(prediction);
    if let Some(rates) = field::<Option<Vec<Tolerances>>>(object, "rates")? {
        let rate =
            |it: &Tolerances| Rate::new(it.distance, it.interval.0).angle(it.angle).value(it.value);
        protocol = protocol.rates(rates.iter().map(rate));
    }
    Ok(if field(object, "in_the_present")? { protocol.in_the_present() } else { protocol })
}

fn shape(object: &Bound<'_, PyAny>) -> PyResult<Shape> {
    let at = |name| vector(&object.getattr(name)?);
    if is_a(object, "Point")? {
        Ok(Shape::Point(at("at")?))
    } else if is_a(object, "Segment")? {
        Ok(Shape::Segment(at("start")?, at("end")?))
    } else if is_a(object, "Sphere")? {
        Ok(Shape::Sphere(at("centre")?, field(object, "radius")?))
    } else if is_a(object, "Cuboid")? {
        Ok(Shape::Cuboid(at("corner")?, at("opposite")?))
    } else {
        mismatch("a Point, Segment, Sphere or Cuboid", object)
    }
}

fn condition(object: &Bound<'_, PyAny>, parts: &mut usize) -> PyResult<Condition> {
    if !is_a(object, "Condition")? {
        return mismatch("a Condition", object);
    }
    // Palmier counts 8 bytes or more for each part. Here that bounds the recursion.
    *parts += 1;
    if *parts > MAX_CONDITION_BYTES / 8 {
        return Err(raise("TooLargeError", "the condition has too many parts"));
    }
    let (operator, left): (String, Bound<'_, PyAny>) =
        (field(object, "operator")?, object.getattr("left")?);
    let right = object.getattr("right")?;
    let path = || left.extract().map(palmier::Field::new);
    Ok(match &*operator {
        "&" => condition(&left, parts)?.and(condition(&right, parts)?),
        "|" => condition(&left, parts)?.or(condition(&right, parts)?),
        "~" => !condition(&left, parts)?,
        "<" => path()?.below(scalar(&right)?),
        ">" => path()?.above(scalar(&right)?),
        "<=" => path()?.at_most(scalar(&right)?),
        ">=" => path()?.at_least(scalar(&right)?),
        "in" => {
            let values = right.try_iter()?.map(|value| scalar(&value?));
            path()?.among(values.collect::<PyResult<Vec<_>>>()?)
        }
        other => Err(invalid(format!("{other:?} is no operator of a condition")))?,
    })
}

fn scalar(object: &Bound<'_, PyAny>) -> PyResult<palmier::Value> {
    if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str().map(Into::into)
    } else if let Ok(signed) = object.extract::<i128>() {
        Ok(signed.into())
    } else if object.is_instance_of::<PyInt>() {
        object.extract::<u128>().map(Into::into)
    } else {
        let number = object.extract::<f64>().map(Into::into);
        number.or_else(|_| mismatch("a number, a bool or a str to compare with", object))
    }
}

fn nat(name: Option<&str>) -> PyResult<Nat> {
    match name {
        None => Ok(Nat::None),
        Some("punchable") => Ok(Nat::Punchable),
        Some("strict") => Ok(Nat::Strict),
        Some(other) => Err(invalid(format!("a NAT is punchable, strict or None, not {other:?}"))),
    }
}

/// From a profile's name and pairs of text.
fn settings(object: &Bound<'_, PyAny>) -> PyResult<Settings> {
    let (profile, changes): (String, Vec<(String, String)>) = object.extract()?;
    let mut settings = Settings::new(parse::<Profile>(&profile)?);
    changes.iter().try_for_each(|(name, value)| settings.set(name, value)).map_err(invalid)?;
    Ok(settings)
}
