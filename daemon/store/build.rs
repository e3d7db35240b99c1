//! `sqlx::migrate!` embeds the files that it finds, and can't notice a new one by itself.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
}
