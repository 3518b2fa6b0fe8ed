//! Pseudo-terminals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use tokio::io::unix::AsyncFd;

use crate::{User, privileges};

/// A terminal on which nothing runs yet.
pub struct Pty {
    terminal: Terminal,
    slave: OwnedFd,
    name: String,
}

/// The agent's side of a terminal. Cheap to clone.
#[derive(Clone)]
pub struct Terminal(pub(super) Arc<AsyncFd<OwnedFd>>);

impl Pty {
    /// It belongs to `user`.
    pub fn open(user: &User, columns: u16, rows: u16) -> io::Result<Self> {
        let (master, slave, name) = privileges::as_user(user, || -> io::Result<_> {
            let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
            rustix::pty::unlockpt(&master)?;
            let name = rustix::pty::ptsname(&master, Vec::new())?;
            let slave = rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
            Ok((master, slave, name))
        })??;
        let mut modes = termios::tcgetattr(&slave)?;
        // A stray Ctrl-S would stop all output.
        modes.input_modes = modes.input_modes.difference(InputModes::IXON).union(InputModes::IUTF8);
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let terminal = Terminal(register(master)?);
        terminal.resize(columns, rows);
        Ok(Self { terminal, slave, name: name.to_string_lossy().into_owned() })
    }

    pub fn terminal(&self) -> &Terminal {
        &self.terminal
    }

    /// The program's side. The process's output does not end while a copy of it is open.
    pub fn slave(&self) -> &OwnedFd {
        &self.slave
    }

    /// The path of [`Self::slave`].
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Terminal {
    pub fn resize(&self, columns: u16, rows: u16) {
        let _ = termios::tcsetwinsize(self, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
    }

    /// The process group that the keyboard reaches. gVisor does not report it.
    pub fn foreground(&self) -> Option<u32> {
        termios::tcgetpgrp(self).ok().map(|group| group.as_raw_pid().unsigned_abs())
    }

    /// Completes when a write that would have blocked is worth another try.
    pub async fn writable(&self) {
        if let Ok(mut ready) = self.0.writable().await {
            ready.clear_ready();
        }
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

/// Makes `pty` the standard streams and the controlling terminal of the command's process.
#[expect(unsafe_code, reason = "a session can only be set up between fork and exec")]
pub(super) fn attach(pty: Pty, command: &mut tokio::process::Command) -> io::Result<Terminal> {
    let lead_session = || -> io::Result<()> {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { command.pre_exec(lead_session) };
    command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave);
    Ok(pty.terminal)
}

#[expect(unsafe_code, reason = "Tokio has no safe way to wait on a terminal")]
pub(super) fn register(descriptor: OwnedFd) -> io::Result<Arc<AsyncFd<OwnedFd>>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` stays open and unchanged for as long as its owner lives.
    Ok(Arc::new(unsafe { AsyncFd::register(descriptor) }?))
}
