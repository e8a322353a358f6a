//! Names the shared library, so that programs find it by name and not by the path they linked.

fn main() {
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libstridewise.so"),
        Ok("macos") => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libstridewise.dylib");
        }
        _ => {}
    }
    println!("cargo::rerun-if-changed=build.rs");
}
