//! Chromium's profile, which holds its logins and outlives its runs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandyard_core::Context;
use serde_json::{Value, json};

use super::downloads;

/// Chromium's "Continue where you left off". With any other choice it deletes the session cookies when its last window
/// closes.
const CONTINUE_SESSION: u8 = 1;
/// Chromium writes its list of tabs 2.5 s after a change.
pub const SAVE_DELAY: Duration = Duration::from_millis(3500);

pub fn folder(context: &Context) -> PathBuf {
    context.home().join(".config/browser")
}

/// With `restore_tabs`, the next run opens the tabs of the last one.
pub fn prepare(context: &Context, restore_tabs: bool) -> io::Result<()> {
    let profile = folder(context);
    fs::create_dir_all(profile.join("Default"))?;
    fs::create_dir_all(downloads(context))?;
    // A workspace outlives its pod, and Chromium refuses a profile that another host has locked.
    let _ = fs::remove_file(profile.join("SingletonLock"));
    if !restore_tabs {
        forget_tabs(&profile);
    }
    let file = profile.join("Default/Preferences");
    let stored = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).filter(Value::is_object);
    let mut preferences = stored.unwrap_or_else(|| first_preferences(context));
    if preferences["session"]["restore_on_startup"] == CONTINUE_SESSION {
        return Ok(());
    }
    if !preferences["session"].is_object() {
        preferences["session"] = json!({});
    }
    preferences["session"]["restore_on_startup"] = CONTINUE_SESSION.into();
    let draft = file.with_extension("new");
    fs::write(&draft, preferences.to_string())?;
    fs::rename(draft, file)
}

/// Otherwise the next window would open with the tabs of the last one.
pub fn forget_tabs(profile: &Path) {
    let folders = ["Default/Sessions", "Default/Sessions_Encrypted"].map(|name| fs::read_dir(profile.join(name)));
    for file in folders.into_iter().flatten().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with("Session_") {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn first_preferences(context: &Context) -> Value {
    json!({
        "alternate_error_pages": {"enabled": false},
        "autofill": {"profile_enabled": false, "credit_card_enabled": false},
        "browser": {"enable_spellchecking": false},
        "credentials_enable_service": false,
        "download": {"default_directory": downloads(context), "prompt_for_download": false},
        "download_bubble": {"partial_view_enabled": false},
        "net": {"network_prediction_options": 2},
        // The print dialog stops its page, and no DevTools command closes it.
        "printing": {"enabled": false},
        "profile": {"default_content_setting_values": {"automatic_downloads": 1}},
        "safebrowsing": {"enabled": false},
        "search": {"suggest_enabled": false},
        "signin": {"allowed": false, "allowed_on_next_startup": false},
        "spellcheck": {"dictionaries": [], "dictionary": ""},
    })
}
