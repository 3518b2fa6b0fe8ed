//! Whom a call acts as, and where its paths start.

use std::path::{Component, Path, PathBuf};

use sandyard_core::{Context, User, UserError, privileges, users};
use sandyard_files::Files;
use sandyard_protocol::e2b::{USER_VARIABLE, WORKDIR_VARIABLE};

use crate::error::{Kind, Result};

/// The account that every E2B template has, and that older SDKs always name.
const DEFAULT_NAME: &str = "user";

pub struct Account {
    pub user: User,
    /// Where a command starts, and what an empty path means.
    pub directory: PathBuf,
}

impl Account {
    /// The one that a call names, else the template's, else the sandbox's default user.
    pub fn find(context: &Context, requested: Option<&str>) -> Result<Self> {
        let template_user = context.env(USER_VARIABLE);
        let user = match requested.filter(|name| !name.is_empty()).or(template_user.as_deref()) {
            Some(name) => find_with_group(context, name)?,
            None => context.user().clone(),
        };
        let directory = match context.env(WORKDIR_VARIABLE) {
            Some(directory) => user.home.join(directory),
            None if template_user.is_none() && user.uid == context.user().uid => context.workspace(),
            None => user.home.clone(),
        };
        Ok(Self { user, directory })
    }

    /// As on E2B, files are reached with root's rights, and the account only owns what is made.
    pub fn files(&self, files: &Files) -> Files {
        files.clone().with_root_for(self.user.clone())
    }

    /// Relative paths and `~` start at the home.
    pub fn resolve(&self, path: &str) -> String {
        let relative = match path {
            "" => return self.directory.to_string_lossy().into_owned(),
            _ if path.starts_with('/') => return path.to_owned(),
            "~" => "",
            _ => path.strip_prefix("~/").unwrap_or(path),
        };
        let mut absolute = self.user.home.clone();
        for component in Path::new(relative).components() {
            match component {
                Component::ParentDir => _ = absolute.pop(),
                Component::Normal(name) => absolute.push(name),
                _ => {}
            }
        }
        absolute.to_string_lossy().into_owned()
    }
}

/// Takes what a Dockerfile's `USER` does: a name or a number, and optionally `:group`.
fn find_with_group(context: &Context, text: &str) -> Result<User> {
    let Some((name, group)) = text.split_once(':') else { return find_user(context, text) };
    let user = find_user(context, name)?;
    let named = users::groups().into_iter().find(|(_, name)| name == group).map(|(gid, _)| gid);
    let unknown = || Kind::Unauthenticated.with(format!("invalid group: '{group}'"));
    match named.or_else(|| parse_id(group)).ok_or_else(unknown)? {
        gid if gid == user.gid => Ok(user),
        gid if privileges::has_root() => Ok(User { gid, groups: vec![gid], ..user }),
        _ => Err(UserError::NotRoot { name: text.to_owned(), agent_uid: user.uid }.into()),
    }
}

fn find_user(context: &Context, name: &str) -> Result<User> {
    match (context.find_user(name), parse_id(name)) {
        (Err(UserError::Unknown(_)), _) if name == DEFAULT_NAME => Ok(context.user().clone()),
        (Err(UserError::Unknown(_)), Some(uid)) if privileges::has_root() => {
            Ok(User { name: name.to_owned(), uid, gid: 0, groups: Vec::new(), home: "/".into() })
        }
        (found, _) => Ok(found?),
    }
}

/// To the kernel the highest id means "leave it as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}
