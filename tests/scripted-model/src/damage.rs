//! Seeded changes to JSON, for tests that feed a parser what is nearly right.

use fastrand::Rng;
use serde_json::{Value, json};

/// `FUZZ_FACTOR=100` makes such a test a hundred times as long.
pub fn fuzz_rounds(usual: u64) -> u64 {
    usual * std::env::var("FUZZ_FACTOR").ok().and_then(|it| it.parse().ok()).unwrap_or(1)
}

/// Removes one part of `value`, or puts an odd value or a part of `donor` in its place.
pub fn damage(value: &mut Value, donor: &Value, random: &mut Rng) {
    let goes_on = random.u8(..8) > 0;
    match value {
        Value::Object(fields) if goes_on && !fields.is_empty() => {
            let name = fields.keys().nth(random.usize(..fields.len())).cloned().unwrap_or_default();
            match random.u8(..6) {
                0 => drop(fields.remove(&name)),
                _ => damage(&mut fields[&name], &donor[&name], random),
            }
        }
        Value::Array(items) if goes_on && !items.is_empty() => {
            let at = random.usize(..items.len());
            match random.u8(..6) {
                0 => items.push(items[at].clone()),
                _ => damage(&mut items[at], &donor[at], random),
            }
        }
        _ if !donor.is_null() && random.bool() => *value = donor.clone(),
        Value::String(text) if random.bool() => {
            text.truncate(text.floor_char_boundary(random.usize(..=text.len())));
        }
        _ => {
            let odd = json!([
                null, true, 0, 1, 2, -1, 0.5, 1e300, u64::MAX, u32::MAX, "", " ", "\0", "é\n\u{1b}[2J",
                "片".repeat(300), [], [null], {}, { "type": null },
            ]);
            *value = odd[random.usize(..odd.as_array().map_or(1, Vec::len))].clone();
        }
    }
}
