//! Desktop entries, the `.desktop` files that name an image's applications.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use sandyard_core::Context;

use crate::error::{Error, Result};

const MAX_ENTRY_BYTES: u64 = 256 << 10;
const TERMINAL: [&str; 2] = ["x-terminal-emulator", "-e"];

#[derive(Debug, Default)]
pub struct DesktopEntry {
    name: String,
    keywords: Vec<String>,
    exec: String,
    in_terminal: bool,
    pub(super) directory: Option<PathBuf>,
}

impl DesktopEntry {
    /// `None` for a file that describes no application.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let group =
            lines.skip_while(|&line| line != "[Desktop Entry]").skip(1).take_while(|line| !line.starts_with('['));
        let mut entry = Self::default();
        for (key, value) in group.filter_map(|line| line.split_once('=')) {
            match (key.trim(), value.trim()) {
                ("Hidden", "true") => return None,
                ("Name", name) => entry.name = name.into(),
                ("Keywords", keywords) => entry.keywords = keywords.split_terminator(';').map(Into::into).collect(),
                ("Exec", exec) => entry.exec = exec.replace(r"\\", r"\"),
                ("Terminal", wanted) => entry.in_terminal = wanted == "true",
                ("Path", directory) if !directory.is_empty() => entry.directory = Some(directory.into()),
                _ => {}
            }
        }
        Some(entry).filter(|entry| !entry.exec.is_empty())
    }

    /// The program and its arguments, for a start with no file to open. No shell reads them.
    pub fn command_line(&self) -> Result<Vec<String>> {
        let is_field_code = |word: &str| matches!(word.as_bytes(), [b'%', letter] if letter.is_ascii_alphabetic());
        let words = shlex::split(&self.exec).unwrap_or_default().into_iter().filter(|word| !is_field_code(word));
        let words: Vec<String> = words.map(|word| word.replace("%%", "%")).collect();
        if words.is_empty() {
            return Err(Error::Invalid(format!("the desktop entry's Exec line cannot be read: {}", self.exec)));
        }
        Ok(TERMINAL.iter().filter(|_| self.in_terminal).map(|&word| word.to_owned()).chain(words).collect())
    }
}

pub fn find(context: &Context, name: &str) -> Result<DesktopEntry> {
    let mut entries = installed(context);
    let wanted = name.trim().trim_end_matches(".desktop");
    let is_wanted = |known: &String| known.eq_ignore_ascii_case(wanted);
    let id = (entries.keys().find(|id| is_wanted(id)))
        .or_else(|| entries.iter().find(|(_, entry)| is_wanted(&entry.name)).map(|(id, _)| id))
        .or_else(|| entries.iter().find(|(_, entry)| entry.keywords.iter().any(is_wanted)).map(|(id, _)| id));
    let found = id.cloned().and_then(|id| entries.remove(&id));
    found.ok_or_else(|| Error::UnknownApplication { name: name.into(), installed: entries.into_keys().collect() })
}

/// The entries by id. The user's own hide the system's.
fn installed(context: &Context) -> BTreeMap<String, DesktopEntry> {
    let shared = context.env("XDG_DATA_DIRS").unwrap_or_else(|| "/usr/local/share:/usr/share".into());
    let directories = [context.data_home()].into_iter().chain(std::env::split_paths(&shared));
    let files = directories.filter_map(|directory| fs::read_dir(directory.join("applications")).ok()).flatten();

    let mut entries = BTreeMap::new();
    for path in files.flatten().map(|file| file.path()) {
        if let Some(id) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".desktop"))
            && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_ENTRY_BYTES)
            && let Ok(bytes) = fs::read(&path)
        {
            entries.entry(id.to_owned()).or_insert_with(|| DesktopEntry::parse(&String::from_utf8_lossy(&bytes)));
        }
    }
    entries.into_iter().filter_map(|(id, entry)| Some((id, entry?))).collect()
}
