#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use palmier_fuzz::FRAMES;

fuzz_target!(init: LazyLock::force(&FRAMES), |input: &[u8]| FRAMES.run(input));
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    FRAMES.mutate(data, size, max_size, seed)
});
