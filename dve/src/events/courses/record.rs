//! A continuous event: its launch and its amendments, each signed by its creator.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay, SharedTime};
use palmier_proto::events::{self as wire, Signed};
use prost::Message;

use crate::{
    Act, Course, Error, Layer, Occurrence, Shape,
    events::{
        Context,
        memory::{MEMORY, SKEW},
        signed::{detached, peek, verify},
    },
    limits::{MAX_COURSE_AGE, MAX_PARAMETER_BYTES},
    vetting::Vet,
};

pub(super) const LAUNCH: &str = "launch";
pub(super) const AMENDMENT: &str = "amendment";
/// How many steps ahead the maximum area reaches.
pub(super) const MAX_AHEAD: u64 = 1024;
/// The least time between two steps.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// The most amendments that are in force, to come, or so recent that a peer may have to catch up.
const MAX_AMENDMENTS: usize = 16;

#[derive(Clone)]
pub(super) struct Amendment {
    pub(super) author: Id,
    pub(super) text: wire::Amendment,
    signed: Signed,
}

impl Amendment {
    /// Whether it is an end that gives its copies no notice.
    pub(super) fn is_abrupt(&self) -> bool {
        self.text.abrupt && self.text.parameters.is_none()
    }

    pub(super) fn read(signed: &Signed) -> Result<Self, Malformed> {
        let signed = detached(signed);
        let (author, text) = peek::<wire::Amendment>(&signed)?;
        let fits = text.parameters.as_ref().is_none_or(|it| it.len() <= MAX_PARAMETER_BYTES);
        let fits = fits && signed.text.len() <= 2 * MAX_PARAMETER_BYTES;
        fits.then_some(Self { author, text, signed }).ok_or(Malformed("an amendment is too large"))
    }
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) course: Course,
    pub(crate) author: Id,
    pub(crate) version: u64,
    pub(super) topic: Arc<str>,
    pub(super) launch: wire::Launch,
    signed: Signed,
    /// In the order of their steps.
    pub(super) amendments: Vec<Amendment>,
    /// The first step that is not run.
    pub(super) end: u64,
}

pub(super) fn check(launch: &wire::Launch) -> Result<(), Error> {
    Error::check_name(&launch.formula).and(Error::check_name(&launch.topic))?;
    Error::check_size("the parameters' size", launch.parameters.len(), MAX_PARAMETER_BYTES)?;
    let (interval, day) = (launch.interval as f64 / 1e6, MAX_COURSE_AGE.as_secs_f64());
    Error::check_number("an interval in seconds", interval, SHORTEST_INTERVAL.as_secs_f64(), day)?;
    let steps = launch.steps.unwrap_or(1) as f64;
    Error::check_number("the number of steps", steps, 1.0, f64::INFINITY)
}

impl Record {
    /// Reads it without checking who has signed it.
    pub(crate) fn read(record: Option<&wire::Record>) -> Result<Self, Malformed> {
        let flaw = Malformed("a continuous event is beyond its limits");
        let record = record.filter(|it| it.amendments.len() <= MAX_AMENDMENTS).ok_or(flaw)?;
        let signed = record.launch.as_ref().filter(|it| it.text.len() <= 3 * MAX_PARAMETER_BYTES);
        let signed = detached(signed.ok_or(flaw)?);
        let (author, launch) = peek::<wire::Launch>(&signed)?;
        check(&launch).map_err(|_| flaw)?;
        let id = u128::from(Id::hash(&[&signed.author[..], &signed.text].concat())) as u64;
        let course =
            Course { id, home: launch.home, start: launch.start, interval: launch.interval };
        let amendments: Vec<_> =
            record.amendments.iter().map(Amendment::read).collect::<Result<_, _>>()?;
        if amendments.iter().any(|it| (it.text.course, it.author) != (id, author)) {
            return Err(Malformed(
                "an amendment is of another continuous event, or not its creator's",
            ));
        }
        let topic = launch.topic.as_str().into();
        Ok(Self { course, author, version: 0, topic, launch, signed, amendments, end: 0 }.settled())
    }

    pub(super) fn launched(launch: Signed) -> Result<Self, Malformed> {
        Self::read(Some(&wire::Record { launch: Some(launch), amendments: Vec::new() }))
    }

    pub(super) fn encode(&self) -> wire::Record {
        let amendments = self.amendments.iter().map(|amendment| amendment.signed.clone()).collect();
        wire::Record { launch: Some(self.signed.clone()), amendments }
    }

    /// Checks the signatures, and returns whether the game allows all that they sign.
    pub(crate) fn verify(&self, overlay: &mut Overlay, vet: &Vet) -> Result<bool, Malformed> {
        verify(overlay, LAUNCH, &self.signed)?;
        self.amendments.iter().try_for_each(|it| verify(overlay, AMENDMENT, &it.signed))?;
        let allows = |from, parameters: Option<&Bytes>| {
            let (creator, formula) = (self.author, self.launch.formula.as_str());
            let parameters = parameters.map(|parameters| &parameters[..]);
            vet.allows(Act::Course { from, creator, formula, parameters })
        };
        // A version from the future could never be followed by another.
        Ok(!self.is_ahead_of(overlay.clock())
            && !overlay.is_banned(self.author)
            && allows(self.author, Some(&self.launch.parameters))
            && self.amendments.iter().all(|it| allows(it.author, it.text.parameters.as_ref())))
    }

