//! The header by which updates and lookups are measured.

use crate::measure::{Author, Clock};

/// Tells a stamp from whatever else is published in a group.
const MARK: [u8; 4] = *b"mud1";

/// Who sent something, and when.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) author: Author,
    /// Its sequence number, or 0 outside the measured play.
    pub(crate) number: u32,
    /// Microseconds on the author's clock.
    pub(crate) sent: u64,
    pub(crate) clock: Clock,
}

impl Stamp {
    pub(super) const BYTES: usize = 28;

    /// The stamp, then `body`, then zeros up to `size` bytes.
    pub(super) fn write(self, body: &[u8], size: usize) -> Vec<u8> {
        let mut data = Vec::with_capacity(size);
        data.extend(MARK);
        data.extend(self.author.to_le_bytes());
        data.extend(self.number.to_le_bytes());
        data.extend(self.sent.to_le_bytes());
        data.extend(self.clock.to_le_bytes());
        data.extend(body);
        data.resize(size, 0);
        data
    }

    /// The stamp of something that was sent in the measured play.
    pub(crate) fn read(data: &[u8]) -> Option<Self> {
        Some(Self::split(data)?.0).filter(|stamp| stamp.number != 0)
    }

    /// Any stamp, and what follows it.
    pub(crate) fn split(data: &[u8]) -> Option<(Self, &[u8])> {
        let (author, data) = data.strip_prefix(&MARK)?.split_first_chunk()?;
        let (number, data) = data.split_first_chunk()?;
        let (sent, data) = data.split_first_chunk()?;
        let (clock, body) = data.split_first_chunk()?;
        let stamp = Self {
            author: u64::from_le_bytes(*author),
            number: u32::from_le_bytes(*number),
            sent: u64::from_le_bytes(*sent),
            clock: u32::from_le_bytes(*clock),
        };
        Some((stamp, body))
    }
}
