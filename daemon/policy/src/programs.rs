//! What a program would do with its arguments: whether it only reads, and which paths it touches.

mod find;
mod git;
mod options;
mod patches;
mod repository;
mod scripts;
mod table;

use crate::rules::UNKNOWN;
use crate::shell::{Word, is_interpreter};
pub(crate) use find::Find;
pub(crate) use git::{Git, commands_in_git};
use options::could_mean;
pub(crate) use options::{Options, is_listed};
pub(crate) use patches::Patch;
pub use repository::configures_no_program;
pub(crate) use repository::{runs_nothing_configured, tracked_files};
pub(crate) use scripts::sed_only_edits;
use table::Program;

/// The file names of ripgrep's most used types.
const RIPGREP_TYPES: &[(&str, &str)] = &[
    ("go", "*.go"),
    ("js", "*.js *.jsx *.cjs *.mjs *.vue"),
    ("py", "*.py *.pyi"),
    ("rust", "*.rs"),
    ("ts", "*.ts *.tsx *.cts *.mts"),
];

#[derive(Debug, Default)]
pub(crate) struct Usage {
    pub(crate) effect: Effect,
    pub(crate) touches: Vec<Touch>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    Reads,
    /// It changes the files that it names, and does nothing else.
    Edits,
    #[default]
    Other,
}

#[derive(Debug, Clone)]
pub(crate) struct Touch {
    pub(crate) action: Action,
    pub(crate) path: Word,
    /// How it goes on if the path is a directory.
    pub(crate) descent: Option<Descent>,
    /// What is copied or moved to this path, or into it if it is a directory.
    pub(crate) source: Option<Word>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    /// Learns names and sizes, but no contents.
    List,
    Read,
    Write,
    /// An unknown program gets it, and may read or write it.
    Mention,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Descent {
    pub(crate) skips_hidden: bool,
    pub(crate) skips_ignored: bool,
    /// It opens what a link leads to.
    pub(crate) follows_links: bool,
    /// It also goes on inside a linked directory.
    pub(crate) follows_directory_links: bool,
    /// If any are given, a file's name must match one of these.
    pub(crate) only: Vec<String>,
    /// It is enough that a directory above the file matches `only`.
    pub(crate) takes_whole_directories: bool,
    pub(crate) except_files: Vec<String>,
    pub(crate) except_directories: Vec<String>,
    /// The names become arguments, in which a space or a leading dash would change their meaning.
    pub(crate) passes_names: bool,
}

/// The files that a command such as `find` prints.
#[derive(Debug, Clone)]
pub(crate) struct Listing {
    pub(crate) roots: Vec<Word>,
    pub(crate) descent: Descent,
}

/// `arguments` have their globs expanded. For git, `name` is `git` and they start at its command.
pub(crate) fn usage(name: &str, arguments: &[Word], has_input: bool) -> Usage {
    if name == "find" {
        return Find::parse(arguments).usage();
    }
    let name = if name == "[" { "test" } else { name };
    let lengths = if name == "git" { &[2, 1][..] } else { &[0] };
    let found = lengths.iter().find_map(|&length| {
        let words = arguments.get(..length)?.iter().map(|word| word.text.as_str());
        let key = [name].into_iter().chain(words).collect::<Vec<_>>().join(" ");
        Some((table::find(&key)?, key, &arguments[length..]))
    });
    let Some((program, name, rest)) = found else { return unknown_usage(name, arguments) };
    let options = parse(program, rest);
    if program.field("needs").is_some_and(|needed| !options.has(needed)) {
        return unknown_usage(&name, arguments);
    }
    let mut usage = known_usage(&name, program, &options, has_input);
    if !scripts::are_harmless(&name, &options) {
        usage.effect = Effect::Other;
    }
    usage
}

/// The files that these words would print, one to a line.
pub(crate) fn listing(words: &[Word]) -> Option<Listing> {
    let (program, arguments) = words.split_first()?;
    let (name, arguments, flags, needed) = match program.text.as_str() {
        "find" => {
            let find = Find::parse(arguments);
            return find.only_prints().then(|| find.listing(true));
        }
        "git" if arguments.first()?.text == "ls-files" => {
            ("git ls-files", &arguments[1..], "-z", "")
        }
        "grep" => ("grep", arguments, "-r -l -i -w -E -F -Z --include --exclude-dir", "-r"),
        "rg" => ("rg", arguments, "-l -i -w -F -0 -g -t --files", ""),
        _ => return None,
    };
    let program = table::find(name)?;
    let options = parse(program, arguments);
    let prints_names = name == "git ls-files" || options.has("-l --files");
    if !options.has_only(flags) || !prints_names || !(needed.is_empty() || options.has(needed)) {
        return None;
    }
    let mut descent =
        Descent { follows_links: true, passes_names: true, ..descent(name, program, &options) };
    let is_pattern = name != "git ls-files" && !options.has("--files");
    let mut roots: Vec<Word> =
        options.operands.iter().skip(is_pattern.into()).map(|&word| word.clone()).collect();
    // git's own patterns reach into every directory.
    if name == "git ls-files" && roots.iter().any(|root| root.text.contains(['*', '?', '[', ':'])) {
        if roots.iter().any(|root| root.text.contains("..") || root.text.starts_with(['/', ':'])) {
            return None;
        }
        descent.only = name_patterns(roots.iter())
            .filter(|_| roots.iter().all(|root| root.text.starts_with("*.")))
            .unwrap_or_default();
        roots.clear();
    }
    if roots.is_empty() {
        roots.push(Word::literal("."));
    }
    Some(Listing { roots, descent })
}

/// Whether these words pass on some of the lines of their input, unchanged.
pub(crate) fn keeps_lines_whole(words: &[&str]) -> bool {
    let is_count = |word: &str| word.parse::<u32>().is_ok();
    match words {
        ["sort"] | ["sort", "-u"] | ["uniq"] => true,
        ["head" | "tail", counts @ ..] => match counts {
            [] => true,
            [option] => option.strip_prefix('-').is_some_and(is_count),
            ["-n", count] => is_count(count),
            _ => false,
        },
        ["grep", pattern] | ["grep", "-v" | "-i" | "-E" | "-F" | "-vE", pattern] => {
            !pattern.starts_with('-')
        }
        _ => false,
    }
}

impl Touch {
    pub(crate) fn new(action: Action, path: &Word) -> Self {
        Self { action, path: path.clone(), descent: None, source: None }
    }
}

fn parse<'a>(program: &Program, arguments: &'a [Word]) -> Options<'a> {
    let keys = ["values", "reads", "writes"];
    let copies = matches!(program.list("operands"), "copy" | "move");
    let takes_value = |option: &str| {
        keys.iter().any(|key| is_listed(program.list(key), option))
            || (copies && is_listed("-t --target-directory", option))
    };
    Options::parse(arguments, takes_value, false)
}

