//! Answers requests, on the thread that has the peers.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use palmier::{Event, Id, Outcome, Ticket, Time, World};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{
    ListenAddress, Subject,
    charts::Charts,
    frame::{self, Selection, names},
    metrics,
    server::{self, Site},
};
use crate::console::note;

/// The most requests that wait for the monitor, and that it answers in one go.
const MAX_CALLS: usize = 16;
/// The most traces under way, and how long each may take.
const MAX_TRACES: usize = 16;
const TRACE_PATIENCE: Duration = Duration::from_secs(4);

const NO_PEER: &str = "That peer does not run in this process.";

/// A node id or a key, as 32 hex digits.
#[derive(Clone, Copy)]
pub(super) struct Hex(pub(super) Id);

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(super) enum Operation {
    Frame(Selection),
    Steer {
        peer: Hex,
        heading: [i8; 2],
    },
    Kill {
        peer: Hex,
    },
    Trace {
        peer: Hex,
        key: Hex,
    },
    #[serde(skip)]
    Metrics,
}

pub(crate) struct Call {
    pub(super) operation: Operation,
    pub(super) reply: oneshot::Sender<String>,
}

struct Trace {
    peer: Id,
    ticket: Ticket,
    /// On that peer's clock.
    since: Time,
    reply: oneshot::Sender<String>,
}

pub(crate) struct Monitor {
    calls: mpsc::Receiver<Call>,
    command: &'static str,
    world: String,
    /// Only the live view has them.
    charts: Option<Charts>,
    traces: Vec<Trace>,
}

impl Monitor {
    /// Starts the servers that are asked for, and says where. There is no monitor without one.
    pub(crate) fn open(
        (command, world): (&'static str, &str),
        view: Option<&ListenAddress>,
        metrics: Option<&ListenAddress>,
    ) -> Result<Option<Self>> {
        let (sender, calls) = mpsc::channel(MAX_CALLS);
        let start = |site, option: &str, listen: &ListenAddress| -> Result<SocketAddr> {
            server::start(site, listen, sender.clone()).with_context(|| {
                format!("cannot serve {option} on port {} of {}", listen.port, listen.host)
            })
        };
        if let Some(listen) = view {
            let address = start(Site::View, "--web", listen)?;
            note(format!("live view: http://{address}/"));
            if !address.ip().is_loopback() {
                note("the live view has no password: whoever can reach it can use it");
            }
        }
        if let Some(listen) = metrics {
            note(format!("metrics: http://{}/metrics", start(Site::Metrics, "--metrics", listen)?));
        }
        let (world, charts) = (world.into(), view.map(|_| Charts::default()));
        Ok(view.or(metrics).map(|_| Self { calls, command, world, charts, traces: Vec::new() }))
    }

    pub(crate) fn has_view(&self) -> bool {
        self.charts.is_some()
    }

    /// Waits for a request, which is for [`Monitor::answer`].
    pub(crate) async fn next(monitor: &mut Option<Self>) -> Option<Call> {
        monitor.as_mut()?.calls.recv().await
    }

    /// Answers the requests that wait. It stops after a kill, which the next answer must show.
    pub(crate) fn serve(&mut self, subject: &mut dyn Subject) {
        self.update(subject);
        for _ in 0..MAX_CALLS {
            let Ok(call) = self.calls.try_recv() else { return };
            let kills = matches!(call.operation, Operation::Kill { .. });
            self.answer(call, subject);
            if kills {
                return;
            }
        }
    }

    pub(crate) fn answer(&mut self, Call { operation, reply }: Call, subject: &mut dyn Subject) {
        self.update(subject);
        let done = |()| json!({});
        let result = match operation {
            Operation::Metrics => {
                // Whoever asked may have gone.
                return drop(reply.send(metrics::render(&self.world, &subject.worlds())));
            }
            Operation::Frame(selection) => frame::draw(subject, &selection).map(|mut frame| {
                frame["command"] = self.command.into();
                frame["name"] = self.world.as_str().into();
                frame["samples"] = json!(self.charts.as_ref().map(|it| it.after(selection.after)));
                frame
            }),
            Operation::Steer { peer, heading } => {
                subject.steer(peer.0, heading.map(f32::from)).map(done)
            }
            Operation::Kill { peer } => subject.kill(peer.0).map(done),
            Operation::Trace { peer, key } => match self.trace(subject, peer.0, key.0) {
                Ok((ticket, since)) => {
                    return self.traces.push(Trace { peer: peer.0, ticket, since, reply });
                }
                Err(cause) => Err(cause),
            },
        };
        send(reply, result);
    }

    /// Takes each event of each peer. `age` is how long a message took, where that is known.
    pub(crate) fn observe(&mut self, world: &World, event: &Event, age: Option<Duration>) {
        let Some(charts) = &mut self.charts else { return };
        charts.observe(event, age);
        let Event::Done { ticket, result, .. } = event else { return };
        let awaits = |trace: &mut Trace| trace.ticket == *ticket && trace.peer == world.id();
        for Trace { since, reply, .. } in self.traces.extract_if(.., awaits) {
            let ms = (world.now() - since).as_secs_f64() * 1000.0;
            let answer = match result {
                Ok(Outcome::Traced { path, .. }) => Ok(json!({ "path": names(path), "ms": ms })),
                _ => Err("The lookup has failed."),
            };
            send(reply, answer);
        }
    }

    fn trace(
        &self,
        subject: &dyn Subject,
        peer: Id,
        key: Id,
    ) -> Result<(Ticket, Time), &'static str> {
        let world = subject.worlds().into_iter().find(|it| it.id() == peer).ok_or(NO_PEER)?;
        let since = world.now();
        let ticket = (self.traces.len() < MAX_TRACES).then(|| world.trace(key).ok()).flatten();
        Ok((ticket.ok_or("The peer is too busy for a lookup.")?, since))
    }

    fn update(&mut self, subject: &dyn Subject) {
        let Some(charts) = &mut self.charts else { return };
        let worlds = subject.worlds();
        charts.sample(&worlds);
        let is_over = |trace: &mut Trace| {
            let asker = worlds.iter().find(|world| world.id() == trace.peer);
            asker.is_none_or(|world| world.now() - trace.since > TRACE_PATIENCE)
        };
        for trace in self.traces.extract_if(.., is_over) {
            send(trace.reply, Err("The lookup has had no answer."));
        }
    }
}

/// What a person may well ask for and cannot have is no error of HTTP.
fn send(reply: oneshot::Sender<String>, result: Result<Value, &str>) {
    let answer = result.unwrap_or_else(|cause| json!({ "error": cause }));
    // Whoever asked may have gone.
    let _ = reply.send(answer.to_string());
}
