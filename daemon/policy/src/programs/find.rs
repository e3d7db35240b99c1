//! The arguments of `find`, which are an expression and not options.

use super::{Action, Descent, Effect, Listing, Touch, Usage, is_listed, name_patterns};
use crate::shell::Word;

const FLAGS: &str = "! ( ) , -a -and -o -or -not -daystart -depth -empty -executable -false -ls \
    -mount -nogroup -noleaf -nouser -print -print0 -prune -quit -readable -true -writable -xdev";
const WITH_VALUE: &str = "-amin -anewer -atime -cmin -cnewer -ctime -fstype -gid -group -ilname \
    -iname -inum -ipath -iregex -iwholename -links -lname -maxdepth -mindepth -mmin -mtime -name \
    -newer -newermt -path -perm -printf -regex -regextype -samefile -size -type -uid -user \
    -wholename -xtype";

#[derive(Default)]
pub(crate) struct Find<'a> {
    /// Each with whether it runs in the found file's directory.
    pub(crate) commands: Vec<(&'a [Word], bool)>,
    /// Something unknown could turn out to start a command.
    pub(crate) is_vague: bool,
    pub(crate) deletes: bool,
    roots: &'a [Word],
    outputs: Vec<&'a Word>,
    /// The `-name` tests that every file must pass before anything is done with it.
    names: Vec<&'a Word>,
    /// The same, for `-type f`.
    wants_plain_files: bool,
    has_alternatives: bool,
    has_format: bool,
    is_unusual: bool,
}

impl<'a> Find<'a> {
    pub(crate) fn parse(arguments: &'a [Word]) -> Self {
        let links = arguments.iter().take_while(|word| is_listed("-H -L -P", &word.text)).count();
        let is_root = |word: &&Word| !word.text.starts_with('-') && !is_listed("! (", &word.text);
        let count = arguments[links..].iter().take_while(is_root).count();
        let (roots, mut rest) = arguments[links..].split_at(count);
        let is_unusual = arguments[..links].iter().any(|word| word.text == "-L");
        let mut find = Self { roots, is_unusual, ..Self::default() };
        let mut unknowns = roots.iter().filter(|word| word.is_unknown()).count();
        let (mut is_negated, mut has_acted) = (false, false);
        while let Some((word, after)) = rest.split_first() {
            let mut taken = 0;
            match word.text.as_str() {
                action @ ("-exec" | "-execdir" | "-ok" | "-okdir") => {
                    let ends = |at: &usize| {
                        after[*at].text == ";"
                            || (after[*at].text == "+" && *at > 0 && after[at - 1].text == "{}")
                    };
                    let length = (0..after.len()).find(ends).unwrap_or(after.len());
                    find.is_vague |=
                        after[..length].iter().any(Word::is_unknown) && length + 1 < after.len();
                    find.commands.push((&after[..length], action.ends_with("dir")));
                    (taken, has_acted) = (length + 1, true);
                }
                "-delete" => (find.deletes, has_acted) = (true, true),
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => find.outputs.extend(after.first()),
                test if is_listed(WITH_VALUE, test) => {
                    let required = after.first().filter(|_| !is_negated && !has_acted);
                    find.names.extend(required.filter(|_| test == "-name"));
                    find.wants_plain_files |=
                        test == "-type" && required.is_some_and(|kind| kind.text == "f");
                    find.has_format |= test == "-printf";
                    taken = 1;
                }
                flag if is_listed(FLAGS, flag) => {
                    find.has_alternatives |= is_listed("( , -o -or", flag);
                    find.has_format |= flag == "-ls";
                    has_acted |= flag.starts_with("-print");
                }
                other => {
                    unknowns += usize::from(word.is_unknown() || matches!(other, ";" | "+"));
                    find.is_unusual = true;
                }
            }
            is_negated = is_listed("! -not", &word.text);
            rest = after.get(taken..).unwrap_or_default();
        }
        // One unknown word could be `-exec`, but it would take a second to end the command.
        find.is_vague |= unknowns > 1 || arguments.iter().any(|word| word.may_split);
        find
    }

    pub(crate) fn listing(&self, passes_names: bool) -> Listing {
        let names = self.names.iter().copied().filter(|_| !self.has_alternatives);
        let only =
            names.filter_map(|name| name_patterns([name].into_iter())).next().unwrap_or_default();
        let roots =
            if self.roots.is_empty() { vec![Word::literal(".")] } else { self.roots.to_vec() };
        let follows_links = !self.wants_plain_files || self.has_alternatives || self.is_unusual;
        Listing {
            roots,
            descent: Descent { follows_links, passes_names, only, ..Descent::default() },
        }
    }

    pub(super) fn only_prints(&self) -> bool {
        self.commands.is_empty() && !self.has_format && !self.is_unusual
    }

    pub(super) fn usage(&self) -> Usage {
        let Listing { roots, descent } = self.listing(false);
        let mut touches: Vec<_> = roots.iter().map(|root| Touch::new(Action::List, root)).collect();
        touches.extend(self.outputs.iter().map(|path| Touch::new(Action::Write, path)));
        if self.deletes {
            let descent = Some(Descent { follows_links: false, ..descent });
            touches.extend(
                roots.iter().map(|root| Touch {
                    descent: descent.clone(),
                    ..Touch::new(Action::Write, root)
                }),
            );
        }
        let only_reads =
            !self.deletes && !self.is_unusual && !self.is_vague && self.outputs.is_empty();
        Usage { effect: if only_reads { Effect::Reads } else { Effect::Other }, touches }
    }
}