fn known_usage(name: &str, program: &Program, options: &Options<'_>, has_input: bool) -> Usage {
    let takes_script = program
        .field("script")
        .is_some_and(|instead| !options.given.iter().any(|(option, _)| is_listed(instead, option)));
    let (script, operands) =
        options.operands.split_at(usize::from(takes_script).min(options.operands.len()));
    let mut touches = Vec::new();
    for (option, value) in &options.given {
        let Some(value) = value.as_ref().filter(|_| !is_listed(program.list("values"), option))
        else {
            continue;
        };
        if could_mean(program.list("writes"), option) {
            touches.push(Touch::new(Action::Write, value));
        } else if could_mean(program.list("reads"), option) {
            touches.push(Touch::new(Action::Read, value));
        }
    }
    let is_on = |key| program.field(key).is_some_and(|list| list == "always" || options.has(list));
    let descent = is_on("recursive").then(|| descent(name, program, options));
    let touch =
        |action, path: &Word| Touch { descent: descent.clone(), ..Touch::new(action, path) };
    let only_lists =
        name == "rg" && options.has("--files") && options.has_only("--files -g --glob -t --hidden");
    let kind = if only_lists { "list" } else { program.list("operands") };
    let is_in_place = name == "sed" && options.has("-i --in-place");
    match kind {
        "list" => touches.extend(operands.iter().map(|path| Touch::new(Action::List, path))),
        "write" => touches.extend(operands.iter().map(|path| touch(Action::Write, path))),
        "read" => {
            let paths = operands.iter().filter(|path| path.text != "-");
            touches.extend(paths.map(|path| touch(Action::Read, path)));
            // These write their second operand.
            let outputs = operands.iter().skip(1).filter(|_| matches!(name, "uniq" | "xxd"));
            let outputs = outputs.chain(operands.iter().filter(|_| is_in_place));
            touches.extend(outputs.map(|path| Touch::new(Action::Write, path)));
        }
        "copy" | "move" => {
            let target =
                options.values("-t --target-directory").last().map(|target| (target, operands));
            let last = operands.split_last().map(|(target, sources)| (*target, sources));
            if let Some((target, sources)) = target.or(last) {
                touches.extend(sources.is_empty().then(|| Touch::new(Action::Mention, target)));
                for source in sources {
                    touches.push(touch(Action::Read, source));
                    touches.extend((kind == "move").then(|| touch(Action::Write, source)));
                    touches.push(Touch {
                        source: Some((*source).clone()),
                        ..touch(Action::Write, target)
                    });
                }
            }
        }
        _ => {}
    }
    let reads_input = name == "rg" && has_input && !only_lists;
    if let Some(default) = program.field("default").filter(|_| operands.is_empty() && !reads_input)
    {
        match kind {
            "list" => touches.push(Touch::new(Action::List, &Word::literal(default))),
            _ => touches
                .extend(descent.is_some().then(|| touch(Action::Read, &Word::literal(default)))),
        }
    }
    if name.starts_with("git ") && kind == "read" {
        // `HEAD:path` and `-L1,5:path` name a file too.
        let words = operands.iter().copied().chain(options.values("-L"));
        let paths =
            words.filter_map(|word| Some(word.text.rsplit_once(':')?.1.trim_start_matches('/')));
        touches.extend(paths.map(|path| Touch::new(Action::Read, &Word::literal(path))));
    }
    if kind != "text" && (options.is_vague || script.iter().any(|word| word.may_split)) {
        touches.push(Touch::new(
            if kind == "read" { Action::Read } else { Action::List },
            &Word::unknown(),
        ));
    }
    let is_harmless = are_options_harmless(program, options)
        && (name != "date" || operands.iter().all(|format| format.text.starts_with('+')))
        && (name != "git config"
            || operands.iter().all(|key| key.text.contains('.') || options.has("--get-regexp")));
    let effect = match program.list("effect") {
        "" if is_harmless => Effect::Reads,
        "edits" if is_harmless => Effect::Edits,
        _ => Effect::Other,
    };
    Usage { effect, touches }
}

