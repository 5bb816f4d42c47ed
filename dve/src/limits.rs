//! The limits that a game can meet. A call that would pass one fails at once, and changes nothing.
//!
//! A later release may raise a limit, but will not lower one.

use std::time::Duration;

/// The largest message, avatar, state or object's value, in bytes.
pub const MAX_DATA: usize = 65_536;
/// The longest name of anything, in bytes.
pub const MAX_NAME: usize = 1024;

/// The most objects in a group. Deleted ones do not count.
pub const MAX_OBJECTS: usize = 65_536;
/// The most bytes in a group's objects: their names and values, and 48 more for each.
pub const MAX_GROUP_BYTES: usize = 16 * 1024 * 1024;
/// The most writes in one [transaction](crate::World::transaction).
pub const MAX_TRANSACTION_WRITES: usize = 64;
/// The most bytes in them: their names and values, and 256 more for each.
pub const MAX_TRANSACTION_BYTES: usize = 160 * 1024;
/// The longest time after which an object can expire: a hundred years.
pub const MAX_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// The most bytes of objects that one peer has last written among those that another holds.
pub const MAX_AUTHOR_BYTES: usize = 256 * 1024 * 1024;
/// The most groups that those are in.
pub const MAX_AUTHOR_GROUPS: usize = 16_384;
/// The bytes of objects that a data folder takes, unless it is given another quota.
pub const DEFAULT_QUOTA: u64 = 4 << 30;
/// The smallest quota.
pub const MIN_QUOTA: u64 = 1 << 20;

/// How far the world reaches from the origin on each axis, in metres.
pub const MAX_COORDINATE: f64 = 1_000_000.0;
/// The most entities and observers that a peer owns.
pub const MAX_ENTITIES: usize = 65_536;
/// The most [values](crate::World::set_values) that an entity has.
pub const MAX_VALUES: usize = 64;
/// The most [rates](crate::Protocol::rates) of one protocol.
pub const MAX_RATES: usize = 8;
/// The most [parts](crate::Protocol::part) of one protocol.
pub const MAX_PARTS: usize = 32;
/// The longest chain of [attachments](crate::World::attach).
pub const MAX_ATTACHMENT_DEPTH: usize = 8;
/// How far from its parent an entity can be attached on each axis, in metres.
pub const MAX_OFFSET: f64 = 10_000.0;
/// The greatest [speed](crate::Spawn::speed) that an entity can state, in metres a second.
pub const MAX_SPEED: f64 = 100_000.0;
/// The highest [priority](crate::World::set_priority). The lowest is its inverse.
pub const MAX_PRIORITY: f64 = 1_000_000.0;
/// How far back [`World::drawn_at`](crate::World::drawn_at) reaches.
pub const MAX_REWIND: Duration = Duration::from_secs(1);

/// The most [requests](crate::World::ask) that a peer has open with one entity or peer.
pub const MAX_OPEN_REQUESTS: usize = 256;
/// How long after it was first asked a request can wait for its answer, or be repeated.
pub const MAX_REQUEST_AGE: Duration = Duration::from_secs(120);
/// The largest file, in bytes.
pub const MAX_FILE: u64 = 1 << 30;
/// The most files that a peer shares or fetches.
pub const MAX_FILES: usize = 4096;
/// The most listeners on a peer.
pub const MAX_LISTENERS: usize = 65_536;
/// The most zones that an entity joins, or that an event is for.
pub const MAX_ZONES: usize = 64;
/// The most shapes in one area of effect.
pub const MAX_SHAPES: usize = 64;
/// The most bytes in a [`Condition`](crate::Condition). Each part counts 8 and its field's path, and
/// each value 12 and its text. A whole number of over 64 bits counts 52.
pub const MAX_CONDITION_BYTES: usize = 4096;
/// The most bytes of a continuous event's parameters.
pub const MAX_PARAMETER_BYTES: usize = 2048;
/// The furthest from now that a continuous event starts, and the longest time between its steps.
pub const MAX_COURSE_AGE: Duration = Duration::from_secs(24 * 3600);

/// The largest message, avatar or value in a [private group](crate::World::set_secret), in bytes.
pub const MAX_PRIVATE_DATA: usize = MAX_DATA - 64;
/// The longest name of an object there.
pub const MAX_PRIVATE_NAME: usize = 448;
/// The most groups that a peer has secrets for.
pub const MAX_SECRETS: usize = 4096;

/// The largest old or new value in a [trade](crate::World::trade), in bytes.
pub const MAX_STAKE: usize = 16 * 1024;
/// The longest that a trade waits for both players.
pub const MAX_TRADE_TIME: Duration = Duration::from_secs(600);

/// The largest [module](crate::World::publish_module), in bytes.
pub const MAX_MODULE: usize = 2 << 20;
/// The most memory that a module can use, in bytes.
pub const MAX_MODULE_MEMORY: usize = 16 << 20;
/// About how many instructions a module has for one call. It gets 100 more for each byte of input.
pub const MODULE_FUEL: u64 = 1_000_000;
/// The most modules that a world runs.
pub const MAX_MODULES: usize = 16;
/// The most names of modules and banned peers that a world's author has ever used.
pub const MAX_DECREES: usize = 4096;