    /// With one more amendment, which replaces those for its step and later ones, but not an end.
    /// `None` if there would be too many.
    pub(super) fn amended(&self, new: Amendment, now: SharedTime) -> Option<Self> {
        let is_end = |amendment: &Amendment| amendment.text.parameters.is_none();
        let mut amendments = self.amendments.clone();
        amendments.retain(|old| old.text.step < new.text.step || is_end(old) && !is_end(&new));
        let bygone = self.course.step_at(now - (MEMORY + SKEW));
        let spent = amendments.iter().filter(|it| it.text.step <= bygone).count();
        amendments.drain(..spent.saturating_sub(1));
        // There is always room for an end.
        let room = amendments.len() + usize::from(!is_end(&new)) < MAX_AMENDMENTS;
        amendments.push(new);
        room.then(|| Self { amendments, ..self.clone() }.settled())
    }

    /// Whether it lacks none of an `old` version's amendments but those that its creator has outdated.
    pub(super) fn follows(&self, old: &Self, now: SharedTime) -> bool {
        let present = self.course.step_at(now + SKEW);
        let is_kept = |old: &Amendment| {
            let outdates = |new: &wire::Amendment| {
                new.time > old.text.time && new.step <= old.text.step.max(present)
            };
            self.amendments.iter().any(|new| new.text == old.text || outdates(&new.text))
        };
        old.version <= self.version
            && (self.end < old.end || self.end == old.end && old.amendments.iter().all(is_kept))
    }

    /// Whether it was signed at a time that the clock has yet to reach.
    pub(super) fn is_ahead_of(&self, now: SharedTime) -> bool {
        SharedTime::from_micros(self.launch.time.max(self.version)) > now + SKEW
    }

    /// About its bytes on the wire.
    pub(super) fn size(&self) -> usize {
        let parts = self.amendments.iter().map(|it| &it.signed).chain([&self.signed]);
        parts.map(Message::encoded_len).sum()
    }

    /// How many of its steps a cell holds at once, or what it costs beside them.
    pub(crate) fn weight(&self) -> usize {
        let ahead = if self.launch.maximum_area { MAX_AHEAD } else { 0 };
        let recent = MEMORY.as_micros() as u64 / self.course.interval;
        (recent + ahead).min(self.launch.steps.unwrap_or(u64::MAX)).max(32) as usize
    }

    pub(super) fn layer(&self) -> Layer {
        Layer(self.launch.layer)
    }

    pub(super) fn ends(&self) -> SharedTime {
        self.course.time_of(self.end)
    }

    /// The steps that are due from one time until before another.
    pub(super) fn steps(&self, from: SharedTime, until: SharedTime) -> Range<u64> {
        self.course.step_at(from)..self.course.step_at(until).min(self.end)
    }

    /// Computes a step. `None` if this peer lacks the formula, or has it with other types.
    pub(super) fn step(&self, cx: &Context, number: u64) -> Option<Occurrence> {
        let amended = self.amendments.iter().rev().filter(|it| it.text.step <= number);
        let parameters = amended.filter_map(|it| it.text.parameters.as_ref()).next();
        let formula = cx.shared.formulas.get(self.launch.formula.as_str());
        let formula = formula.filter(|it| it.topic == self.topic)?;
        let step = match parameters {
            Some(amended) => formula.compute(amended, number).unwrap_or(Err(unreadable())),
            None => formula.compute(&self.launch.parameters, number)?,
        };
        let warn = |error: &Error| tracing::warn!(?formula, number, %error, "skips a step");
        let (area, data) = step.inspect_err(warn).unwrap_or_default();
        Some(occurrence(
            (self.course, number),
            self.author,
            self.topic.clone(),
            (self.layer(), area),
            data,
        ))
    }

    fn settled(mut self) -> Self {
        self.amendments.sort_by_key(|amendment| amendment.text.step);
        self.version = self.amendments.iter().map(|it| it.text.time).max().unwrap_or(0);

        let ends = self.amendments.iter().filter(|it| it.text.parameters.is_none());
        let ends = ends.map(|it| it.text.step).chain(self.launch.steps);
        self.end = ends.min().unwrap_or(u64::MAX);
        self
    }
}

pub(super) fn unreadable() -> Error {
    Error::BadData { reason: "the formula cannot read the parameters".into() }
}

pub(super) fn occurrence(
    step: (Course, u64),
    from: Id,
    topic: Arc<str>,
    (layer, area): (Layer, Vec<Shape>),
    data: Bytes,
) -> Occurrence {
    let (time, zones) = (step.0.time_of(step.1), Vec::new());
    Occurrence {
        topic,
        from,
        time,
        deadline: None,
        zones,
        area,
        layer,
        step: Some(step),
        data,
        cause: None,
    }
}
