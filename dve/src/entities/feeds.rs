//! The feeds of cells, and the posts that fill them.

use palmier_overlay::Id;
use palmier_proto::interest::{Listing, Post, Report, message::Body};
use palmier_scribe::{Item, Sieve, Source};
use prost::Message;

use crate::{context::Context, space::Cell};

/// A post takes further listings while it stays within this many bytes.
const POST_BYTES: usize = 32 * 1024;

/// The depth at which to look first for a cell in use, where `deepest` would do. A small world
/// mostly has sparse cells, and starting at the top spares it the climb. A crowd that began there
/// would be listed anew in every level.
pub(super) fn first_guess(cx: &Context, deepest: u8) -> u8 {
    if cx.overlay.has_few_peers() { deepest.min(Cell::DISTRICT) } else { deepest }
}

/// Follows a cell's feed, and returns its key unless this peer has too many.
pub(super) fn follow_cell(cx: &mut Context, cell: Cell, sieve: Sieve) -> Option<Id> {
    let (key, name) = (cx.cell_key(cell), cell.name());
    cx.scribe.follow(cx.overlay, key, Source::key(name.into()).through(sieve)).ok().map(|()| key)
}

/// Changes an item of a feed whose root this peer is.
pub(super) fn set_item(cx: &mut Context, feed: Id, item: Item) {
    if let Err(error) = cx.scribe.set_item(cx.overlay, feed, item) {
        tracing::warn!(%feed, %error, "a feed is full");
    }
}

/// Sends listings to a cell's root. What is refused or lost is made good by the next renewal.
pub(super) fn post(cx: &mut Context, cell: Cell, listings: impl IntoIterator<Item = Listing>) {
    let (key, mut listings) = (cx.cell_key(cell), listings.into_iter().peekable());
    while listings.peek().is_some() {
        let (mut post, mut bytes) = (Post::default(), 0);
        while let Some(listing) = listings.next_if(|_| bytes < POST_BYTES) {
            bytes += listing.encoded_len();
            post.listings.push(listing);
        }
        // Only its children go straight to it, since it acknowledges on each link apart.
        let tree = cx.scribe.feed_tree(cx.overlay, key);
        let root = tree.and_then(|tree| tree.root.filter(|&root| tree.parent == Some(root)));
        cx.route_via((key, root), (cell, Body::Post(post)));
    }
}

/// Tells a cell's root what some of its children hold.
pub(super) fn report(cx: &mut Context, cell: Cell, reports: Vec<Report>) {
    if !reports.is_empty() {
        cx.route(cx.cell_key(cell), (cell, Body::Post(Post { reports, ..Post::default() })));
    }
}
