//! Sets `cfg(vectorises)` at the optimisation levels that run the vectoriser. At the others, compiling each of a user's
//! stencils for several instruction sets and loops would only slow the build.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(vectorises)");
    if !matches!(std::env::var("OPT_LEVEL").as_deref(), Ok("0" | "1")) {
        println!("cargo::rustc-cfg=vectorises");
    }
}
