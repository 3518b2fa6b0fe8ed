//! Finds the container's control groups, under cgroup v1 and v2, and reads their files.

use std::path::{Path, PathBuf};

pub const MOUNT: &str = "/sys/fs/cgroup";
/// Version 1 writes "no limit" as a number near 2^63.
pub const UNLIMITED_FROM: u64 = 1 << 62;

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// This process's group for a controller, such as `memory`.
    pub fn own(controller: &str) -> Self {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mount = Path::new(MOUNT);
        Self::find(mount, &membership, if is_v2(mount) { "" } else { controller })
    }

    /// `membership` is the text of `/proc/self/cgroup`, and `controller` is empty for version 2.
    /// A container has its own group mounted as the root, even where its membership names the host's path.
    pub fn find(mount: &Path, membership: &str, controller: &str) -> Self {
        let root = mount.join(controller);
        let own = membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then(|| root.join(path.trim_start_matches('/')))
        });
        Self(own.filter(|own| own.is_dir()).unwrap_or(root))
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    pub fn number(&self, file: &str) -> Option<u64> {
        std::fs::read_to_string(self.path(file)).ok()?.trim().parse().ok()
    }

    /// Looks names up in a file whose lines hold a name and a number.
    pub fn table(&self, file: &str) -> impl Fn(&str) -> Option<u64> + use<> {
        let text = std::fs::read_to_string(self.path(file)).unwrap_or_default();
        move |name| look_up(&text, name)
    }
}

/// The number on the line that starts with `name`.
pub fn look_up(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

pub fn is_v2(mount: &Path) -> bool {
    mount.join("cgroup.controllers").exists()
}
