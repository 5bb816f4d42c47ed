//! The game's launches and amendments, repeated until their ledger has answered.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime};
use palmier_proto::events::{
    self as wire, Reply, Signed, message::Body, reply::Status, request::What,
};

use super::{
    Formula, Runner,
    ledger::{self, MAX_ENDLESS, MAX_LIVE, NOTICE},
    record::{self, AMENDMENT, LAUNCH, MAX_AHEAD, Record, unreadable},
};
use crate::{
    Course, Error, Layer, Outcome, Ticket,
    events::{Context, areas::cells, check_joined, signed::sign},
    limits::{MAX_COURSE_AGE, MAX_PARAMETER_BYTES},
    motion::seconds,
    requests::{Due, Requests, Retry},
};

pub(super) const GIVE_UP: Duration = Duration::from_secs(30);
const RETRY: Retry = Retry::every(Duration::from_secs(1), GIVE_UP);
/// How long a refusal waits for the answers to other attempts, which the ledger may yet grant.
const STRAGGLERS: Duration = Duration::from_secs(3);
/// The most requests that are under way.
const MAX_REQUESTS: usize = 4096;

/// A continuous event that is to be launched. [`Launch`](crate::Launch) explains its fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NewCourse {
    /// As MessagePack.
    pub parameters: Bytes,
    pub every: Duration,
    pub starting: Option<SharedTime>,
    pub steps: Option<u64>,
    pub maximum_area: bool,
    pub layer: Layer,
}

enum Aim {
    Launch(Signed),
    /// From a step, or from the soonest on which all can agree. Without parameters it is an end.
    Amend(Option<u64>, Option<Bytes>),
    /// An end before this step, which was the next when the game asked.
    Stop(u64),
}

struct Request {
    ticket: Ticket,
    course: Course,
    aim: Aim,
    /// The attempts that have had no answer, and the refusal of another.
    unanswered: u32,
    refusal: Option<Error>,
}

/// By their numbers. Only the first about each event is sent, which keeps them in order.
#[derive(Default)]
pub(crate) struct CourseRequests(Requests<u64, Request>);

impl CourseRequests {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// This peer's own `runner` needs no copy from anybody.
    pub(crate) fn launch<P>(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (formula, new): (&Formula<P>, NewCourse),
        runner: &mut Runner,
    ) -> Result<Course, Error> {
        check_joined(cx)?;
        let (start, day) = (new.starting.unwrap_or(cx.clock()), MAX_COURSE_AGE.as_secs_f64());
        Error::check_number("the seconds until the start", seconds(cx.clock(), start), -day, day)?;
        if cx.shared.formulas.get(formula.name()).is_none() {
            formula.add(cx)?;
        }
        let mut launch = wire::Launch {
            number: cx.random(),
            home: cells::top(new.layer).proxy(),
            layer: new.layer.0,
            formula: formula.name().into(),
            topic: formula.topic.to_string(),
            parameters: new.parameters,
            start: start.as_micros(),
            interval: new.every.as_micros().try_into().unwrap_or(u64::MAX),
            steps: new.steps,
            maximum_area: new.maximum_area,
            time: cx.clock().as_micros(),
        };
        record::check(&launch)?;
        for step in 0..launch.steps.unwrap_or(MAX_AHEAD).min(MAX_AHEAD) {
            let (area, _) = formula.compute(&launch.parameters, step).ok_or_else(unreadable)??;
            if let Some(home) = cells::central(new.layer, &area) {
                launch.home = home.proxy();
                break;
            }
        }
        let signed = sign(cx, LAUNCH, &launch);
        let record = Record::launched(signed.clone()).map_err(|_| unreadable())?;
        self.add(cx, ticket, record.course, Aim::Launch(signed))?;
        if !runner.delegates {
            runner.add(cx, record.clone());
        }
        Ok(record.course)
    }

    pub(crate) fn amend(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (course, step): (Course, Option<u64>),
        parameters: Option<Bytes>,
        runner: &mut Runner,
    ) -> Result<(), Error> {
        check_joined(cx)?;
        let size = parameters.as_ref().map_or(0, Bytes::len);
        Error::check_size("the parameters' size", size, MAX_PARAMETER_BYTES)?;
        ledger::key(cx, course.home).map_err(|_| Error::NoSuchCourse)?;
        if step.is_some() || parameters.is_some() {
            return self.add(cx, ticket, course, Aim::Amend(step, parameters));
        }
        let step = course.step_at(cx.clock() + Duration::from_micros(1));
        self.add(cx, ticket, course, Aim::Stop(step)).inspect(|()| runner.halt(course, step))
    }

