//! Skills: directories with a `SKILL.md`, which a model can list and load.

mod api;
mod archive;
mod manifest;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use api::register;
use sandyard_core::Context;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use self::manifest::Manifest;

const MAX_SKILLS: usize = 1000;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);
/// How much is kept from the end of each stream of an installer.
const MAX_INSTALL_OUTPUT_BYTES: usize = 8 << 10;
/// Where archives go when the caller names no place.
const DEFAULT_DIRECTORY: &str = "~/.skills";
/// A file that a skill may hold, and the command that installs what it lists.
const INSTALLERS: [(&str, &[&str]); 2] = [
    ("requirements.txt", &["python3", "-m", "pip", "install", "--quiet", "-r", "requirements.txt"]),
    ("package.json", &["npm", "install", "--no-audit"]),
];

#[derive(Debug, thiserror::Error)]
pub enum SkillError {
    #[error("no skill is named {0:?}")]
    Unknown(String),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error("the limit of {MAX_SKILLS} skills is reached")]
    TooMany,
}

impl SkillError {
    fn at(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::File(path.to_owned(), error)
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Skill {
    name: String,
    /// The skill's directory.
    path: String,
    /// The front matter of its `SKILL.md`.
    metadata: serde_json::Map<String, serde_json::Value>,
    /// What was run to install its dependencies.
    dependency_commands: Vec<Installation>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Installation {
    command: &'static [&'static str],
    success: bool,
    stdout: String,
    stderr: String,
}

impl Skill {
    /// Without a `name`, it takes that of its front matter, or else of its directory.
    fn load(directory: &Path, name: Option<&str>) -> Result<Self, SkillError> {
        let metadata = Manifest::read(directory)?.metadata;
        let own_name = metadata.get("name").and_then(|name| name.as_str()).or_else(|| directory.file_name()?.to_str());
        let name = name.or(own_name).unwrap_or_default().trim().to_owned();
        if matches!(name.as_str(), "" | "." | "..") || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(SkillError::Invalid(format!("{name:?} cannot name a skill: it must also suit a directory")));
        }
        Ok(Self { name, path: directory.to_string_lossy().into(), metadata, dependency_commands: Vec::new() })
    }

    /// The skill at `path`, or all those below it.
    fn load_all(path: &Path, name: Option<&str>) -> Result<Vec<Self>, SkillError> {
        let directories = manifest::discover(path)?;
        if directories.len() > MAX_SKILLS {
            return Err(SkillError::TooMany);
        }
        if directories.len() > 1 && name.is_some() {
            return Err(SkillError::Invalid(format!("one name cannot serve {} skills", directories.len())));
        }
        let mut skills: Vec<Self> = Vec::new();
        for directory in directories {
            let skill = Self::load(&directory, name)?;
            if skills.iter().any(|other| other.name == skill.name) {
                return Err(SkillError::Invalid(format!("two of the skills are named {:?}", skill.name)));
            }
            skills.push(skill);
        }
        Ok(skills)
    }

    async fn install_dependencies(&mut self, context: &Context) {
        let tail = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(MAX_INSTALL_OUTPUT_BYTES)..]).into_owned()
        };
        for (_, command) in INSTALLERS.into_iter().filter(|(list, _)| Path::new(&self.path).join(list).is_file()) {
            let mut installer = context.command(command[0]);
            let output = installer.args(&command[1..]).current_dir(&self.path).output(INSTALL_TIMEOUT).await;
            let (success, stdout, stderr) = match output {
                Ok(output) => (output.status.success(), tail(&output.stdout), tail(&output.stderr)),
                Err(error) => (false, String::new(), error.to_string()),
            };
            self.dependency_commands.push(Installation { command, success, stdout, stderr });
        }
    }
}

type Catalog = BTreeMap<String, Skill>;

#[derive(Clone)]
struct Skills {
    context: Context,
    catalog: Arc<OnceCell<Mutex<Catalog>>>,
}

impl Skills {
    /// `AIO_SKILLS_PATH` is read at the first use, so that it costs the start nothing.
    async fn catalog(&self) -> MutexGuard<'_, Catalog> {
        let preload = async || {
            let context = self.context.clone();
            Mutex::new(tokio::task::spawn_blocking(move || preloaded(&context)).await.unwrap_or_default())
        };
        self.catalog.get_or_init(preload).await.lock().await
    }

    async fn get(&self, name: &str) -> Result<Skill, SkillError> {
        self.catalog().await.get(name).cloned().ok_or_else(|| SkillError::Unknown(name.to_owned()))
    }

    /// A skill and its instructions, as they are now.
    async fn instructions(&self, name: &str) -> Result<(Skill, String), SkillError> {
        let skill = self.get(name).await?;
        blocking(move || Manifest::read(Path::new(&skill.path)).map(|manifest| (skill, manifest.body))).await
    }

    /// Adds the skills at `path`, after unpacking a zip archive there if there is one. They replace skills of the same
    /// name.
    async fn add(
        &self,
        path: Option<&str>,
        archive: Option<archive::Upload>,
        name: Option<String>,
    ) -> Result<Vec<Skill>, SkillError> {
        let path: PathBuf = self.context.absolute(path.unwrap_or(DEFAULT_DIRECTORY)).components().collect();
        // Held until they are entered, so that two calls cannot both take the last places.
        let mut catalog = self.catalog().await;
        let known: BTreeSet<String> = catalog.keys().cloned().collect();
        let admit = move |skills: &[Skill]| {
            let total = known.len() + skills.iter().filter(|skill| !known.contains(&skill.name)).count();
            if total > MAX_SKILLS { Err(SkillError::TooMany) } else { Ok(()) }
        };
        let mut skills = blocking(move || match archive {
            Some(archive) => archive.unpack(&path, name.as_deref(), admit),
            None => Skill::load_all(&path, name.as_deref()).and_then(|skills| admit(&skills).map(|()| skills)),
        })
        .await?;
        catalog.extend(skills.iter().map(|skill| (skill.name.clone(), skill.clone())));
        drop(catalog);
        for skill in &mut skills {
            skill.install_dependencies(&self.context).await;
            if let Some(entered) = self.catalog().await.get_mut(&skill.name).filter(|known| known.path == skill.path) {
                entered.dependency_commands.clone_from(&skill.dependency_commands);
            }
        }
        Ok(skills)
    }
}

/// One broken skill does not hide the others.
fn preloaded(context: &Context) -> Catalog {
    let warn = |error: &SkillError| tracing::warn!(%error, "passing over a part of AIO_SKILLS_PATH");
    let paths = context.env("AIO_SKILLS_PATH").unwrap_or_default();
    let paths = paths.split([':', ',']).map(str::trim).filter(|path| !path.is_empty());
    let directories = paths.flat_map(|path| manifest::discover(&context.absolute(path)).inspect_err(warn)).flatten();
    let skills = directories.flat_map(|directory| Skill::load(&directory, None).inspect_err(warn));
    skills.take(MAX_SKILLS).map(|skill| (skill.name.clone(), skill)).collect()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SkillError> + Send + 'static,
) -> Result<T, SkillError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(SkillError::Invalid(panic.to_string())))
}
