//! The content of one file: reading it, writing it and searching its lines.
//!
//! Writes keep the inode, and with it the mode, owner, extended attributes, hard links and open readers.

use std::fs::{File, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use base64::Engine;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::directories::NewDirectories;
use crate::error::{Error, Result};
use crate::paths::{real_path, shown};
use crate::sudo;

/// The largest file that is edited or searched, and the most text that `/v2` reads at once.
pub const MAX_TEXT_BYTES: usize = 16 << 20;
/// The most text that `/v1` and MCP read at once.
pub const MAX_READ_BYTES: usize = 64 << 20;
const LOCK_STRIPES: usize = 64;

/// Makes calls on one file take turns, so that parallel edits all land and no read sees half a write.
pub fn lock(path: &Path) -> ReentrantMutexGuard<'static, ()> {
    static LOCKS: [ReentrantMutex<()>; LOCK_STRIPES] = [const { ReentrantMutex::new(()) }; LOCK_STRIPES];
    let mut hasher = DefaultHasher::new();
    real_path(path).hash(&mut hasher);
    LOCKS[hasher.finish() as usize % LOCK_STRIPES].lock()
}

/// Opens a regular file. Anything else is refused, since a pipe or a device could block or never end.
pub fn open(path: &Path, options: &mut OpenOptions) -> Result<File> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(Errno::ISDIR.into()),
        Ok(found) if !found.is_file() => Err(Error::InvalidTarget("it is not a regular file".into())),
        _ => Ok(options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)?),
    }
}

fn reader(access: &Access, path: &Path, limit: usize) -> Result<Box<dyn BufRead>> {
    match open(path, File::options().read(true)) {
        Err(error) if access.sudo && error.is(ErrorKind::PermissionDenied) => match access.as_root() {
            Some(root) => root.enter(|| reader(&root, path, limit)),
            None => Ok(Box::new(Cursor::new(sudo::read(access, path, limit)?))),
        },
        opened => Ok(Box::new(BufReader::with_capacity(64 << 10, opened?))),
    }
}

pub fn read_bytes(access: &Access, path: &Path, limit: usize) -> Result<Vec<u8>> {
    let _turn = lock(path);
    let source = reader(access, path, limit)?;
    let size = path.metadata().map_or(0, |found| found.len() as usize);
    if size > limit {
        return Err(Error::TextTooLarge(limit));
    }
    let mut bytes = Vec::with_capacity(size);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(Error::TextTooLarge(limit)) } else { Ok(bytes) }
}

/// Lines counted from 0, without `end`.
#[derive(Clone, Copy, Default)]
pub struct LineRange {
    pub start: Option<usize>,
    pub end: Option<usize>,
}

impl LineRange {
    /// A negative start is the first line, and a negative end is the end of the file.
    pub fn signed(start: Option<i64>, end: Option<i64>) -> Self {
        Self {
            start: start.map(|line| line.try_into().unwrap_or(0)),
            end: end.map(|line| line.try_into().unwrap_or(usize::MAX)),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct FileContent {
    pub content: String,
    pub file: String,
}

/// A range has no line end after its last line, and can be read from a file of any size.
pub fn read(access: &Access, path: &Path, range: LineRange, limit: usize) -> Result<FileContent> {
    let bytes = match range {
        LineRange { start: None, end: None } => read_bytes(access, path, limit)?,
        LineRange { start, end } => read_lines(access, path, start.unwrap_or(0), end.unwrap_or(usize::MAX), limit)?,
    };
    let content = String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        Error::Decode(format!("it is not UTF-8 text (byte {:#04x} at offset {offset})", error.as_bytes()[offset]))
    })?;
    Ok(FileContent { content, file: shown(path) })
}

fn read_lines(access: &Access, path: &Path, start: usize, end: usize, limit: usize) -> Result<Vec<u8>> {
    let _turn = lock(path);
    let mut source = reader(access, path, limit)?;
    for _ in 0..start {
        if source.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut source = source.take(limit as u64 + 1);
    let mut bytes = Vec::new();
    for _ in start..end {
        if source.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
    }
    if bytes.len() > limit {
        return Err(Error::TextTooLarge(limit));
    }
    bytes.truncate(without_line_end(&bytes).len());
    Ok(bytes)
}

pub fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}

/// How the text of a request spells bytes.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ContentEncoding {
    #[default]
    #[serde(rename = "utf-8", alias = "utf8", alias = "UTF-8")]
    Utf8,
    Base64,
    Raw,
}

/// What to write.
#[derive(Default)]
pub struct NewContent {
    pub content: String,
    pub encoding: ContentEncoding,
    pub append: bool,
    pub leading_newline: bool,
    pub trailing_newline: bool,
}

