//! One peer without a bot: on its own, or driven through stdin and stdout.

mod area;
mod asks;
mod condition;
mod entities;
mod events;
mod input;
mod objects;
mod operations;
mod output;
mod request;
mod scanner;
mod status;
mod stdio;

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, executor::block_on_stream};
use palmier::{Event, Role, Time, World};
use tokio::time::{Interval, MissedTickBehavior, interval};

use self::status::{StatusLog, show_conflict};
pub(crate) use self::{status::check_saved, stdio::serve_stdio};
use crate::{
    advice,
    console::{LINE_EVERY, note},
    interrupt::Interrupt,
    measure::{Gauge, count_role},
    report::Measurements,
    web::{Alone, Call, Monitor},
};

/// How long a peer that must not wait for ever has to join.
pub(crate) const JOIN_PATIENCE: Duration = Duration::from_secs(60);

/// What the command line has said of a peer.
pub(crate) struct Options {
    pub(crate) has_folder: bool,
    pub(crate) promote: bool,
    pub(crate) invite: bool,
}

/// What a peer has measured, and whether it has handed everything over.
type Ending = (Measurements, Result<()>);

/// Follows a peer from joining to leaving: tells stderr how it fares, and measures its traffic.
pub(crate) struct Lifecycle {
    options: Options,
    status: StatusLog,
    saved: Result<()>,
    joined: Option<(Time, Gauge)>,
    recent: Gauge,
    lines: Interval,
    refusal: Option<String>,
    /// The role that stderr last told of.
    role: Role,
    /// Present once it has begun to leave.
    measurements: Option<Measurements>,
    /// There is one with a live view or metrics.
    monitor: Option<Monitor>,
}

impl Lifecycle {
    pub(crate) fn new(world: &World, monitor: Option<Monitor>, options: Options) -> Self {
        let mut lines = interval(LINE_EVERY);
        lines.set_missed_tick_behavior(MissedTickBehavior::Delay);
        lines.reset();
        Self {
            options,
            status: StatusLog::default(),
            saved: Ok(()),
            joined: None,
            recent: Gauge::start(world),
            lines,
            refusal: None,
            role: Role::Member,
            measurements: None,
            monitor,
        }
    }

    fn observe(&mut self, event: &Event, world: &World) {
        self.monitor.iter_mut().for_each(|monitor| monitor.observe(world, event, None));
        self.status.observe(event);
        match event {
            Event::Joined if self.joined.is_none() => {
                note(format!("joined as {}", world.id()));
                self.joined = Some((world.now(), Gauge::start(world)));
                self.show_role(world);
                self.show_invitation(world);
                if self.options.promote {
                    world.promote();
                }
            }
            Event::Module { name, running, .. } => note(format!(
                "the module {name:?} {}",
                if *running { "runs" } else { "does not run" }
            )),
            Event::Unsaved { .. } => self.saved = check_saved(event, self.options.has_folder),
            Event::Waiting { reason, .. } => note(format!("waiting to join: {reason}")),
            Event::Refused { reason, .. } => self.refusal = Some(reason.clone()),
            _ => {}
        }
    }

    fn answer(&mut self, call: Call, world: &World) {
        if let Some(monitor) = &mut self.monitor {
            monitor.answer(call, &mut Alone(world));
        }
    }

    fn show_role(&mut self, world: &World) {
        let status = world.status();
        if !status.joined || std::mem::replace(&mut self.role, status.role) == status.role {
            return;
        }
        note(match status.role {
            Role::Guest => {
                format!("this peer is a guest, so do not hand out its addresses. {}", advice::GUEST)
            }
            _ => "this peer is a member now, and others can join through it".into(),
        });
    }

    fn show_invitation(&mut self, world: &World) {
        if self.options.invite {
            self.status.invite(world);
        }
    }

    fn show_rates(&mut self, world: &World) {
        self.show_invitation(world);
        self.show_role(world);
        self.status.look(world);
        note(Gauge::line([(&mut self.recent, world)].into_iter()));
    }

    fn is_leaving(&self) -> bool {
        self.measurements.is_some()
    }

    fn leave(&mut self, world: &World) {
        if self.is_leaving() {
            return;
        }
        let measurements = self.measurements.insert(Measurements::default());
        if let Some((since, gauge)) = &self.joined {
            (measurements.peers, measurements.played) = (1, world.now() - *since);
            gauge.read(world, &mut measurements.tally);
            count_role(world, &mut measurements.tally);
        }
        world.leave();
    }

    fn end(self) -> Result<Ending> {
        match (self.refusal, self.measurements) {
            (Some(reason), _) => bail!("refused: {reason}"),
            (None, Some(measurements)) => Ok((measurements, self.saved)),
            (None, None) => bail!("the peer stopped by itself"),
        }
    }
}

/// Leaves gracefully after an error that came before the peer was served.
pub(crate) fn quit(world: &World) {
    world.leave();
    block_on_stream(world).for_each(|event| show_conflict(&event));
}

/// Holds its part of the world until a signal.
pub(crate) async fn idle(
    mut world: World,
    mut lifecycle: Lifecycle,
    mut interrupt: Interrupt,
) -> Result<Ending> {
    loop {
        tokio::select! {
            event = world.next() => match event {
                Some(event) => {
                    show_conflict(&event);
                    lifecycle.observe(&event, &world);
                }
                None => return lifecycle.end(),
            },
            _ = lifecycle.lines.tick() => lifecycle.show_rates(&world),
            Some(call) = Monitor::next(&mut lifecycle.monitor) => lifecycle.answer(call, &world),
            () = interrupt.raised(), if !lifecycle.is_leaving() => lifecycle.leave(&world),
        }
    }
}
