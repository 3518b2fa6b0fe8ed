//! What is known of this container. The init process makes it, so it outlasts a restart of the server.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};
use sandyard_core::Context;
use sandyard_protocol::pod;
use sandyard_snapshot::Origin;

use crate::{Image, Mounts, Result, Role, mounts};

/// A folder in the state volume, which outlasts the container as the home does.
const VOLUMES_RESTORED: &str = "restored";

static CONTAINER: OnceLock<Container> = OnceLock::new();

pub struct Container {
    pub image: Image,
    /// A file in memory, out of the user's reach, whose length is the [`Progress`].
    progress: File,
    state_dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    NotRestored,
    /// The sandbox began without asking the store.
    Started,
    /// The store has no files but those that these came from, so they may be saved.
    Verified,
}

/// Call it before anything is written, and before the server is forked. Only the first process of a pod keeps files.
pub fn prepare() {
    if std::process::id() == 1
        && std::env::var_os(pod::POD_UID_VARIABLE).is_some()
        && let Ok(progress) = memfd_create("restore", MemfdFlags::CLOEXEC)
    {
        let state_dir = std::env::var_os(pod::STATE_DIR_VARIABLE).map_or(pod::STATE_DIR.into(), PathBuf::from);
        let _ =
            CONTAINER.set(Container { image: Image::inspect(Path::new("/")), progress: progress.into(), state_dir });
    }
}

impl Container {
    pub fn get() -> Option<&'static Self> {
        CONTAINER.get()
    }

    pub fn progress(&self) -> Result<Progress> {
        Ok(match self.progress.metadata()?.len() {
            0 => Progress::NotRestored,
            1 => Progress::Started,
            _ => Progress::Verified,
        })
    }

    pub fn set_progress(&self, progress: Progress) -> Result<()> {
        // Without the mark, the next container restores the volumes too, which is still a whole save.
        let _ = std::fs::create_dir(self.state_dir.join(VOLUMES_RESTORED));
        Ok(self.progress.set_len(progress as u64)?)
    }

    /// Whether an earlier container of this pod served the sandbox, and so left volumes that are newer than any save.
    pub fn are_volumes_restored(&self) -> bool {
        self.state_dir.join(VOLUMES_RESTORED).exists()
    }
}

/// `home` is the role of the home's `emptyDir`. They are read again for each save, since a rename can move a mount.
pub fn mounts(context: &Context, home: Role, workspace: Role) -> Result<Mounts> {
    let (home_path, workspace_path) = (real(Path::new(pod::HOME)), context.workspace_volume().map(real));
    let mut mounts = Mounts::default();
    for mount in mounts::table()?.iter().filter(|mount| mount.path != Path::new("/")) {
        // gVisor puts its own file system on an empty /tmp, and containerd a folder of the node on each VOLUME.
        let is_tmp = mount.path == Path::new("/tmp") && mount.kind == "tmpfs" && mount.source == "none";
        let is_of_image =
            mount.root.contains("/io.containerd.grpc.v1.cri/containers/") && mount.root.contains("/volumes/");
        let role = match &mount.path {
            path if Some(path) == workspace_path.as_ref() => workspace,
            path if *path == home_path => home,
            _ if is_tmp || is_of_image => Role::Volume,
            _ => Role::Foreign,
        };
        mounts.set(&mount.path, role);
    }
    let scratch = context.runtime_root();
    if let (Some(parent), Some(name)) = (scratch.parent(), scratch.file_name()) {
        mounts.set(&real(parent).join(name), Role::Scratch);
    }
    Ok(mounts)
}

pub fn origin(context: &Context) -> Origin {
    let text = |path: &Path| real(path).to_string_lossy().into_owned();
    Origin {
        uid: context.user().uid,
        gid: context.user().gid,
        home: text(context.home()),
        working_dir: text(&context.workspace()),
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
