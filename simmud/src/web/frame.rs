//! One picture of the peers, as the page draws it. `web/page/api.js` has its type.

use std::collections::BTreeSet;

use palmier::{Id, Role, World};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Figure, Subject, monitor::Hex};

/// The most entities and the most cells that are drawn.
const MAX_SHOWN: usize = 5000;
/// The most groups that are offered.
const MAX_GROUPS: usize = 256;
/// The most objects that are named, and the most characters of each name.
const MAX_OBJECTS: usize = 12;
const MAX_NAME: usize = 48;

/// What one page is looking at.
#[derive(Deserialize)]
pub(super) struct Selection {
    /// The first peer stands in for one that is not here.
    focus: Option<Hex>,
    group: Option<String>,
    /// The last sample that the page has.
    #[serde(default)]
    pub(super) after: u64,
}

pub(super) fn names<'a>(ids: impl IntoIterator<Item = &'a Id>) -> Vec<String> {
    ids.into_iter().map(Id::to_string).collect()
}

pub(super) fn draw(subject: &dyn Subject, selection: &Selection) -> Result<Value, &'static str> {
    let worlds = subject.worlds();
    let chosen = worlds.iter().find(|world| selection.focus.is_some_and(|it| it.0 == world.id()));
    let focus = *chosen.or(worlds.first()).ok_or("No peer runs at the moment.")?;
    let scene = subject.scene(focus, selection.group.as_deref());
    let linked: Vec<Id> = focus.links().iter().map(|link| link.peer).collect();
    let axes = scene.map.as_ref().map_or([0, 1], |map| map.axes);
    let figure = |&Figure { peer, slot, position }: &Figure| json!({ "peer": peer.to_string(), "slot": slot, "at": centimetres(position) });
    Ok(json!({
        "phase": scene.phase,
        "can_steer": scene.can_steer,
        "can_kill": scene.can_kill,
        "peers": worlds.iter().map(|world| peer(world)).collect::<Value>(),
        // A swarm is the whole world, so any other peer that it remembers is dead.
        "others": if scene.can_kill { Vec::new() } else { others(&worlds) },
        "focus": {
            "id": focus.id().to_string(),
            "leaves": names(&focus.status().leaf_set),
            "links": names(&linked),
            "seen": scene.seen.iter().take(MAX_SHOWN).map(|&at| centimetres(at)).collect::<Vec<_>>(),
        },
        "map": scene.map,
        "cells": cells(&worlds, axes),
        "figures": scene.figures.iter().take(MAX_SHOWN).map(figure).collect::<Value>(),
        "groups": scene.groups.iter().take(MAX_GROUPS).collect::<Vec<_>>(),
        "tree": scene.group.as_deref().map(|group| tree(&worlds, focus.group_key(group), group)),
        "whole": scene.whole,
        "repair": scene.repair,
    }))
}

fn centimetres(position: [f64; 2]) -> [f64; 2] {
    position.map(|metres| (metres * 100.0).round() / 100.0)
}

fn peer(world: &World) -> Value {
    let status = world.status();
    json!({ "id": world.id().to_string(), "member": status.joined && status.role == Role::Member })
}

/// The peers of other processes that these have a link to.
fn others(worlds: &[&World]) -> Vec<String> {
    let own: BTreeSet<Id> = worlds.iter().map(|world| world.id()).collect();
    let linked = worlds.iter().flat_map(|world| world.links()).map(|link| link.peer);
    names(linked.collect::<BTreeSet<_>>().difference(&own).take(MAX_SHOWN))
}

/// The octree's cells that hold entities, seen from above.
fn cells(worlds: &[&World], axes: [usize; 2]) -> Value {
    let cells = worlds.iter().flat_map(|world| world.cells());
    let used = cells.filter(|cell| cell.live && !cell.entities.is_empty()).take(MAX_SHOWN);
    used.map(|cell| json!({ "at": axes.map(|axis| cell.corner[axis]), "side": cell.side }))
        .collect()
}

/// Each peer's own word on its place, which need not agree with the others'.
fn tree(worlds: &[&World], key: Id, group: &str) -> Value {
    let place = |world: &&World| {
        let tree = world.tree(group)?;
        Some(json!({
            "id": world.id().to_string(),
            "member": tree.member,
            "root": tree.root.map(|root| root.to_string()),
            "parent": tree.parent.map(|parent| parent.to_string()),
            "children": names(&tree.children),
        }))
    };
    let holders = worlds.iter().filter(|world| world.tree(group).is_some());
    let nearest = holders.min_by_key(|world| world.id().rank(key));
    let objects = nearest.map(|world| world.objects(group)).unwrap_or_default();
    let present = objects.iter().filter(|object| object.value.is_some()).take(MAX_OBJECTS);
    let object = |object: &palmier::Object| {
        let name: String = object.name.chars().take(MAX_NAME).collect();
        json!({ "name": name, "version": object.version })
    };
    json!({
        "group": group,
        "key": key.to_string(),
        "places": worlds.iter().filter_map(place).collect::<Value>(),
        "objects": present.map(object).collect::<Value>(),
    })
}
