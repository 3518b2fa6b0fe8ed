//! What each kind of step does in the sandbox of a build.

use std::collections::BTreeMap;
use std::fmt;

use sandyard_protocol::e2b::{USER_VARIABLE, WORKDIR_VARIABLE};
use serde::{Deserialize, Serialize};

use super::progress::Log;
use super::uploads;
use crate::e2b::envd::{Command, Envd, Exit};
use crate::e2b::error::{Error, Result};
use crate::e2b::objects;
use crate::fleet::team::Team;

/// Shell functions that need no more than busybox.
const FUNCTIONS: &str = include_str!("steps.sh");
const ROOT: &str = "root";
const DEFAULT_USER: &str = "user";
/// How much of the end of a failed command's output its error quotes.
const QUOTED_BYTES: usize = 1024;
const MAX_ENV_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default)]
    pub args: Vec<String>,
    pub files_hash: Option<String>,
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Kind {
    #[serde(alias = "ADD")]
    Copy,
    Run,
    #[serde(alias = "ARG")]
    Env,
    Workdir,
    User,
}

impl Step {
    pub fn check(&self) -> Result<()> {
        let needs = match (self.kind, self.args.len()) {
            (Kind::Copy, 0..2) => "a source and a destination",
            (Kind::Copy, _) => return uploads::check_hash(self.files_hash.as_deref().unwrap_or_default()),
            (Kind::Env, count) if count == 0 || count % 2 == 1 => "pairs of a name and a value",
            (_, 0) => "an argument",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the step {:?} needs {needs}", self.to_string())))
    }

    /// The others are quicker to repeat than to save.
    pub fn is_worth_caching(&self) -> bool {
        matches!(self.kind, Kind::Copy | Kind::Run)
    }

    fn arg(&self, index: usize) -> Option<&str> {
        self.args.get(index).map(String::as_str).filter(|arg| !arg.is_empty())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = if self.kind == Kind::Run { &self.args[..self.args.len().min(1)] } else { &self.args };
        write!(formatter, "{} {}", format!("{:?}", self.kind).to_uppercase(), shown.join(" ").trim_end())
    }
}

/// The sandbox of a build, and what the steps so far have set.
pub struct Builder<'a> {
    team: &'a Team,
    pub envd: Envd,
    pub log: &'a Log,
    /// Holds the user and the working directory too.
    env: BTreeMap<String, String>,
    /// Without root there is one account, which every step acts as.
    has_root: bool,
}

impl<'a> Builder<'a> {
    /// An image of the caller's own is given the account `user`, which E2B's programs count on.
    pub async fn prepare(
        team: &'a Team,
        envd: Envd,
        log: &'a Log,
        env: BTreeMap<String, String>,
        is_from_image: bool,
    ) -> Result<Self> {
        let as_root = Command { user: Some(ROOT.to_owned()), ..Command::script("true", &[]) };
        let has_root = match envd.check(&as_root).await {
            Err(error) if error.message.contains("allowRoot") => false,
            outcome => outcome.map(|_| true)?,
        };
        let mut builder = Self { team, envd, log, env, has_root };
        if !has_root {
            log.warn("This template has no root (see allowRoot), so all steps run as one user.");
        } else if is_from_image {
            builder.call(&["prepare_image", DEFAULT_USER]).await?;
            builder.env.insert(USER_VARIABLE.to_owned(), DEFAULT_USER.to_owned());
        }
        Ok(builder)
    }

    pub fn into_env(self) -> BTreeMap<String, String> {
        self.env
    }

    fn user(&self) -> Option<&str> {
        self.env.get(USER_VARIABLE).map(String::as_str)
    }

    /// As a step of the build: with its user, working directory and variables.
    pub fn in_context(&self, command: Command, user: Option<&str>) -> Command {
        let user = user.or(self.user()).filter(|_| self.has_root).map(str::to_owned);
        let cwd = self.env.get(WORKDIR_VARIABLE).cloned().or_else(|| self.user().map(|_| "~".to_owned()));
        Command { user, cwd, env: self.env.clone(), ..command }
    }

