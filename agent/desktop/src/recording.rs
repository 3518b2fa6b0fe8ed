//! Recording the screen to MP4 with ffmpeg, one recording at a time.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use sandyard_core::{Command, Context};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Desktop;
use crate::error::{Error, Result};
use crate::x11::screen::Size;

pub const FFMPEG: &str = "ffmpeg";
const DEFAULT_DIRECTORY: &str = "/tmp/recordings";
const MAX_FPS: u32 = 60;
const MAX_CRF: u32 = 51;
const MAX_SECONDS: f64 = 86_400.0;
const MAX_VIDEO_SIDE: u32 = 4096;
/// How long ffmpeg gets to write its first frame, and to finish the file.
const FFMPEG_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STDERR_BYTES: u64 = 2048;

pub struct Options {
    pub save_path: Option<String>,
    pub fps: u32,
    pub crf: u32,
    pub max_seconds: f64,
    pub width: Option<u32>,
    pub height: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Status {
    #[default]
    Idle,
    Recording,
    Stopped,
}

/// The recording in progress, or else the last one.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "DisplayRecording")]
pub struct Report {
    pub status: Status,
    pub save_path: Option<String>,
    /// The video's length in seconds.
    pub duration: f64,
    pub file_size_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Recorder(Mutex<Option<Recording>>);

#[derive(Clone)]
struct Recording {
    path: PathBuf,
    progress: watch::Receiver<Progress>,
    stop: CancellationToken,
}

#[derive(Clone, Default)]
struct Progress {
    /// Unset until ffmpeg has written a frame.
    seconds: Option<f64>,
    ended: Option<Result<(), String>>,
}

impl Desktop {
    /// Returns once the first frame has been written.
    pub(crate) async fn start_recording(&self, options: Options) -> Result<Report> {
        if self.context.which(FFMPEG).is_none() {
            return Err(Error::NotInstalled { feature: "recording", program: FFMPEG });
        }
        let path = match options.save_path.as_deref().filter(|path| !path.is_empty()) {
            Some(path) => self.context.absolute(path),
            None => format!("{DEFAULT_DIRECTORY}/recording_{}.mp4", jiff::Timestamp::now().as_millisecond()).into(),
        };
        let command = options.command(&self.context, self.start().await?, &path)?;
        let recording = self.recorder.begin(&self.context, command, path)?;
        recording.report_when(|progress| progress.seconds.is_some()).await.inspect_err(|_| recording.stop.cancel())
    }
}

impl Recorder {
    pub fn is_recording(&self) -> bool {
        self.0.lock().as_ref().is_some_and(Recording::is_running)
    }

    pub fn status(&self) -> Result<Report> {
        self.0.lock().as_ref().map_or_else(|| Ok(Report::default()), Recording::report)
    }

    /// Returns once the file is complete.
    pub async fn stop(&self) -> Result<Report> {
        let Some(recording) = self.0.lock().clone() else { return Ok(Report::default()) };
        recording.stop.cancel();
        recording.report_when(|_| false).await
    }

    fn begin(&self, context: &Context, mut command: Command, path: PathBuf) -> Result<Recording> {
        let mut current = self.0.lock();
        if let Some(running) = current.as_ref().filter(|recording| recording.is_running()) {
            return Err(Error::Conflict(format!("the screen is already being recorded to {}", running.path.display())));
        }
        check_writable(&path).map_err(|error| Error::Invalid(format!("cannot write {}: {error}", path.display())))?;
        let child = command.spawn().map_err(Error::io("start ffmpeg"))?;
        let (report, progress) = watch::channel(Progress::default());
        let recording = current.insert(Recording { path, progress, stop: CancellationToken::new() }).clone();
        let (stop, busy) = (recording.stop.clone(), context.busy());
        tokio::spawn(async move {
            let outcome = follow(child, &report, stop).await.map_err(|error| error.to_string());
            report.send_modify(|progress| progress.ended = Some(outcome));
            drop(busy);
        });
        Ok(recording)
    }
}

impl Recording {
    fn is_running(&self) -> bool {
        self.progress.borrow().ended.is_none()
    }

