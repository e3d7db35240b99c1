//! Follows the tokens in order, keeping track of the directory, the variables and the pipes.

use std::mem;
use std::rc::Rc;

use clauded_proto::Env;

use super::quoting::{EVALUATES, RawWord};
use super::syntax::{self, Block, Dialect, MAX_DEPTH, TOO_COMPLEX, Token};
use super::variables::Variables;
use super::{Directories, Part, Script, Word};
use crate::programs::Listing;
use crate::rules::UNKNOWN;
use crate::{Command, Files};

const MAX_BYTES: usize = 256 << 10;
const MAX_PARTS: usize = 2000;
/// In bytes read or produced. It bounds what braces, variables and nested shells can multiply.
const WORK: usize = 8 * MAX_BYTES;

pub(super) struct Flow<'a> {
    pub(super) env: &'a Env,
    pub(super) secrets: &'a [String],
    pub(super) files: &'a dyn Files,
    pub(super) dialect: Dialect,
    pub(super) script: Script,
    pub(super) variables: Variables,
    /// Counts tokens.
    pub(super) clock: usize,
    /// Something runs later or more often than where it stands, so a second pass is needed.
    pub(super) is_out_of_order: bool,
    /// The current command is one of several that it may turn out to be.
    pub(super) is_guessing: bool,
    pub(super) is_second_pass: bool,
    pub(super) depth: usize,
    /// The innermost block. The blocks around it are in `outer`.
    pub(super) frame: Frame,
    outer: Vec<Frame>,
    /// The part that runs the commands now being read.
    wrapper: Option<usize>,
    work_left: usize,
}

/// What a command reads or prints, as far as it is known.
#[derive(Debug, Clone, Default)]
pub(super) enum Stream {
    #[default]
    Unknown,
    Text(Rc<str>),
    Number,
    Files(Rc<Listing>),
}

#[derive(Default)]
pub(super) struct Frame {
    /// Where the shell is if the last command succeeded.
    pub(super) here: Directories,
    /// Where it is if that command failed.
    pub(super) on_failure: Directories,
    /// Where it is if `&&` or `||` skipped that command, after a success and after a failure.
    skipped: [Directories; 2],
    entry: Directories,
    list_entry: Directories,
    pipeline_entry: Directories,
    /// Every directory that the block has been in at the end of a list.
    visited: Directories,
    /// Positions in the log of assignments: at the start of the block, of the list, of the
    /// pipeline, and after the list's first pipeline.
    block_mark: usize,
    list_mark: usize,
    pipeline_mark: usize,
    condition_mark: Option<usize>,
    is_subshell: bool,
    /// When the outermost loop around this block started.
    loop_start: Option<usize>,
    /// A change of directory here outlasts one round of a loop.
    pub(super) repeats_in_place: bool,
    is_negated: bool,
    follows_or: bool,
    /// What comes through the pipe, if the next command follows one.
    pub(super) piped: Option<Stream>,
    pub(super) output: Stream,
    pipelines: usize,
    pub(super) has_command: bool,
    /// Where the block that just closed started, which is where its redirects are opened.
    pub(super) closed_entry: Option<Directories>,
}

pub(crate) fn analyse(command: &Command, env: &Env, files: &dyn Files) -> Script {
    if command.text.len() > MAX_BYTES {
        return Script { doubt: Some(TOO_COMPLEX), ..Script::default() };
    }
    let dialect = if command.in_zsh { Dialect::Zsh } else { Dialect::Bash };
    let (tokens, doubt) = syntax::read(&command.text, dialect, 0);
    let pass = |variables, is_second_pass, is_open| {
        let start = Directories { known: vec![command.cwd.clone()], is_open };
        let mut flow = Flow {
            env,
            secrets: &command.secrets,
            files,
            dialect,
            script: Script { doubt, ..Script::default() },
            variables,
            clock: 0,
            is_out_of_order: false,
            is_guessing: false,
            is_second_pass,
            depth: 0,
            frame: Frame::starting_in(&start, 0),
            outer: Vec::new(),
            wrapper: None,
            work_left: WORK,
        };
        flow.follow(&tokens);
        flow
    };
    let mut flow = pass(Variables::default(), false, false);
    if flow.is_out_of_order {
        let first = flow.script;
        flow = pass(flow.variables.unstable(), true, first.changes_directory);
    }
    if flow.variables.evaluates_text(env) || command.text.contains([UNKNOWN, '\0']) {
        flow.doubt(EVALUATES);
    }
    flow.doubt_scripts_written_here();
    flow.script
}

