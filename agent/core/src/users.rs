//! Accounts, read from `/etc/passwd` and `/etc/group` directly because a static binary cannot use NSS.

use std::path::PathBuf;

use http::StatusCode;
use sandyard_protocol::pod;

use crate::{ApiError, ErrorCode, privileges};

/// An account that a process can run as or a file can belong to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// Its supplementary groups, in rising order. [`all`] and [`parse_passwd`] leave them out.
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

/// Why the `user` field of a request cannot be honoured.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UserError {
    #[error("no such user: {0}")]
    Unknown(String),
    #[error(
        "cannot run as {name}: the agent is running as uid {agent_uid} and only root can change identity. A Sandbox \
         with `allowRoot: true` has root"
    )]
    NotRoot { name: String, agent_uid: u32 },
    #[error("cannot run as {0}: AIO_DEFAULT_USER is set, so accounts with uid 0 are refused")]
    Privileged(String),
    #[error("AIO_DEFAULT_USER is unusable: {0}")]
    BadDefault(Box<UserError>),
}

impl From<UserError> for ApiError {
    fn from(error: UserError) -> Self {
        match error {
            UserError::Unknown(_) => Self::bad_request(error),
            UserError::NotRoot { .. } | UserError::Privileged(_) => {
                Self::bad_request(error).code(ErrorCode::PermissionDenied)
            }
            UserError::BadDefault(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error).code(ErrorCode::Unsupported),
        }
    }
}

/// The accounts in the text of a passwd file. Lines that cannot be read are skipped.
pub fn parse_passwd(text: &str) -> impl Iterator<Item = User> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        let (uid, gid) = (parse_id(fields.nth(1)?)?, parse_id(fields.next()?)?);
        Some(User { name, uid, gid, groups: Vec::new(), home: fields.nth(1)?.into() })
    })
}

/// Every account in `/etc/passwd`; none if the image has no such file.
pub fn all() -> Vec<User> {
    parse_passwd(&read_table("/etc/passwd")).collect()
}

/// Root has an account even in an image that lists none.
pub fn by_uid(uid: u32) -> Option<User> {
    let root = || User { name: "root".into(), uid: 0, gid: 0, groups: Vec::new(), home: "/".into() };
    all().into_iter().find(|user| user.uid == uid).or_else(|| (uid == 0).then(root)).map(with_groups)
}

/// The account with this name, or with this number written as text.
pub fn by_name(name: &str) -> Option<User> {
    let named = all().into_iter().find(|user| user.name == name).map(with_groups);
    named.or_else(|| by_uid(if name == "root" { 0 } else { parse_id(name)? }))
}

/// Every `(gid, name)` in `/etc/group`.
pub fn groups() -> Vec<(u32, String)> {
    parse_groups(&read_table("/etc/group")).map(|(gid, name, _)| (gid, name.to_owned())).collect()
}

/// The groups of `user` by the text of a group file: its own, and those that list it.
pub fn groups_of(user: &User, table: &str) -> Vec<u32> {
    let listing = parse_groups(table).filter(|(.., members)| members.split(',').any(|name| name.trim() == user.name));
    let mut groups = Vec::from_iter(listing.map(|(gid, ..)| gid).chain([user.gid]));
    groups.sort_unstable();
    groups.dedup();
    groups
}

fn with_groups(user: User) -> User {
    User { groups: groups_of(&user, &read_table("/etc/group")), ..user }
}

/// The id, name and members of each.
fn parse_groups(table: &str) -> impl Iterator<Item = (u32, &str, &str)> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        Some((parse_id(fields.nth(1)?)?, name, fields.next().unwrap_or_default()))
    })
}

/// To the kernel the highest id means "leave it as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// Empty if the image has no such file.
pub fn read_table(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The account of this thread. The image may have no entry for its uid, and no home that it can write to.
pub fn current() -> User {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let listed = by_uid(uid);
    let homes = [
        std::env::var_os(pod::IMAGE_HOME_VARIABLE).map(PathBuf::from),
        std::env::var_os("HOME").map(PathBuf::from),
        listed.as_ref().map(|user| user.home.clone()),
        Some(pod::HOME.into()),
    ];
    let home = homes.into_iter().flatten().find(|home| is_usable_home(home)).unwrap_or_else(|| {
        let scratch = std::env::temp_dir().join(format!("home-{uid}"));
        if std::fs::create_dir_all(&scratch).is_ok() { scratch } else { "/".into() }
    });
    let name = listed.map(|user| user.name).or_else(|| std::env::var("USER").ok().filter(|name| !name.is_empty()));
    User { name: name.unwrap_or_else(|| pod::USER.to_owned()), uid, gid, groups: privileges::current_groups(), home }
}

fn is_usable_home(home: &std::path::Path) -> bool {
    // Container runtimes set HOME to `/` for a uid that has no entry.
    home.is_absolute() && home.parent().is_some() && rustix::fs::access(home, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The account with this name, if the agent, whose own is `agent`, can act as it.
pub(crate) fn find(agent: &User, name: &str) -> Result<User, UserError> {
    if name == agent.name || parse_id(name) == Some(agent.uid) {
        return Ok(with_new_groups(agent));
    }
    match by_name(name).ok_or_else(|| UserError::Unknown(name.to_owned()))? {
        user if user.uid == agent.uid => Ok(with_new_groups(agent)),
        user if privileges::has_root() => Ok(user),
        _ => Err(UserError::NotRoot { name: name.to_owned(), agent_uid: agent.uid }),
    }
}

/// The agent's own account with the groups that it has joined since the start, as a new login would have them.
fn with_new_groups(agent: &User) -> User {
    let mut user = agent.clone();
    if user.uid != 0 && privileges::has_root() {
        user.groups.extend(groups_of(agent, &read_table("/etc/group")).into_iter().filter(|gid| *gid != agent.gid));
        user.groups.sort_unstable();
        user.groups.dedup();
    }
    user
}

/// Applies the rules of the `user` field: the named account, else the default one, else the agent's own.
pub(crate) fn resolve(agent: &User, requested: Option<&str>, default: Option<&str>) -> Result<User, UserError> {
    match (requested.filter(|name| !name.is_empty()), default) {
        (Some(name), default) => {
            let user = find(agent, name)?;
            let escalates = user.uid == 0 && default.is_some_and(|default| default != user.name);
            if escalates { Err(UserError::Privileged(user.name)) } else { Ok(user) }
        }
        (None, Some(name)) => find(agent, name).map_err(|error| UserError::BadDefault(Box::new(error))),
        (None, None) => Ok(with_new_groups(agent)),
    }
}