impl NewContent {
    fn into_bytes(self) -> Result<Vec<u8>> {
        match self.encoding {
            ContentEncoding::Utf8 => {
                let mut bytes = self.content.into_bytes();
                bytes.splice(..0, self.leading_newline.then_some(b'\n'));
                bytes.extend(self.trailing_newline.then_some(b'\n'));
                Ok(bytes)
            }
            ContentEncoding::Base64 => decode_base64(self.content.into_bytes()),
            ContentEncoding::Raw => (self.content.chars().map(u8::try_from).collect::<Result<_, _>>())
                .map_err(|_| Error::bad_request("raw content can hold only characters up to U+00FF")),
        }
    }
}

/// Takes wrapped lines, missing padding and the URL-safe alphabet.
pub fn decode_base64(mut text: Vec<u8>) -> Result<Vec<u8>> {
    text.retain_mut(|byte| {
        match byte {
            b'-' => *byte = b'+',
            b'_' => *byte = b'/',
            _ => {}
        }
        !byte.is_ascii_whitespace()
    });
    while text.pop_if(|byte| *byte == b'=').is_some() {}
    let decoded = base64::prelude::BASE64_STANDARD_NO_PAD.decode(text);
    decoded.map_err(|error| Error::bad_request(format!("the content is not base64: {error}")))
}

#[derive(Serialize, JsonSchema)]
pub struct FileWritten {
    pub file: String,
    pub bytes_written: usize,
}

pub fn write(access: &Access, path: &Path, new: NewContent) -> Result<FileWritten> {
    let append = new.append;
    let bytes = new.into_bytes()?;
    write_bytes(access, path, &bytes, append)?;
    Ok(FileWritten { file: shown(path), bytes_written: bytes.len() })
}

/// Creates the file and its parents if needed. A failure leaves what was there before.
pub fn write_bytes(access: &Access, path: &Path, bytes: &[u8], append: bool) -> Result<()> {
    let _turn = lock(path);
    match write_directly(access, path, bytes, append) {
        Err(error) if access.sudo && error.is(ErrorKind::PermissionDenied) => match access.as_root() {
            Some(root) => root.enter(|| write_directly(&root, path, bytes, append)),
            None => sudo::write(access, path, bytes, append),
        },
        written => written,
    }
}

fn write_directly(access: &Access, path: &Path, bytes: &[u8], append: bool) -> Result<()> {
    let is_new = !path.exists();
    let parents = if is_new { access.create_parents(path)? } else { NewDirectories::default() };
    let mut file = open(path, File::options().write(true).append(append).create(is_new))?;
    if is_new {
        let created = real_path(path);
        let filled = access.chown(&created).and_then(|()| file.write_all(bytes));
        filled.inspect_err(|_| drop(std::fs::remove_file(&created)))?;
        parents.keep();
        return Ok(());
    }
    if append {
        let old_size = file.metadata()?.len();
        return Ok(file.write_all(bytes).inspect_err(|_| drop(file.set_len(old_size)))?);
    }
    Ok(overwrite(&mut file, Cursor::new(bytes), bytes.len() as u64)?)
}

/// Replaces a file's content in place. What needs new space is written first, so a full disk spoils nothing.
pub fn overwrite(file: &mut File, mut source: impl Read + Seek, size: u64) -> io::Result<()> {
    let old = file.metadata()?;
    let shared = old.len().min(size);
    let is_sparse = old.blocks() * 512 < old.len();
    if is_sparse && rustix::fs::fallocate(&*file, FallocateFlags::KEEP_SIZE, 0, shared) == Err(Errno::NOSPC) {
        return Err(Errno::NOSPC.into());
    }
    let mut copy = |file: &mut File, from: u64, to: u64| {
        source.seek(SeekFrom::Start(from))?;
        file.seek(SeekFrom::Start(from))?;
        io::copy(&mut source.by_ref().take(to - from), file)
    };
    copy(file, shared, size).inspect_err(|_| drop(file.set_len(old.len())))?;
    copy(file, 0, shared)?;
    if size < old.len() { file.set_len(size) } else { Ok(()) }
}

#[derive(Serialize, JsonSchema)]
pub struct LinesFound {
    pub file: String,
    /// The lines that match, whole.
    pub matches: Vec<String>,
    /// Counted from 0.
    pub line_numbers: Vec<usize>,
}

/// The pattern may use look-around and back-references, as Python's do.
pub fn search(access: &Access, path: &Path, pattern: &str) -> Result<LinesFound> {
    let bad_pattern = |error| Error::bad_request(format!("invalid regex: {error}"));
    let pattern = fancy_regex::Regex::new(pattern).map_err(bad_pattern)?;
    let text = access.decode(read_bytes(access, path, MAX_TEXT_BYTES)?)?;
    let mut found = LinesFound { file: shown(path), matches: Vec::new(), line_numbers: Vec::new() };
    for (number, line) in text.body().lines().enumerate() {
        if pattern.is_match(line).map_err(bad_pattern)? {
            found.matches.push(line.to_owned());
            found.line_numbers.push(number);
        }
    }
    Ok(found)
}
