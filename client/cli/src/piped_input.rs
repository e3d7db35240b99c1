//! The prompt, from the argument and from standard input.

use std::io::{self, IsTerminal, Read};

use clauded_proto::limits;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};
use crate::output;

const SILENCE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };
/// A test run or a build that is piped in may say nothing until it ends.
const PIPELINE_SILENCE: Timespec = Timespec { tv_sec: 1800, tv_nsec: 0 };

pub(crate) struct Prompt {
    pub text: String,
    /// It starts with piped text, which is data even if it looks like a slash command.
    pub verbatim: bool,
}

/// The argument and the piped text, joined. `None` if both are missing or blank.
pub(crate) fn read_prompt(argument: Option<String>) -> Result<Option<Prompt>> {
    let argument = argument.filter(|text| !text.trim().is_empty());
    let verbatim = argument.is_none();
    let to_prompt = |text| Prompt { text, verbatim };
    if io::stdin().is_terminal() || (argument.is_some() && !is_worth_waiting_for()) {
        return Ok(argument.map(to_prompt));
    }
    let piped = Some(read_all()?).filter(|text| !text.trim().is_empty());
    let prompt = [argument, piped].into_iter().flatten().reduce(|ask, data| ask + "\n\n" + &data);
    match prompt {
        Some(text) if text.len() > limits::PROMPT_TEXT_BYTES => Err(Error::InputTooLong),
        prompt => Ok(prompt.map(to_prompt)),
    }
}

pub(crate) fn read_all() -> Result<String> {
    let mut bytes = Vec::new();
    let mut bounded = io::stdin().take(limits::PROMPT_TEXT_BYTES as u64 + 1);
    bounded.read_to_end(&mut bytes).map_err(Error::io("read standard input"))?;
    if bytes.len() > limits::PROMPT_TEXT_BYTES {
        return Err(Error::InputTooLong);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Programs often hand their children a pipe that they never write to or close.
fn is_worth_waiting_for() -> bool {
    let speaks_within = |wait: Timespec| {
        poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&wait)) != Ok(0)
    };
    if speaks_within(SILENCE) {
        return true;
    }
    let mut waited = SILENCE.tv_sec;
    let mut further = Timespec::default();
    if is_fed_by_pipeline() {
        output::note("waiting for the command that is piped in");
        further = PIPELINE_SILENCE;
        waited += further.tv_sec;
    }
    // Asked again in any case: the command may have written and ended while we looked for it.
    if speaks_within(further) {
        return true;
    }
    output::note(format!(
        "standard input was silent for {waited} s and is ignored; redirect it from /dev/null to skip \
         the wait, or from a file if its data comes late"
    ));
    false
}

/// Whether our standard input is another process's standard output. Only Linux tells.
fn is_fed_by_pipeline() -> bool {
    let (Ok(pipe), Ok(processes)) =
        (std::fs::read_link("/proc/self/fd/0"), std::fs::read_dir("/proc"))
    else {
        return false;
    };
    // One socket may serve a process as both input and output.
    pipe.to_string_lossy().starts_with("pipe:")
        && processes.flatten().any(|process| {
            std::fs::read_link(process.path().join("fd/1")).is_ok_and(|output| output == pipe)
        })
}
