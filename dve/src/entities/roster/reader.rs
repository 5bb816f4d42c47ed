//! The roster at a follower of a cell's feed.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Map, SharedTime};
use palmier_proto::interest::{self as wire, Standing};

use super::{COUNT_BITS, CellItem, Change, Changes, Move, SLOTS};
use crate::{
    Entity,
    context::Context,
    entities::coarse::CoarseUpdate,
    motion::{Reader, Track, Transit},
};

/// A bundle that is older than this has lain in a table, and says nothing of the way here.
const STORED: Duration = Duration::from_millis(1500);

/// What a cell says of an entity.
pub(in crate::entities) enum Word {
    Listed(CoarseUpdate),
    /// It is no longer in the cell, and this is the last that was heard of it there.
    Withdrawn(CoarseUpdate),
    /// The same, without news.
    Lapsed(Entity),
    /// Its owner has fallen silent, or is banned.
    Silent(Entity),
}

struct Slot {
    latest: CoarseUpdate,
    listed: bool,
    /// The page's serial and tolerance, and its position as a track at rest.
    written: (u64, f64, Track),
}

struct Page {
    time: u64,
    version: u64,
    /// What the feed's table had for it when it was read.
    value: Option<Bytes>,
    slots: Vec<Option<Slot>>,
}

#[derive(Default)]
pub(in crate::entities) struct Roster {
    pages: Map<(u64, usize), Page>,
    /// The page that has last listed each entity. While a root changes, two may have it.
    places: Map<Entity, (u64, usize)>,
    pub(in crate::entities) transit: Transit,
}

impl Word {
    pub(in crate::entities) fn entity(&self) -> Entity {
        match self {
            Self::Listed(coarse) | Self::Withdrawn(coarse) => coarse.entity,
            Self::Lapsed(entity) | Self::Silent(entity) => *entity,
        }
    }
}

impl Slot {
    /// Returns what that says anew.
    fn change(&mut self, change: &Change, time: u64) -> Result<Option<Word>, Malformed> {
        let serial = |rise: u64| self.written.0.saturating_add(rise);
        let moved = change.moved.as_ref().filter(|it| serial(it.rise) > self.latest.serial);
        if let Some(Move { rise, doublings, delta }) = moved {
            self.latest.tolerance = self.written.1 * f64::from(1 << doublings);
            self.latest.serial = serial(*rise);
            self.latest.track = delta.apply(Some(&self.written.2))?;
            self.latest.track.at = SharedTime::ZERO + Duration::from_millis(time);
        }
        Ok(match (std::mem::replace(&mut self.listed, change.listed), change.listed) {
            (false, false) => None,
            (true, true) if moved.is_none() => None,
            (_, true) => Some(Word::Listed(self.latest.clone())),
            (true, false) => Some(Word::Withdrawn(self.latest.clone())),
        })
    }
}

impl Page {
    /// It comes with the last words on those that have left it.
    fn decode(value: &Bytes) -> Result<(Self, Vec<Word>), Malformed> {
        let wire::Page { time, version, slots } = wire::Page::decode(value.clone())?;
        if slots.len() > SLOTS {
            return Err(Malformed("a page has too many slots"));
        }
        let mut page = Self {
            time,
            version: version.into(),
            value: None,
            slots: Vec::with_capacity(slots.len()),
        };
        let (mut before, mut last_words) = (None, Vec::new());
        for entry in slots {
            let standing = entry.standing();
            let latest =
                (entry.entity != 0).then(|| CoarseUpdate::from_page(entry, before.as_ref()));
            let latest = latest.transpose()?.inspect(|it| before = Some(it.clone()));
            page.slots.push(latest.and_then(|latest| {
                let written = (latest.serial, latest.tolerance, latest.track.halted());
                last_words.push(match standing {
                    Standing::Listed => return Some(Slot { latest, listed: true, written }),
                    Standing::Withdrawn => Word::Withdrawn(latest),
                    Standing::Silent => Word::Silent(latest.entity),
                });
                None
            }));
        }
        Ok((page, last_words))
    }

    fn listed(&self) -> impl Iterator<Item = &CoarseUpdate> {
        self.slots.iter().flatten().filter(|slot| slot.listed).map(|slot| &slot.latest)
    }

    /// Takes a bundle's changes, unless they are for another version.
    fn change(&mut self, changes: &Changes, time: u64) -> Result<Vec<Word>, Malformed> {
        let current = changes.version == self.version && time >= self.time;
        let pairs = self.slots.iter_mut().zip(&changes.slots).filter(|_| current);
        let pairs = pairs.filter_map(|(slot, change)| slot.as_mut().zip(change.as_ref()));
        pairs.filter_map(|(slot, change)| slot.change(change, time).transpose()).collect()
    }
}

