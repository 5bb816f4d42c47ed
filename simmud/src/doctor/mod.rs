//! Finds out whether and how this machine can take part in a world, by visiting it as a guest.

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
/// How long the whole examination may take, and a visit over one route.
const PATIENCE: Duration = Duration::from_secs(14);
const VISIT: Duration = Duration::from_secs(6);
/// How long a peer has to say goodbye.
const FAREWELL: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(50);

/// Tries each route with a `visitor` of its own. If one gets in, the `patient`, which listens
/// where the user's peer would, follows and waits to be dialled.
pub(crate) async fn examine(
    bootstraps: &[Address],
    visitor: Builder,
    patient: Builder,
) -> Result<Diagnosis> {
    let end = Instant::now() + PATIENCE;
    let (mut diagnosis, mut routes) = (Diagnosis::default(), Vec::new());
    for found in join_all(bootstraps.iter().map(routes::to)).await {
        match found {
            Ok(found) => routes.extend(found),
            Err(error) => diagnosis.unresolved.push(format!("{error:#}")),
        }
    }
    let visits = routes.into_iter().map(|route| visit(route, visitor.clone()));
    diagnosis.routes = try_join_all(visits).await?;
    let Some(route) = diagnosis.way_in() else { return Ok(diagnosis) };

    let world = patient.bootstrap(route.address.clone()).start()?;
    while world.status().reachable.is_none() && Instant::now() < end {
        sleep(GLANCE).await;
    }
    let status = world.status();
    diagnosis.reachable = status.reachable;
    let round_trip = status.hosts.iter().filter_map(|&host| world.round_trip(host)).min();
    diagnosis.round_trip = round_trip;
    leave(world).await;
    Ok(diagnosis)
}

async fn visit(route: Route, visitor: Builder) -> Result<(Route, Answer)> {
    let mut world = visitor.bootstrap(route.address.clone()).start()?;
    let answer = match timeout_at(Instant::now() + VISIT, answer(&mut world)).await {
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
    let _ = timeout(FAREWELL, world.count()).await;
}
