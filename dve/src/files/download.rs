//! Fetching one file: whom to ask for which piece. The rarest goes first, as in BitTorrent.

use std::{ops::Range, path::PathBuf, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Map, Time};
use palmier_proto::files::{Block, Have, Peer, message::Body};
use rand::RngExt;

use super::{
    blob::{Blob, Draft},
    manifest::{Manifest, check_size},
    source::Source,
    tracker::{self, NAMED, RENEWAL},
};
use crate::{Error, Event, FileHash, context::Context};

/// A download is given up after this long with under a `TRICKLE` of bytes, and a source after this long
/// in silence.
const PATIENCE: Duration = Duration::from_secs(40);
const SILENCE: Duration = Duration::from_secs(10);
const TRICKLE: usize = 4096;
/// How often the trackers are asked while nothing comes, and how long known holders are tried first.
const SEEKING: Duration = Duration::from_secs(2);
const DISCRETION: Duration = Duration::from_secs(8);
/// The least time between two reports to the game, and to those that fetch from this peer.
const REPORTING: Duration = Duration::from_millis(250);
const TELLING: Duration = Duration::from_millis(700);
/// The most peers that a file is fetched from at once, and that are known.
const MAX_ACTIVE: usize = 8;
const MAX_SOURCES: usize = 2 * NAMED;
/// The most peers that are told of new pieces.
const MAX_READERS: usize = 256;
/// One choice of a source in so many is by chance, to find those that have become quick.
const EXPLORING: u32 = 6;
/// A peer that has all is spared a piece that so many others could send about as quickly.
const ENOUGH: usize = 2;
/// A source takes over a part from one that is so many times slower.
const OVERTAKING: f64 = 3.0;
/// The most bytes of an earlier attempt that are checked in one go.
const CHECKED: usize = 1024 * 1024;
const MANIFEST: u32 = 0;

const NOBODY: &str = "no peer in reach has sent the file for 40 s";

/// What there is of the file, once its manifest has come.
struct Partial {
    manifest: Manifest,
    draft: Draft,
    has: Vec<bool>,
    missing: usize,
    done: u64,
    /// The pieces that an earlier attempt may have left, and that are yet to be checked.
    unchecked: Range<usize>,
}

pub(super) struct Download {
    hash: FileHash,
    /// Where it goes, unless that is memory, and the largest size that is taken.
    pub(super) path: Option<PathBuf>,
    pub(super) most: u64,
    partial: Option<Partial>,
    sources: Map<Id, Source>,
    /// The peers that have sent what is not the file.
    liars: Vec<Id>,
    /// The peers that fetch from this one, and the pieces that they have yet to hear of.
    readers: Map<Id, ()>,
    news: Vec<u32>,
    progressed: Time,
    /// Since when it has waited for a trickle, and how much of that has come.
    trickle: (Time, usize),
    /// When the trackers, the readers and the game were last told anything, and what the game was.
    announced: Option<Time>,
    told: Time,
    /// Until when it does without trackers.
    discreet: Time,
    reported: (Time, u64),
}

impl Partial {
    fn add(&mut self, piece: usize) {
        if !std::mem::replace(&mut self.has[piece], true) {
            (self.missing, self.done) =
                (self.missing - 1, self.done + self.manifest.layout.length(piece) as u64);
        }
    }
}

