//! The ring and the trees, against brute force.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use palmier::{Id, Role, Tree};

use super::{GROUPS, Model};
use crate::chaos::node::Node;

/// The living peers.
pub(crate) type Ring<'a> = BTreeMap<Id, &'a Node>;

/// The members by their distance from a key on the circle, and the lower id first on a tie.
fn nearest(ring: &Ring, key: Id) -> Vec<Id> {
    let distance = |id: &Id| {
        let (id, key) = (u128::from(*id), u128::from(key));
        id.wrapping_sub(key).min(key.wrapping_sub(id))
    };
    let mut members: Vec<Id> = members(ring).into_keys().collect();
    members.sort_by_key(distance);
    members
}

fn members<'a>(ring: &Ring<'a>) -> Ring<'a> {
    let members = ring.iter().filter(|(_, node)| node.world.status().role == Role::Member);
    members.map(|(&id, &node)| (id, node)).collect()
}

pub(crate) fn owner(ring: &Ring, key: Id) -> Option<Id> {
    nearest(ring, key).first().copied()
}

pub(crate) fn check_ring(all: &Ring, leaf_set: usize) -> Result<()> {
    let ring = &members(all);
    for (id, guest) in all.iter().filter(|(id, _)| !ring.contains_key(id)) {
        let (due, hosts) = (nearest(ring, *id), guest.world.status().hosts);
        let due = &due[..due.len().min(2)];
        ensure!(hosts == due, "{} has the hosts {hosts:?}, not {due:?}", guest.run);
    }
    for (id, node) in ring {
        let others = || ring.range(id..).skip(1).chain(ring.range(..id)).map(|(id, _)| *id);
        let count = ring.len() - 1;
        let near = |(place, _): &(usize, Id)| (*place).min(count - 1 - place) < leaf_set / 2;
        let expected: BTreeSet<Id> = others().enumerate().filter(near).map(|(_, id)| id).collect();
        let mut leaves = node.world.status().leaf_set;
        leaves.sort();
        let right = leaves.iter().eq(&expected);
        ensure!(
            right,
            "{} has the wrong leaves in the ring: {leaves:?}, not {expected:?}",
            node.run
        );
    }
    Ok(())
}

/// Every member must hang from the owner of its group's key, and see exactly the other members.
pub(crate) fn check_groups(ring: &Ring, model: &Model) -> Result<()> {
    for (index, group) in GROUPS.into_iter().enumerate() {
        let members = || ring.iter().filter(|(_, node)| model.updates.is_member(node.run, index));
        let tree = |(id, node): (&Id, &&Node)| Some((*id, node.world.tree(group)?));
        let trees: BTreeMap<Id, Tree> = ring.iter().filter_map(tree).collect();
        for (id, node) in ring {
            let (run, member) = (node.run, model.updates.is_member(node.run, index));
            let believed = trees.get(id).is_some_and(|tree| tree.member);
            ensure!(believed == member, "{run} is wrong about being in the tree of {group}");
        }
        for (id, node) in members() {
            let run = node.run;
            let root = climb(&trees, *id).with_context(|| format!("{run} in {group}"))?;
            let owner = owner(ring, node.world.group_key(group)).unwrap_or(root);
            let [top, due] = [root, owner].map(|peer| ring[&peer].run);
            ensure!(root == owner, "{run} hangs from {top} in {group}, whose root is {due}");
            let others = members().filter(|(other, _)| *other != id);
            let expected: BTreeSet<_> =
                others.map(|(id, other)| (*id, other.run.to_string().into())).collect();
            let seen: BTreeSet<_> = node.world.avatars(group).into_iter().collect();
            if let Some(wrong) = seen.symmetric_difference(&expected).next() {
                let flaw = if seen.contains(wrong) { "still sees" } else { "does not see" };
                bail!("{run} {flaw} {} in {group}", wrong.1.escape_ascii());
            }
        }
    }
    Ok(())
}

fn climb(trees: &BTreeMap<Id, Tree>, mut peer: Id) -> Result<Id> {
    for _ in 0..trees.len() {
        let Some(parent) = trees.get(&peer).and_then(|tree| tree.parent) else { return Ok(peer) };
        let known = trees.get(&parent).is_some_and(|tree| tree.children.contains(&peer));
        ensure!(known, "on the way to the root, a parent does not know its child");
        peer = parent;
    }
    bail!("the tree has a loop")
}
