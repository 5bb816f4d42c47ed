//! Compiles the `.proto` files with `protox`, so that nobody needs `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let names = ["events", "feeds", "interest", "objects", "overlay", "scribe", "world"];
    let files = protox::compile(names.map(|name| format!("{name}.proto")), ["proto"])?;
    prost_build::Config::new().bytes(["."]).compile_fds(files)?;
    Ok(())
}