impl Download {
    pub(super) fn new(now: Time, hash: FileHash, path: Option<PathBuf>, most: u64) -> Self {
        let (partial, sources, liars, readers, news, announced, told, reported) =
            Default::default();
        Self {
            hash,
            path,
            most,
            partial,
            sources,
            liars,
            readers,
            news,
            progressed: now,
            trickle: (now, 0),
            announced,
            told,
            discreet: now,
            reported,
        }
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = Id> {
        self.sources.keys().copied()
    }

    pub(super) fn manifest(&self) -> Option<&Manifest> {
        self.partial.as_ref().map(|partial| &partial.manifest)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.partial.as_ref().is_some_and(|partial| partial.missing == 0)
    }

    pub(super) fn is_checking(&self) -> bool {
        self.partial.as_ref().is_some_and(|partial| !partial.unchecked.is_empty())
    }

    /// Some bytes of a piece, if it has that.
    pub(super) fn read(&self, piece: usize, range: Range<u64>) -> Option<Bytes> {
        self.partial.as_ref().filter(|it| it.has.get(piece) == Some(&true))?.draft.read(range).ok()
    }

    pub(super) fn on_peers(&mut self, cx: &mut Context, peers: Vec<Peer>) -> Result<(), Malformed> {
        for Peer { contact, whole } in peers.into_iter().take(NAMED) {
            let contact = Contact::decode(&contact)?;
            // Those that wait like this peer must not keep out one that has it all.
            let is_idle = |it: &Source| it.answered && !it.whole && it.transfers.is_empty();
            let idle = self.sources.iter().find(|(_, it)| is_idle(it)).map(|(&peer, _)| peer);
            let yields = idle.filter(|_| whole && self.sources.len() >= NAMED);
            if (self.sources.len() < NAMED || yields.is_some()) && self.admits(cx, contact.id()) {
                yields.inspect(|&peer| self.drop_source(cx, peer));
                cx.overlay.connect(&contact);
                self.greet(cx, contact.id());
            }
        }
        Ok(())
    }

    /// Has it try known holders first. Meeting a swarm can cost a thin link more than a small file does.
    pub(super) fn defer_trackers(&mut self, now: Time) {
        self.discreet = now + DISCRETION;
    }

    /// Returns whether it has greeted the peer. Blocks come only on a link.
    pub(super) fn try_source(&mut self, cx: &mut Context, peer: Id) -> bool {
        let is_linked = cx.overlay.contact_of(peer).is_some();
        let fits = is_linked && self.sources.len() < MAX_SOURCES && self.admits(cx, peer);
        if fits {
            self.greet(cx, peer);
        }
        fits
    }

    /// Whoever fetches the file too will soon have some of it.
    pub(super) fn on_greeting(&mut self, cx: &mut Context, from: Id, have: Have) {
        let room = self.readers.len() < MAX_READERS;
        self.readers.extend(room.then_some((from, ())));
        if !self.try_source(cx, from) {
            cx.send(from, (self.hash, Body::Have(self.have())));
        }
        self.on_have(cx, from, have);
    }

    pub(super) fn on_have(&mut self, cx: &mut Context, from: Id, have: Have) {
        self.sources.entry(from).and_modify(|source| source.on_have(have));
        self.assign(cx);
    }

    pub(super) fn on_block(
        &mut self,
        cx: &mut Context,
        from: Id,
        block: Block,
    ) -> Result<(), Error> {
        let Some(source) = self.sources.get_mut(&from) else { return Ok(()) };
        self.trickle.1 += if source.transfers.is_empty() { 0 } else { block.data.len() };
        let (layout, Some(transfer)) =
            (source.layout, source.on_block((cx.now(), cx.clock()), block))
        else {
            self.feed(cx, from);
            return Ok(());
        };
        let piece = (transfer.part as usize).checked_sub(1);
        let genuine = match (&mut self.partial, piece) {
            (Some(Partial { manifest, .. }), Some(piece)) => {
                manifest.accepts(piece, &transfer.data).then_some((piece, &transfer.data[..]))
            }
            (Some(_), None) | (None, Some(_)) => return Ok(()),
            (None, None) => {
                match layout.and_then(|it| Manifest::read(self.hash, it, &transfer.data)) {
                    Some((manifest, last)) => Some((self.begin(manifest)?, last)),
                    None => None,
                }
            }
        };
        if let Some(((piece, data), partial)) = genuine.zip(self.partial.as_mut()) {
            partial.draft.write(partial.manifest.layout.range(piece).start, data)?;
            partial.add(piece);
            self.news.push(piece as u32);
            self.progressed = cx.now();
            for (&peer, source) in &mut self.sources {
                if source.cancel(transfer.part) {
                    cx.send(peer, (self.hash, Body::Cancel(transfer.part)));
                }
            }
            self.feed(cx, from);
        } else {
            self.liars.push(from);
            self.drop_source(cx, from);
        }
        self.assign(cx);
        Ok(())
    }

    /// A peer is gone, or has none of the file after all.
    pub(super) fn on_lacking(&mut self, cx: &mut Context, peer: Id) {
        if self.sources.swap_remove(&peer).is_some() {
            self.assign(cx);
        }
    }

    pub(super) fn on_satisfied(&mut self, peer: Id) {
        self.readers.swap_remove(&peer);
    }

    pub(super) fn tend(&mut self, cx: &mut Context) -> Result<(), Error> {
        let now = cx.now();
        if !cx.has_joined() {
            self.revive(now);
            return Ok(());
        }
        self.check_draft()?;
        let waits = |it: &Source| !it.answered || !it.transfers.is_empty();
        // A link that neither side needed has closed without a word.
        let is_cut = |peer, it: &Source| it.answered && cx.overlay.contact_of(peer).is_none();
        let silent = self
            .sources
            .iter()
            .filter(|&(&peer, it)| waits(it) && it.heard + SILENCE <= now || is_cut(peer, it));
        Vec::from_iter(silent.map(|(&peer, _)| peer))
            .into_iter()
            .for_each(|it| self.drop_source(cx, it));
        if self.trickle.1 >= TRICKLE || self.is_checking() {
            self.trickle = (now, 0);
        } else if self.trickle.0 + PATIENCE <= now {
            return Err(Error::Unavailable { reason: NOBODY });
        }
        let pause = if self.progressed + SEEKING <= now { SEEKING } else { RENEWAL };
        if self.announced.is_none_or(|time| time + pause <= now)
            && (self.discreet <= now || self.sources.is_empty())
        {
            self.announced = Some(now);
            tracker::announce(cx, self.hash, false);
        }
        self.tell(cx);
        self.assign(cx);
        Ok(())
    }

    /// Goes on after it has been given up.
    pub(super) fn revive(&mut self, now: Time) {
        (self.progressed, self.trickle, self.announced) = (now, (now, 0), None);
    }

    /// Tells its sources that it wants no more.
    pub(super) fn close(&mut self, cx: &mut Context) {
        for peer in std::mem::take(&mut self.sources).into_keys() {
            if cx.overlay.contact_of(peer).is_some() {
                cx.send(peer, (self.hash, Body::Satisfied(true)));
            }
        }
    }

    /// Ends one that is whole.
    pub(super) fn finish(mut self, cx: &mut Context) -> Result<(Manifest, Blob), Error> {
        self.close(cx);
        let Partial { manifest, draft, .. } = self.partial.ok_or(Error::Cancelled)?;
        let (blob, size) = (draft.finish()?, manifest.layout.size);
        for peer in self.readers.into_keys() {
            cx.send(
                peer,
                (self.hash, Body::Have(Have { size: Some(size), whole: true, pieces: Vec::new() })),
            );
        }
        cx.inbox.push(Event::Progress { hash: self.hash, done: size, size });
        Ok((manifest, blob))
    }

    fn admits(&self, cx: &Context, peer: Id) -> bool {
        peer != cx.me()
            && !self.sources.contains_key(&peer)
            && !self.liars.contains(&peer)
            && !cx.overlay.is_banned(peer)
    }

    fn greet(&mut self, cx: &mut Context, peer: Id) {
        self.sources.insert(peer, Source::new(cx.now()));
        cx.send(peer, (self.hash, Body::Greeting(self.have())));
    }

    fn drop_source(&mut self, cx: &mut Context, peer: Id) {
        self.sources.swap_remove(&peer);
        cx.send(peer, (self.hash, Body::Satisfied(true)));
    }

    fn have(&self) -> Have {
        let has = self.partial.iter().flat_map(|partial| (0..).zip(&partial.has));
        let pieces = has.filter(|(_, has)| **has).map(|(piece, _)| piece).collect();
        Have { size: self.manifest().map(|it| it.layout.size), whole: false, pieces }
    }

    /// Takes the manifest, and returns the piece that has come with it.
    fn begin(&mut self, manifest: Manifest) -> Result<usize, Error> {
        let layout = manifest.layout;
        check_size(layout.size, self.most)?;
        let (draft, old) = Draft::open(self.hash, self.path.as_deref(), layout.size)?;
        let (missing, unchecked) = (layout.pieces(), 0..if old > 0 { layout.pieces() } else { 0 });
        self.partial = Some(Partial {
            manifest,
            draft,
            has: vec![false; missing],
            missing,
            done: 0,
            unchecked,
        });
        Ok(missing - 1)
    }

    fn check_draft(&mut self) -> Result<(), Error> {
        let (Some(partial), mut bytes) = (&mut self.partial, 0) else { return Ok(()) };
        while bytes < CHECKED
            && let Some(piece) = partial.unchecked.next()
        {
            let data = partial.draft.read(partial.manifest.layout.range(piece))?;
            if partial.manifest.accepts(piece, &data) {
                partial.add(piece);
                self.news.push(piece as u32);
            }
            bytes += data.len();
        }
        Ok(())
    }

    fn tell(&mut self, cx: &mut Context) {
        let Some(Partial { manifest, done, .. }) = &self.partial else { return };
        let (now, hash, size) = (cx.now(), self.hash, manifest.layout.size);
        if self.reported.1 != *done && self.reported.0 + REPORTING <= now {
            self.reported = (now, *done);
            cx.inbox.push(Event::Progress { hash, done: *done, size });
        }
        if !self.news.is_empty() && self.told + TELLING <= now {
            let pieces = std::mem::take(&mut self.news);
            self.told = now;
            for &peer in self.readers.keys() {
                let lacks =
                    |&piece: &u32| self.sources.get(&peer).is_none_or(|it| !it.has(piece as usize));
                let pieces = Vec::from_iter(pieces.iter().copied().filter(lacks));
                if !pieces.is_empty() {
                    cx.send(
                        peer,
                        (hash, Body::Have(Have { size: Some(size), whole: false, pieces })),
                    );
                }
            }
        }
    }

    /// Puts idle sources to work, the quickest first. One that has not been tried may be that.
    fn assign(&mut self, cx: &mut Context) {
        let active =
            |all: &Map<Id, Source>| all.values().filter(|it| !it.transfers.is_empty()).count();
        if active(&self.sources) >= MAX_ACTIVE {
            return;
        }
        let explores = cx.overlay.random().random_ratio(1, EXPLORING);
        let idle =
            self.sources.iter().filter(|(_, it)| it.transfers.is_empty() && it.layout.is_some());
        let rank = |it: &Source, chance: f64| {
            if explores { chance } else { it.rate.unwrap_or(f64::MAX * chance) }
        };
        let mut idle =
            Vec::from_iter(idle.map(|(&peer, it)| (peer, rank(it, cx.overlay.random().random()))));
        idle.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (peer, _) in idle {
            if active(&self.sources) < MAX_ACTIVE {
                self.give_work(cx, peer, true);
            }
        }
    }

    /// Keeps a source busy. One of the slower half gives its place up after each piece.
    fn feed(&mut self, cx: &mut Context, peer: Id) {
        let Some(source) = self.sources.get(&peer) else { return };
        let quicker =
            self.sources.values().filter(|it| it.rate > source.rate && !it.transfers.is_empty());
        let goes_on = source.rate.is_some()
            && !source.transfers.is_empty()
            && quicker.count() < MAX_ACTIVE / 2;
        self.give_work(cx, peer, goes_on);
    }

    fn give_work(&mut self, cx: &mut Context, peer: Id, new_parts: bool) {
        while let Some(source) = self.sources.get_mut(&peer) {
            source.ask(cx, (peer, self.hash));
            let Some((part, length)) =
                (new_parts && source.is_hungry()).then(|| self.choose(cx, peer)).flatten()
            else {
                return;
            };
            self.sources[&peer].begin(cx.now(), part, length);
        }
    }

    /// The part that a source should send next, and its length.
    fn choose(&self, cx: &mut Context, peer: Id) -> Option<(u32, usize)> {
        let (source, now) = (self.sources.get(&peer)?, cx.now());
        // The quickest that is sending each part, and how many are.
        let mut sending = Map::<u32, (f64, usize)>::default();
        for (&id, other) in &self.sources {
            let pace =
                if id == peer { f64::INFINITY } else { other.speed(now).unwrap_or(f64::INFINITY) };
            for transfer in &other.transfers {
                let (quickest, count) = sending.entry(transfer.part).or_default();
                (*quickest, *count) = (quickest.max(pace), *count + 1);
            }
        }
        let overtakes = |&(pace, count): &(f64, usize), rate: f64| {
            count < 3 && source.transfers.is_empty() && OVERTAKING * pace < rate
        };
        let Some(Partial { manifest, has, unchecked, .. }) = &self.partial else {
            let length = source.layout?.manifest_length();
            return sending
                .get(&MANIFEST)
                .is_none_or(|it| overtakes(it, length as f64))
                .then_some((MANIFEST, length));
        };
        let (layout, start) = (manifest.layout, cx.overlay.random().random_range(0..has.len()));
        let pieces = (start..has.len()).chain(0..start);
        let useful = pieces.filter(|&it| {
            !has[it] && source.has(it) && !unchecked.contains(&it) && source.layout == Some(layout)
        });
        let part = |piece: usize| piece as u32 + 1;
        let others = Vec::from_iter(self.sources.values().filter(|it| !it.whole));
        let is_quick = |it: &&&Source| {
            it.rate.zip(source.rate).is_none_or(|(theirs, its)| 2.0 * theirs >= its)
        };
        let mut rarest = None;
        for piece in useful.clone().filter(|&it| !sending.contains_key(&part(it))) {
            let holders = others.iter().filter(|it| it.has(piece));
            let count = holders.clone().count();
            if rarest.is_none_or(|(_, least)| count < least)
                && !(source.whole && holders.filter(is_quick).count() >= ENOUGH)
            {
                rarest = Some((piece, count));
            }
            if rarest.is_some_and(|(_, least)| least <= usize::from(!source.whole)) {
                break;
            }
        }
        let rate = |piece| source.rate.unwrap_or(layout.length(piece) as f64);
        let late = || {
            useful
                .clone()
                .find(|&it| sending.get(&part(it)).is_some_and(|other| overtakes(other, rate(it))))
        };
        rarest
            .map(|(piece, _)| piece)
            .or_else(late)
            .map(|piece| (part(piece), layout.length(piece)))
    }
}
