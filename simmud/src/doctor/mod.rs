//! Finds out whether and how this machine can take part in a world, by joining it as a guest.

mod diagnosis;
mod routes;

use std::time::Duration;

use anyhow::Result;
use futures::{
    StreamExt,
    future::{join_all, try_join_all},
};
use palmier::{Address, Builder, Event, World};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::{
    diagnosis::{Answer, Diagnosis},
    routes::Route,
};

pub(crate) const MAX_BOOTSTRAPS: usize = 4;
/// How long the whole examination may take, and a probe over one route.
const PATIENCE: Duration = Duration::from_secs(14);
const PROBE_PATIENCE: Duration = Duration::from_secs(6);
/// How long a peer has to leave.
const LEAVE_PATIENCE: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// Tries each route with a `prober` of its own. If one gets in, the `listener`, which listens
/// where the user's peer would, follows and waits to be dialled.
pub(crate) async fn examine(
    bootstraps: &[Address],
    prober: Builder,
    listener: Builder,
) -> Result<Diagnosis> {
    let end = Instant::now() + PATIENCE;
    let (mut diagnosis, mut routes) = (Diagnosis::default(), Vec::new());
    let unfold = |address: &Address| match address.invitation() {
        Some(invitation) => invitation.peers().iter().map(|&peer| peer.into()).collect(),
        None => vec![address.clone()],
    };
    let bootstraps = Vec::from_iter(bootstraps.iter().flat_map(unfold));
    for found in join_all(bootstraps.iter().map(routes::to)).await {
        match found {
            Ok(found) => routes.extend(found),
            Err(error) => diagnosis.unresolved.push(format!("{error:#}")),
        }
    }
    let probes = routes.into_iter().map(|route| probe(route, prober.clone()));
    diagnosis.routes = try_join_all(probes).await?;
    let Some(route) = diagnosis.way_in() else { return Ok(diagnosis) };

    let world = listener.bootstrap(route.address.clone()).start()?;
    while world.status().reachable.is_none() && Instant::now() < end {
        sleep(POLL_EVERY).await;
    }
    let status = world.status();
    diagnosis.reachable = status.reachable;
    let round_trip = status.hosts.iter().filter_map(|&host| world.round_trip(host)).min();
    diagnosis.round_trip = round_trip;
    leave(world).await;
    Ok(diagnosis)
}

async fn probe(route: Route, prober: Builder) -> Result<(Route, Answer)> {
    let mut world = prober.bootstrap(route.address.clone()).start()?;
    let answer = match timeout_at(Instant::now() + PROBE_PATIENCE, answer(&mut world)).await {
        Ok(Some(answer)) => answer,
        _ if world.status().connections > 0 => Answer::Idle,
        _ => Answer::Silent("no answer".into()),
    };
    leave(world).await;
    Ok((route, answer))
}

async fn answer(world: &mut World) -> Option<Answer> {
    loop {
        match world.next().await? {
            Event::Joined => return Some(Answer::Admits),
            // A refusal comes in one step with the reason for waiting.
            Event::Waiting { reason, .. } => match world.poll() {
                Some(Event::Refused { reason, .. }) => return Some(Answer::Refuses(reason)),
                _ if world.status().connections > 0 => return Some(Answer::Idle),
                _ => {
                    let cause = reason.split_once(": ").map_or(&*reason, |(_, cause)| cause);
                    return Some(Answer::Silent(cause.into()));
                }
            },
            Event::Refused { reason, .. } => return Some(Answer::Refuses(reason)),
            _ => {}
        }
    }
}

/// Gives its place back, which matters in a world that is nearly full.
async fn leave(world: World) {
    world.leave();
    let _ = timeout(LEAVE_PATIENCE, world.count()).await;
}
