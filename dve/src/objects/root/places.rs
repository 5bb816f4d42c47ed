//! What a root tells the layer above about the objects that have a place.

use palmier_proto::objects::Record;

use super::round::Round;
use crate::objects::{Output, Placed, context::Context, state::State};

/// Reports what a confirmed round has done to them. `state` must be as that round left it.
pub(super) fn report(cx: &mut Context, state: &State, round: &Round) {
    let (whole, is_placed) =
        (round.number == 1 || round.merges, |it: &Record| !it.place.is_empty());
    let objects: Vec<_> = if whole {
        state.records().filter(|record| is_placed(record)).map(placed).collect()
    } else {
        let changed = round.journal.records.iter().filter_map(|(name, old)| {
            let new = state.record(name)?;
            (is_placed(new) || old.as_ref().is_some_and(is_placed)).then(|| placed(new))
        });
        changed.collect()
    };
    if whole || !objects.is_empty() {
        cx.emit(Output::Placed { group: cx.group, whole, objects });
    }
}

fn placed(record: &Record) -> Placed {
    let Record { name, value, version, place, .. } = record;
    let value = value.clone().unwrap_or_default();
    Placed { name: name.clone(), value, version: *version, place: place.clone() }
}
