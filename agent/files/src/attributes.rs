//! A file's extended attributes, as text. Links are followed.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::fs::XattrFlags;

/// By their whole names, such as `user.author`.
pub type Attributes = BTreeMap<String, String>;

/// Those in the `user` namespace. A file system that keeps none has none.
pub fn read(path: &Path) -> Attributes {
    let value = |name: String| {
        let mut bytes = vec![0; rustix::fs::getxattr_query(path, name.as_str()).ok()?];
        let size = rustix::fs::getxattr(path, name.as_str(), &mut bytes[..]).ok()?;
        Some((name, String::from_utf8_lossy(&bytes[..size]).into_owned()))
    };
    names(path, "user.").into_iter().filter_map(value).collect()
}

/// Makes `wanted` the only attributes whose names start with `prefix`.
pub fn replace(path: &Path, prefix: &str, wanted: &Attributes) -> io::Result<()> {
    for name in names(path, prefix) {
        rustix::fs::removexattr(path, name.as_str())?;
    }
    for (name, value) in wanted {
        rustix::fs::setxattr(path, name.as_str(), value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}

fn names(path: &Path, prefix: &str) -> Vec<String> {
    let Ok(needed @ 1..) = rustix::fs::listxattr_query(path) else { return Vec::new() };
    let mut list = vec![0; needed];
    let size = rustix::fs::listxattr(path, &mut list[..]).unwrap_or(0);
    let names = list[..size].split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect()
}
