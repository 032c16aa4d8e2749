fn main() {
    // The name that `install` gives it. The number changes when the interface breaks.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgraphshot.so.0");
    println!("cargo::rerun-if-changed=build.rs");
}
