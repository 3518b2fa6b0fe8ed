//! Recording one tab to a video file: Chromium's screencast, fed to ffmpeg at a steady rate.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandyard_core::Context;
use sandyard_core::helper::HelperError;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::files::TempFile;
use crate::page::{Format, ScreenshotOptions};
use crate::session::with_timeout;
use crate::tab::{CALL_TIMEOUT, Tab};
use crate::{Error, Result};

pub const MAX_DURATION: Duration = Duration::from_secs(3600);
const MAX_FPS: u32 = 60;
const ENCODE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "PageRecordingStatus")]
pub enum Phase {
    #[default]
    Idle,
    Recording,
    Paused,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "PageRecording")]
pub struct Recording {
    status: Phase,
    /// The file appears when the recording has stopped.
    save_path: Option<PathBuf>,
    frames: u64,
    /// Seconds of video.
    duration: f64,
    error: Option<String>,
}

pub struct Options {
    pub path: PathBuf,
    pub duration: Duration,
    pub fps: u32,
    pub quality: u8,
}

#[derive(Default)]
pub struct Recorder {
    state: watch::Sender<Recording>,
    /// The phase that the caller wants. Held while starting, so that there is never a second recording.
    wanted: Mutex<watch::Sender<Phase>>,
}

impl Recording {
    fn is_running(&self) -> bool {
        matches!(self.status, Phase::Recording | Phase::Paused)
    }
}

impl Recorder {
    pub fn status(&self) -> Recording {
        self.state.borrow().clone()
    }

    /// It goes on until it is stopped, its duration has passed or the tab closes.
    pub async fn start(&self, context: &Context, tab: Arc<Tab>, options: Options) -> Result<Recording> {
        if !(1..=MAX_FPS).contains(&options.fps) {
            return Err(Error::invalid(format!("fps is from 1 to {MAX_FPS}")));
        }
        let wanted = self.wanted.lock().await;
        if self.status().is_running() {
            return Err(Error::invalid("a recording is already running; stop it first"));
        }
        let (draft, _) = TempFile::create(&options.path, 0o666).await?;
        let mut encoder = encoder(context, &options, &draft)?;
        // A screencast sends nothing until the page changes.
        let first = tab
            .screenshot(ScreenshotOptions {
                format: Format::Jpeg,
                quality: Some(options.quality),
                ..ScreenshotOptions::default()
            })
            .await?;
        tab.frame.send_replace(Some(first));
        let screencast =
            tab.channel.call("Page.startScreencast", json!({"format": "jpeg", "quality": options.quality}));
        tab.guard(CALL_TIMEOUT, "starting the screencast", screencast).await?;

        wanted.send_replace(Phase::Recording);
        let save_path = Some(options.path.clone());
        self.state.send_replace(Recording { status: Phase::Recording, save_path, ..Recording::default() });
        let (state, wanted, busy) = (self.state.clone(), wanted.subscribe(), context.busy());
        tokio::spawn(async move {
            if let Some(input) = encoder.stdin.take() {
                feed(input, &tab, &options, &state, wanted).await;
            }
            tab.channel.send_and_forget("Page.stopScreencast", json!({}));
            tab.frame.send_replace(None);
            let error = finish(encoder, draft).await.err().map(|error| error.to_string());
            let status = if error.is_some() { Phase::Failed } else { Phase::Stopped };
            state.send_modify(|recording| (recording.status, recording.error) = (status, error));
            drop(busy);
        });
        Ok(self.status())
    }

    /// Pauses, resumes or stops it, and waits until that has happened.
    pub async fn change(&self, phase: Phase) -> Result<Recording> {
        if !self.status().is_running() {
            return Err(Error::invalid("no recording is running"));
        }
        self.wanted.lock().await.send_replace(phase);
        self.wait_for_phase(phase).await
    }

    pub async fn wait_for_phase(&self, phase: Phase) -> Result<Recording> {
        let _ = self.state.subscribe().wait_for(|recording| recording.status == phase || !recording.is_running()).await;
        let recording = self.status();
        recording.error.clone().map_or(Ok(recording), |error| Err(Error::Recording(error)))
    }
}

fn encoder(context: &Context, options: &Options, draft: &TempFile) -> Result<Child> {
    let codec = match options.path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(kind) if kind == "mp4" => "-c:v libx264 -preset ultrafast -movflags +faststart -f mp4",
        Some(kind) if kind == "webm" => "-c:v libvpx -deadline realtime -cpu-used 8 -b:v 2M -f webm",
        _ => return Err(Error::invalid("save_path must end in .mp4 or .webm")),
    };
    let ffmpeg = context.which("ffmpeg").ok_or_else(|| {
        HelperError::unavailable("recording needs ffmpeg", "Use the full sandbox image, or install ffmpeg.")
    })?;
    let input = format!("-y -loglevel fatal -probesize 32 -f image2pipe -c:v mjpeg -framerate {} -i -", options.fps);
    // Both codecs need even sides.
    let picture = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -threads 2";
    let mut command = context.command(ffmpeg);
    command.args([input.as_str(), picture, codec].iter().flat_map(|part| part.split(' '))).arg(&draft.path);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    command.spawn().map_err(|error| Error::Recording(format!("cannot start ffmpeg: {error}")))
}

/// Writes the latest frame at every tick, late ones included, so that the video runs at the true speed.
async fn feed(
    mut input: ChildStdin,
    tab: &Tab,
    options: &Options,
    state: &watch::Sender<Recording>,
    wanted: watch::Receiver<Phase>,
) {
    let (start, period) = (Instant::now(), Duration::from_secs(1) / options.fps);
    let mut ticks = tokio::time::interval_at(start, period);
    let end = start + options.duration - period / 2;
    let (mut frames, mut frame) = (tab.frame.subscribe(), Vec::new());
    frames.mark_changed();
    loop {
        let is_over = ticks.tick().await >= end || tab.state.borrow().closed || tab.channel.is_closed();
        let phase = if frame.is_empty() { Phase::Recording } else { *wanted.borrow() };
        if (is_over && !frame.is_empty()) || phase == Phase::Stopped {
            return;
        }
        if frames.has_changed().unwrap_or(false) {
            frame =
                BASE64_STANDARD.decode(frames.borrow_and_update().as_deref().unwrap_or_default()).unwrap_or_default();
        }
        let is_written = phase == Phase::Recording;
        if is_written && !matches!(tokio::time::timeout(ENCODE_TIMEOUT, input.write_all(&frame)).await, Ok(Ok(()))) {
            return;
        }
        state.send_modify(|recording| {
            recording.status = phase;
            recording.frames += u64::from(is_written);
            recording.duration = recording.frames as f64 / f64::from(options.fps);
        });
    }
}

async fn finish(encoder: Child, draft: TempFile) -> Result<()> {
    let ended = async { encoder.wait_with_output().await.map_err(Error::invalid) };
    let output = with_timeout(ENCODE_TIMEOUT, "waiting for ffmpeg", ended).await?;
    if !output.status.success() {
        let printed = String::from_utf8_lossy(&output.stderr);
        return Err(Error::invalid(format!("ffmpeg ended with {}: {}", output.status, printed.trim())));
    }
    draft.keep().await
}
