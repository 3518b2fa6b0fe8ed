//! Makes git work in the home folder, which is also the default working folder.
//!
//! The home holds our own state, such as the browser's cookies, which `git add -A` must not stage. It is often a
//! volume whose root belongs to root, which git refuses unless it is told to trust that folder.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Context;

/// A `.gitignore` in each of these folders holds whatever the user sets `core.excludesFile` to.
const IGNORED_IN_FOLDERS: [(&str, &[&str]); 3] = [
    (".cache", &["*"]),
    (".local", &["/.gitignore", "/share/", "/state/"]),
    (
        ".config",
        &[
            "/.gitignore",
            "/browser/",
            "/chromium/",
            "/code-server/",
            "/dconf/",
            "/git/config",
            "/git/ignore",
            "/libreoffice/",
            "/lxterminal/",
            "/matplotlib/",
            "/pulse/",
            "/tint2/",
        ],
    ),
];
/// What lies directly in the home. These go in the user's global ignore file.
const IGNORED_AT_TOP: &[&str] = &[
    "/.Xauthority",
    "/.bash_history",
    "/.dbus/",
    "/.fontconfig/",
    "/.ipython/",
    "/.jupyter/lab/",
    "/.jupyter/migrated",
    "/.npm/",
    "/.pki/",
];

/// Adds what is missing, and removes nothing. Outside a container the home is somebody's own, and is left alone.
pub fn prepare_for_git(context: &Context) {
    if std::os::unix::process::parent_id() == 1
        && let Err(error) = prepare(context)
    {
        tracing::warn!(%error, "cannot write git's settings in the home");
    }
}

fn prepare(context: &Context) -> io::Result<()> {
    let home = context.home();
    for (folder, patterns) in IGNORED_IN_FOLDERS {
        add_missing(&home.join(folder).join(".gitignore"), patterns)?;
    }
    let settings = context.env("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("git");
    add_missing(&settings.join("ignore"), IGNORED_AT_TOP)?;
    for folder in [home.to_owned(), context.workspace()] {
        if folder.metadata().is_ok_and(|it| it.uid() != context.user().uid) {
            let path = folder.canonicalize()?.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
            add_missing(&settings.join("config"), &[&format!("[safe] directory = \"{path}\"")])?;
        }
    }
    Ok(())
}

fn add_missing(file: &Path, lines: &[&str]) -> io::Result<()> {
    let present = if file.is_file() { std::fs::read(file)? } else { Vec::new() };
    let present = String::from_utf8_lossy(&present);
    let missing = lines.iter().filter(|line| !present.lines().any(|known| known == **line));
    let missing: String = missing.flat_map(|line| [*line, "\n"]).collect();
    // Opening a pipe of this name would never return.
    if missing.is_empty() || file.exists() && !file.is_file() {
        return Ok(());
    }
    std::fs::create_dir_all(file.parent().unwrap_or(file))?;
    let line_break = if present.is_empty() || present.ends_with('\n') { "" } else { "\n" };
    std::fs::File::options()
        .create(true)
        .append(true)
        .open(file)?
        .write_all(format!("{line_break}{missing}").as_bytes())
}
