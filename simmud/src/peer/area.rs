//! Areas of effect, as `--stdio` writes them.

use palmier::Shape;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
#[serde(tag = "shape", rename_all = "lowercase", deny_unknown_fields)]
#[serde(expecting = "an object with a `shape`")]
enum Written {
    Point { position: [f64; 3] },
    Segment { from: [f64; 3], to: [f64; 3] },
    Sphere { position: [f64; 3], radius: f64 },
    Box { from: [f64; 3], to: [f64; 3] },
}

pub(super) fn parse(shape: &Value) -> serde_json::Result<Shape> {
    Ok(match Written::deserialize(shape)? {
        Written::Point { position } => Shape::Point(position),
        Written::Segment { from, to } => Shape::Segment(from, to),
        Written::Sphere { position, radius } => Shape::Sphere(position, radius),
        Written::Box { from, to } => Shape::Cuboid(from, to),
    })
}

pub(super) fn describe(area: &[Shape]) -> Value {
    let write = |shape: &Shape| match *shape {
        Shape::Point(position) => Some(Written::Point { position }),
        Shape::Segment(from, to) => Some(Written::Segment { from, to }),
        Shape::Sphere(position, radius) => Some(Written::Sphere { position, radius }),
        Shape::Cuboid(from, to) => Some(Written::Box { from, to }),
        _ => None,
    };
    json!(area.iter().filter_map(write).collect::<Vec<_>>())
}