fn are_options_harmless(program: &Program, options: &Options<'_>) -> bool {
    let is_picky =
        ["never", "only", "reads", "writes"].iter().any(|key| program.field(key).is_some());
    let could_be_option = |word: &&Word| {
        word.listing.is_none()
            && word.is_unknown()
            && (word.may_split || word.text.starts_with(UNKNOWN))
    };
    let with_values = || ["values", "reads"].into_iter().map(|key| program.list(key));
    let is_clear = |option: &str| {
        if with_values().any(|list| is_listed(list, option)) {
            return true;
        }
        match program.field("only") {
            Some(only) => is_listed(only, option),
            // Whether a shortened option takes the next word can't be told.
            None => {
                is_listed(program.list("script"), option)
                    || !with_values().any(|list| could_mean(list, option))
            }
        }
    };
    let most = program.field("most").and_then(|most| most.parse().ok());
    let most = most.filter(|_| !options.has(program.list("lifts"))).unwrap_or(usize::MAX);
    !(is_picky && (options.is_vague || options.operands.iter().any(could_be_option)))
        && !options.has(program.list("never"))
        && !options.has(program.list("writes"))
        && options.given.iter().all(|(option, _)| is_clear(option))
        && options.operands.len() <= most
        && (most == usize::MAX || options.operands.iter().all(|word| word.listing.is_none()))
}

