//! The Grep tool: searches the content of files with ripgrep's libraries.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clauded_proto::one_line;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::DirEntry;
use ignore::overrides::{Override, OverrideBuilder};
use ignore::types::{Types, TypesBuilder};

use super::findings::{Findings, Found, Page, Totals};
use super::lines::{FileLines, Mode};
use super::walk::{Filter, Walk};
use crate::arguments::Arguments;
use crate::{Call, ToolContext, ToolError, paths};

const DEFAULT_LINES: u64 = 250;
const MOST_LINES: u64 = 2000;
/// The lines before the page are held until the search ends.
const LARGEST_OFFSET: u64 = 20_000;
const MOST_CONTEXT_LINES: u64 = 1000;
/// For one line with its context, or for a whole file when matches may span lines.
const BUFFER_BYTES: usize = 32 << 20;
const REGEX_BYTES: usize = 10 << 20;

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let pattern = arguments.non_empty_string("pattern")?;
    let path = arguments.optional_string("path")?;
    let target = paths::target("path", path.unwrap_or("."), &context)?;
    let mode = match arguments.optional_string("output_mode")? {
        None | Some("files_with_matches") => Mode::Files,
        Some("content") => Mode::Content,
        Some("count") => Mode::Count,
        Some(_) => {
            return Err(arguments.expected("output_mode", "files_with_matches, content or count"));
        }
    };
    let offset = arguments.number("offset", 0)?.unwrap_or(0);
    if offset > LARGEST_OFFSET {
        return Err(arguments.expected("offset", &format!("at most {LARGEST_OFFSET}")));
    }
    let limit = match arguments.number("head_limit", 0)?.unwrap_or(DEFAULT_LINES) {
        0 => MOST_LINES,
        limit => limit.min(MOST_LINES),
    };
    let filter = Filter {
        max_depth: None,
        globs: arguments
            .optional_string("glob")?
            .map(|g| globs(g, &target.resolved))
            .transpose()?,
        types: arguments.optional_string("type")?.map(file_type).transpose()?,
    };
    let search = Search {
        matcher: matcher(pattern, arguments)?,
        searcher: searcher(mode, arguments)?,
        mode,
        only_matches: mode == Mode::Content && arguments.flag("-o", false)?,
        filter,
        offset: offset as usize,
        limit: limit as usize,
        cwd: context.cwd.clone(),
    };
    Ok(super::call(target, pattern, path, context, move |walk| search.run(walk)))
}

struct Search {
    matcher: RegexMatcher,
    searcher: SearcherBuilder,
    mode: Mode,
    only_matches: bool,
    filter: Filter,
    offset: usize,
    limit: usize,
    cwd: PathBuf,
}

impl Search {
    fn run(&self, walk: &Walk) -> Result<String, ToolError> {
        let root = walk.root.display();
        let refuse =
            |reason: String| ToolError::Failed(format!("Could not search {root}: {reason}."));
        let metadata = walk.root.metadata().map_err(|error| refuse(error.to_string()))?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(refuse("it is neither a directory nor a regular file".into()));
        }

        let findings = Findings::new(self.offset, self.limit);
        walk.visit(&self.filter, || {
            // A shared matcher would make the threads contend for its scratch space.
            let (matcher, mut searcher) = (self.matcher.clone(), self.searcher.build());
            // A file that is asked for by name is searched whatever it holds.
            if metadata.is_dir() {
                searcher.set_binary_detection(BinaryDetection::quit(0));
            }
            let findings = &findings;
            move |entry: &DirEntry| {
                if entry.file_type().is_some_and(|kind| kind.is_file())
                    && !walk.leaves_out(entry.path())
                {
                    self.search_file(entry.path(), &matcher, &mut searcher, walk, findings);
                }
            }
        });

