//! The `simmud` command.

fn main() -> std::process::ExitCode {
    simmud::main()
}
