//! Launching, amending and ending continuous events.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::Time;
use palmier_proto::events as wire;
use serde::Serialize;

use super::check_joined;
use crate::{
    Course, Error, Formula, Ticket, World,
    events::{Context, courses::Rule},
    limits::MAX_COURSE_AGE,
    protocol::encode,
};

/// The most formulas that a peer knows.
const MAX_FORMULAS: usize = 4096;

/// Describes a continuous event. [`World::launch`] makes one, and [`Launch::every`] ends it.
#[must_use = "nothing is launched until `every` is called"]
pub struct Launch<'a> {
    world: &'a World,
    rule: Rule,
    parameters: Result<Bytes, Error>,
    start: Option<Time>,
    steps: Option<u64>,
    maximum_area: bool,
}

impl Launch<'_> {
    /// Ends it after this many steps. Otherwise it goes on until it is [ended](World::end_course), or has
    /// not been [amended](World::amend_course) for [`MAX_COURSE_AGE`].
    pub fn steps(self, count: u64) -> Self {
        Self { steps: Some(count), ..self }
    }

    /// Has its first step at this time of the [shared clock](World::clock), in place of now.
    pub fn starting(self, time: Time) -> Self {
        Self { start: Some(time), ..self }
    }

    /// Sends it at once to all whom any of its next 1,024 steps would touch where they stand. That is
    /// Heger's maximum area: more copies, but none is late. Otherwise each is sent just in time.
    pub fn maximum_area(self) -> Self {
        Self { maximum_area: true, ..self }
    }

    /// Launches it, with this long between its steps. The request ends in
    /// [`Outcome::Launched`](crate::Outcome::Launched) once the event would outlive this peer. After
    /// [`Error::Unavailable`] it may be running all the same.
    pub fn every(self, interval: Duration) -> Result<(Course, Ticket), Error> {
        let Self { world, rule, parameters, start, steps, maximum_area } = self;
        let (parameters, interval) =
            (parameters?, interval.as_micros().try_into().unwrap_or(u64::MAX));
        world.events(|events, cx| {
            check_joined(cx)?;
            let (start, day) = (start.unwrap_or(cx.clock()), MAX_COURSE_AGE.as_secs_f64());
            let off = crate::motion::seconds(cx.clock(), start);
            Error::check_number("the seconds until the start", off, -day, day)?;
            if !cx.shared.formulas.contains_key(&rule.name) {
                add(cx, &rule)?;
            }
            let start = start.as_micros();
            let launch =
                wire::Launch { parameters, start, interval, steps, maximum_area, ..<_>::default() };
            let runner = (!events.areas.reporter.weak).then_some(&mut events.runner);
            events.step.set(cx.now());
            let ticket = cx.request()?;
            Ok((events.requests.launch(cx, ticket, (&rule, launch), runner)?, ticket))
        })
    }
}

fn add(cx: &mut Context, rule: &Rule) -> Result<(), Error> {
    Error::check_name(&rule.name).and(Error::check_name(&rule.topic))?;
    let formulas = &mut cx.shared.formulas;
    let count = formulas.len() + usize::from(!formulas.contains_key(&rule.name));
    Error::check_size("the number of formulas", count, MAX_FORMULAS)?;
    formulas.insert(rule.name.clone(), rule.clone());
    Ok(())
}

impl World {
    /// Runs the continuous events of this formula from now on. Give it to every peer, also those that
    /// do not listen: a cell's root that lacks it must send such events to more peers than they touch.
    pub fn add_formula<P>(&self, formula: &Formula<P>) -> Result<(), Error> {
        self.events(|_, cx| add(cx, &formula.rule))
    }

    /// Describes a continuous event, and adds its formula unless one has that name. It is sent once to
    /// each peer that it will touch, and every step is [heard](World::listen) like a single event.
    pub fn launch<P: Serialize>(&self, formula: &Formula<P>, parameters: &P) -> Launch<'_> {
        let (rule, parameters) = (formula.rule.clone(), encode(parameters));
        Launch { world: self, rule, parameters, start: None, steps: None, maximum_area: false }
    }

    /// Gives a continuous event of this formula other parameters from a step on, in place of any that
    /// were to come. Any peer may. It ends in [`Outcome::Amended`](crate::Outcome::Amended).
    ///
    /// All copies must hear of it first, so the step should be a second or two ahead, or it ends in
    /// [`Error::TooLate`]. `None` takes the soonest that is safe.
    pub fn amend_course<P: Serialize>(
        &self,
        _formula: &Formula<P>,
        course: Course,
        step: Option<u64>,
        parameters: &P,
    ) -> Result<Ticket, Error> {
        self.revise(course, step, Some(encode(parameters)?))
    }

    /// Ends a continuous event before a step, in the way of [`World::amend_course`].
    pub fn end_course(&self, course: Course, step: Option<u64>) -> Result<Ticket, Error> {
        self.revise(course, step, None)
    }

    /// Has the cells' roots run continuous events for this peer, and send it each step that touches
    /// it. That spares a weak machine the computing, and costs it the messages.
    pub fn delegate_steps(&self, delegate: bool) {
        _ = self.events(|events, _| {
            events.areas.reporter.weak = delegate;
            Ok(())
        });
    }

    fn revise(
        &self,
        course: Course,
        step: Option<u64>,
        parameters: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        self.request_of_events(|events, cx, ticket| {
            check_joined(cx)?;
            events.requests.amend(cx, ticket, (course, step), parameters)
        })
    }
}
