//! The packages that are installed now.

use std::collections::BTreeMap;
use std::process::Output;
use std::time::Duration;

use sandyard_core::Context;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub const NODE_HEADING: &str = "Node.js Packages:";
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);
/// It needs no pip. Of two copies of a package, the one that `import` finds comes first.
const PYTHON_LISTING: &str = "\
import sys
del sys.path[0]
from importlib.metadata import distributions
for package in distributions():
    fields = package.metadata
    if fields and fields.get('Name'): print(fields['Name'], fields.get('Version'), sep='==')";

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    #[serde(alias = "javascript")]
    Nodejs,
}

#[derive(Debug, thiserror::Error)]
pub enum PackagesError {
    #[error("{0} is not installed")]
    Missing(&'static str),
    #[error("{0} could not list its packages: {1}")]
    Failed(&'static str, String),
}

/// One line for each, as `  - name==version` for Python and `  - name@version` for Node.js.
pub async fn list(context: &Context, language: Language) -> Result<String, PackagesError> {
    let lines = match language {
        Language::Python => python(context).await?,
        Language::Nodejs => node(context).await?,
    };
    Ok(lines.join("\n"))
}

async fn python(context: &Context) -> Result<Vec<String>, PackagesError> {
    let output = run(context, "python3", &["-c", PYTHON_LISTING]).await?;
    if !output.status.success() {
        return Err(failure("python3", &output));
    }
    let mut packages = BTreeMap::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((name, _)) = line.split_once("==") {
            packages.entry(name.to_lowercase()).or_insert_with(|| format!("  - {line}"));
        }
    }
    Ok(packages.into_values().collect())
}

async fn node(context: &Context) -> Result<Vec<String>, PackagesError> {
    let output = run(context, "npm", &["list", "--global", "--depth=0", "--json", "--no-update-notifier"]).await?;
    let tree: Value = serde_json::from_slice(&output.stdout).map_err(|_| failure("npm", &output))?;
    // npm also fails for a mere unmet dependency, and for a prefix in which nothing was ever installed.
    if !output.status.success() && tree["dependencies"].is_null() && tree["error"]["code"] != "ENOENT" {
        return Err(failure("npm", &output));
    }
    let packages = tree["dependencies"].as_object().into_iter().flatten();
    let lines =
        packages.map(|(name, package)| format!("  - {name}@{}", package["version"].as_str().unwrap_or("unknown")));
    Ok(std::iter::once(NODE_HEADING.to_owned()).chain(lines).collect())
}

async fn run(context: &Context, program: &'static str, arguments: &[&str]) -> Result<Output, PackagesError> {
    let path = context.which(program).ok_or(PackagesError::Missing(program))?;
    let output = context.command(path).args(arguments).output(LISTING_TIMEOUT).await;
    output.map_err(|error| PackagesError::Failed(program, error.to_string()))
}

fn failure(program: &'static str, output: &Output) -> PackagesError {
    PackagesError::Failed(program, format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()))
}
