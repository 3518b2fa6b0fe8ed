//! Tells the image's files from those that have changed since, by their change time.
//!
//! An overlay file system copies a folder up before anything below it is changed, which renews the folder's change
//! time. Where that is seen to hold, a walk skips the folders that are older than the container.

use std::collections::HashSet;
use std::ffi::CStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, FsWord, OFlags, StatxFlags};
use rustix::time::{ClockId, clock_gettime};
use sandyard_core::process;
use sandyard_snapshot::Time;

use crate::fs::{self, Stat};
use crate::mounts;

const OVERLAY_MAGIC: FsWord = 0x794c_7630;
/// Folders two levels down, in one of which most images let anyone write.
const PROBE_FOLDERS: [&str; 3] = ["var/tmp", "run/lock", "usr/local"];
const PROBE_FILE: &str = ".sandyard-trial";
const REDIRECT_DEFAULT: &str = "/sys/module/overlay/parameters/redirect_dir";
/// Under gVisor or Kata, another kernel stamps the files of a volume, with a clock that may be a tick behind ours.
const FOREIGN_CLOCK_NANOS: i64 = 10_000_000;
const MAX_TICK_MILLISECONDS: usize = 50;

#[derive(Clone)]
pub struct Image {
    root: PathBuf,
    started: Time,
    /// When the overlay was made, if older folders can be skipped.
    made: Option<Time>,
    is_gvisor: bool,
    /// Where a folder of the image can be renamed, its files keep their times. So each folder's place is recorded.
    places: Option<Arc<HashSet<u64>>>,
}

impl Image {
    /// Call it before anything under `root` is changed.
    pub fn inspect(root: &Path) -> Self {
        let is_overlay = rustix::fs::statfs(root).is_ok_and(|it| it.f_type == OVERLAY_MAGIC);
        let born = rustix::fs::statx(CWD, root, AtFlags::empty(), StatxFlags::BTIME).ok();
        let born = born.filter(|it| is_overlay && it.stx_mask & StatxFlags::BTIME.bits() != 0);
        let (made, is_gvisor) = (born.map(|it| fs::time(it.stx_btime)), process::is_gvisor());
        let mut image = Self { root: root.to_owned(), started: Time::default(), made, is_gvisor, places: None };
        image.started = image.now();
        // gVisor's overlay has no birth time. Until now it has copied up only the folders above mounts, and every
        // walk enters those.
        let made = if is_gvisor { is_overlay.then_some(image.started) } else { made };
        image.made = made.filter(|made| renews_parents(root, *made));
        if !is_overlay || redirects_folders(root) {
            let mut places = HashSet::new();
            if let Ok(folder) = fs::open_root(root) {
                record_places(folder.as_fd(), &mut places);
            }
            image.places = Some(Arc::new(places));
        }
        image
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether walks skip the image's folders.
    pub fn is_pruned(&self) -> bool {
        self.made.is_some()
    }

    /// No file that is changed from now on gets an earlier time.
    pub fn now(&self) -> Time {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let nanos = now.tv_nsec - if self.is_pruned() && !self.is_gvisor { 0 } else { FOREIGN_CLOCK_NANOS };
        Time { seconds: now.tv_sec + nanos.div_euclid(1_000_000_000), nanos: nanos.rem_euclid(1_000_000_000) as u32 }
    }

    /// Waits until earlier changes can be told from later ones, which takes one tick of the kernel's clock.
    pub fn next_tick(&self) -> Time {
        let exact = clock_gettime(ClockId::Realtime);
        let exact = Time { seconds: exact.tv_sec, nanos: exact.tv_nsec as u32 };
        for _ in (0..MAX_TICK_MILLISECONDS).take_while(|_| self.now() <= exact) {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.now()
    }

    pub(crate) fn has_changed(&self, file: &Stat) -> bool {
        file.has_changed_since(self.started)
    }

    /// The runtime copies some folders up before the agent starts, so these count from the overlay's making.
    pub(crate) fn may_hold_changes(&self, folder: &Stat) -> bool {
        self.made.is_none_or(|made| folder.has_changed_since(made))
    }

    /// Whether a folder is not the one that the image has under this name.
    pub(crate) fn is_displaced(&self, parent: &Stat, name: &CStr, folder: &Stat) -> bool {
        self.places.as_ref().is_some_and(|places| !places.contains(&place(parent, name, folder)))
    }
}

/// Tests whether the overlay behaves that way: makes a change, and checks the folder above it.
fn renews_parents(root: &Path, made: Time) -> bool {
    let is_tried = |folder: &PathBuf| {
        let file = folder.join(PROBE_FILE);
        folder.canonicalize().is_ok_and(|real| real == *folder)
            && std::fs::File::create_new(&file).is_ok()
            && std::fs::remove_file(&file).is_ok()
    };
    let tried = PROBE_FOLDERS.iter().map(|folder| root.join(folder)).find(is_tried);
    let above = tried.as_deref().and_then(Path::parent).and_then(|parent| Stat::at(CWD, parent).ok());
    above.is_some_and(|above| above.has_changed_since(made))
}

/// Without this option an overlay refuses to rename a folder of the image, and programs copy it.
fn redirects_folders(root: &Path) -> bool {
    let table = mounts::table().unwrap_or_default();
    let options = table.iter().rfind(|mount| mount.path == root).map_or("", |mount| &mount.options);
    match options.split(',').find_map(|option| option.strip_prefix("redirect_dir=")) {
        Some(value) => value == "on",
        None => options.contains("metacopy=on") || std::fs::read(REDIRECT_DEFAULT).is_ok_and(|it| it.starts_with(b"Y")),
    }
}

/// A folder that is missed here is saved whole if it ever changes.
fn record_places(folder: BorrowedFd<'_>, places: &mut HashSet<u64>) {
    let Ok(parent) = Stat::of(folder) else { return };
    let mut names = Vec::new();
    let _ = fs::for_each_name(folder, |name, kind| {
        names.extend(matches!(kind, FileType::Directory | FileType::Unknown).then(|| name.to_owned()));
    });
    for name in names {
        let Ok(stat) = Stat::at(folder, &name) else { continue };
        if stat.is_folder() && !stat.is_mount_root {
            places.insert(place(&parent, &name, &stat));
            if stat.id.0 == parent.id.0
                && let Ok(inner) = fs::open(folder, &name, OFlags::DIRECTORY)
            {
                record_places(inner.as_fd(), places);
            }
        }
    }
}

fn place(parent: &Stat, name: &CStr, folder: &Stat) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((parent.id, name, folder.id))
}
