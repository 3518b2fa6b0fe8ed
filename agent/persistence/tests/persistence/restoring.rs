//! Where a restore writes, and where it does not.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use sandyard_persistence::Role;
use sandyard_snapshot::Origin;

use crate::pod::{Disk, Pod, latest};
use crate::store::MemoryStore;

#[test]
fn mounts_and_scratch_files_are_neither_saved_nor_removed() {
    let mount = |pod: &mut Pod, secret: &str| {
        pod.write("a/secrets/token", secret);
        pod.write("scratch/key", secret);
        pod.mounts.set(Path::new("/a/secrets"), Role::Foreign);
        pod.mounts.set(Path::new("/scratch"), Role::Scratch);
    };
    let (store, mut pod, mut next) = (Arc::new(MemoryStore::default()), Pod::plain(), Pod::plain());
    mount(&mut pod, "first");
    pod.write(".sandyard-123456789012.part", "half an upload");
    let _listener = UnixListener::bind(pod.path("socket")).unwrap();
    pod.save(&store).unwrap();
    assert!(latest(&store).unwrap().entries.iter().all(|entry| entry.extents().is_empty()));

    mount(&mut next, "second");
    next.write("only/here/token", "second");
    next.write("only/by-a-helper", "stale");
    next.mounts.set(Path::new("/only/here"), Role::Foreign);
    let _listeners = [".sandyard-desktop", "stale"].map(|name| UnixListener::bind(next.path(name)).unwrap());
    next.write(".sandyard-file", "stale");
    assert!(next.restore(&store).unwrap().is_empty());
    assert_eq!([".sandyard-desktop", "stale", ".sandyard-file"].map(|it| next.path(it).exists()), [true, false, false]);
    assert_eq!(["a/secrets/token", "scratch/key", "only/here/token"].map(|path| next.read(path)), ["second"; 3]);
    assert!(!next.path("only/by-a-helper").exists() && !next.path("socket").exists());
}

#[test]
fn nothing_is_written_into_a_mount_or_through_a_link() {
    let (store, mut pod, mut next) = (Arc::new(MemoryStore::default()), Pod::plain(), Pod::plain());
    for path in ["claim/file", "to-folder/file", "to-file", "above"] {
        pod.write(path, "saved");
    }
    pod.save(&store).unwrap();

    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("file"), "outside").unwrap();
    symlink(outside.path(), next.path("to-folder")).unwrap();
    symlink(outside.path().join("file"), next.path("to-file")).unwrap();
    for mount in ["claim", "above/mount"] {
        next.write(&format!("{mount}/file"), "mounted");
        next.mounts.set(Path::new(mount), Role::Foreign);
    }
    assert_eq!(next.restore(&store).unwrap(), ["/above", "/claim"].map(PathBuf::from));
    assert_eq!(fs::read_to_string(outside.path().join("file")).unwrap(), "outside");
    assert_eq!(["claim/file", "above/mount/file"].map(|path| next.read(path)), ["mounted"; 2]);
    assert_eq!(["to-folder/file", "to-file"].map(|path| next.read(path)), ["saved"; 2]);
}

#[test]
fn a_file_in_a_folder_of_roots_is_rewritten_in_place() {
    let [mut pod, mut next] = [(); 2].map(|()| Pod::new(Disk::Plain, 1000));
    for pod in [&pod, &next] {
        chown(pod.path("b"), Some(0), Some(0)).unwrap();
    }
    let store = Arc::new(MemoryStore::default());
    pod.write("b/b", "new");
    fs::write(pod.path("b/roots"), "private").unwrap();
    fs::set_permissions(pod.path("b/roots"), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(pod.save(&store).unwrap().unreadable, Some("/b/roots".into()));
    next.restore(&store).unwrap();
    assert_eq!(next.read("b/b"), "new");
}

#[test]
fn paths_may_be_longer_than_a_system_call_takes() {
    let descend = |pod: &Pod, makes: bool| {
        (0..40).fold(OwnedFd::from(File::open(&pod.root).unwrap()), |folder, _| {
            let name = "n".repeat(255);
            if makes {
                mkdirat(&folder, &name, Mode::RWXU).unwrap();
            }
            openat(&folder, &name, OFlags::DIRECTORY, Mode::empty()).unwrap()
        })
    };
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    let file = File::from(openat(descend(&pod, true), "file", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap());
    let accessed = SystemTime::UNIX_EPOCH + Duration::new(12, 34);
    file.set_len(7).and_then(|()| file.set_times(FileTimes::new().set_accessed(accessed))).unwrap();
    pod.save(&store).unwrap();
    let woken = pod.wake(&store);
    let file = File::from(openat(descend(&woken, false), "file", OFlags::RDONLY, Mode::empty()).unwrap());
    assert_eq!(file.metadata().map(|it| (it.len(), it.accessed().unwrap())).unwrap(), (7, accessed));
}

#[test]
fn only_the_home_and_the_working_folder_carry_over_to_another_image() {
    let (store, mut pod, mut next) = (Arc::new(MemoryStore::default()), Pod::new(Disk::Plain, 1000), Pod::plain());
    pod.origin = Origin { uid: 1000, gid: 1000, home: "/home/gem".into(), working_dir: "/a/a".into() };
    for path in ["home/gem/notes/today", "a/a/b", "a/a/new", "a/elsewhere", "c"] {
        pod.write(path, "changed");
    }
    fs::remove_dir_all(pod.path("a/a/a")).unwrap();
    pod.save(&store).unwrap();

    next.write("root/.profile", "of the new image");
    let origin = Origin { home: "/root".into(), working_dir: "/".into(), ..Origin::default() };
    assert!(next.tracker.carry_over(&*store, &latest(&store).unwrap(), &next.mounts, &origin).unwrap().is_empty());
    assert_eq!(["root/notes/today", "a/a/b", "a/a/new"].map(|path| next.read(path)), ["changed"; 3]);
    assert_eq!(next.path("root/notes/today").metadata().unwrap().uid(), 0);
    assert_eq!([next.read("root/.profile"), next.read("c")], ["of the new image", "c of the image"]);
    assert!(next.path("a/a/a/c").exists() && !next.path("a/elsewhere").exists() && !next.path("home").exists());

    next.save(&store).unwrap();
    assert_eq!(next.wake(&store).tree(), next.tree());
}