    fn report(&self) -> Result<Report> {
        let Progress { seconds, ended } = self.progress.borrow().clone();
        let status = match ended {
            None => Status::Recording,
            Some(Ok(())) => Status::Stopped,
            Some(Err(reason)) => {
                let path = self.path.display();
                return Err(Error::Unavailable(format!("the recording to {path} failed: {reason}")));
            }
        };
        Ok(Report {
            status,
            save_path: Some(self.path.display().to_string()),
            duration: seconds.unwrap_or_default(),
            file_size_bytes: self.path.metadata().ok().map(|file| file.len()),
        })
    }

    /// Waits until `reached` holds or the recording has ended.
    async fn report_when(&self, reached: fn(&Progress) -> bool) -> Result<Report> {
        let mut progress = self.progress.clone();
        let waiting = progress.wait_for(|progress| progress.ended.is_some() || reached(progress));
        if tokio::time::timeout(FFMPEG_TIMEOUT, waiting).await.is_err() {
            return Err(Error::TimedOut { who: FFMPEG, limit: FFMPEG_TIMEOUT });
        }
        self.report()
    }
}

impl Options {
    fn command(&self, context: &Context, screen: Size, path: &Path) -> Result<Command> {
        let fps = Error::check_range("fps", self.fps, 1..=MAX_FPS)?.to_string();
        let crf = Error::check_range("crf", self.crf, 0..=MAX_CRF)?.to_string();
        let seconds = Error::check_range("max_duration", self.max_seconds, 0.1..=MAX_SECONDS)?.to_string();
        // H.264 wants even sides. To ffmpeg, -2 is the even side that keeps the proportions.
        let even = |name, side: Option<u32>| match side {
            Some(side) => Error::check_range(name, side, 2..=MAX_VIDEO_SIDE).map(|side| (side & !1).to_string()),
            None => Ok("-2".to_owned()),
        };
        let filter = match (self.width, self.height) {
            (None, None) => format!("crop={}:{}:0:0", screen.width & !1, screen.height & !1),
            (width, height) => format!("scale={}:{}", even("width", width)?, even("height", height)?),
        };
        let mut output = OsString::from("file:");
        output.push(path);

        let mut command = context.command(FFMPEG);
        command
            .args(["-y", "-loglevel", "error", "-progress", "pipe:1", "-stats_period", "0.1"])
            .args(["-probesize", "32", "-f", "x11grab", "-framerate", &fps, "-i", &context.display()])
            .args(["-t", &seconds, "-vf", &filter, "-r", &fps, "-pix_fmt", "yuv420p", "-threads", "2"])
            .args(["-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-crf", &crf])
            .args(["-movflags", "+faststart", "-f", "mp4"])
            .arg(output)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Ok(command)
    }
}

fn check_writable(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::options().create(true).append(true).open(path).map(drop)
}

/// Reports ffmpeg's progress until it has ended, by itself or because of `stop`.
async fn follow(mut child: Child, report: &watch::Sender<Progress>, stop: CancellationToken) -> io::Result<()> {
    let (Some(mut keys), Some(output), Some(mut errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("ffmpeg has no pipes"));
    };
    let progress = async {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if let Some(Ok(microseconds)) = line.strip_prefix("out_time_us=").map(str::parse::<u64>) {
                report.send_modify(|progress| progress.seconds = Some(microseconds as f64 / 1e6));
            }
        }
    };
    let complaints = async {
        let mut first = Vec::new();
        let _ = (&mut errors).take(MAX_STDERR_BYTES).read_to_end(&mut first).await;
        let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
        String::from_utf8_lossy(&first).trim().to_owned()
    };
    let overdue = async {
        stop.cancelled().await;
        let _ = keys.write_all(b"q").await;
        tokio::time::sleep(FFMPEG_TIMEOUT).await;
    };
    tokio::select! {
        (status, (), complaints) = async { tokio::join!(child.wait(), progress, complaints) } => match status? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("ffmpeg ended ({status}): {complaints}"))),
        },
        () = overdue => Err(io::Error::other("ffmpeg did not finish the file")),
    }
}
