//! Tells the scripts of `sed`, `awk` and `jq`, and other operands with a syntax of their own, that
//! only print from those that might do more or show the environment.

use std::str::Chars;

use super::{Options, is_listed};
use crate::shell::Word;

pub(super) fn are_harmless(program: &str, options: &Options<'_>) -> bool {
    let first = options.operands.first().map(|word| word.exact());
    let lacks = |script: &str, signs: &[&str]| !signs.iter().any(|sign| script.contains(sign));
    match program {
        "sed" => sed_scripts_are_plain(options),
        "awk" | "gawk" | "mawk" => first.flatten().is_some_and(|script| {
            // Before the first `print`, `>` can only be a comparison.
            let printing = script.find("print").map_or("", |at| &script[at..]);
            lacks(script, &["system", "getline", "@", "ARGV", "ENVIRON", "SYMTAB", "\\\n"])
                && lacks(&printing.replace("||", "").replace(">=", ""), &["|", ">"])
        }),
        // The filter may come later than the first operand, after the values of `--arg`.
        "jq" => options.operands.iter().all(|word| {
            lacks(&word.text, &["import", "include", "$ENV"]) && !calls_env(&word.text)
        }),
        "ps" => !shows_environments(options),
        // It takes options from such a file, and quotes them in its errors.
        "strings" => options.operands.iter().all(|word| !word.text.starts_with('@')),
        _ => true,
    }
}

/// In jq, `env` is the environment. `.env`, `"env"` and `{env: 1}` are fields, and `env.json` a file.
fn calls_env(filter: &str) -> bool {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let is_file =
        filter.ends_with(".json") && filter.chars().all(|c| is_name(c) || "./-".contains(c));
    !is_file
        && filter.match_indices("env").any(|(at, name)| {
            !filter[..at].ends_with(|c| is_name(c) || "./\"$-".contains(c))
                && !filter[at + name.len()..].starts_with(|c| is_name(c) || "/:".contains(c))
        })
}

/// BSD's option `e` does. Its options have no dash, unless `x` is among them.
fn shows_environments(options: &Options<'_>) -> bool {
    let mut is_value = false;
    let mut letters = options.operands.iter().filter(|word| {
        let takes_value = !is_value && word.text.ends_with(['o', 'O', 'k', 'U']);
        !std::mem::replace(&mut is_value, takes_value)
    });
    // In `-auxe`, what follows the `u` is no user.
    let mut after_u = options.values("-u").filter(|word| word.text.starts_with('x'));
    letters.any(|word| word.text.contains('e'))
        || after_u.any(|word| word.text.contains('e') || options.has("-e"))
        || (options.has("-x") && options.has("-e"))
}

/// Whether `sed` would do no more than print or change the files that it is given.
pub(crate) fn sed_only_edits(arguments: &[Word]) -> bool {
    sed_scripts_are_plain(&Options::parse(
        arguments,
        |option| is_listed("-e --expression", option),
        false,
    ))
}

fn sed_scripts_are_plain(options: &Options<'_>) -> bool {
    let mut scripts: Vec<&Word> = options.values("-e --expression").collect();
    if scripts.is_empty() {
        scripts.extend(options.operands.first());
    }
    scripts
        .iter()
        .all(|script| script.exact().is_some_and(|text| plain_sed(text.chars()).is_some()))
}

/// `None` at the first thing that isn't an address, a substitution or a command without files.
fn plain_sed(mut script: Chars<'_>) -> Option<()> {
    while let Some(c) = script.next() {
        match c {
            '/' => skip_field(&mut script, '/', true)?,
            's' | 'y' => {
                let delimiter = script.next().filter(|c| "/|#,:@!_".contains(*c))?;
                skip_field(&mut script, delimiter, c == 's')?;
                skip_field(&mut script, delimiter, false)?;
                let flags = script.as_str().split([';', '\n', '}']).next()?;
                flags
                    .chars()
                    .all(|flag| flag.is_ascii_digit() || "gpiIm ".contains(flag))
                    .then_some(())?;
                script = script.as_str()[flags.len()..].chars();
            }
            _ if c.is_ascii_digit() || " \n;,$!~+{}=IpPdDqQnNgGhHxl".contains(c) => {}
            _ => return None,
        }
    }
    Some(())
}

fn skip_field(script: &mut Chars<'_>, delimiter: char, is_regex: bool) -> Option<()> {
    loop {
        match script.next()? {
            '\\' => drop(script.next()?),
            // Versions of sed disagree on whether a delimiter counts inside brackets.
            '[' if is_regex => {
                let rest = script.as_str();
                let start = rest.len() - rest.trim_start_matches('^').trim_start_matches(']').len();
                let end = start + rest[start..].find(']')?;
                let is_class = rest[..end].contains('[');
                let end = if is_class { end + 1 + rest[end + 1..].find(']')? } else { end };
                if rest[..end].contains(delimiter) || rest[..end].matches('[').count() > 1 {
                    return None;
                }
                *script = rest[end + 1..].chars();
            }
            c if c == delimiter => return Some(()),
            _ => {}
        }
    }
}
