//! What init containers of the sandbox's image write about its accounts, for the container that follows.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sandyard_core::{User, privileges, users};
use sandyard_protocol::pod;
use serde::{Deserialize, Serialize};

/// The image's `USER`, as the container runtime has resolved it.
#[derive(Serialize, Deserialize)]
struct ImageUser {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    home: PathBuf,
}

/// A container that starts as root cannot see whom its image would have run as.
pub fn write_user(target: &Path) -> anyhow::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let given = std::env::var_os("HOME").map(PathBuf::from);
    let home = given.into_iter().chain(users::by_uid(uid).map(|user| user.home)).find(|home| home.is_absolute());
    let user = ImageUser { uid, gid, groups: privileges::current_groups(), home: home.unwrap_or_else(|| "/".into()) };
    write_readable(target, &serde_json::to_string(&user)?)
}

/// A uid that has no account goes by its number.
pub fn read_user(file: &Path) -> anyhow::Result<User> {
    let ImageUser { uid, gid, groups, home } = serde_json::from_slice(&std::fs::read(file)?)?;
    Ok(User { name: users::by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name), uid, gid, groups, home })
}

/// Writes the image's accounts to `target`, with that of this process added or given the home in `HOME`: `ssh` finds
/// its keys there, and not by `HOME`. The image's groups go beside it, with a name for that of this process.
pub fn write_passwd(target: &Path) -> anyhow::Result<()> {
    // Where the agent comes from an image volume, `install` has not run.
    super::copy_resolver(target.parent().unwrap_or(target)).context("cannot copy /etc/resolv.conf")?;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let home = std::env::var("HOME").unwrap_or_else(|_| pod::HOME.into());
    let table = users::read_table("/etc/passwd");
    let is_own = |line: &&str| users::parse_passwd(line).any(|user| user.uid == uid);
    let own = match table.lines().find(is_own) {
        Some(line) => {
            let mut fields: Vec<&str> = line.split(':').collect();
            fields[5] = &home;
            fields.join(":")
        }
        None => {
            let name = if users::by_name(pod::USER).is_some() { "sandbox" } else { pod::USER };
            let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
            format!("{name}:x:{uid}:{gid}::{home}:{shell}")
        }
    };
    write_lines(target, table.lines().filter(|line| !is_own(line)).chain([own.as_str()]))?;

    let groups = users::groups();
    let name = if groups.iter().any(|(_, name)| name == pod::USER) { "sandbox" } else { pod::USER };
    let own = groups.iter().all(|(id, _)| *id != gid).then(|| format!("{name}:x:{gid}:"));
    write_lines(&target.with_file_name("group"), users::read_table("/etc/group").lines().chain(own.as_deref()))
}

fn write_lines<'a>(target: &Path, lines: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    write_readable(target, &lines.flat_map(|line| [line, "\n"]).collect::<String>())
}

fn write_readable(target: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(target, text)
        .and_then(|()| std::fs::set_permissions(target, std::fs::Permissions::from_mode(0o644)))
        .with_context(|| format!("cannot write {}", target.display()))
}
