//! The files in which an image keeps the authorities that it trusts.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandyard_core::Context;
use sandyard_protocol::egress;

/// Those of Debian and Alpine, Red Hat, SUSE, and BSD-like systems.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const CERTIFI_BUNDLES: [&str; 2] = ["site-packages/certifi/cacert.pem", "site-packages/pip/_vendor/certifi/cacert.pem"];
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(PartialEq, Eq)]
pub struct Sources {
    bundles: BTreeSet<Source>,
    java_stores: BTreeSet<Source>,
    apt: Option<Source>,
    wget: Option<Source>,
}

/// One version of a file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    path: PathBuf,
    changed_at: (i64, i64),
}

impl Sources {
    /// `variables` may name further bundles, in the image's or the tenant's settings.
    pub fn find(context: &Context, variables: &[&str]) -> Self {
        let mut bundles: BTreeSet<_> = SYSTEM_BUNDLES.iter().find_map(Source::new).into_iter().collect();
        if bundles.is_empty() {
            bundles.extend(certifi(context));
        }
        bundles.extend(variables.iter().filter_map(|name| Source::new(context.env(name)?)));
        let java_homes = context.env("JAVA_HOME").map(PathBuf::from).into_iter().chain(prefix_of(context, "java"));
        let java_stores =
            java_homes.flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts")));
        Self {
            bundles,
            java_stores: java_stores.filter_map(Source::new).collect(),
            apt: context.env("APT_CONFIG").and_then(Source::new),
            wget: Source::new(context.env("SYSTEM_WGETRC").as_deref().unwrap_or("/etc/wgetrc")),
        }
    }

    /// In base64.
    pub fn certificates(&self) -> BTreeSet<String> {
        self.bundles.iter().flat_map(|bundle| egress::certificates(&bundle.text())).collect()
    }

    pub fn java_stores(&self) -> Vec<Vec<u8>> {
        self.java_stores.iter().filter_map(|store| fs::read(&store.path).ok()).collect()
    }

    pub fn apt_settings(&self) -> String {
        self.apt.as_ref().map(Source::text).unwrap_or_default()
    }

    pub fn wget_settings(&self) -> String {
        self.wget.as_ref().map(Source::text).unwrap_or_default()
    }
}

impl Source {
    fn new(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        let file = path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
        (!path.starts_with(super::FOLDER))
            .then(|| Self { path: path.into(), changed_at: (file.ctime(), file.ctime_nsec()) })
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default()).into_owned()
    }
}

/// Python brings authorities of its own, which an image with no bundle would lose to the variables.
fn certifi(context: &Context) -> Option<Source> {
    let prefix = prefix_of(context, "python3")?;
    let libraries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries =
        libraries.filter(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")));
    let bundles = libraries.flat_map(|library| CERTIFI_BUNDLES.map(|bundle| library.join(bundle)));
    [prefix.join("ssl/cacert.pem")].into_iter().chain(bundles).find_map(Source::new)
}

/// The folder above the `bin` that really holds a program.
fn prefix_of(context: &Context, program: &str) -> Option<PathBuf> {
    Some(context.which(program)?.canonicalize().ok()?.parent()?.parent()?.to_owned())
}
