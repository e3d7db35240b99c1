//! Counts failed attempts by where they come from, so that a stranger holds back only themselves.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Source;

const ATTEMPTS: u32 = 10;
const WINDOW: Duration = Duration::from_secs(60);
/// Further addresses share one count, which bounds both the table and the guesses in all.
const ADDRESSES: usize = 1024;

#[derive(Default)]
pub(super) struct Throttle(HashMap<Key, Failures>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Loopback,
    Address(IpAddr),
    Overflow,
}

struct Failures {
    since: Instant,
    count: u32,
}

impl Throttle {
    pub(super) fn holds_back(&mut self, from: Source) -> bool {
        self.0.retain(|_, failures| failures.since.elapsed() < WINDOW);
        self.0.get(&self.key(from)).is_some_and(|failures| failures.count >= ATTEMPTS)
    }

    pub(super) fn count(&mut self, from: Source) {
        let key = self.key(from);
        let failures = self.0.entry(key).or_insert(Failures { since: Instant::now(), count: 0 });
        failures.count += 1;
        if failures.count == ATTEMPTS {
            tracing::warn!("{ATTEMPTS} wrong codes or tokens came from {from}; holding it back");
        }
    }

    fn key(&self, from: Source) -> Key {
        let Source::Lan(address) = from else { return Key::Loopback };
        let own = Key::Address(address);
        if self.0.len() < ADDRESSES || self.0.contains_key(&own) { own } else { Key::Overflow }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lan(number: u32) -> Source {
        Source::Lan(std::net::Ipv4Addr::from(number).into())
    }

    #[test]
    fn an_address_holds_back_only_itself_and_only_for_a_while() {
        let mut throttle = Throttle::default();
        (0..ATTEMPTS).for_each(|_| throttle.count(lan(1)));
        let held = [lan(1), lan(2), Source::Loopback].map(|from| throttle.holds_back(from));
        assert_eq!(held, [true, false, false]);

        throttle.0.values_mut().for_each(|failures| failures.since -= WINDOW);
        assert!(!throttle.holds_back(lan(1)));
    }

    #[test]
    fn ever_new_addresses_get_no_new_attempts() {
        let mut throttle = Throttle::default();
        (0..ADDRESSES as u32 + ATTEMPTS).for_each(|number| throttle.count(lan(number)));
        assert_eq!(throttle.0.len(), ADDRESSES + 1);
        assert!(throttle.holds_back(lan(u32::MAX)) && !throttle.holds_back(Source::Loopback));
    }
}
