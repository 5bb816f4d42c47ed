//! The schedule and the measurement, which are the same for every contender.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Result, ensure};
use palmier::Bytes;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustc_hash::FxHashSet;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use crate::system::Usage;

const PAYLOAD: usize = 64;
/// A payload begins with this many bytes that no other has. The time of publishing follows.
pub(crate) const NAME: usize = 8;
/// How long the last measured messages have to arrive. Play goes on meanwhile.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) groups: usize,
    pub(crate) members: usize,
    pub(crate) period: Duration,
    pub(crate) warmup: Duration,
    pub(crate) duration: Duration,
    /// The size of mesh that lean gossipsub aims for.
    pub(crate) mesh: usize,
}

impl Plan {
    pub(crate) fn peers(self) -> usize {
        self.groups * self.members
    }

    pub(crate) fn group_of(self, peer: usize) -> String {
        format!("g{}", peer / self.members)
    }

    /// The rounds that are measured. In each, every peer publishes once.
    fn rounds(self) -> std::ops::Range<u32> {
        let rounds = |span: Duration| span.div_duration_f64(self.period).ceil() as u32;
        rounds(self.warmup)..rounds(self.warmup) + rounds(self.duration)
    }
}

/// A member of one group.
pub(crate) trait Player: Send + 'static {
    /// A message that is refused counts as not delivered.
    fn publish(&mut self, payload: Vec<u8>);

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Bytes>;

    /// The size of gossipsub's mesh, which decides how many copies of a message arrive.
    fn mesh(&self) -> Option<usize> {
        None
    }
}

#[derive(Serialize)]
pub(crate) struct Figures {
    pub(crate) delivered: f64,
    latency_p99_ms: f64,
    cpu_us_per_delivery: f64,
    bytes_per_delivery: f64,
    packets_per_delivery: f64,
    /// The mean size of a mesh at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    mesh: Option<f64>,
    period_ms: u128,
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (share, p99) = (100.0 * self.delivered, self.latency_p99_ms);
        let (cpu, bytes) = (self.cpu_us_per_delivery, self.bytes_per_delivery);
        write!(f, "{share:8.2}%{p99:10.2}{cpu:13.1}{bytes:12.1}")?;
        self.mesh.map_or(Ok(()), |mesh| write!(f, "{mesh:6.1}"))
    }
}

pub(crate) async fn play(players: Vec<impl Player>, plan: Plan) -> Result<Figures> {
    let (start, rounds) = (Instant::now(), plan.rounds());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut tasks = Vec::new();
    for (number, player) in (0..).zip(players) {
        let phase = plan.period.mul_f64(random.random());
        tasks.push(tokio::spawn(take_part(player, number, start, phase, plan)));
    }
    sleep_until(start + plan.period * rounds.start).await;
    let before = Usage::read()?;
    sleep_until(start + plan.period * rounds.end).await;
    let after = Usage::read()?;

    let (latencies, meshes): (Vec<_>, Vec<_>) =
        futures::future::try_join_all(tasks).await?.into_iter().unzip();
    let (mut latencies, meshes) = (latencies.concat(), meshes.into_iter().sum::<Option<usize>>());
    ensure!(!latencies.is_empty(), "nothing was delivered");
    latencies.sort_unstable();
    let deliveries = latencies.len() as f64;
    let p99 = latencies[(latencies.len() * 99).div_ceil(100) - 1];
    Ok(Figures {
        delivered: deliveries / (rounds.len() * plan.peers() * (plan.members - 1)) as f64,
        latency_p99_ms: p99.as_micros() as f64 / 1000.0,
        cpu_us_per_delivery: (after.cpu - before.cpu).as_micros() as f64 / deliveries,
        bytes_per_delivery: (after.bytes - before.bytes) as f64 / deliveries,
        packets_per_delivery: (after.packets - before.packets) as f64 / deliveries,
        mesh: meshes.map(|sum| sum as f64 / plan.peers() as f64),
        period_ms: plan.period.as_millis(),
    })
}

/// Returns the latency of each measured message that this player received, counted once, and the
/// size of its mesh in the last measured round.
async fn take_part(
    mut player: impl Player,
    number: u32,
    start: Instant,
    phase: Duration,
    plan: Plan,
) -> (Vec<Duration>, Option<usize>) {
    let measured = plan.rounds();
    let end = start + plan.period * measured.end + GRACE;
    let (mut round, mut seen, mut latencies) = (0, FxHashSet::default(), Vec::new());
    let mut mesh = None;
    let mut timer = pin!(sleep_until(start + phase));
    loop {
        tokio::select! {
            biased;
            () = &mut timer => {
                if timer.deadline() >= end {
                    return (latencies, mesh);
                }
                if round + 1 == measured.end {
                    mesh = player.mesh();
                }
                player.publish(Stamp { number, round, sent: start.elapsed() }.write());
                round += 1;
                timer.as_mut().reset(end.min(start + phase + plan.period * round));
            }
            payload = poll_fn(|cx| player.poll_message(cx)) => {
                if let Some(stamp) = Stamp::read(&payload)
                    && stamp.number != number
                    && measured.contains(&stamp.round)
                    && seen.insert((stamp.number, stamp.round))
                {
                    latencies.push(start.elapsed() - stamp.sent);
                }
            }
        }
    }
}

struct Stamp {
    number: u32,
    round: u32,
    sent: Duration,
}

impl Stamp {
    fn write(&self) -> Vec<u8> {
        let mut payload = [self.number, self.round].map(u32::to_le_bytes).concat();
        payload.extend((self.sent.as_micros() as u64).to_le_bytes());
        payload.resize(PAYLOAD, 0);
        payload
    }

    fn read(payload: &[u8]) -> Option<Self> {
        let (&number, rest) = payload.split_first_chunk()?;
        let (&round, rest) = rest.split_first_chunk()?;
        let sent = Duration::from_micros(u64::from_le_bytes(*rest.first_chunk()?));
        Some(Self { number: u32::from_le_bytes(number), round: u32::from_le_bytes(round), sent })
    }
}
