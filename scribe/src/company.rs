//! Whether this peer is alone because it has lost the others. It is then the root of every group,
//! and its receipts to itself prove nothing.

use palmier_overlay::{Notice, Overlay, Standing};

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    /// It has met nobody, or the last one has said goodbye.
    #[default]
    None,
    Some,
    Lost,
}

impl Company {
    pub(crate) fn on_notice(&mut self, overlay: &Overlay, notice: &Notice) {
        *self = match (*self, notice) {
            // It closes its links itself.
            (same, _) if overlay.standing() == Standing::Leaving => same,
            _ if !overlay.is_alone() => Self::Some,
            (Self::Some, Notice::Leaving(_)) => Self::None,
            (Self::Some, Notice::Lost(_)) => Self::Lost,
            (same, _) => same,
        };
    }
}
