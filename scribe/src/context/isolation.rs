//! Whether this peer is alone because it has lost the others. It is then the root of every group,
//! and what it acknowledges to itself proves nothing.
//!
//! The overlay's `Offline` will not do, since it also comes when the last other peer says goodbye.

use palmier_overlay::{Notice, Overlay, Standing};

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// It has met nobody, or the last one has said goodbye.
    #[default]
    Alone,
    Connected,
    CutOff,
}

impl Isolation {
    pub(crate) fn on_notice(&mut self, overlay: &Overlay, notice: &Notice) {
        *self = match (*self, notice) {
            // It closes its links itself.
            (same, _) if overlay.standing() == Standing::Leaving => same,
            _ if !overlay.is_alone() => Self::Connected,
            (Self::Connected, Notice::Leaving(_)) => Self::Alone,
            (Self::Connected, Notice::Lost(_)) => Self::CutOff,
            (same, _) => same,
        };
    }
}
