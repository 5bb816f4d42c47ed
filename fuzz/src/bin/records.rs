#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use palmier_fuzz::RECORDS;

fuzz_target!(init: LazyLock::force(&RECORDS), |input: &[u8]| RECORDS.run(input));
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    RECORDS.mutate(data, size, max_size, seed)
});
