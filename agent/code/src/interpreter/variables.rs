//! Code that gives a kernel some environment variables for one cell, and code that then puts the old values back.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Cell, Channel, Interpreter, ipython};

pub struct Variables {
    pub set: String,
    pub restore: String,
}

impl Interpreter {
    /// `None` if there are none, or if the interpreter takes them with the cell.
    pub(super) fn variables(&self, cell: &Cell) -> Option<Variables> {
        let env = Some(&cell.env).filter(|env| !env.is_empty() && matches!(self.channel, Channel::Kernel(_)))?;
        Some(match self.runtime.language() {
            "r" => r(env),
            "java" => java(env),
            "bash" => bash(env),
            _ => Variables {
                set: ipython::call_code("set_variables", &json!(env).to_string()),
                restore: ipython::call_code("restore_variables", ""),
            },
        })
    }
}

/// A JSON string is also a string of R and of Java.
fn each(env: &BTreeMap<String, String>, separator: &str, write: impl Fn(String, String) -> String) -> String {
    Vec::from_iter(env.iter().map(|(name, value)| write(json!(name).to_string(), json!(value).to_string())))
        .join(separator)
}

fn r(env: &BTreeMap<String, String>) -> Variables {
    let (names, pairs) = (each(env, ", ", |name, _| name), each(env, ", ", |name, value| format!("{name} = {value}")));
    Variables {
        set: format!(
            "options(sandyard.env = Sys.getenv(c({names}), NA, names = TRUE)); invisible(Sys.setenv({pairs}))"
        ),
        restore: "local({ old <- getOption('sandyard.env'); Sys.unsetenv(names(old)); old <- old[!is.na(old)]; \
                  if (length(old)) do.call(Sys.setenv, as.list(old)); invisible() })"
            .to_owned(),
    }
}

fn java(env: &BTreeMap<String, String>) -> Variables {
    let swaps = each(env, " ", |name, value| format!("sandyard$env.put({name}, System.setProperty({name}, {value}));"));
    Variables {
        set: format!("var sandyard$env = new java.util.HashMap<String, String>(); {{ {swaps} }}"),
        restore: "sandyard$env.forEach((name, old) -> { \
                  if (old == null) System.clearProperty(name); else System.setProperty(name, old); });"
            .to_owned(),
    }
}

fn bash(env: &BTreeMap<String, String>) -> Variables {
    // The kernel types code into a terminal, where tabs and control characters would act as keys.
    let quote = |text: &str| {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("\\x{byte:02x}"),
        };
        format!("$'{}'", text.bytes().map(escape).collect::<String>())
    };
    let names = Vec::from_iter(env.keys().map(|name| quote(name))).join(" ");
    let pairs = Vec::from_iter(env.iter().map(|(name, value)| quote(&format!("{name}={value}")))).join(" ");
    Variables {
        set: format!("__sandyard_env=$(declare -p {names} 2>/dev/null); export {pairs}"),
        restore: format!("unset {names}; eval \"$__sandyard_env\"; unset __sandyard_env"),
    }
}
