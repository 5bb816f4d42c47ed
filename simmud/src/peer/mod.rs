//! One peer without a bot: on its own, or driven through stdin and stdout.

mod input;
mod output;
mod request;
mod stdio;

use anyhow::{Result, bail};
use futures::StreamExt;
use palmier::{Event, Time, World};
pub(crate) use stdio::serve_stdio;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::{
    console::{LINE_EVERY, note},
    interrupt::Interrupt,
    measure::Gauge,
    report::Findings,
};

/// Follows a peer from joining to leaving: tells stderr how it fares, and measures its traffic.
struct Life {
    joined: Option<(Time, Gauge)>,
    recent: Gauge,
    lines: Interval,
    refusal: Option<String>,
    /// Present once it has begun to leave.
    findings: Option<Findings>,
}

impl Life {
    fn new(world: &World) -> Self {
        let mut lines = interval(LINE_EVERY);
        lines.set_missed_tick_behavior(MissedTickBehavior::Delay);
        lines.reset();
        Self { joined: None, recent: Gauge::start(world), lines, refusal: None, findings: None }
    }

    fn observe(&mut self, event: &Event, world: &World) {
        match event {
            Event::Joined if self.joined.is_none() => {
                note(format!("joined as {}", world.id()));
                self.joined = Some((world.now(), Gauge::start(world)));
            }
            Event::Waiting { reason, .. } => note(format!("waiting to join: {reason}")),
            Event::Refused { reason, .. } => self.refusal = Some(reason.clone()),
            _ => {}
        }
    }

    fn show_rates(&mut self, world: &World) {
        note(Gauge::line([(&mut self.recent, world)].into_iter()));
    }

    fn is_leaving(&self) -> bool {
        self.findings.is_some()
    }

    fn leave(&mut self, world: &World) {
        if self.is_leaving() {
            return;
        }
        let findings = self.findings.insert(Findings::default());
        if let Some((since, gauge)) = &self.joined {
            (findings.peers, findings.played) = (1, world.now() - *since);
            gauge.read(world, &mut findings.tally);
        }
        world.leave();
    }

    fn end(self) -> Result<Findings> {
        match (self.refusal, self.findings) {
            (Some(reason), _) => bail!("refused: {reason}"),
            (None, Some(findings)) => Ok(findings),
            (None, None) => bail!("the peer stopped by itself"),
        }
    }
}

/// Holds its part of the world until a signal.
pub(crate) async fn idle(mut world: World, mut interrupt: Interrupt) -> Result<Findings> {
    let mut life = Life::new(&world);
    loop {
        tokio::select! {
            event = world.next() => match event {
                Some(event) => life.observe(&event, &world),
                None => return life.end(),
            },
            _ = life.lines.tick() => life.show_rates(&world),
            () = interrupt.raised(), if !life.is_leaving() => life.leave(&world),
        }
    }
}
