//! The operating system, the account and the ports in use.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use sandyard_core::{Context, User, privileges};
use schemars::JsonSchema;
use serde::Serialize;

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
const SUDO_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema)]
pub struct System {
    os: &'static str,
    /// The distribution, or else the kernel's release.
    os_version: String,
    arch: &'static str,
    user: String,
    pub home_dir: String,
    pub workspace: String,
    workspace_dir: String,
    timezone: String,
    /// The TCP ports that something listens on.
    occupied_ports: Vec<String>,
    sandbox_user: Account,
}

#[derive(Serialize, JsonSchema)]
struct Account {
    name: String,
    uid: u32,
    gid: u32,
    home: String,
}

impl System {
    pub fn read(context: &Context) -> Self {
        let user = context.resolve_user(None).unwrap_or_else(|_| context.user().clone());
        let (home, workspace) = (user.home.display().to_string(), context.workspace().display().to_string());
        Self {
            os: "Linux",
            os_version: distribution().unwrap_or_else(|| rustix::system::uname().release().to_string_lossy().into()),
            arch: std::env::consts::ARCH,
            user: user.name.clone(),
            home_dir: home.clone(),
            workspace_dir: workspace.clone(),
            workspace,
            timezone: context.env("TZ").or_else(system_time_zone).unwrap_or_else(|| "UTC".into()),
            occupied_ports: listening_ports().iter().map(u16::to_string).collect(),
            sandbox_user: Account { name: user.name, uid: user.uid, gid: user.gid, home },
        }
    }

    pub fn lines(&self) -> [String; 6] {
        [
            format!("System: {}, {} on {}", self.os_version, self.os, self.arch),
            format!("User: {}", self.user),
            format!("Home directory: {}", self.home_dir),
            format!("Working directory: {}", self.workspace),
            format!("Time zone: {}", self.timezone),
            format!("Ports in use: {}", self.occupied_ports.join(", ")),
        ]
    }
}

/// Whether there is root, and what the network allows: what a model would otherwise learn by failing.
pub async fn rights(context: &Context) -> String {
    let root = match context.resolve_user(None).unwrap_or_else(|_| context.user().clone()) {
        user if user.uid == 0 => "yes, commands run as root",
        user if can_sudo(context, &user).await => "yes, through sudo, with no password",
        _ if privileges::has_root() => "only in calls that take `user` or `sudo`, since sudo does not work here",
        _ => {
            "no, so sudo and apt-get install do not work. Install into the home folder, as pip and npm do. A Sandbox \
             with `allowRoot: true` has root"
        }
    };
    let network = context.pod().borrow().network.clone();
    let network = network.as_deref().unwrap_or("Sandyard sets no limits of its own on it here.");
    format!("Root: {root}\nNetwork: {network}")
}

/// Tried for real, since an installed sudo fails in a container that may not gain privileges.
async fn can_sudo(context: &Context, user: &User) -> bool {
    let mut sudo = context.command("sudo");
    sudo.args(["-n", "true"]).user(user).stdout(Stdio::null()).stderr(Stdio::null());
    let Ok(mut sudo) = sudo.spawn() else { return false };
    tokio::time::timeout(SUDO_TIMEOUT, sudo.wait()).await.is_ok_and(|ended| ended.is_ok_and(|status| status.success()))
}

fn distribution() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    Some(release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.trim_matches(['"', '\'']).to_owned())
}

fn system_time_zone() -> Option<String> {
    Some(fs::read_link("/etc/localtime").ok()?.to_str()?.split_once("zoneinfo/")?.1.to_owned())
}

fn listening_ports() -> BTreeSet<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    let port = |line: &str| {
        let mut fields = line.split_whitespace();
        let (address, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(address.rsplit(':').next()?, 16).ok().filter(|_| state == LISTENING)
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
