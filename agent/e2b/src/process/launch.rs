//! Turns a `Start` request into a running process.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use sandyard_core::process::{Follower, Io, Options, Process, Pty};
use sandyard_core::{Command, Context, privileges};

use super::messages::{Config, StartRequest};
use crate::account::Account;
use crate::error::{Error, Kind, Result};

/// The shell that the SDKs ask for, and the one that stands in for it in an image that has no bash.
const BASH: &str = "/bin/bash";
const POSIX_SHELL: &str = "/bin/sh";
/// What `/etc/profile` puts in `PATH`.
const STANDARD_FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// In our own images, this gives a login shell the image's `PATH`.
const OWN_PROFILE: &str = "/etc/profile.d/sandyard.sh";
/// Holds the shell code from [`restore_path`].
const RESTORE_VARIABLE: &str = "SANDYARD_RESTORE_PATH";

pub fn start(context: &Context, account: &Account, request: &StartRequest) -> Result<(Arc<Process>, Follower)> {
    let config = &request.process;
    let cwd = account.resolve(config.cwd.as_deref().unwrap_or_default());
    if !privileges::with_root_if_any(|| Path::new(&cwd).is_dir()) {
        return Err(Kind::InvalidArgument.with(format!("cwd '{cwd}' does not exist")));
    }
    let program = if config.cmd == BASH && !Path::new(BASH).exists() { POSIX_SHELL } else { &config.cmd };
    let mut command = context.command_in(program, Path::new(&cwd));
    command.user(&account.user).env("PWD", &cwd).envs(&config.envs);
    add_arguments(context, &mut command, config);

    let failed = |error: io::Error| -> Error {
        let kind = match error.kind() {
            ErrorKind::WouldBlock => Kind::ResourceExhausted,
            _ => Kind::InvalidArgument,
        };
        let remedy = context.permission_hint().filter(|_| error.kind() == ErrorKind::PermissionDenied);
        let remedy = remedy.map(|remedy| format!(". {remedy}")).unwrap_or_default();
        kind.with(format!("error starting process '{program}' in '{cwd}': {error}{remedy}"))
    };
    let io = match request.pty {
        Some(pty) => Io::Terminal(Pty::open(&account.user, pty.size.cols, pty.size.rows).map_err(failed)?),
        None => Io::Pipes { stdin: request.stdin.unwrap_or(true) },
    };
    command.start(Options { io, ..Options::default() }).map_err(failed)
}

/// The SDKs start login shells, and `/etc/profile` resets `PATH`. So such a shell first puts back the `PATH` that the
/// image, the sandbox or the call gave it.
fn add_arguments(context: &Context, command: &mut Command, config: &Config) {
    let restore = path_at_risk(context, config).and_then(|path| restore_path(&path));
    let evaluate = format!("eval \"${RESTORE_VARIABLE}\"");
    let words = Vec::from_iter(config.args.iter().map(String::as_str));
    match (restore.filter(|_| config.cmd == BASH), words.as_slice()) {
        (Some(code), ["-l", "-c", script]) => {
            command.env(RESTORE_VARIABLE, code).args(["-l", "-c", &format!("{evaluate}; {script}")])
        }
        (Some(code), ["-i", "-l"]) if !config.envs.contains_key("PROMPT_COMMAND") => {
            command.env(RESTORE_VARIABLE, code).env("PROMPT_COMMAND", evaluate).args(&words)
        }
        _ => command.args(&words),
    };
}

fn path_at_risk(context: &Context, config: &Config) -> Option<String> {
    let chosen = config.envs.get("PATH").cloned().or_else(|| context.tenant_env().get("PATH").cloned());
    let of_image = || {
        let path = context.child_env().get(OsStr::new("PATH"))?.to_str()?.to_owned();
        (!Path::new(OWN_PROFILE).exists()).then_some(path)
    };
    chosen.or_else(of_image).filter(|path| path.split(':').any(|folder| !STANDARD_FOLDERS.contains(&folder)))
}

/// Puts `path` in front of the standard folders, and behind what the profile put in front of those.
fn restore_path(path: &str) -> Option<String> {
    let path = shlex::try_quote(path).ok()?;
    Some(format!(
        r#"unset {RESTORE_VARIABLE}
case :$PATH: in *:{path}:*) ;; *)
    case $PATH in */usr/local/bin:*) __front=${{PATH%%/usr/local/bin:*}} ;; *) __front= ;; esac
    __front=${{__front%%/usr/local/sbin:*}}
    PATH=${{__front}}{path}:${{PATH#"$__front"}}
    unset __front
esac"#
    ))
}
