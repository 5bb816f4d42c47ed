//! The game's calls about events.

mod continuous;
mod listening;
mod raising;
mod zoning;

pub use self::{continuous::Launch, listening::Listen, raising::Raise};
use super::{Context, Events};
use crate::{Error, EventCellStatus, Ticket, World};

impl World {
    /// The cells whose events this peer matches.
    pub fn event_cells(&self) -> Vec<EventCellStatus> {
        let stations = |events: &Events| events.areas.stations.status().collect();
        self.handle.read(|core, _| core.events().map(stations).unwrap_or_default())
    }

    fn events<R>(
        &self,
        action: impl FnOnce(&mut Events, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.handle.with(|core, overlay| core.ask_events(overlay, action))
    }

    fn request_of_events(
        &self,
        start: impl FnOnce(&mut Events, &mut Context, Ticket) -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        self.events(|events, cx| {
            let ticket = cx.request()?;
            start(events, cx, ticket).map(|()| ticket)
        })
    }
}

/// What is stamped with the shared time needs that to have begun.
fn check_joined(cx: &Context) -> Result<(), Error> {
    cx.has_joined().then_some(()).ok_or(Error::NotJoined)
}
