//! The environment that every child process starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::{Layout, User};

/// The variables of the Sandbox's `env`.
pub type TenantEnv = BTreeMap<String, String>;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub(crate) const DEFAULT_DISPLAY: &str = ":99";

/// Whether a variable of the agent's own environment must be kept from its children.
pub fn is_private_variable(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"SANDYARD_") || name == "SANDBOX_API_KEY" || name == "AIO_API_KEY"
}

/// The agent's environment without its secrets, with what programs expect filled in, under the tenant's.
pub(crate) fn for_children(layout: &Layout, tenant: &TenantEnv) -> Variables {
    let user = &layout.user;
    let mut variables: Variables = std::env::vars_os().filter(|(name, _)| !is_private_variable(name)).collect();
    for (name, value) in identity(user) {
        if !layout.keeps_image_env || name == "HOME" || !variables.contains_key(&name) {
            variables.insert(name, value);
        }
    }
    for (name, value) in [("PATH", DEFAULT_PATH), ("LANG", "C.UTF-8"), ("DISPLAY", DEFAULT_DISPLAY)] {
        let current = variables.entry(name.into()).or_default();
        if current.is_empty() {
            *current = value.into();
        }
    }
    let user_bin = user.home.join(".local/bin");
    if !layout.keeps_image_env
        && let Some(path) = variables.get_mut(OsStr::new("PATH"))
        && !std::env::split_paths(path).any(|directory| directory == user_bin)
    {
        *path = [user_bin.as_os_str(), path.as_os_str()].join(OsStr::new(":"));
    }
    // One variable that `execve` cannot carry would make every spawn fail.
    let passable =
        |(name, value): &(&String, &String)| !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
    variables.extend(tenant.iter().filter(passable).map(|(name, value)| (name.into(), value.into())));
    variables
}

pub(crate) fn identity(user: &User) -> [(OsString, OsString); 3] {
    let name = OsString::from(&user.name);
    [("HOME".into(), user.home.clone().into()), ("USER".into(), name.clone()), ("LOGNAME".into(), name)]
}
