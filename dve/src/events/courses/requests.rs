//! The game's launches and amendments, repeated until their ledger has answered.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::{
    events as wire,
    events::{Reply, Signed, message::Body, reply::Status, request::What},
};

use super::{
    Rule, Runner, ledger,
    ledger::{MAX_ENDLESS, MAX_LIVE, NOTICE},
    record,
    record::{AMENDMENT, LAUNCH, MAX_AHEAD, Record, unreadable},
};
use crate::{
    Course, Error, Outcome, Ticket,
    events::{Context, areas::cells, signed::sign},
    limits::MAX_PARAMETER_BYTES,
    requests::{Due, Requests, Retry},
};

pub(super) const GIVE_UP: Duration = Duration::from_secs(30);
const RETRY: Retry = Retry::every(Duration::from_secs(1), GIVE_UP);
/// The most requests that are under way.
const MAX_REQUESTS: usize = 4096;

enum Aim {
    Launch(Signed),
    /// From a step, or from the soonest on which all can agree. Without parameters it is an end.
    Amend(Option<u64>, Option<Bytes>),
}

struct Request {
    ticket: Ticket,
    course: Course,
    aim: Aim,
}

/// By their numbers. Only the first about each event is sent, which keeps them in order.
#[derive(Default)]
pub(in crate::events) struct CourseRequests(Requests<u64, Request>);

impl CourseRequests {
    pub(in crate::events) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// This peer's own `runner` needs no copy from anybody.
    pub(in crate::events) fn launch(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (rule, mut launch): (&Rule, wire::Launch),
        runner: Option<&mut Runner>,
    ) -> Result<Course, Error> {
        (launch.formula, launch.topic) = (rule.name.to_string(), rule.topic.to_string());
        record::check(&launch)?;
        let mut home = None;
        for step in 0..launch.steps.unwrap_or(MAX_AHEAD).min(MAX_AHEAD) {
            home =
                cells::central(&rule.compute(&launch.parameters, step).ok_or_else(unreadable)??.0);
            if home.is_some() {
                break;
            }
        }
        (launch.home, launch.number) = (home.unwrap_or(cells::top()).path(), cx.random());
        launch.time = cx.clock().as_micros();
        let signed = sign(cx, LAUNCH, &launch);
        let record = Record::launched(signed.clone()).map_err(|_| unreadable())?;
        self.add(cx, ticket, record.course, Aim::Launch(signed))?;
        runner.into_iter().for_each(|runner| runner.add(cx, record.clone()));
        Ok(record.course)
    }

    pub(in crate::events) fn amend(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (course, step): (Course, Option<u64>),
        parameters: Option<Bytes>,
    ) -> Result<(), Error> {
        let size = parameters.as_ref().map_or(0, Bytes::len);
        Error::check_size("the parameters' size", size, MAX_PARAMETER_BYTES)?;
        ledger::key(cx, course.home).map_err(|_| Error::NoSuchCourse)?;
        self.add(cx, ticket, course, Aim::Amend(step, parameters))
    }

    pub(in crate::events) fn on_reply(
        &mut self,
        cx: &mut Context,
        from: Id,
        reply: Reply,
        runner: &mut Runner,
    ) {
        let Some(Request { ticket, course, aim, .. }) = self.0.get(reply.number) else { return };
        let (ticket, course, step) = (*ticket, *course, reply.step);
        if !ledger::key(cx, course.home).is_ok_and(|key| cx.could_own(from, key)) {
            return;
        }
        let full = |what, limit: usize| Error::TooLarge { what, size: limit + 1, limit };
        let result = match (Status::try_from(reply.status), aim) {
            (Ok(Status::Done), Aim::Launch(_)) => Ok(Outcome::Launched),
            (Ok(Status::Done), Aim::Amend(..)) => Ok(Outcome::Amended { step }),
            (Ok(Status::TooLate), Aim::Amend(None, _)) => return,
            (Ok(Status::TooLate), _) => Err(Error::TooLate { earliest: step }),
            (Ok(Status::Vetoed), _) => Err(Error::Vetoed),
            (Ok(Status::TooMany), _) => Err(full("the number of continuous events", MAX_LIVE)),
            (Ok(Status::TooManyEndless), _) => {
                Err(full("the number of endless events", MAX_ENDLESS))
            }
            (Ok(Status::Busy), _) => Err(Error::Busy),
            (Ok(Status::NoSuchCourse), _) => Err(Error::NoSuchCourse),
            (Err(_), _) => Err(Error::Unavailable {
                reason: "the ledger's answer is one that this release lacks",
            }),
        };
        if result.is_err() && matches!(aim, Aim::Launch(_)) {
            runner.remove(course);
        }
        self.0.remove(reply.number);
        cx.inbox.finish(ticket, result);
        self.send_first(cx, course);
    }

    pub(in crate::events) fn tend(&mut self, cx: &mut Context) {
        let silence = Error::Unavailable { reason: "the event's ledger did not answer" };
        while let Some(due) = self.0.next_due(cx.now()) {
            match due {
                Due::Again(number, &mut Request { course, .. }, _) => {
                    self.first(course)
                        .filter(|it| it.0 == number)
                        .inspect(|it| it.1.send(cx, number));
                }
                Due::Expired(_, request) => cx.inbox.finish(request.ticket, Err(silence.clone())),
            }
        }
    }

    fn first(&self, course: Course) -> Option<(u64, &Request)> {
        self.0.iter().filter(|(_, it)| it.course == course).min_by_key(|(_, it)| it.ticket)
    }

    fn send_first(&self, cx: &mut Context, course: Course) {
        self.first(course).inspect(|(number, request)| request.send(cx, *number));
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
        let (number, waits) = (cx.random(), self.first(course).is_some());
        self.0.start(cx.now(), number, Request { ticket, course, aim }, RETRY);
        if !waits {
            self.send_first(cx, course);
        }
        Ok(())
    }
}

impl Request {
    fn send(&self, cx: &mut Context, number: u64) {
        let (now, course) = (cx.clock(), self.course);
        let what = match &self.aim {
            Aim::Launch(launch) => What::Launch(launch.clone()),
            // Its time is the event's version, so it is signed anew in case another has come between.
            Aim::Amend(step, parameters) => {
                let (time, parameters) = (now.as_micros(), parameters.clone());
                let step = step.unwrap_or(course.step_at(now + 2 * NOTICE));
                let text = wire::Amendment { course: course.id, number, time, step, parameters };
                What::Amendment(sign(cx, AMENDMENT, &text))
            }
        };
        if let Ok(key) = ledger::key(cx, course.home) {
            cx.route(
                key,
                Body::Request(wire::Request { number, home: course.home, what: Some(what) }),
            );
        }
    }
}
