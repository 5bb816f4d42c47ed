//! The libp2p protocol: the side that dialled opens one stream, which lasts as long as the
//! connection. Once it is negotiated the driver reads and writes it directly. Either side may open
//! further streams to be [dialled back](super::nat::dial_back).
//!
//! The types here are `pub` only because a public behaviour must name its handler.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{FutureExt, channel::oneshot, future::Either};
use libp2p::{
    Stream, StreamProtocol,
    core::{
        Endpoint,
        upgrade::{ReadyUpgrade, SelectUpgrade},
    },
    swarm::{
        ConnectionHandler, ConnectionHandlerEvent, SubstreamProtocol, handler::ConnectionEvent,
    },
};
use tokio::time::{Sleep, sleep};

use super::{HANDSHAKE_TIMEOUT, transport::Path};

/// It has no version, so that peers of different releases can greet and name their difference.
const PROTOCOL: StreamProtocol = StreamProtocol::new("/palmier");
const DIAL_BACK: StreamProtocol = StreamProtocol::new("/palmier/dial-back");

/// What a handler tells its behaviour.
#[derive(Debug)]
pub enum Report {
    /// The stream is open.
    Opened(Box<Opened>),
    /// The stream was refused, or not opened in time.
    Failed,
    /// The other side wants to be dialled back.
    Asked(Box<Stream>),
}

/// A connection whose stream has just been opened.
#[derive(Debug)]
pub struct Opened {
    pub(super) stream: Stream,
    pub(super) path: Path,
    pub(super) dialled: bool,
}

type Upgrade = ReadyUpgrade<StreamProtocol>;
/// Waits for a new stream for a dial back.
pub(super) type Asker = oneshot::Sender<Stream>;
type Action = ConnectionHandlerEvent<Upgrade, Option<Asker>, Report>;

enum Stage {
    /// The connection is not ours, unless the other side opens the stream.
    Idle,
    /// The stream is due by this time.
    Opening(Pin<Box<Sleep>>),
    /// It has been opened, or has failed.
    Done,
}

/// Opens and accepts the streams of one connection.
pub struct Handler {
    stage: Stage,
    actions: VecDeque<Action>,
    path: Path,
    dialled: bool,
}

impl Handler {
    /// `role` is this side's, or `None` if the connection may be there for other protocols.
    pub(super) fn new(path: Path, role: Option<Endpoint>) -> Self {
        let stage =
            role.map_or(Stage::Idle, |_| Stage::Opening(Box::pin(sleep(HANDSHAKE_TIMEOUT))));
        let dialled = role == Some(Endpoint::Dialer);
        let actions = VecDeque::from_iter(dialled.then(|| open(PROTOCOL, None)));
        Self { stage, actions, path, dialled }
    }

    fn report(&mut self, report: Report) {
        self.actions.push_back(Action::NotifyBehaviour(report));
    }

    fn on_opened(&mut self, stream: Stream) {
        if matches!(self.stage, Stage::Idle | Stage::Opening(_)) {
            self.stage = Stage::Done;
            let opened = Opened { stream, path: self.path.clone(), dialled: self.dialled };
            self.report(Report::Opened(Box::new(opened)));
        }
    }

    fn fail(&mut self) {
        if matches!(self.stage, Stage::Opening(_)) {
            self.stage = Stage::Done;
            self.report(Report::Failed);
        }
    }
}

fn open(protocol: StreamProtocol, asker: Option<Asker>) -> Action {
    let protocol = SubstreamProtocol::new(ReadyUpgrade::new(protocol), asker);
    Action::OutboundSubstreamRequest { protocol }
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Asker;
    type ToBehaviour = Report;
    type InboundProtocol = SelectUpgrade<Upgrade, Upgrade>;
    type OutboundProtocol = Upgrade;
    type InboundOpenInfo = ();
    /// Nobody asks for the main stream.
    type OutboundOpenInfo = Option<Asker>;

    fn listen_protocol(&self) -> SubstreamProtocol<Self::InboundProtocol> {
        let [main, dial_back] = [PROTOCOL, DIAL_BACK].map(ReadyUpgrade::new);
        SubstreamProtocol::new(SelectUpgrade::new(main, dial_back), ())
    }

    /// The core decides when one of our connections is no longer needed.
    fn connection_keep_alive(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        if let Stage::Opening(deadline) = &mut self.stage
            && deadline.poll_unpin(cx).is_ready()
        {
            self.fail();
        }
        let Some(action) = self.actions.pop_front() else { return Poll::Pending };
        // It holds something only for a moment, a few times in the life of a connection.
        self.actions.shrink_to_fit();
        Poll::Ready(action)
    }

    fn on_behaviour_event(&mut self, asker: Asker) {
        self.actions.push_back(open(DIAL_BACK, Some(asker)));
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<'_, Self::InboundProtocol, Upgrade, (), Option<Asker>>,
    ) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => match inbound.protocol {
                Either::Left(stream) => self.on_opened(stream),
                Either::Right(stream) => self.report(Report::Asked(Box::new(stream))),
            },
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => match outbound.info {
                Some(asker) => drop(asker.send(outbound.protocol)),
                None => self.on_opened(outbound.protocol),
            },
            ConnectionEvent::DialUpgradeError(error) if error.info.is_none() => self.fail(),
            _ => {}
        }
    }
}
