//! The `simmud` command.

/// A simulation hops between thousands of peers' memory, where huge pages save a third of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    simmud::main()
}
