//! Coverage-guided fuzzing of the parsers that decide what may run. `tests/fuzz/run` starts it.
#![no_main]

mod frontmatter;
mod project;
mod rules;
mod shell;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("shell") => shell::check,
        Ok("rules") => |bytes| rules::check(&String::from_utf8_lossy(bytes)),
        Ok("frontmatter") => |bytes| frontmatter::check(&String::from_utf8_lossy(bytes)),
        other => panic!("there is no target {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
