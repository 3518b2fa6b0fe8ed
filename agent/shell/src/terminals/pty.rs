//! An interactive shell on a pseudo-terminal, and the way a command reaches it.
//!
//! A command is never typed. It is put in a file in memory that the shell inherited, and the agent types one short
//! line that sources it. So the terminal's line limit, echo, completion and history expansion never touch it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::process::Pid;
use rustix::termios::{self, LocalModes, QueueSelector};
use sandyard_core::process::{self, Follower, Io, Options, Process};
use sandyard_core::{Context, JobKind, User, privileges};
use tokio::process::Command;
use uuid::Uuid;

use super::{Size, marks};
use crate::launch::{INTERACTIVE_EDITORS, NO_EDITOR};
use crate::{Error, Shell};

/// Where the shell has its four files: above what scripts use, and below the 255 that bash takes.
const STARTUP: RawFd = 250;
const RUN: RawFd = 251;
const COMMAND: RawFd = 252;
const PROMPT: RawFd = 253;

/// Nobody would press a key for a pager.
const PAGERS: [&str; 7] = ["PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER", "GH_PAGER", "PSQL_PAGER"];

pub struct Pty {
    pub master: process::Terminal,
    /// The first shell, which leads the terminal's session.
    pub leader: Arc<Process>,
    slave: OwnedFd,
    /// The path of `slave`.
    name: String,
    command: File,
}

pub struct Launch<'a> {
    pub user: &'a User,
    pub directory: &'a Path,
    pub size: Size,
    pub reads_profile: bool,
}

pub struct SpawnedShell {
    pub pty: Pty,
    pub follower: Follower,
    pub scanner: marks::Scanner,
}

impl Pty {
    pub fn launch(context: &Context, launch: &Launch<'_>) -> Result<SpawnedShell, Error> {
        let program = Shell::Auto.find(context)?;
        start(context, &program, launch).map_err(|cause| Error::spawn(context, program.display(), cause))
    }

    /// Stores the next command, and returns the line that runs it. Unread input is dropped, or it would run first.
    pub fn stage(&self, script: &str) -> io::Result<String> {
        self.command.write_all_at(script.as_bytes(), 0)?;
        self.command.set_len(script.len() as u64)?;
        if termios::tcflush(&self.slave, QueueSelector::IFlush).is_err() {
            self.drain_input()?;
        }
        Ok(format!(" . {}\n", inherited(RUN)))
    }

    /// For gVisor, which cannot flush. The shell shares `slave`, so that one must stay blocking.
    fn drain_input(&self) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let reader = privileges::with_root_if_any(|| rustix::fs::open(&self.name, flags, Mode::empty()))?;
        while rustix::io::read(&reader, &mut [0; 4096]).is_ok_and(|count| count > 0) {}
        Ok(())
    }

    pub fn resize(&self, size: Size) {
        self.master.resize(size.columns, size.rows);
    }

    /// False if a program holds the terminal, and so would read what is typed for `shell`.
    pub fn is_held_by(&self, shell: u32) -> bool {
        self.master.foreground().is_none_or(|holder| group_of(shell) == Some(holder))
    }

    /// Whether a program reads keys one by one, as it does when it has asked the terminal a question.
    pub fn is_raw(&self) -> bool {
        termios::tcgetattr(&self.slave).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
    }
}

pub fn group_of(pid: u32) -> Option<u32> {
    rustix::process::getpgid(Pid::from_raw(pid.cast_signed())).ok().map(|group| group.as_raw_pid().unsigned_abs())
}

/// How the line ends with which `set -x` announces a command.
pub fn trace_of_command() -> String {
    format!(". {}", inherited(COMMAND))
}

fn inherited(descriptor: RawFd) -> String {
    static FOLDER: LazyLock<&str> =
        LazyLock::new(|| if Path::new("/dev/fd").is_symlink() { "/dev/fd" } else { "/proc/self/fd" });
    format!("{}/{descriptor}", *FOLDER)
}