    pub(crate) fn on_reply(
        &mut self,
        cx: &mut Context,
        from: Id,
        reply: Reply,
        runner: &mut Runner,
    ) {
        let (Some(request), step) = (self.0.get_mut(reply.number), reply.step) else { return };
        if !ledger::key(cx, request.course.home).is_ok_and(|key| cx.could_own(from, key)) {
            return;
        }
        request.unanswered = request.unanswered.saturating_sub(1);
        let full = |what, limit: usize| Error::TooLarge { what, size: limit + 1, limit };
        let result = match (Status::try_from(reply.status), &request.aim) {
            (Ok(Status::Done), Aim::Launch(_)) => Ok(Outcome::Launched),
            (Ok(Status::Done), _) => Ok(Outcome::Amended { step }),
            (Ok(Status::TooLate), Aim::Amend(None, _)) => return,
            (Ok(Status::TooLate), _) => Err(Error::TooLate { earliest: step }),
            (Ok(Status::Vetoed), _) => Err(Error::Vetoed),
            (Ok(Status::TooMany), _) => Err(full("the number of continuous events", MAX_LIVE)),
            (Ok(Status::TooManyEndless), _) => {
                Err(full("the number of endless events", MAX_ENDLESS))
            }
            (Ok(Status::Forbidden), _) => Err(Error::Forbidden),
            (Ok(Status::Busy), _) => Err(Error::Busy),
            (Ok(Status::NoSuchCourse), _) => Err(Error::NoSuchCourse),
            (Err(_), _) => Err(Error::Unavailable { reason: "the ledger's answer is unknown" }),
        };
        if result.is_err() && request.unanswered > 0 {
            request.refusal = result.err();
            self.0.restart(cx.now(), reply.number, Retry::every(STRAGGLERS, STRAGGLERS));
        } else if let Some(request) = self.0.remove(reply.number) {
            self.finish(cx, request, result, runner);
        }
    }

    pub(crate) fn tend(&mut self, cx: &mut Context, runner: &mut Runner) {
        let silence = Error::Unavailable { reason: "the event's ledger did not answer" };
        while let Some(due) = self.0.next_due(cx.now()) {
            match due {
                Due::Again(number, &mut Request { course, .. }, _) => self.send(cx, course, number),
                Due::Expired(_, mut request) => match request.refusal.take() {
                    Some(refusal) => self.finish(cx, request, Err(refusal), runner),
                    None => {
                        if matches!(request.aim, Aim::Stop(_)) {
                            runner.halt(request.course, u64::MAX);
                        }
                        cx.inbox.finish(request.ticket, Err(silence.clone()));
                    }
                },
            }
        }
    }

    /// Ends a request with the ledger's answer, and sends the next about that event.
    fn finish(
        &mut self,
        cx: &mut Context,
        Request { ticket, course, aim, .. }: Request,
        result: Result<Outcome, Error>,
        runner: &mut Runner,
    ) {
        match aim {
            Aim::Launch(_) if result.is_err() => runner.remove(course),
            Aim::Stop(_) if result.is_err() => runner.halt(course, u64::MAX),
            _ => {}
        }
        cx.inbox.finish(ticket, result);
        self.first(course).inspect(|&next| self.send(cx, course, next));
    }

    /// The number of the oldest request about an event.
    fn first(&self, course: Course) -> Option<u64> {
        let all = self.0.iter().filter(|(_, request)| request.course == course);
        all.min_by_key(|(_, request)| request.ticket).map(|(number, _)| number)
    }

    fn add(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        course: Course,
        aim: Aim,
    ) -> Result<(), Error> {
        if self.0.len() >= MAX_REQUESTS {
            return Err(Error::Busy);
        }
        let number = cx.random();
        let request = Request { ticket, course, aim, unanswered: 0, refusal: None };
        self.0.start(cx.now(), number, request, RETRY);
        self.send(cx, course, number);
        Ok(())
    }

    /// Sends a request, unless it has to wait for an older one.
    fn send(&mut self, cx: &mut Context, course: Course, number: u64) {
        let is_first = self.first(course) == Some(number);
        let request = self.0.get_mut(number).filter(|_| is_first);
        let (Some(request), Ok(key)) = (request, ledger::key(cx, course.home)) else { return };
        request.unanswered += 1;
        let now = cx.clock();
        // Its time is the event's version, so it is signed anew in case another came first.
        let text =
            wire::Amendment { course: course.id, number, time: now.as_micros(), ..<_>::default() };
        let amendment = |text| What::Amendment(sign(cx, AMENDMENT, &text));
        let what = match &request.aim {
            Aim::Launch(launch) => What::Launch(launch.clone()),
            Aim::Amend(step, parameters) => {
                let step = step.unwrap_or(course.step_at(now + 2 * NOTICE));
                amendment(wire::Amendment { step, parameters: parameters.clone(), ..text })
            }
            &Aim::Stop(step) => amendment(wire::Amendment { step, abrupt: true, ..text }),
        };
        cx.route(key, Body::Request(wire::Request { number, home: course.home, what: Some(what) }));
    }
}
