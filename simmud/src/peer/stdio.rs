//! `simmud peer --stdio`: requests in, replies and events out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use futures::StreamExt;
use palmier::{Error, Event, Ticket, World};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    Ending, JOIN_PATIENCE, Lifecycle,
    input::{Line, read_stdin},
    operations::{Operations, Sequel, Started, change},
    output::Output,
    quit,
    request::{Failure, Request, text},
    scanner::RequestId,
};
use crate::{interrupt::Interrupt, web::Monitor};

/// With this many bytes unread, events stay in the world, whose own queue drops and counts them.
const EVENT_BACKLOG: u64 = 4 << 20;
/// With this many, no more requests are read.
const REPLY_BACKLOG: u64 = 32 << 20;
/// Nor while this many wait for their replies, the slow ones aside.
const MAX_PENDING: usize = 256;
/// How soon a request is tried again that the peer was too busy for.
const RETRY: Duration = Duration::from_millis(5);
/// After the end of input, how long requests on objects may bring no reply before the peer leaves,
/// which hurries them onto a branch.
const LINGER: Duration = Duration::from_secs(2);

/// A request that waits for its reply.
struct Pending {
    id: RequestId,
    sequel: Sequel,
    on_object: bool,
    slow: bool,
}

struct Session {
    world: World,
    lifecycle: Lifecycle,
    output: Output,
    operations: Operations,
    /// The next request, while it cannot be started. Those behind it wait, which keeps the order.
    held: Option<(RequestId, Request)>,
    pending: BTreeMap<Ticket, Pending>,
    /// How many of those are slow.
    slow: usize,
    /// When a request last began or ended.
    progressed: Instant,
    input_ended: bool,
    /// The events dropped here, and those of them and of the world's that the reader knows of.
    dropped: u64,
    announced: u64,
}

/// Serves requests until the input ends or a signal comes, and then leaves gracefully.
pub(crate) async fn serve_stdio(
    world: World,
    lifecycle: Lifecycle,
    mut interrupt: Interrupt,
) -> Result<Ending> {
    let pipes = read_stdin().and_then(|lines| Ok((lines, Output::stdout()?)));
    let (mut lines, output) = pipes.inspect_err(|_| quit(&world))?;
    let mut session = Session::new(world, lifecycle, output);
    let join_by = Instant::now() + JOIN_PATIENCE;
    let mut retry = Instant::now();
    let mut gave_up = false;
    loop {
        let Session {
            world, lifecycle, output, held, pending, slow, progressed, input_ended, ..
        } = &mut session;
        let (backlog, leaving, joined) =
            (output.backlog(), lifecycle.is_leaving(), lifecycle.joined.is_some());
        let takes_events = backlog < EVENT_BACKLOG || *input_ended || leaving;
        let has_room =
            held.is_none() && pending.len() - *slow < MAX_PENDING && backlog < REPLY_BACKLOG;
        let lingers = *input_ended && held.is_none() && pending.values().all(|it| it.on_object);
        tokio::select! {
            event = world.next(), if takes_events => match event {
                Some(event) => session.handle(event),
                None => break,
            },
            line = lines.recv(), if has_room && !*input_ended && !leaving => match line {
                Some(Line { id, request: Ok(request) }) => *held = Some((id, request)),
                Some(Line { id, request: Err(failure) }) => session.reply(id, Err(failure)),
                None => *input_ended = true,
            },
            () = sleep_until(retry), if held.is_some() && joined && !leaving => {}
            () = sleep_until(*progressed + LINGER), if lingers && !leaving => lifecycle.leave(world),
            _ = output.progress(), if backlog >= EVENT_BACKLOG && !output.is_closed() => {}
            _ = lifecycle.lines.tick() => {
                lifecycle.show_rates(world);
                if !joined && !leaving && lines.is_closed() && Instant::now() > join_by {
                    gave_up = true;
                    lifecycle.leave(world);
                }
            }
            Some(call) = Monitor::next(&mut lifecycle.monitor) => lifecycle.answer(call, world),
            () = interrupt.raised(), if !leaving => lifecycle.leave(world),
        }
        if session.held.is_some() && Instant::now() >= retry && !session.start_held() {
            retry = Instant::now() + RETRY;
        }
        let finished = session.input_ended && session.held.is_none() && session.pending.is_empty();
        if finished || session.output.is_closed() {
            session.lifecycle.leave(&session.world);
        }
    }

    lines.close();
    let read = std::iter::from_fn(|| lines.try_recv().ok().map(|line| line.id));
    for id in session.held.take().map(|(id, _)| id).into_iter().chain(read) {
        session.reply(id, Err(Error::Stopped.into()));
    }
    session.announce_drops();
    session.output.flush().await;
    if gave_up {
        bail!("the input has ended, and the peer could not join in {} s", JOIN_PATIENCE.as_secs());
    }
    session.lifecycle.end()
}

