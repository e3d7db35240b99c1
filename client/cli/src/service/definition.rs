//! The text of a systemd unit or a launchd property list.

use std::path::Path;

use clauded_proto::Home;

use crate::args::Manager;
use crate::error::{Error, Result};

const UNIT: &str = include_str!("../../config/service/clauded.service");
const PLIST: &str = include_str!("../../config/service/clauded.plist");

pub(crate) fn definition(manager: Manager, program: &Path, home: &Home) -> Result<String> {
    let program = plain(program)?;
    let (template, command) = match manager {
        Manager::Systemd => (UNIT, unit_command(program)),
        Manager::Launchd => (PLIST, xml(program)),
    };
    let home = home_value(manager, home)?;
    // Split first, so that a path that holds a placeholder is not filled in itself.
    let parts = template.split("@COMMAND@").map(|part| part.replace("@HOME@", &home));
    Ok(parts.collect::<Vec<_>>().join(&command))
}

/// Whether `text` defines a daemon in this home.
pub(super) fn names_home(manager: Manager, text: &str, home: &Home) -> bool {
    home_value(manager, home).is_ok_and(|value| match manager {
        Manager::Systemd => text.contains(&value),
        Manager::Launchd => text.contains(&format!(">{value}<")),
    })
}

fn home_value(manager: Manager, home: &Home) -> Result<String> {
    let root = plain(home.root())?;
    Ok(match manager {
        Manager::Systemd => unit_word(&format!("CLAUDED_HOME={root}")),
        Manager::Launchd => xml(root),
    })
}

fn plain(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| Error::UnfitPath(path.to_owned()))
}

/// systemd refuses some characters in a program's path, but takes them in an argument.
fn unit_command(program: &str) -> String {
    if program.contains(['"', '\'', '\\', '$', '*', '?', '[']) {
        format!("/bin/sh -c 'exec \"$$0\"' {}", unit_word(program).replace('$', "$$"))
    } else {
        unit_word(program)
    }
}

fn unit_word(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_systemd_would_refuse_goes_through_the_shell() {
        assert_eq!(unit_command("/my apps/100%/clauded"), r#""/my apps/100%%/clauded""#);
        assert_eq!(
            unit_command(r#"/it's "$x"\/clauded"#),
            r#"/bin/sh -c 'exec "$$0"' "/it's \"$$x\"\\/clauded""#
        );
    }

    #[test]
    fn a_line_break_cannot_add_a_setting() {
        let home = Home::new("/state\nUser=root".into());
        assert!(definition(Manager::Systemd, Path::new("/clauded"), &home).is_err());
    }
}
