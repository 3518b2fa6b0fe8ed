//! What the kubelet counts against `ephemeral-storage`, measured from inside the container.
//!
//! That is each `emptyDir` on disk, and whatever has been written over the image. An overlay file system copies a
//! folder when anything below it is written, which renews its change time. So the image's own folders are not entered.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use procfs::process::{FDPermissions, Process};
use sandyard_core::privileges;

/// Smaller files are counted, but not remembered.
const LARGE_FILE_BYTES: u64 = 1 << 20;
/// The runtime changes some folders between making the container and starting it.
const MAX_START_DELAY: Duration = Duration::from_secs(600);

/// A device and an inode.
pub type FileId = (u64, u64);

pub struct LargeFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub changed: SystemTime,
}

#[derive(Default)]
pub struct DiskScan {
    pub used: u64,
    pub large_files: HashMap<FileId, LargeFile>,
}

pub struct Storage {
    /// The folders in which everything counts.
    volumes: Vec<PathBuf>,
    /// The folders that no walk enters from above.
    borders: HashSet<PathBuf>,
    container_made: SystemTime,
    container_started: SystemTime,
}

impl Storage {
    pub fn new(home: &Path, has_workspace: bool, container_started: SystemTime) -> Self {
        let mounts = Process::myself().and_then(|own| own.mountinfo()).map(|it| it.0).unwrap_or_default();
        let on_disk = mounts.iter().filter(|it| it.root.contains("kubernetes.io~empty-dir") && it.fs_type != "tmpfs");
        let mut on_disk = Vec::from_iter(on_disk);
        on_disk.sort_by_key(|it| (Path::new(&it.root), it.mount_point != home));
        // A volume may be mounted twice, whole or by `subPath`.
        on_disk.dedup_by(|inner, outer| Path::new(&inner.root).starts_with(&outer.root));
        let mut volumes = Vec::from_iter(on_disk.iter().map(|it| it.mount_point.clone()).filter(|it| it != home));
        let mut borders: HashSet<PathBuf> = mounts.into_iter().map(|it| it.mount_point).collect();
        // A home that is no volume is a folder of the image's like any other.
        volumes.extend((!has_workspace && borders.contains(home)).then(|| home.to_owned()));
        borders.extend(has_workspace.then(|| home.to_owned()));
        let earliest = container_started - MAX_START_DELAY;
        let made = Path::new("/").metadata().and_then(|root| root.created()).unwrap_or(earliest);
        Self { volumes, borders, container_made: made.clamp(earliest, container_started), container_started }
    }

    /// The free bytes of each disk, which other pods use too.
    pub fn free_bytes(&self) -> Vec<u64> {
        let folders = self.volumes.iter().map(PathBuf::as_path).chain([Path::new("/")]);
        folders.map(|folder| rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bfree * disk.f_frsize)).collect()
    }

    pub fn scan(&self) -> DiskScan {
        let (mut scan, mut linked) = (DiskScan::default(), HashSet::new());
        let mut pending = Vec::from_iter(self.volumes.iter().map(|volume| (volume.clone(), true)));
        pending.push(("/".into(), false));
        while let Some((folder, is_volume)) = pending.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let Ok(file) = entry.metadata() else { continue };
                let (id, bytes, changed) = ((file.dev(), file.ino()), file.blocks() * 512, change_time(&file));
                let new_from = if file.is_dir() { self.container_made } else { self.container_started };
                let is_repeat = !file.is_dir() && file.nlink() > 1 && !linked.insert(id);
                if is_repeat || !is_volume && changed < new_from {
                    continue;
                }
                if file.is_dir() || bytes >= LARGE_FILE_BYTES {
                    let path = entry.path();
                    if self.borders.contains(&path) {
                        continue;
                    } else if file.is_dir() {
                        pending.push((path, is_volume));
                    } else {
                        scan.large_files.insert(id, LargeFile { path, bytes, changed });
                    }
                }
                scan.used += bytes;
            }
        }
        scan
    }
}

fn change_time(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

/// The regular files that a process has open for writing, each with its path under `/proc`.
pub fn open_for_writing(pid: u32) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let files = privileges::as_owner_of(pid, || {
        let descriptors = Process::new(pid.cast_signed()).and_then(|it| it.fd()).into_iter().flatten().flatten();
        let writable = descriptors.filter(|it| it.mode().contains(FDPermissions::WRITE));
        Vec::from_iter(writable.filter_map(|descriptor| {
            let path = PathBuf::from(format!("/proc/{pid}/fd/{}", descriptor.fd));
            let file = path.metadata().ok().filter(Metadata::is_file)?;
            Some((path, file))
        }))
    });
    files.into_iter()
}

/// The bytes that a process, with the children that it has outlived, has written to any disk.
pub fn written_bytes(pid: u32) -> u64 {
    privileges::as_owner_of(pid, || {
        Process::new(pid.cast_signed()).and_then(|it| it.io()).map_or(0, |io| io.write_bytes)
    })
}