impl Frame {
    fn starting_in(directories: &Directories, mark: usize) -> Self {
        Self {
            here: directories.clone(),
            on_failure: directories.clone(),
            entry: directories.clone(),
            list_entry: directories.clone(),
            pipeline_entry: directories.clone(),
            visited: directories.clone(),
            block_mark: mark,
            list_mark: mark,
            pipeline_mark: mark,
            ..Self::default()
        }
    }

    fn move_to(&mut self, directories: Directories) {
        self.on_failure = directories.clone();
        self.pipeline_entry = directories.clone();
        self.here = directories;
    }
}

impl Flow<'_> {
    pub(super) fn doubt(&mut self, reason: &'static str) {
        self.script.doubt.get_or_insert(reason);
    }

    /// False once the analysis has cost too much.
    pub(super) fn spend(&mut self, work: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(work);
        if self.work_left == 0 {
            self.doubt(TOO_COMPLEX);
        }
        self.work_left > 0
    }

    pub(super) fn loop_start(&self) -> Option<usize> {
        self.frame.loop_start
    }

    pub(super) fn working_directory(&self) -> Option<&str> {
        match &self.frame.here {
            Directories { known, is_open: false } if known.len() == 1 => known[0].to_str(),
            _ => None,
        }
    }

    /// Records a part, by default as running here, and returns its position.
    pub(super) fn add(&mut self, mut part: Part) -> usize {
        if part.directories.is_empty() {
            part.directories = self.frame.here.clone();
        }
        part.wrapper = part.wrapper.or(self.wrapper);
        let size: usize = part.words.iter().map(|word| word.text.len() + 1).sum();
        self.spend(if self.script.parts.len() < MAX_PARTS { size } else { WORK });
        self.script.parts.push(part);
        self.script.parts.len() - 1
    }

    pub(super) fn subshell(&mut self, tokens: &[Token]) -> Stream {
        self.open(Block::Subshell);
        self.follow(tokens);
        self.close()
    }

    /// Follows a command that another shell would run for the part at `wrapper`.
    pub(super) fn child_shell(&mut self, text: &str, dialect: Dialect, wrapper: Option<usize>) {
        self.open(Block::Subshell);
        if let Some(at) = wrapper {
            let Part { directories, assignments, .. } = self.script.parts[at].clone();
            self.frame.move_to(directories);
            for name in assignments.iter().filter_map(|assignment| assignment.split('=').next()) {
                self.assign(name, Vec::new());
            }
        }
        // It gets only those that are exported.
        self.variables.forget_all();
        let outer_dialect = mem::replace(&mut self.dialect, dialect);
        self.eval(text, wrapper);
        self.dialect = outer_dialect;
        self.close();
    }

    /// Follows a command that this shell would run for the part at `wrapper`.
    pub(super) fn eval(&mut self, text: &str, wrapper: Option<usize>) {
        if text.contains(UNKNOWN) {
            self.doubt(EVALUATES);
        }
        if self.depth >= MAX_DEPTH || !self.spend(4 * text.len() + 64) {
            return self.doubt(TOO_COMPLEX);
        }
        let (tokens, doubt) =
            syntax::read(&text.replace(UNKNOWN, "${1}"), self.dialect, self.depth + 1);
        self.script.doubt = self.script.doubt.or(doubt);
        let outer_wrapper = self.wrapper;
        self.wrapper = wrapper.or(outer_wrapper);
        self.open(Block::Plain);
        self.follow(&tokens);
        self.close();
        self.frame.closed_entry = None;
        self.wrapper = outer_wrapper;
    }

    fn follow(&mut self, tokens: &[Token]) {
        let blocks = self.outer.len();
        self.depth += 1;
        for token in tokens {
            self.clock += 1;
            if !self.spend(1) {
                break;
            }
            match token {
                Token::Simple(simple) => self.simple(simple),
                Token::Pipe => {
                    let frame = &mut self.frame;
                    frame.piped = Some(mem::take(&mut frame.output));
                    frame.closed_entry = None;
                    frame.move_to(frame.pipeline_entry.clone());
                    self.variables.forget_since(frame.pipeline_mark);
                }
                Token::And => self.connect(false),
                Token::Or => self.connect(true),
                Token::Not => self.frame.is_negated = true,
                Token::End => self.end_list(false),
                Token::Background => self.end_list(true),
                Token::Open(block) => self.open(*block),
                Token::Branch => {
                    self.end_list(false);
                    self.variables.forget_since(self.frame.block_mark);
                    self.frame.move_to(self.frame.visited.clone());
                }
                Token::Close => {
                    self.close();
                }
                Token::Function => {
                    self.script.defines_function = true;
                    self.is_out_of_order = true;
                }
                Token::LoopVariable(name, values) => {
                    let values = values.iter().flat_map(|value| self.expand(value)).collect();
                    self.assign_visibly(name, values);
                }
                Token::Words(words) => words.iter().for_each(|word| drop(self.evaluate(word))),
                Token::Test(words) => self.testing(words, |flow| flow.double_brackets(words)),
                Token::Span(span) => self.script.spans.push(span.clone()),
            }
        }
        while self.outer.len() > blocks {
            self.close();
        }
        self.depth -= 1;
    }

    fn open(&mut self, block: Block) {
        self.script.has_loop |= block == Block::Loop;
        let frame = Frame {
            is_subshell: block == Block::Subshell,
            loop_start: self.frame.loop_start.or((block == Block::Loop).then_some(self.clock)),
            repeats_in_place: block == Block::Loop
                || (block == Block::Plain && self.frame.repeats_in_place),
            ..Frame::starting_in(&self.frame.here, self.variables.mark())
        };
        self.outer.push(mem::replace(&mut self.frame, frame));
    }

    /// Returns what the block prints.
    fn close(&mut self) -> Stream {
        self.end_list(false);
        let Some(outer) = self.outer.pop() else { return Stream::Unknown };
        let inner = mem::replace(&mut self.frame, outer);
        self.variables.forget_since(inner.block_mark);
        if !inner.is_subshell {
            self.frame.on_failure = inner.visited.clone();
            self.frame.here = inner.visited;
        }
        self.frame.closed_entry = Some(inner.entry);
        self.frame.output = Stream::Unknown;
        self.frame.has_command = true;
        if inner.pipelines == 1 { inner.output } else { Stream::Unknown }
    }

    /// Returns where the shell may be after a success and after a failure of the list so far.
    fn end_pipeline(&mut self) -> [Directories; 2] {
        let frame = &mut self.frame;
        let mut ends = [mem::take(&mut frame.here), mem::take(&mut frame.on_failure)];
        if mem::take(&mut frame.is_negated) {
            ends.reverse();
        }
        // Some shells run the last command of a pipeline in place, and some don't.
        if frame.piped.take().is_some() {
            ends.iter_mut().for_each(|end| end.add(&frame.pipeline_entry));
            self.variables.forget_since(frame.pipeline_mark);
        }
        if mem::take(&mut frame.follows_or) {
            self.variables.forget_since(frame.pipeline_mark);
        }
        ends.iter_mut().zip(mem::take(&mut frame.skipped)).for_each(|(end, other)| end.add(&other));
        frame.pipelines += usize::from(mem::take(&mut frame.has_command));
        frame.closed_entry = None;
        ends
    }

    fn connect(&mut self, is_or: bool) {
        let mut ends = self.end_pipeline();
        let frame = &mut self.frame;
        let mark = *frame.condition_mark.get_or_insert(self.variables.mark());
        if is_or {
            self.variables.forget_since(mark);
        }
        let next = mem::take(&mut ends[usize::from(is_or)]);
        // What can't be reached, such as the `exit` in `cd src || exit`, is still checked.
        frame.move_to(if next.is_empty() { ends[usize::from(!is_or)].clone() } else { next });
        frame.skipped = ends;
        frame.follows_or = is_or;
        frame.pipeline_mark = self.variables.mark();
    }

    fn end_list(&mut self, is_background: bool) {
        let [mut here, on_failure] = self.end_pipeline();
        here.add(&on_failure);
        let frame = &mut self.frame;
        if let Some(mark) = frame.condition_mark.take() {
            self.variables.forget_since(mark);
        }
        if is_background {
            here = frame.list_entry.clone();
            self.variables.forget_since(frame.list_mark);
        }
        frame.visited.add(&here);
        frame.list_entry = here.clone();
        frame.move_to(here);
        frame.list_mark = self.variables.mark();
        frame.pipeline_mark = frame.list_mark;
    }

    fn expand(&mut self, word: &RawWord) -> Vec<Word> {
        let atoms = self.evaluate(word);
        self.split(&atoms, None)
    }
}
