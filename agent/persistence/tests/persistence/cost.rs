//! A save sends, and a restore fetches, only what is new.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use sandyard_persistence::{Role, Tracker};

use crate::pod::{Disk, Pod, latest, noise};
use crate::store::MemoryStore;

fn sent(pod: &mut Pod, store: &Arc<MemoryStore>) -> usize {
    let before = store.state().uploaded_bytes;
    pod.save(store).unwrap();
    store.state().uploaded_bytes - before
}

fn append(pod: &Pod, path: &str) {
    File::options().append(true).open(pod.path(path)).unwrap().write_all(&noise(9, 1000)).unwrap();
}

#[test]
fn nothing_is_sent_when_nothing_has_changed() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::new(Disk::Overlay, 0));
    pod.write("a/b/new", "text");
    fs::hard_link(pod.path("a/b/new"), pod.path("link")).unwrap();
    pod.save(&store).unwrap();
    let calls = store.state().calls;
    assert_eq!(pod.save(&store).unwrap().taken_at, None);
    assert_eq!(store.state().calls, calls);

    let mut woken = pod.wake(&store);
    assert!(!woken.tracker.has_changed_since(woken.image.now(), &woken.mounts).unwrap());
    assert_eq!(sent(&mut woken, &store), 0);
    let since = woken.image.next_tick();
    woken.write("a/a/a/c", "changed");
    assert!(woken.tracker.has_changed_since(since, &woken.mounts).unwrap());
}

#[test]
fn folders_of_the_image_are_not_listed() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::new(Disk::Overlay, 0));
    pod.write("b/new", "text");
    pod.save(&store).unwrap();
    let name =
        |entry: &sandyard_snapshot::Entry| (String::from_utf8_lossy(&entry.name).into_owned(), entry.inode.is_some());
    let names = Vec::from_iter(latest(&store).unwrap().entries.iter().map(name));
    let expected = [
        ("", true),
        ("a", false),
        ("b", true),
        ("b", false),
        ("new", true),
        ("c", false),
        ("var", true),
        ("tmp", true),
    ];
    assert_eq!(names, expected.map(|(name, is_saved)| (name.to_owned(), is_saved)));
}

#[test]
fn a_large_file_is_sent_once() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    pod.write("large", noise(1, (20 << 20) + 17));
    assert!(sent(&mut pod, &store) > 20 << 20);
    append(&pod, "large");
    assert!(sent(&mut pod, &store) < 10_000);
    fs::copy(pod.path("large"), pod.path("copy")).unwrap();
    assert!(sent(&mut pod, &store) < 20_000);

    let mut woken = pod.wake(&store);
    assert_eq!(woken.tree(), pod.tree());
    File::options().write(true).open(woken.path("large")).unwrap().write_all_at(b"page", 5 << 20).unwrap();
    assert!(sent(&mut woken, &store) < 300_000);
    woken.tracker = Tracker::new(woken.image.clone());
    woken.tracker.resume(latest(&store).unwrap(), &woken.mounts).unwrap();
    append(&woken, "copy");
    assert!(sent(&mut woken, &store) < 20_000);
}

#[test]
fn a_small_change_among_many_files_sends_little() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    (0..8000).for_each(|number| pod.write(&format!("many/{number}"), noise(number, 100)));
    let whole = sent(&mut pod, &store);
    assert!(store.state().objects.len() <= 3);
    pod.write("many/4000-new", "text");
    assert!(sent(&mut pod, &store) < whole / 8);
    fs::rename(pod.path("many"), pod.path("moved")).unwrap();
    assert!(sent(&mut pod, &store) < whole / 8);
    let mut woken = pod.wake(&store);
    fs::remove_file(woken.path("moved/17")).unwrap();
    assert!(sent(&mut woken, &store) < whole / 4);
}

#[test]
fn holes_are_neither_sent_nor_filled() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    let file = File::create(pod.path("sparse")).unwrap();
    file.write_all_at(b"middle", 1 << 39).unwrap();
    file.set_len(1 << 40).unwrap();
    assert!(sent(&mut pod, &store) < 2000);
    let woken = pod.wake(&store);
    let (file, mut middle) = (File::open(woken.path("sparse")).unwrap(), [0; 6]);
    file.read_exact_at(&mut middle, 1 << 39).unwrap();
    assert_eq!((&middle, file.metadata().unwrap().len()), (b"middle", 1 << 40));
    assert!(file.metadata().unwrap().blocks() < 100);
}

#[test]
fn packs_do_not_pile_up() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    for number in 0..60 {
        pod.write(&format!("small/{number}"), noise(number, 100));
        pod.save(&store).unwrap();
        assert!(store.state().objects.len() < 20);
    }
    (0..64).for_each(|number| pod.write(&format!("large/{number:02}"), noise(number, 256 << 10)));
    pod.save(&store).unwrap();
    let deleted = (0..64).filter(|number| number % 16 != 0);
    deleted.for_each(|number| fs::remove_file(pod.path(&format!("large/{number:02}"))).unwrap());
    pod.save(&store).unwrap();
    assert!(store.state().objects.values().map(Vec::len).sum::<usize>() < 2 << 20);
    assert_eq!(pod.wake(&store).tree(), pod.tree());
}

#[test]
fn a_preloaded_pod_fetches_only_the_difference() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    pod.write("setup/large", noise(1, 2 << 20));
    pod.write("setup/changed", "before");
    pod.write("setup/deleted", "before");
    pod.save(&store).unwrap();
    let mut warm = pod.wake(&store);
    pod.write("setup/changed", "after!");
    fs::remove_file(pod.path("setup/deleted")).unwrap();
    pod.save(&store).unwrap();

    let before = store.state().downloaded_bytes;
    warm.restore(&store).unwrap();
    assert!(store.state().downloaded_bytes - before < 10_000);
    assert_eq!(warm.tree(), pod.tree());
}

#[test]
fn a_volume_that_was_left_alone_is_not_sent_again() {
    let (store, mut pod) = (Arc::new(MemoryStore::default()), Pod::plain());
    pod.mounts.set(Path::new("/home"), Role::Volume);
    (0..200).for_each(|number| pod.write(&format!("home/project/{number}"), noise(number, 2000)));
    pod.image.next_tick();
    pod.save(&store).unwrap();

    let mut next = Pod::plain();
    fs::rename(pod.path("home"), next.path("home")).unwrap();
    next.write("home/newer", "written after the save");
    next.mounts.set(Path::new("/home"), Role::NewerVolume);
    next.restore(&store).unwrap();
    assert_eq!(next.read("home/newer"), "written after the save");
    next.tracker.recognise_volumes(latest(&store).unwrap().manifest.settled_before, &next.mounts).unwrap();
    next.mounts.set(Path::new("/home"), Role::Volume);
    assert!(sent(&mut next, &store) < 50_000);
    assert_eq!(next.wake(&store).tree(), next.tree());
}
