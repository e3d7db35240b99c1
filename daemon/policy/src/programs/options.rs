//! Splits a program's arguments into options and operands, as `getopt` would.

use crate::rules::UNKNOWN;
use crate::shell::Word;

#[derive(Debug, Default)]
pub(crate) struct Options<'a> {
    /// Each as `-x` or `--name`, with its value.
    pub(crate) given: Vec<(String, Option<Word>)>,
    pub(crate) operands: Vec<&'a Word>,
    /// Something unknown among the options could shift what follows.
    pub(crate) is_vague: bool,
}

/// For a list with spaces between its items.
pub(crate) fn is_listed(list: &str, item: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == item)
}

/// Most programs accept the start of a long option for the whole.
pub(super) fn could_mean(list: &str, option: &str) -> bool {
    let is_long = option.starts_with("--");
    list.split_ascii_whitespace()
        .any(|listed| listed == option || (is_long && listed.starts_with(option)))
}

impl<'a> Options<'a> {
    pub(crate) fn parse(
        arguments: &'a [Word],
        takes_value: impl Fn(&str) -> bool,
        stops_at_operand: bool,
    ) -> Self {
        let mut options = Self::default();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let attached =
                |text: &str| Word { text: text.to_owned(), pattern: None, ..word.clone() };
            if word.text == "--" {
                break;
            }
            let Some(letters) = word.text.strip_prefix('-').filter(|rest| !rest.is_empty()) else {
                options.operands.push(word);
                if stops_at_operand {
                    break;
                }
                continue;
            };
            options.is_vague |= word.pattern.is_some() || word.may_split;
            if letters.starts_with('-') {
                match word.text.split_once('=') {
                    Some((name, value)) => options.push(name.to_owned(), Some(attached(value))),
                    None => {
                        let value = takes_value(&word.text).then(|| words.next()).flatten();
                        options.push(word.text.clone(), value.cloned());
                    }
                }
                continue;
            }
            for (at, letter) in letters.char_indices() {
                let (name, rest) = (format!("-{letter}"), &letters[at + letter.len_utf8()..]);
                if takes_value(&name) {
                    let value =
                        if rest.is_empty() { words.next().cloned() } else { Some(attached(rest)) };
                    options.push(name, value);
                    break;
                }
                options.push(name, None);
            }
        }
        options.operands.extend(words);
        options
    }

    pub(crate) fn has(&self, list: &str) -> bool {
        self.given.iter().any(|(name, _)| could_mean(list, name))
    }

    pub(crate) fn has_only(&self, list: &str) -> bool {
        self.given.iter().all(|(name, _)| is_listed(list, name))
    }

    pub(crate) fn values(&self, list: &str) -> impl Iterator<Item = &Word> {
        let given = self.given.iter().filter(move |(name, _)| is_listed(list, name));
        given.filter_map(|(_, value)| value.as_ref())
    }

    fn push(&mut self, name: String, value: Option<Word>) {
        let shifts = |value: &Word| value.may_split || value.pattern.is_some();
        self.is_vague |= name.contains(UNKNOWN) || value.as_ref().is_some_and(shifts);
        self.given.push((name, value));
    }
}
