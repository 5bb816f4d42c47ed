//! Broadcast and regions: full updates to groups, which receivers dead-reckon and filter exactly.

use std::{collections::BTreeMap, time::Duration};

use glam::Vec3;
use palmier::{Time, World};

use super::{
    Filter, Setting, Shown, THRESHOLD,
    grid::Grid,
    heard::{Heard, Shortlist},
    update::Update,
};
use crate::{
    game::{Meter, Player, Stamp},
    measure::{Author, Body, Group, Tag},
};

/// The longest time between an entity's updates.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A newcomer to a region needs a heartbeat to hear of everybody, so it subscribes that far ahead.
const LOOK_AHEAD: Duration = HEARTBEAT;
/// How long a region is kept after it was last wanted, so that a turn does not cost what was heard.
const LINGER: Duration = Duration::from_secs(2);

/// One of this peer's entities.
struct Own {
    /// As it was last placed, and as it was last sent.
    present: Update,
    sent: Update,
    shortlist: Shortlist,
}

pub(super) struct Groups {
    sight: f64,
    grid: Grid,
    author: Author,
    own: BTreeMap<u32, Own>,
    /// A bit for each species among them.
    species: u64,
    heard: Heard,
    next_sweep: Time,
    /// When each subscribed region was last wanted.
    wanted: BTreeMap<Group, Time>,
}

impl Groups {
    /// Regions have this `side`, and one that holds the world is a broadcast.
    pub(super) fn new(setting: Setting, side: f64) -> Self {
        Self {
            sight: setting.sight,
            grid: Grid::new(setting.bounds, side),
            author: 0,
            own: BTreeMap::new(),
            species: 0,
            heard: Heard::default(),
            next_sweep: Time::from_micros(0),
            wanted: BTreeMap::new(),
        }
    }

    /// Sends to the entity's region, and to the one that it has left since it sent `before`.
    fn send(&mut self, update: Update, before: &Update, player: &mut Player, meter: &mut Meter) {
        let (region, left) = (self.grid.region(update.position), self.grid.region(before.position));
        let body = update.write();
        for group in [region].into_iter().chain((left != region).then_some(left)) {
            player.publish_to(group, update.slot, &body, HEARTBEAT, meter);
        }
        self.take(self.author, update, meter.now);
    }

    fn take(&mut self, author: Author, update: Update, now: Time) {
        let tag = Tag { author, slot: update.slot };
        let wanted =
            self.species.checked_shr(update.species.into()).is_some_and(|bit| bit & 1 == 1);
        if wanted && self.heard.keep(tag, update) {
            self.own.values_mut().for_each(|own| own.shortlist.consider(tag, &update, now));
        }
    }
}

impl Filter for Groups {
    fn place(
        &mut self,
        slot: u32,
        body: Body,
        jumped: bool,
        player: &mut Player,
        meter: &mut Meter,
    ) {
        let (Body { species, position }, time) = (body, meter.now);
        let mut present =
            Update { time, slot, species, gone: false, position, velocity: Vec3::ZERO };
        let Some(own) = self.own.get_mut(&slot) else {
            (self.author, self.species) = (player.author(), self.species | 1 << species);
            let shortlist = Shortlist::new(&self.heard, &present, self.sight);
            self.own.insert(slot, Own { present, sent: present, shortlist });
            return self.send(present, &present, player, meter);
        };
        let step = (time - own.present.time).as_secs_f64();
        if !jumped && step > 0.0 {
            present.velocity = ((position - own.present.position) / step).as_vec3();
        }
        own.present = present;
        if !own.shortlist.holds(&present) {
            own.shortlist = Shortlist::new(&self.heard, &present, self.sight);
        }
        let due = own.sent.at(time).distance(position) > THRESHOLD
            || time - own.sent.time >= HEARTBEAT
            || self.grid.region(position) != self.grid.region(own.sent.position);
        if due {
            let before = std::mem::replace(&mut own.sent, present);
            self.send(present, &before, player, meter);
        }
    }

    fn settle(&mut self, player: &mut Player, meter: &mut Meter) {
        let now = meter.now;
        for Own { present, .. } in self.own.values() {
            for centre in [present.position, present.at(now + LOOK_AHEAD)] {
                self.wanted.extend(self.grid.touched(centre, self.sight).map(|group| (group, now)));
            }
        }
        for (group, _) in self.wanted.extract_if(.., |_, wanted| now - *wanted > LINGER) {
            player.leave(group, meter);
        }
        self.wanted.keys().for_each(|&group| player.join(group, None, meter));
        if self.next_sweep <= now {
            self.heard.forget_the_silent(now);
            self.next_sweep = now + HEARTBEAT;
        }
    }

    fn visible(&self, slot: u32, _world: &World, now: Time) -> Vec<Shown> {
        let Some(own) = self.own.get(&slot) else { return Vec::new() };
        let itself = Tag { author: self.author, slot };
        let near = own.shortlist.visible(own.present.position, now);
        near.filter(|shown| shown.tag != itself).collect()
    }

    fn hear(&mut self, data: &[u8], now: Time) {
        if let Some((stamp, body)) = Stamp::split(data)
            && let Some(update) = Update::read(Time::from_micros(stamp.sent), body)
        {
            self.take(stamp.author, update, now);
        }
    }

    fn withdraw(&mut self, player: &mut Player, meter: &mut Meter) {
        for own in std::mem::take(&mut self.own).into_values() {
            let last = Update { time: meter.now, gone: true, ..own.present };
            self.send(last, &own.sent, player, meter);
        }
    }
}
