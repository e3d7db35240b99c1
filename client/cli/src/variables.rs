//! This process's environment variables, read as switches.

/// Whether it has a value, which an empty one has not.
pub(crate) fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

pub(crate) fn is_on(name: &str) -> bool {
    std::env::var(name).is_ok_and(|value| matches!(&*value, "1" | "true"))
}
