//! VS Code, as code-server. It names all its files by relative URL, so it is served with our prefix removed.

use std::io::{self, Write};
use std::path::Path;

use sandyard_core::{Command, Context};

use crate::application::Kind;

pub static KIND: Kind = Kind { name: "VS Code", program: "code-server", switch: "DISABLE_CODE_SERVER", configure };

/// A new user's settings, which turn off each call that it would make to the outside unasked.
const FIRST_SETTINGS: &str = r#"{
  "chat.disableAIFeatures": true,
  "extensions.autoCheckUpdates": false,
  "extensions.autoUpdate": false,
  "extensions.ignoreRecommendations": true,
  "json.schemaDownload.enable": false,
  "npm.fetchOnlinePackageInfo": false,
  "telemetry.telemetryLevel": "off",
  "typescript.disableAutomaticTypeAcquisition": true,
  "workbench.enableExperiments": false,
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none"
}
"#;

fn configure(context: &Context, command: &mut Command, socket: &Path) -> io::Result<()> {
    let data = context.data_home().join("code-server");
    let user = data.join("User");
    std::fs::create_dir_all(&user)?;
    match std::fs::File::create_new(user.join("settings.json")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        created => created?.write_all(FIRST_SETTINGS.as_bytes())?,
    }
    // Without a file of ours it would write one with a password that nothing asks for.
    let config = socket.with_file_name("config.yaml");
    std::fs::write(&config, "auth: none\n")?;
    command.arg("--config").arg(config).arg("--socket").arg(socket).args(["--auth", "none"]);
    command.args(["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"]);
    // conda-forge's launcher would name a folder that only root can write to, and splits its arguments at spaces.
    // So the workspace is given as the working directory.
    command.arg("--extensions-dir").arg(data.join("extensions"));
    command.args(["--disable-getting-started-override", "--ignore-last-opened", "."]);
    Ok(())
}
