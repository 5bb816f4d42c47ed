#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use palmier_fuzz::COMPACT;

fuzz_target!(init: LazyLock::force(&COMPACT), |input: &[u8]| COMPACT.run(input));
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    COMPACT.mutate(data, size, max_size, seed)
});
