//! A folder that stands for a container's root, made from a small image.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandyard_core::{User, privileges, users};
use sandyard_persistence::{Image, Mounts, Processes, Result, Save, SaveOptions, Saved, Tracker};
use sandyard_snapshot::{Hash, Origin};
use tempfile::TempDir;

use crate::store::MemoryStore;

const IMAGE_FOLDERS: [&str; 8] = ["a/a/a", "a/a", "a/b", "a", "b", "var/tmp", "var", ""];
const IMAGE_FILES: [&str; 6] = ["a/a/a/c", "a/a/b", "a/b/a", "a/c", "b/b", "c"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    /// Every walk is a full one, as under Kata.
    Plain,
    Overlay,
    /// An overlay on which the image's folders can be renamed.
    RedirectingOverlay,
}

pub struct Pod {
    pub root: PathBuf,
    pub tracker: Tracker,
    pub image: Image,
    pub mounts: Mounts,
    pub origin: Origin,
    pub user: User,
    disk: Disk,
    _folder: TempDir,
}

pub struct Idle;

impl Processes for Idle {
    fn freeze(&self) -> Box<dyn Send> {
        Box::new(())
    }

    fn mapped_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

impl Pod {
    pub fn plain() -> Self {
        Self::new(Disk::Plain, 0)
    }

    /// `uid` owns the image's files, and saves and restores.
    pub fn new(disk: Disk, uid: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [root, lower, upper, work] = ["root", "lower", "upper", "work"].map(|name| folder.path().join(name));
        let layer = if disk == Disk::Plain { &root } else { &lower };
        IMAGE_FOLDERS.iter().for_each(|path| fs::create_dir_all(layer.join(path)).unwrap());
        IMAGE_FILES.iter().for_each(|path| fs::write(layer.join(path), format!("{path} of the image")).unwrap());
        let built = FileTimes::new().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000));
        for path in IMAGE_FILES.iter().chain(&IMAGE_FOLDERS).map(|path| layer.join(path)) {
            chown(&path, Some(uid), Some(uid)).expect("these tests need root");
            fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
            File::open(path).unwrap().set_times(built).unwrap();
        }
        chown(folder.path(), Some(uid), None).unwrap();
        Image::inspect(layer).next_tick();
        if disk != Disk::Plain {
            [&root, &upper, &work].iter().for_each(|path| fs::create_dir(path).unwrap());
            chown(&upper, Some(uid), Some(uid)).unwrap();
            let redirect = if disk == Disk::Overlay { "off" } else { "on" };
            let [lower, upper, work] = [&lower, &upper, &work].map(|path| path.display());
            let options = format!("lowerdir={lower},upperdir={upper},workdir={work},redirect_dir={redirect},volatile");
            let mounted = Command::new("mount").args(["-t", "overlay", "overlay", "-o", &options]).arg(&root).status();
            assert!(mounted.unwrap().success(), "cannot mount an overlay");
        }
        let user = User { uid, gid: uid, groups: Vec::new(), ..users::current() };
        let image = privileges::as_user(&user, || Image::inspect(&root)).unwrap();
        assert_eq!(image.is_pruned(), disk != Disk::Plain);
        let (tracker, mounts, origin) = (Tracker::new(image.clone()), Mounts::default(), Origin::default());
        Self { root, tracker, image, mounts, origin, user, disk, _folder: folder }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.as_user(|| {
            fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
            fs::write(self.path(path), content).unwrap();
        });
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn as_user<T>(&self, work: impl FnOnce() -> T) -> T {
        privileges::as_user(&self.user, work).unwrap()
    }

    pub fn save(&mut self, store: &Arc<MemoryStore>) -> Result<Saved> {
        self.save_among(store, &Idle)
    }

    pub fn save_among(&mut self, store: &Arc<MemoryStore>, processes: &dyn Processes) -> Result<Saved> {
        let (store, mounts, origin) = (store.clone(), &self.mounts, self.origin.clone());
        let options = SaveOptions { store, processes, mounts, origin, without_workspace: false, compacts: true };
        privileges::as_user(&self.user, || self.tracker.save(&options)).unwrap()
    }

    pub fn restore(&mut self, store: &MemoryStore) -> Result<Vec<PathBuf>> {
        let save = latest(store)?;
        privileges::as_user(&self.user, || self.tracker.restore(store, save, &self.mounts)).unwrap()
    }

    /// Another pod of the same image, with the store's latest save.
    pub fn wake(&self, store: &MemoryStore) -> Self {
        let mut next = Self::new(self.disk, self.user.uid);
        assert_eq!(next.restore(store).unwrap(), Vec::<PathBuf>::new());
        next
    }

    /// All that a restore must bring back, by path.
    pub fn tree(&self) -> BTreeMap<PathBuf, String> {
        let (mut tree, mut first_names) = (BTreeMap::new(), HashMap::new());
        describe(&self.root, Path::new(""), &mut tree, &mut first_names);
        tree
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if self.disk != Disk::Plain {
            let _ = Command::new("umount").arg(&self.root).status();
        }
    }
}

pub fn latest(store: &MemoryStore) -> Result<Save> {
    let id = store.state().latest.expect("there is a save");
    Save::fetch(store, id)
}

fn describe(root: &Path, path: &Path, tree: &mut BTreeMap<PathBuf, String>, firsts: &mut HashMap<u64, PathBuf>) {
    let full = root.join(path);
    let file = full.symlink_metadata().unwrap();
    let (mode, uid, gid, modified) = (file.mode(), file.uid(), file.gid(), (file.mtime(), file.mtime_nsec()));
    let mut text = format!("{mode:o} {uid}:{gid} {modified:?} {:?}", xattrs(&full));
    if file.is_dir() {
        let mut names = Vec::from_iter(full.read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
        names.sort();
        names.iter().for_each(|name| describe(root, &path.join(name), tree, firsts));
    } else if file.nlink() > 1 {
        text += &format!(" linked to {:?}", firsts.entry(file.ino()).or_insert_with(|| path.to_owned()));
    }
    if file.is_file() {
        text += &format!(" {} bytes {}", file.len(), Hash::of(&fs::read(&full).unwrap()));
    } else if file.is_symlink() {
        text += &format!(" -> {:?}", full.read_link().unwrap());
    }
    if !file.file_type().is_socket() {
        tree.insert(path.to_owned(), text);
    }
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut names, mut value) = ([0; 1024], [0; 1024]);
    let length = rustix::fs::llistxattr(path, &mut names).unwrap();
    let names = std::str::from_utf8(&names[..length]).unwrap().split_terminator('\0');
    let read = |name: &str| {
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.to_owned(), value[..length].to_vec())
    };
    names.filter(|name| *name != "security.selinux").map(read).collect()
}

/// Bytes that do not compress, and that no other seed gives.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}
