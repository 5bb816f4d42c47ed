//! A realm in which nobody makes gold, comets fly, and dragons are seen from afar.

use palmier_module::{Detail, Edit, Module, Shape, export};

/// The gold in a value, or `None` if that is no number.
fn gold(value: &Option<Vec<u8>>) -> Option<u64> {
    value.as_ref().map_or(Some(0), |it| str::from_utf8(it).ok()?.parse::<u32>().ok().map(u64::from))
}

/// Writes to objects named `gold…` may move it or spend it.
fn makes_no_gold(writes: &[Edit]) -> bool {
    let purses = || writes.iter().filter(|write| write.object.starts_with("gold"));
    let before: u64 = purses().filter_map(|write| gold(&write.old)).sum();
    let after: Option<u64> = purses().map(|write| gold(&write.value)).sum();
    after.is_some_and(|after| after <= before)
}

fn comet(speed: f64, step: u64) -> (Vec<Shape>, u64) {
    (vec![Shape::Sphere([speed * step as f64, 0.0, 0.0], 100.0)], step * step)
}

export!(
    Module::new()
        .writes(makes_no_gold)
        .messages("chat", |message| message.data.len() <= 200)
        .formula("comet", "sparks", comet)
        .protocol("dragon", |it| if it.distance < 200.0 {
            Detail::Rate(0)
        } else {
            Detail::Coarse
        })
);
