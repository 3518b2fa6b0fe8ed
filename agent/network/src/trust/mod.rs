//! Makes new processes trust the gateway's authority beside those that they trusted before.
//!
//! The image's own files are never changed, since that needs root and would be saved. Variables point each kind of
//! program at a copy in memory, which follows the originals.

mod keystore;
mod sources;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use parking_lot::Mutex;
use sandyard_core::Context;

use self::sources::Sources;

/// Every user can read it, and it is not saved.
const FOLDER: &str = "/dev/shm/.sandyard-trust";
const BUNDLE: &str = "ca-certificates.crt";
const KEYSTORE: &str = "cacerts";
const APT: &str = "apt.conf";
const WGET: &str = "wgetrc";
const SCRIPT: &str = "env";
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const PEM_LINE_BYTES: usize = 64;

/// Each names a file of PEM certificates.
const BUNDLE_VARIABLES: [&str; 15] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "COMPOSER_CAFILE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

pub struct Trust {
    context: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In base64.
    authorities: Vec<String>,
    /// What the files were last made from.
    written_from: Option<Sources>,
}

impl Trust {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), state: Mutex::default() }
    }

    /// Takes the authorities of a binding. When they are the first, it returns the notice about running processes.
    pub fn set(&self, authorities: &[String]) -> Option<String> {
        let earlier =
            std::mem::replace(&mut *self.state.lock(), State { authorities: authorities.into(), written_from: None });
        self.refresh();
        // The files stay, for the processes that have the variables.
        self.context.set_added_env(if authorities.is_empty() { BTreeMap::new() } else { self.variables() });
        (earlier.authorities.is_empty() && !authorities.is_empty()).then(|| {
            format!(
                "The network rules changed, and new processes trust the egress gateway's certificates. In a shell that \
                 was already open, run `. {FOLDER}/{SCRIPT}`, and restart a running program or kernel."
            )
        })
    }

    /// Writes the files again if one that they come from has changed, as when the user installs an authority or Java.
    pub fn refresh(&self) {
        let mut state = self.state.lock();
        if state.authorities.is_empty() {
            return;
        }
        let sources = Sources::find(&self.context, &BUNDLE_VARIABLES);
        if state.written_from.as_ref() != Some(&sources) || !Path::new(FOLDER).join(BUNDLE).exists() {
            match self.write(&sources, &state.authorities) {
                Ok(()) => state.written_from = Some(sources),
                Err(error) => tracing::warn!(%error, "cannot write the trusted certificates to {FOLDER}"),
            }
        }
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let files = BUNDLE_VARIABLES.into_iter().map(|name| (name, BUNDLE));
        let files = files.chain([("APT_CONFIG", APT), ("SYSTEM_WGETRC", WGET)]);
        let mut variables: BTreeMap<_, _> =
            files.map(|(name, file)| (name.to_owned(), format!("{FOLDER}/{file}"))).collect();
        // The user's options come last, so that a store of their own wins. It has a password that ours would not fit.
        let own = self.context.env(JAVA_OPTIONS).map(|options| format!(" {options}")).unwrap_or_default();
        variables.insert(JAVA_OPTIONS.into(), format!("-Djavax.net.ssl.trustStore={FOLDER}/{KEYSTORE}{own}"));
        variables
    }

    fn write(&self, sources: &Sources, authorities: &[String]) -> io::Result<()> {
        fs::create_dir_all(FOLDER)?;
        fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;
        let mut certificates = sources.certificates();
        certificates.extend(authorities.iter().cloned());
        // GnuTLS reads no variable, so apt and wget get settings of their own, after those that they had.
        let bundle = format!("{FOLDER}/{BUNDLE}");
        replace(APT, format!("{}\nAcquire::https::CaInfo \"{bundle}\";\n", sources.apt_settings()).as_bytes())?;
        replace(WGET, format!("{}\nca_certificate = {bundle}\n", sources.wget_settings()).as_bytes())?;
        replace(KEYSTORE, &keystore::write(&certificates, &sources.java_stores()))?;
        let export = |(name, value): (String, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
        replace(SCRIPT, self.variables().into_iter().map(export).collect::<String>().as_bytes())?;
        replace(BUNDLE, &certificates.iter().map(|it| pem(it)).collect::<Vec<_>>().concat())
    }
}

fn pem(base64: &str) -> Vec<u8> {
    let lines = base64.as_bytes().chunks(PEM_LINE_BYTES).collect::<Vec<_>>().join(&b'\n');
    [&b"-----BEGIN CERTIFICATE-----\n"[..], &lines, b"\n-----END CERTIFICATE-----\n"].concat()
}

/// A program that reads the file meanwhile gets the old one whole.
fn replace(name: &str, content: &[u8]) -> io::Result<()> {
    let (path, draft) = (Path::new(FOLDER).join(name), Path::new(FOLDER).join(format!(".{name}")));
    let _ = fs::remove_file(&draft);
    fs::write(&draft, content)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, path)
}