fn start(context: &Context, program: &Path, launch: &Launch<'_>) -> io::Result<SpawnedShell> {
    let terminal = process::Pty::open(launch.user, launch.size.columns, launch.size.rows)?;
    let (master, slave, name) =
        (terminal.terminal().clone(), terminal.slave().try_clone()?, terminal.name().to_owned());
    let nonce = Uuid::new_v4().simple().to_string().split_off(20);
    let opening = marks::opening(&nonce);
    let places = [
        ("@OPEN_ESCAPED@", opening.replace('\x1b', r"\033")),
        ("@CLOSE_ESCAPED@", r"\007".to_owned()),
        ("@OPEN@", opening),
        ("@CLOSE@", marks::CLOSE.to_owned()),
        ("@NONCE@", nonce.clone()),
        ("@TERMINAL@", name.clone()),
        ("@NO_EDITOR@", NO_EDITOR.to_owned()),
        ("@EDITORS@", format!("' {} '", INTERACTIVE_EDITORS.join(" "))),
        ("@RUN@", inherited(RUN)),
        ("@COMMAND@", inherited(COMMAND)),
        ("@PROMPT@", inherited(PROMPT)),
        ("@READS_PROFILE@", launch.reads_profile.to_string()),
    ];
    let script = |template: &str| {
        // The shell parses `run.sh` again for each command.
        let code = template.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
        let code = code.flat_map(|line| [line, "\n"]).collect::<String>();
        memory_file(&places.iter().fold(code, |code, (place, value)| code.replace(place, value)))
    };
    let command = memory_file("")?;
    let files = [
        (STARTUP, script(include_str!("scripts/startup.sh"))?),
        (RUN, script(include_str!("scripts/run.sh"))?),
        (COMMAND, above_inherited(&command)?),
        (PROMPT, script(include_str!("scripts/prompt.sh"))?),
    ];

    let is_bash = program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"bash"));
    let mut shell = context.command_in(program, launch.directory);
    shell.user(launch.user).envs(PAGERS.map(|name| (name, "cat"))).env("PWD", launch.directory);
    shell.env("TERM", "xterm-256color").env("SHELL", program).env("ENV", inherited(STARTUP));
    if is_bash {
        shell.as_tokio_mut().arg0("bash").arg("--rcfile").arg(inherited(STARTUP));
    }
    prepare_child(shell.arg("-i").as_tokio_mut(), files, is_bash);

    let (leader, follower) =
        shell.start(Options { io: Io::Terminal(terminal), kind: JobKind::Terminal, timeout: None })?;
    let pty = Pty { master, leader, slave, name, command };
    Ok(SpawnedShell { pty, follower, scanner: marks::Scanner::new(&nonce) })
}

fn memory_file(content: &str) -> io::Result<File> {
    let mut file = above_inherited(rustix::fs::memfd_create("sandyard", MemfdFlags::CLOEXEC)?)?;
    file.write_all(content.as_bytes())?;
    Ok(file)
}

/// A copy that putting another file in its place cannot overwrite.
fn above_inherited(file: impl AsFd) -> io::Result<File> {
    Ok(rustix::io::fcntl_dupfd_cloexec(file, PROMPT + 1)?.into())
}

#[expect(unsafe_code, reason = "descriptors can only be set up between fork and exec")]
fn prepare_child(shell: &mut Command, files: [(RawFd, File); 4], adopts_orphans: bool) {
    let prepare = move || {
        // Then a timeout also finds what a command daemonized. Only bash reaps while it waits at its prompt.
        if adopts_orphans {
            // Not every kernel has subreapers.
            let _ = rustix::process::set_child_subreaper(Some(Pid::INIT));
        }
        for (place, file) in &files {
            // SAFETY: the child has one thread, and whatever it had at `place` would have been closed by exec.
            if unsafe { libc::dup2(file.as_raw_fd(), *place) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { shell.pre_exec(prepare) };
}