impl Session {
    fn new(world: World, lifecycle: Lifecycle, mut output: Output) -> Self {
        output.print(&json!({
            "event": "ready",
            "node_id": world.id().to_string(),
            "peer_id": world.peer_id(),
            "addresses": world.addresses(),
        }));
        Self {
            world,
            lifecycle,
            output,
            operations: Operations::new(),
            slow: 0,
            held: None,
            pending: BTreeMap::new(),
            progressed: Instant::now(),
            input_ended: false,
            dropped: 0,
            announced: 0,
        }
    }

    /// Starts the held request, and says whether it could.
    fn start_held(&mut self) -> bool {
        let ready = self.lifecycle.joined.is_some() && !self.lifecycle.is_leaving();
        let Some((id, request)) = self.held.take_if(|_| ready) else { return false };
        match self.operations.start(&self.world, &request) {
            Ok(Started::Done(fields)) => self.reply(id, Ok(fields)),
            Ok(Started::Pending(ticket, sequel)) => {
                let (on_object, slow) = (request.is_on_object(), request.is_slow());
                self.pending.insert(ticket, Pending { id, sequel, on_object, slow });
                self.slow += usize::from(slow);
                self.progressed = Instant::now();
            }
            // What would make room may be an answer further down the input.
            Ok(Started::Busy) if request.is_slow() => self.reply(id, Err(Error::Busy.into())),
            Ok(Started::Busy) => self.held = Some((id, request)),
            Err(failure) => self.reply(id, Err(failure)),
        }
        self.held.is_none()
    }

    fn reply(&mut self, id: RequestId, result: Result<Value, Failure>) {
        let ok = result.is_ok();
        let mut reply = result.unwrap_or_else(|Failure(fields)| fields);
        reply["ok"] = ok.into();
        self.output.print(&id.reply(&reply));
    }

    fn handle(&mut self, event: Event) {
        self.lifecycle.observe(&event, &self.world);
        if let Event::Done { ticket, result, .. } = event {
            let Some(Pending { id, sequel, on_object, slow }) = self.pending.remove(&ticket) else {
                return;
            };
            (self.progressed, self.slow) = (Instant::now(), self.slow - usize::from(slow));
            match self.operations.finish(&self.world, (ticket, sequel), result) {
                Ok(Started::Done(fields)) => self.reply(id, Ok(fields)),
                Ok(Started::Pending(next, sequel)) => {
                    _ = self.pending.insert(next, Pending { id, sequel, on_object, slow: false })
                }
                Ok(Started::Busy) => self.reply(id, Err(Error::Busy.into())),
                Err(failure) => self.reply(id, Err(failure)),
            }
        } else if let Event::Conflict { group, object, lost, truncated, .. } = event {
            let mut line = change("conflict", &group, object);
            line["lost"] = json!(lost.as_ref().map(text));
            if truncated {
                line["truncated"] = true.into();
            }
            // Taking it from the world has acknowledged it, so it will not come again.
            self.output.print_undroppable(&line);
        } else if let Some(line) = self.operations.describe(&self.world, event) {
            if self.output.backlog() >= REPLY_BACKLOG {
                self.dropped += 1;
            } else {
                self.announce_drops();
                self.output.print(&line);
            }
        }
    }

    fn announce_drops(&mut self) {
        let total = self.dropped + self.world.counters().dropped_unread;
        if total > self.announced {
            self.output.print(&json!({ "event": "dropped", "count": total - self.announced }));
            self.announced = total;
        }
    }
}
