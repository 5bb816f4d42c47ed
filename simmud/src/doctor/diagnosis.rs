//! What the examination has found, and what to do about it.

use std::{fmt, time::Duration};

use serde_json::{Value, json};

use super::routes::{Route, Transport};
use crate::{advice, console::printable};

/// Beyond this round trip, play feels slow.
const SLOW: Duration = Duration::from_millis(250);

/// What came of a probe over one route.
#[derive(PartialEq)]
pub(super) enum Answer {
    Admits,
    Refuses(String),
    /// The peer answers, but no world has admitted the probe.
    Idle,
    Silent(String),
}

impl Answer {
    fn came(&self) -> bool {
        !matches!(self, Self::Silent(_))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admits => f.write_str("answers, and admits this peer"),
            Self::Refuses(_) => f.write_str("answers, but refuses this peer"),
            Self::Idle => f.write_str("answers, but has not taken this peer in"),
            Self::Silent(cause) => write!(f, "does not answer ({cause})"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    /// Why names led to no route.
    pub(super) unresolved: Vec<String>,
    pub(super) routes: Vec<(Route, Answer)>,
    pub(super) reachable: Option<bool>,
    pub(super) round_trip: Option<Duration>,
}

impl Diagnosis {
    pub(crate) fn can_take_part(&self) -> bool {
        self.way_in().is_some()
    }

    pub(crate) fn to_json(&self) -> Value {
        let route = |(route, answer): &(Route, Answer)| {
            json!({
                "address": route.socket.to_string(), "transport": route.transport.name(),
                "answers": answer.came(), "detail": answer.to_string(),
            })
        };
        let problem = |(problem, advice)| json!({ "problem": problem, "advice": advice });
        json!({
            "ok": self.can_take_part(),
            "role": self.role(),
            "routes": self.routes.iter().map(route).collect::<Vec<_>>(),
            "reachable": self.reachable,
            "round_trip_ms": self.round_trip_ms(),
            "problems": self.problems().into_iter().map(problem).collect::<Vec<_>>(),
        })
    }

    pub(super) fn way_in(&self) -> Option<&Route> {
        self.routes.iter().find(|(_, answer)| *answer == Answer::Admits).map(|(route, _)| route)
    }

    fn role(&self) -> Option<&'static str> {
        self.way_in().map(|_| if self.reachable == Some(true) { "member" } else { "guest" })
    }

    fn round_trip_ms(&self) -> Option<f64> {
        self.round_trip.map(|span| span.as_micros() as f64 / 1000.0)
    }

    /// Each problem with its remedy, once.
    fn problems(&self) -> Vec<(String, &'static str)> {
        let spelling = "Check the spelling, or use the IP address";
        let unresolved = self.unresolved.iter().map(|cause| (cause.clone(), spelling));
        let routes = self.routes.iter().filter_map(|(route, answer)| self.trouble(route, answer));
        let reach = match self.reachable {
            Some(false) => {
                Some(("others cannot dial this machine, so its peer is a guest", advice::GUEST))
            }
            None if self.can_take_part() => Some((
                "no member has said in time whether it can dial this machine",
                "A peer plays as a guest until one does. Run this again",
            )),
            _ => None,
        };
        let slow = self.round_trip.filter(|&span| span > SLOW).map(|_| {
            ("the round trip is long", "Pause other downloads, use a cable, or pick a nearer world")
        });
        let own = reach.into_iter().chain(slow).map(|(problem, remedy)| (problem.into(), remedy));
        let mut problems = Vec::new();
        for problem in unresolved.chain(routes).chain(own) {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    fn trouble(&self, route: &Route, answer: &Answer) -> Option<(String, &'static str)> {
        let socket = route.socket;
        let answers = |(other, answer): &(Route, Answer)| other.socket == socket && answer.came();
        Some(match answer {
            Answer::Admits => return None,
            // The probes may have taken the last places from one another.
            Answer::Refuses(reason) if self.can_take_part() && reason.contains("is full") => {
                ("the world is nearly full".into(), "Join soon")
            }
            Answer::Refuses(reason) => {
                let problem = reason.replace(&route.address.to_string(), &socket.to_string());
                (problem, advice::remedy(reason))
            }
            Answer::Idle => (
                format!("the peer at {socket} is in no world yet, or no member of it answers"),
                "Start the peer that it waits for, or use the address of a member",
            ),
            Answer::Silent(_) if !self.routes.iter().any(answers) => (
                format!("nothing answers at {socket}"),
                if self.can_take_part() {
                    "Another address works. Check that the peer there listens on this one too, and \
                     that both machines have this IP version"
                } else {
                    "Check the address and that the peer there runs. Its port must be open for UDP \
                     and TCP, and forwarded if it is behind a router"
                },
            ),
            Answer::Silent(_) if route.transport == Transport::Quic => (
                format!("UDP does not get through to {socket}"),
                "TCP takes over, but lags when packets are lost. Allow UDP in the firewalls at both \
                 ends",
            ),
            Answer::Silent(_) => (
                format!("TCP does not get through to {socket}"),
                "Only players whose network blocks UDP need it. Open that port for TCP too",
            ),
        })
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (route, answer) in &self.routes {
            let transport = route.transport.name().to_uppercase();
            writeln!(f, "{transport:<4} to {}: {}", route.socket, printable(answer))?;
        }
        if let Some(reachable) = self.reachable {
            writeln!(f, "Reachable from outside: {}", if reachable { "yes" } else { "no" })?;
        }
        if let Some(round_trip) = self.round_trip_ms() {
            writeln!(f, "Round trip: {round_trip:.1} ms")?;
        }
        for (problem, remedy) in self.problems() {
            writeln!(f, "\nProblem: {}.\n  {remedy}.", printable(problem))?;
        }
        match self.role() {
            Some(role) => writeln!(f, "\nThis machine can take part, as a {role}."),
            None => Ok(()),
        }
    }
}
