//! How long news takes from one sender, by the two peers' shared clocks.

use palmier_overlay::SharedTime;

use super::seconds;

const SAMPLES: usize = 16;
/// Clocks that differ by more than these seconds have not met yet.
const PLAUSIBLE: (f64, f64) = (-0.5, 1.5);

/// The latest measurements, in seconds.
#[derive(Default)]
pub(crate) struct Transit {
    samples: [f32; SAMPLES],
    count: usize,
    usual: f32,
}

impl Transit {
    pub(crate) fn measure(&mut self, sent: SharedTime, arrived: SharedTime) {
        let sample = seconds(sent, arrived).clamp(PLAUSIBLE.0, PLAUSIBLE.1);
        self.samples[self.count % SAMPLES] = sample as f32;
        self.count += 1;
        let (mut sorted, count) = (self.samples, self.count.min(SAMPLES));
        self.usual = *sorted[..count].select_nth_unstable_by((count - 1) * 4 / 5, f32::total_cmp).1;
    }

    /// The seconds within which four in five come. That covers jitter, but not what was sent again.
    pub(crate) fn usual(&self) -> f64 {
        self.usual.into()
    }
}
