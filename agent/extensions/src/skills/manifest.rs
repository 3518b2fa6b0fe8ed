//! Finding and reading `SKILL.md` files.

use std::path::{Path, PathBuf};

use sandyard_files::text::Text;
use serde_json::{Map, Value};

use super::SkillError;

pub const FILE_NAME: &str = "SKILL.md";
const MAX_BYTES: u64 = 1 << 20;
/// How far below a directory skills are looked for.
const MAX_DEPTH: usize = 4;

pub struct Manifest {
    pub metadata: Map<String, Value>,
    pub body: String,
}

impl Manifest {
    pub fn read(directory: &Path) -> Result<Self, SkillError> {
        let path = directory.join(FILE_NAME);
        let invalid = |reason: String| SkillError::Invalid(format!("cannot use {}: {reason}", path.display()));
        let found = path.metadata().map_err(SkillError::at(&path))?;
        if !found.is_file() || found.len() > MAX_BYTES {
            return Err(invalid(format!("it must be a file of at most {MAX_BYTES} bytes")));
        }
        let text = Text::decode(std::fs::read(&path).map_err(SkillError::at(&path))?);
        Self::parse(&text.map_err(|error| invalid(error.to_string()))?.body().replace("\r\n", "\n")).map_err(invalid)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut lines = text.trim_start().split_inclusive('\n');
        if lines.next().map(str::trim_end) != Some("---") {
            return Ok(Self { metadata: Map::new(), body: text.to_owned() });
        }
        let length = lines.clone().position(|line| line.trim_end() == "---").ok_or("its front matter has no end")?;
        let front: String = lines.by_ref().take(length).collect();
        let metadata = serde_saphyr::from_str::<Option<Map<String, Value>>>(&front).map(Option::unwrap_or_default);
        let metadata =
            metadata.or_else(|error| plain_fields(&front).ok_or(format!("its front matter is not YAML: {error}")))?;
        Ok(Self { metadata, body: lines.skip(1).collect::<String>().trim_start_matches('\n').to_owned() })
    }
}

/// People write `description: Use when: …`, which YAML refuses.
fn plain_fields(front: &str) -> Option<Map<String, Value>> {
    let field = |line: &str| {
        let (name, value) = line.split_once(": ").filter(|(name, _)| !name.contains(' '))?;
        Some((name.to_owned(), value.trim().trim_matches('"').into()))
    };
    front.lines().filter(|line| !line.trim().is_empty()).map(field).collect()
}

/// The directories of the skills at or below `path`, of which there must be one.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>, SkillError> {
    let root = path.parent().filter(|_| path.ends_with(FILE_NAME)).unwrap_or(path);
    root.read_dir().map_err(SkillError::at(root))?;
    let mut found = Vec::new();
    search(root, 0, &mut found);
    found.sort();
    if found.is_empty() { Err(SkillError::Invalid(format!("no {FILE_NAME} was found"))) } else { Ok(found) }
}

fn search(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if directory.join(FILE_NAME).exists() {
        found.push(directory.to_owned());
    } else if depth < MAX_DEPTH {
        for child in directory.read_dir().into_iter().flatten().flatten() {
            // A mounted ConfigMap keeps a second copy of everything under names that start with two dots.
            let name = child.file_name().to_string_lossy().into_owned();
            if !name.starts_with("..") && !matches!(name.as_str(), ".git" | "node_modules") {
                search(&child.path(), depth + 1, found);
            }
        }
    }
}
