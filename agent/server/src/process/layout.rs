//! Makes the server the sandbox's user, and finds that user's folders.
//!
//! A pod with `allowRoot` starts as root, and says whom to act as: a uid, or the image's own user.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use procfs::process::Process;
use rustix::fs::Access;
use sandyard_core::{Layout, User, privileges, users};
use sandyard_protocol::pod;

use super::accounts::read_user;
use super::init::STOP;

/// Some images and accounts have one of these as their home.
const SYSTEM_FOLDERS: [&str; 5] = ["/tmp", "/bin", "/sbin", "/usr/bin", "/usr/sbin"];

/// No thread may have been started. `is_pod` is false for an agent that is not the first process of a pod's container.
pub fn take_layout(is_pod: bool) -> anyhow::Result<Layout> {
    let working_dir = env::current_dir().ok().filter(|_| is_pod);
    let mut layout = match env::var_os(pod::IMAGE_USER_FILE_VARIABLE).map(PathBuf::from) {
        Some(file) => {
            let user =
                read_user(&file).with_context(|| format!("cannot read the image's user in {}", file.display()))?;
            become_user(&user)?;
            Layout { user, working_dir, workspace_volume: None, links_home: false, keeps_image_env: true }
        }
        None => {
            if let Ok(uid) = env::var(pod::USER_VARIABLE) {
                become_user(&fixed_user(uid.parse().with_context(|| format!("{} is no uid", pod::USER_VARIABLE))?))?;
            }
            let layout = Layout::current();
            // An image with no `WORKDIR` starts in `/`, where this user can write nothing.
            let is_usable = |it: &PathBuf| it.parent().is_some() && rustix::fs::access(it, Access::EXEC_OK).is_ok();
            Layout { working_dir: working_dir.filter(is_usable).filter(|it| *it != layout.user.home), ..layout }
        }
    };
    layout.workspace_volume = env::var_os(pod::WORKSPACE_DIR_VARIABLE).map(PathBuf::from);
    let image_home = env::var_os(pod::IMAGE_HOME_VARIABLE);
    // Otherwise the controller knew the home, and has mounted the workspace there.
    if let Some(volume) = &layout.workspace_volume
        && (layout.keeps_image_env || image_home.is_some_and(|home| layout.user.home == home))
    {
        layout.links_home = can_replace(&layout.user.home, volume);
        if !layout.links_home {
            layout.user.home = volume.clone();
        }
    }
    Ok(layout)
}

fn fixed_user(uid: u32) -> User {
    let unlisted = || User { name: pod::USER.into(), uid, gid: uid, groups: Vec::new(), home: pod::HOME.into() };
    // Its group is the pod's `fsGroup`, whatever the image says.
    let user = User { gid: uid, ..users::by_uid(uid).unwrap_or_else(unlisted) };
    User { groups: users::groups_of(&user, &users::read_table("/etc/group")), ..user }
}

fn become_user(user: &User) -> anyhow::Result<()> {
    privileges::become_user(user).with_context(|| format!("cannot act as uid {}", user.uid))?;
    // A change of identity clears it.
    Ok(rustix::process::set_parent_process_death_signal(Some(STOP))?)
}

/// Whether a link can take the place of `home`. That takes root, and it must hold no mount and no folder of the system.
fn can_replace(home: &Path, volume: &Path) -> bool {
    let real = home.canonicalize().unwrap_or_else(|_| home.to_owned());
    // After a restart of the server, the link is there already.
    let is_linked = home.is_symlink() && real == volume;
    let mut fixed = mount_points().into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from));
    is_linked || privileges::has_root() && !fixed.any(|folder| folder.starts_with(&real))
}

pub fn is_mount_point(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|real| mount_points().contains(&real))
}

pub(super) fn mount_points() -> Vec<PathBuf> {
    let mounts = Process::myself().and_then(|own| own.mountinfo()).map(|it| it.0).unwrap_or_default();
    mounts.into_iter().map(|mount| mount.mount_point).collect()
}