/// A bundle's time, and the changes to each of its pages.
fn decode_bundle(value: &Bytes) -> Result<(u64, Vec<Option<Changes>>), Malformed> {
    let wire::Bundle { time, packed } = wire::Bundle::decode(value.clone())?;
    let reader = &mut Reader::new(&packed);
    let pages = reader.bits(COUNT_BITS)?;
    Ok((time, (0..pages).map(|_| Changes::read(reader)).collect::<Result<_, _>>()?))
}

impl Roster {
    pub(in crate::entities) fn listed(&self) -> impl Iterator<Item = &CoarseUpdate> {
        self.pages.values().flat_map(Page::listed)
    }

    pub(in crate::entities) fn get(&self, entity: Entity) -> Option<&CoarseUpdate> {
        self.pages.get(self.places.get(&entity)?)?.listed().find(|it| it.entity == entity)
    }

    /// Takes an item of the feed, which has no value once it is gone. A page that cannot be read
    /// counts as gone, so there may be words beside an error.
    pub(in crate::entities) fn on_item(
        &mut self,
        cx: &Context,
        feed: Id,
        (item, value): (CellItem, Option<&Bytes>),
        words: &mut Vec<Word>,
    ) -> Result<(), Malformed> {
        match (item, value) {
            (CellItem::Page(number, index), value) => {
                let bundle = cx.scribe.item(feed, CellItem::Bundle(number).number());
                let new = value.map(|value| read_page(value, bundle, index)).transpose();
                let (mut new, result) = new.map_or_else(|it| (None, Err(it)), |it| (it, Ok(())));
                if let Some((page, _)) = &mut new {
                    page.value = cx.scribe.item(feed, item.number()).cloned();
                }
                self.replace((number, index), new, words);
                result
            }
            (CellItem::Bundle(number), Some(value)) => {
                let (time, changes) = decode_bundle(value)?;
                let sent = SharedTime::ZERO + Duration::from_millis(time);
                if cx.clock() - sent < STORED {
                    self.transit.measure(sent, cx.clock());
                }
                for (index, changes) in changes.iter().enumerate() {
                    // A new root's bundle may be told before its page, and each root counts
                    // versions for itself.
                    let current = cx.scribe.item(feed, CellItem::Page(number, index).number());
                    let page = self.pages.get_mut(&(number, index));
                    let page = page.filter(|page| page.value.as_ref() == current);
                    if let Some((page, changes)) = page.zip(changes.as_ref()) {
                        let said = page.change(changes, time)?;
                        said.into_iter().for_each(|word| self.say((number, index), word, words));
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn replace(&mut self, at: (u64, usize), new: Option<(Page, Vec<Word>)>, words: &mut Vec<Word>) {
        let old = self.pages.swap_remove(&at);
        let (new, mut last_words) =
            new.map_or_else(Default::default, |(it, last)| (Some(it), last));
        for &CoarseUpdate { entity, .. } in old.iter().flat_map(Page::listed) {
            if !new.iter().flat_map(Page::listed).any(|it| it.entity == entity) {
                let last = last_words.extract_if(.., |word| word.entity() == entity).next();
                self.say(at, last.unwrap_or(Word::Lapsed(entity)), words);
            }
        }
        for coarse in new.iter().flat_map(Page::listed) {
            self.say(at, Word::Listed(coarse.clone()), words);
        }
        self.pages.extend(new.map(|new| (at, new)));
    }

    fn say(&mut self, page: (u64, usize), word: Word, words: &mut Vec<Word>) {
        let entity = word.entity();
        if matches!(word, Word::Listed(_)) {
            self.places.insert(entity, page);
        } else if self.places.get(&entity) == Some(&page) {
            self.places.swap_remove(&entity);
        } else {
            return;
        }
        words.push(word);
    }
}

/// A page with what its bundle has to add, which may have come first.
fn read_page(
    value: &Bytes,
    bundle: Option<&Bytes>,
    index: usize,
) -> Result<(Page, Vec<Word>), Malformed> {
    let (mut page, mut last_words) = Page::decode(value)?;
    if let Some(Ok((time, changes))) = bundle.map(decode_bundle)
        && let Some(Some(changes)) = changes.get(index)
    {
        last_words.extend(page.change(changes, time)?);
    }
    Ok((page, last_words))
}