fn descent(name: &str, program: &Program, options: &Options<'_>) -> Descent {
    let follows = program.list("follows");
    let follows_links = follows == "always" || options.has(follows);
    let mut descent = Descent {
        follows_links,
        follows_directory_links: follows_links,
        skips_ignored: name.starts_with("git ") && !options.has("--no-index --no-exclude-standard"),
        ..Descent::default()
    };
    let each =
        |list| options.values(list).filter_map(|word| name_patterns([word].into_iter())).flatten();
    if name.ends_with("grep") && !name.starts_with("git ") {
        descent.except_directories = each("--exclude-dir").collect();
        // When both are given, their order decides, and a file may be searched that neither names.
        match (options.has("--include"), options.values("--exclude").next().is_some()) {
            (true, false) => {
                descent.only = name_patterns(options.values("--include")).unwrap_or_default()
            }
            (false, true) => descent.except_files = each("--exclude").collect(),
            _ => {}
        }
    } else if name == "rg" {
        let (excluded, included): (Vec<_>, Vec<_>) =
            options.values("-g --glob").partition(|glob| glob.text.starts_with('!'));
        let widens = |(option, _): &(String, _)| {
            option.starts_with("--no-ignore")
                || is_listed(
                    "-u --unrestricted --iglob --ignore-file --type-add --glob-case-insensitive",
                    option,
                )
        };
        if options.given.iter().any(widens) {
            return descent;
        }
        // A file that a glob or a type asks for is searched even if it is hidden.
        descent.skips_hidden = included.is_empty() && !options.has("-. --hidden -t --type");
        descent.skips_ignored = included.is_empty();
        if included.is_empty() {
            let names = excluded.iter().map(|glob| Word::literal(&glob.text[1..]));
            descent.except_files =
                names.filter_map(|name| name_patterns([&name].into_iter())).flatten().collect();
            descent.except_directories = descent.except_files.clone();
            let known = |kind: &Word| RIPGREP_TYPES.iter().find(|(name, _)| *name == kind.text);
            let types: Option<Vec<_>> = options.values("-t --type").map(known).collect();
            let patterns =
                types.into_iter().flatten().flat_map(|(_, patterns)| patterns.split(' '));
            descent.only = patterns.map(str::to_owned).collect();
        } else {
            descent.only = name_patterns(included.into_iter()).unwrap_or_default();
        }
    }
    descent
}

/// `None` unless each is a pattern for a file's name whose only wildcard is `*`.
fn name_patterns<'a>(words: impl Iterator<Item = &'a Word>) -> Option<Vec<String>> {
    let is_simple = |text: &&str| !text.contains(['/', '?', '[', '{', '\\', UNKNOWN]);
    words.map(|word| Some(word.text.as_str()).filter(is_simple).map(str::to_owned)).collect()
}

/// Any argument may be a path, and so may what follows `=` or `@` in one.
fn unknown_usage(name: &str, arguments: &[Word]) -> Usage {
    let mut touches = Vec::new();
    let edits_in_place =
        name == "perl" && Options::parse(arguments, |option| option == "-e", true).has("-i");
    let mut is_script_next = is_interpreter(name) && !edits_in_place;
    let mut is_excluded = false;
    for word in arguments {
        let excludes = word.text.starts_with("--exclude") || word.text.starts_with("--ignore");
        let is_option = word.text.starts_with('-');
        if std::mem::replace(&mut is_excluded, excludes && !word.text.contains('=')) || excludes {
            continue;
        }
        if let Some((start, path)) = word.text.split_once(['=', '@']) {
            let action =
                if name == "dd" && start == "of" { Action::Write } else { Action::Mention };
            touches.push(Touch::new(action, &Word { text: path.to_owned(), ..word.clone() }));
        }
        if is_option || word.text.contains('\n') || word.text.len() > 1024 {
            is_script_next &= !is_listed("-c -e -m -p", &word.text);
        } else if std::mem::take(&mut is_script_next) && word.exact().is_some() {
            touches.push(Touch::new(Action::Read, word));
        } else {
            touches.push(Touch::new(
                if edits_in_place { Action::Write } else { Action::Mention },
                word,
            ));
        }
    }
    Usage { effect: Effect::Other, touches }
}