        let Page { mut text, start, end, totals } = findings.into_page();
        let Totals { files, lines, matches } = totals;
        if files == 0 && walk.is_cut_short() {
            return Ok("Nothing was found so far.".into());
        } else if files == 0 || lines == 0 {
            return Ok(format!("No matches in {root}."));
        } else if start >= lines {
            return Ok(format!("`offset` is past the end of the result, which has {lines} lines."));
        }
        if self.mode == Mode::Count {
            text += &format!("\n[Matching lines: {matches}. Files: {files}.]");
        }
        if end < lines {
            let first = start + 1;
            text += &format!(
                "\n[Result lines {first}-{end} of {lines}. Narrow the search, or go on with \
                 `offset` {end}.]"
            );
        }
        Ok(text)
    }

    fn search_file(
        &self,
        path: &Path,
        matcher: &RegexMatcher,
        searcher: &mut Searcher,
        walk: &Walk,
        findings: &Findings,
    ) {
        let (mode, only_matches, wanted) = (self.mode, self.only_matches, findings.wanted());
        let mut lines = FileLines {
            mode,
            only_matches,
            matcher,
            path,
            cwd: &self.cwd,
            wanted,
            found: Found::default(),
        };
        // The entry may have become a link or a FIFO since it was listed.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let searched =
            File::options().read(true).custom_flags(flags).open(path).and_then(|file| {
                searcher.search_reader(matcher, Stoppable { file, walk }, &mut lines)
            });
        if searched.is_err() && !walk.is_cut_short() {
            walk.count_unreadable();
        }
        if let Some(found) = lines.finish() {
            findings.add(path, found);
        }
    }
}

/// Lets the deadline end a search in the middle of a large file.
struct Stoppable<'a> {
    file: File,
    walk: &'a Walk,
}

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.walk.must_stop() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.file.read(buffer)
    }
}

fn matcher(pattern: &str, arguments: &Arguments) -> Result<RegexMatcher, ToolError> {
    let spans_lines = arguments.flag("multiline", false)?;
    let mut builder = RegexMatcherBuilder::new();
    builder.case_insensitive(arguments.flag("-i", false)?).dot_matches_new_line(spans_lines);
    builder.size_limit(REGEX_BYTES).dfa_size_limit(REGEX_BYTES);
    // In this order, `$` matches before either line end while lines are still split at line feeds.
    builder.multi_line(true).crlf(true).line_terminator((!spans_lines).then_some(b'\n'));
    builder.build(pattern).map_err(|error| {
        let advice = match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => "Set `multiline` to match across lines.",
            _ => "Put a backslash before any of ( ) [ ] { } . * + ? | that is meant literally.",
        };
        let error = error.to_string();
        let cause = error.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
        ToolError::InvalidInput(format!("`pattern` is not a usable regex: {cause}. {advice}"))
    })
}

fn searcher(mode: Mode, arguments: &Arguments) -> Result<SearcherBuilder, ToolError> {
    let around = arguments.number("context", 0)?.or(arguments.number("-C", 0)?);
    let side = |name| -> Result<usize, ToolError> {
        let lines = arguments.number(name, 0)?.or(around).filter(|_| mode == Mode::Content);
        Ok(lines.unwrap_or(0).min(MOST_CONTEXT_LINES) as usize)
    };
    let mut builder = SearcherBuilder::new();
    builder.before_context(side("-B")?).after_context(side("-A")?);
    builder.line_number(arguments.flag("-n", true)? && mode == Mode::Content);
    builder.multi_line(arguments.flag("multiline", false)?).heap_limit(Some(BUFFER_BYTES));
    Ok(builder)
}

/// Several globs may be given, parted by commas or spaces outside braces.
fn globs(written: &str, root: &Path) -> Result<Override, ToolError> {
    let invalid = |mut error| {
        if let ignore::Error::Glob { glob: Some(glob), .. } = &mut error {
            *glob = one_line(glob, 80);
        }
        ToolError::InvalidInput(format!("`glob` is not valid: {error}."))
    };
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0 && matches!(character, ',' | ' ')
    };
    let mut builder = OverrideBuilder::new(root);
    for glob in written.split(is_separator).filter(|glob| !glob.is_empty()) {
        builder.add(glob.trim_start_matches("./")).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}

fn file_type(name: &str) -> Result<Types, ToolError> {
    TypesBuilder::new().add_defaults().select(name).build().map_err(|_| {
        ToolError::InvalidInput(format!(
            "`type` must be one of ripgrep's file types, such as rust, py, js, ts, go or java, but \
             is `{}`. Use `glob` for other files.",
            one_line(name, 80)
        ))
    })
}
