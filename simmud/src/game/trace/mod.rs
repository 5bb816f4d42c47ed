//! Recorded movement, replayed with one peer for each id.

mod file;
mod number;
mod track;

use std::{ops::Range, path::PathBuf, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use glam::DVec3;
use rand::seq::SliceRandom;

use self::track::Track;
use super::{
    Meter, Player, Script,
    filter::{Filter, FilterName, Setting},
};
use crate::{files::read_text, measure::Body, random::Stream};

/// The longest file: about 15 million rows.
const MAX_TRACE_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_millis(100);
/// The share of all moves that are within the speed which entities state.
const USUAL: f64 = 0.9;
/// The most that they state, in metres a second.
const MAX_SPEED: f64 = 1000.0;

pub(crate) struct Trace {
    path: PathBuf,
    pub(super) filter: FilterName,
    pub(super) setting: Setting,
    /// Those that begin first come first.
    tracks: Vec<Rc<Track>>,
}

impl Trace {
    pub(crate) fn read(path: PathBuf, sight: f64, filter: FilterName) -> Result<Self> {
        let tracks = read_text(&path, MAX_TRACE_BYTES)
            .and_then(|text| file::parse(&text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut speeds: Vec<f64> = tracks.iter().flat_map(Track::speeds).collect();
        speeds.sort_unstable_by(f64::total_cmp);
        let speed =
            speeds.get((speeds.len() as f64 * USUAL) as usize).map_or(0.0, |s| s.min(MAX_SPEED));
        let positions = tracks.iter().flat_map(Track::positions);
        let bounds =
            positions.fold([DVec3::MAX, DVec3::MIN], |[low, high], p| [low.min(p), high.max(p)]);
        let tracks = tracks.into_iter().map(Rc::new).collect();
        Ok(Self { path, filter, setting: Setting { sight, speed, bounds }, tracks })
    }

    pub(crate) fn ids(&self) -> usize {
        self.tracks.len()
    }

    /// Keeps this many ids, drawn at random.
    pub(crate) fn draw(&mut self, count: usize, seed: u64) {
        self.tracks.shuffle(&mut Stream::Layout.of(seed, 0));
        self.tracks.truncate(count);
        self.tracks.sort_by_key(|track| track.life().start);
    }

    /// From the first row of the file to the last of these ids.
    pub(super) fn length(&self) -> Duration {
        self.tracks.iter().map(|track| track.life().end).max().unwrap_or_default()
    }

    pub(super) fn life(&self, part: usize) -> Range<Duration> {
        self.tracks[part].life()
    }

    pub(super) fn entries(&self) -> Vec<(&'static str, String)> {
        let (path, radius) = (self.path.display().to_string(), self.setting.sight.to_string());
        vec![("trace", path), ("radius", radius), self.filter.entry()]
    }

    pub(super) fn replay(&self, part: usize) -> Replay {
        let (track, filter) = (self.tracks[part].clone(), self.filter.start(self.setting));
        Replay { placed: track.life().start, track, filter }
    }
}

/// One id's part.
pub(super) struct Replay {
    track: Rc<Track>,
    /// The time in the trace at which it was last placed.
    placed: Duration,
    filter: Box<dyn Filter>,
}

impl Script for Replay {
    fn period(&self) -> Duration {
        TICK
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        let time = meter.played();
        let jumped = self.track.jumps(std::mem::replace(&mut self.placed, time), time);
        let body = Body { species: 0, position: self.track.at(time) };
        self.filter.place(0, body, jumped, player, meter);
        self.filter.settle(player, meter);
    }

    fn body(&self, slot: u32, meter: &Meter) -> Option<Body> {
        (slot == 0).then(|| Body { species: 0, position: self.track.at(meter.played()) })
    }

    fn filter(&self) -> Option<&dyn Filter> {
        Some(self.filter.as_ref())
    }

    fn filter_mut(&mut self) -> Option<&mut dyn Filter> {
        Some(self.filter.as_mut())
    }
}