    /// One of [`FUNCTIONS`], as root if there is one.
    async fn call(&self, words: &[&str]) -> Result<String> {
        let command = Command::script(&format!("{FUNCTIONS}\n\"$@\""), words);
        self.envd.check(&Command { user: self.has_root.then(|| ROOT.to_owned()), ..command }).await
    }

    /// Runs a command with its output in the log.
    pub async fn follow(&self, command: &Command) -> Result<Exit> {
        let mut streams = [self.log.lines(), self.log.lines()];
        self.envd.follow(command, |bytes, is_error| streams[usize::from(is_error)].push(bytes)).await
    }

    /// Replaces `$NAME` and `${NAME:-default}` as a Dockerfile does. Nothing is run.
    async fn expand(&self, text: &str) -> Result<String> {
        if !text.contains('$') {
            return Ok(text.to_owned());
        }
        let escaped = text.replace('\\', r"\\").replace(r"\\$", r"\$").replace('"', "\\\"").replace('`', r"\`");
        let script = format!("printf %s \"{}\"", escaped.replace("$(", "$\"\"("));
        self.envd.check(&self.in_context(Command::script(&script, &[]), None)).await
    }

    async fn absolute(&self, path: &str) -> Result<String> {
        let path = self.expand(path).await?;
        if path.starts_with('/') {
            return Ok(path);
        }
        let cwd = self.envd.check(&self.in_context(Command::script("pwd", &[]), None)).await?;
        Ok(format!("{}/{path}", cwd.trim_end_matches(['\n', '/'])))
    }

    /// Who owns what a step makes. Empty where there is no choice.
    async fn owner(&self, named: Option<&str>) -> Result<String> {
        match named.or(self.user()) {
            _ if !self.has_root => Ok(String::new()),
            Some(owner) => self.expand(owner).await,
            None => Ok(self.envd.check(&Command::script("id -u", &[])).await?.trim().to_owned()),
        }
    }

    /// A step that `is_cached` has its files in place, and only sets what later steps depend on.
    pub async fn run(&mut self, step: &Step, is_cached: bool) -> Result<()> {
        let first = step.args[0].as_str();
        match step.kind {
            Kind::Run | Kind::Copy if is_cached => {}
            Kind::Run => match self.follow(&self.in_context(Command::login_shell(first), step.arg(1))).await? {
                Exit { code: 0, .. } => {}
                exit => return Err(failure(first, &exit)),
            },
            Kind::Copy => {
                let archive = format!("/tmp/.e2b-copy-{}", objects::random_id());
                let content = uploads::open(self.team, step.files_hash.as_deref().unwrap_or_default()).await?;
                self.envd.upload(&archive, content).await?;
                let (destination, owner) = (self.absolute(&step.args[1]).await?, self.owner(step.arg(2)).await?);
                self.call(&["copy", &archive, first, &destination, &owner, step.arg(3).unwrap_or_default()]).await?;
            }
            Kind::Env => {
                let mut values = Vec::new();
                for pair in step.args.chunks_exact(2) {
                    values.push((pair[0].clone(), self.expand(&pair[1]).await?));
                }
                self.env.extend(values);
                if self.env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES {
                    return Err(Error::invalid(format!("a template's variables are at most {MAX_ENV_BYTES} bytes")));
                }
            }
            Kind::Workdir => {
                let path = self.absolute(first).await?;
                if !is_cached {
                    self.call(&["make_folder", &path, &self.owner(None).await?]).await?;
                }
                self.env.insert(WORKDIR_VARIABLE.to_owned(), path);
            }
            Kind::User if !self.has_root => {}
            Kind::User => {
                let user = self.expand(first).await?;
                if !is_cached {
                    self.call(&["add_user", &user]).await?;
                }
                self.env.insert(USER_VARIABLE.to_owned(), user);
            }
        }
        Ok(())
    }
}

pub fn failure(command: &str, Exit { code, output }: &Exit) -> Error {
    let command = &command[..command.floor_char_boundary(QUOTED_BYTES)];
    let end = output[output.ceil_char_boundary(output.len().saturating_sub(QUOTED_BYTES))..].trim();
    Error::failed(format!("failed to run command '{command}': exit status {code}\n{end}").trim_end())
}
