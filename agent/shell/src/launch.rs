//! What both commands and terminals check before they start a process.

use std::path::{Path, PathBuf};

use sandyard_core::{Command, Context, User, privileges};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Error;

const MAX_SCRIPT_BYTES: usize = 16 << 20;
const MAX_ID_BYTES: usize = 256;
/// How much of a command's text is kept for lists and later answers.
const MAX_LABEL_BYTES: usize = 16 << 10;

/// An editor that leaves its file as it is, for commands at which nobody types.
pub const NO_EDITOR: &str = "true";
/// What only a shell understands, beside white space and quotes.
const SHELL_SYNTAX: [char; 12] = ['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '~', '\n'];
/// The editors that wait for keys.
pub const INTERACTIVE_EDITORS: [&str; 9] = ["vi", "vim", "nvim", "nano", "pico", "emacs", "micro", "editor", "code"];

/// What runs a command. With `none`, the command is the program itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shell {
    #[default]
    Auto,
    Bash,
    Sh,
    Powershell,
    Cmd,
    None,
}

impl Shell {
    pub fn find(self, context: &Context) -> Result<PathBuf, Error> {
        let first = |candidates: &[&str]| candidates.iter().find_map(|candidate| context.which(candidate));
        let bash = || {
            let chosen = context.env("AIO_BASH_BIN").and_then(|program| context.which(program));
            chosen.or_else(|| first(&["/bin/bash", "/usr/bin/bash", "bash"]))
        };
        let sh = || first(&["/bin/sh", "/usr/bin/sh", "sh"]);
        match self {
            Self::Auto | Self::None => bash().or_else(sh).ok_or(Error::NoShell("bash or sh")),
            Self::Bash => bash().ok_or(Error::NoShell("bash")),
            Self::Sh => sh().ok_or(Error::NoShell("sh")),
            Self::Powershell => first(&["pwsh"]).ok_or(Error::NoShell("pwsh")),
            Self::Cmd => Err(Error::NoShell("cmd")),
        }
    }

    /// The process that runs `script`. In an image with no shell, a program and its arguments still run.
    pub(crate) fn command(self, context: &Context, script: &str, directory: &Path) -> Result<Command, Error> {
        let (program, arguments) = match self.find(context) {
            // A script that starts like an option would be read as one.
            Ok(shell) if script.starts_with(['-', '+']) => (shell, vec!["-c".to_owned(), format!(" {script}")]),
            Ok(shell) => (shell, vec!["-c".to_owned(), script.to_owned()]),
            Err(missing) => {
                let is_plain = self == Self::Auto && !script.trim().contains(SHELL_SYNTAX);
                let is_program = |name: &String| name.contains('/') || context.which(name).is_some();
                let words = shlex::split(script).filter(|words| is_plain && words.first().is_some_and(is_program));
                let mut words = words.ok_or(missing)?;
                (words.remove(0).into(), words)
            }
        };
        let mut command = context.command_in(program, directory);
        command.args(arguments).env("PWD", directory);
        Ok(command)
    }
}

pub fn check_script(script: &str) -> Result<(), Error> {
    if script.len() > MAX_SCRIPT_BYTES {
        return Err(Error::Limit { what: "bytes in a command", limit: MAX_SCRIPT_BYTES });
    }
    if script.contains('\0') {
        return Err(Error::invalid("A command cannot hold a NUL character"));
    }
    Ok(())
}

/// The caller's name for a session. An empty one counts as none.
pub fn session_name(requested: Option<String>) -> Result<Option<String>, Error> {
    match requested {
        Some(id) if id.len() > MAX_ID_BYTES => Err(Error::Limit { what: "bytes in a session id", limit: MAX_ID_BYTES }),
        requested => Ok(requested.filter(|id| !id.is_empty())),
    }
}

/// The directory that the caller named, if any. It must exist.
pub fn directory(context: &Context, requested: Option<&str>) -> Result<Option<PathBuf>, Error> {
    match requested.filter(|path| !path.is_empty()).map(|path| context.absolute(path)) {
        Some(path) if !is_directory(&path) => Err(Error::NoDirectory(path)),
        path => Ok(path),
    }
}

/// Where a session starts when the caller names no directory.
pub fn default_directory(context: &Context, user: &User) -> PathBuf {
    // The image's `WORKDIR` holds for every account, as it does for `docker exec`.
    let is_shared = user.uid == context.user().uid || context.layout().working_dir.is_some();
    let own = if is_shared { context.workspace() } else { user.home.clone() };
    let can_enter = privileges::as_user(user, || own.join(".").is_dir()).unwrap_or(false);
    if can_enter { own } else { "/".into() }
}

/// The folder may be closed to the default user, and open to the one that a call names.
pub fn is_directory(path: &Path) -> bool {
    path.is_dir() || privileges::with_root_if_any(|| path.is_dir())
}

pub fn is_file(path: &Path) -> bool {
    path.is_file() || privileges::with_root_if_any(|| path.is_file())
}

/// Refuses a request that names another user than its session's.
pub fn check_user(context: &Context, session: &User, requested: Option<&str>) -> Result<(), Error> {
    match requested.filter(|name| !name.is_empty()) {
        Some(name) if context.resolve_user(Some(name))?.uid != session.uid => {
            Err(Error::OtherUser(session.name.clone()))
        }
        _ => Ok(()),
    }
}

/// The variables that would make a program such as git wait for a person. `EDITOR` does so also when it is unset.
pub fn editors_to_replace(context: &Context) -> impl Iterator<Item = &'static str> {
    ["EDITOR", "VISUAL", "GIT_EDITOR"].into_iter().filter(|name| match context.env(name) {
        Some(value) => INTERACTIVE_EDITORS.contains(&value.rsplit('/').next().unwrap_or_default()),
        None => *name == "EDITOR",
    })
}

pub fn label(script: &str) -> String {
    script[..script.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
}

/// `path` as one word of a shell command.
pub fn quote(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
