//! Names the shared library, so that programs look for it by name and not by the path of the build.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("VENDOR") == "apple" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libpalmier.dylib");
    } else if target("FAMILY") == "unix" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libpalmier.so");
        // libp2p's timers share one thread that never ends, and its code must stay loaded.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
