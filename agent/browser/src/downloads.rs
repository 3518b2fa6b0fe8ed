//! The files that the browser has downloaded. Each ends in `~/Downloads` under its own name.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::cdp::text;
use crate::shortened;

const KEPT_DOWNLOADS: usize = 200;
/// How many files may share a name, as `report.csv`, `report (1).csv` and so on.
const MAX_DUPLICATE_NAMES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    InProgress,
    Completed,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Download {
    pub url: String,
    pub suggested_filename: String,
    pub state: Transfer,
    /// Set once it has completed.
    pub path: Option<PathBuf>,
    #[serde(skip)]
    guid: String,
    /// It began since the last action, and no wait has returned it yet.
    #[serde(skip)]
    is_news: bool,
}

#[derive(Clone)]
pub struct Downloads {
    folder: PathBuf,
    list: watch::Sender<VecDeque<Download>>,
}

impl Downloads {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, list: watch::Sender::default() }
    }

    pub fn on_event(&self, method: &str, params: &Value) {
        let guid = text(&params["guid"]).to_owned();
        match (method, text(&params["state"])) {
            ("Browser.downloadWillBegin", _) => self.list.send_modify(|list| {
                let (url, suggested_filename) =
                    (shortened(text(&params["url"])), text(&params["suggestedFilename"]).into());
                list.push_back(Download {
                    url,
                    suggested_filename,
                    state: Transfer::InProgress,
                    path: None,
                    guid,
                    is_news: true,
                });
                list.drain(..list.len().saturating_sub(KEPT_DOWNLOADS));
            }),
            ("Browser.downloadProgress", "canceled") => self.finish(&guid, None),
            ("Browser.downloadProgress", "completed") => {
                self.complete(guid, params["filePath"].as_str().map(PathBuf::from))
            }
            _ => {}
        }
    }

    fn complete(&self, guid: String, path: Option<PathBuf>) {
        let is_this = |download: &&Download| download.guid == guid && download.state == Transfer::InProgress;
        let Some(name) = self.list.borrow().iter().find(is_this).map(|download| download.suggested_filename.clone())
        else {
            return;
        };
        let path = path.unwrap_or_else(|| self.folder.join(&name));
        if !path.ends_with(&guid) {
            return self.finish(&guid, Some(path));
        }
        // While Playwright is connected it has downloads saved under their ids, in a folder of its own choice.
        let downloads = self.clone();
        tokio::task::spawn_blocking(move || {
            let placed =
                downloads.place(&path, &name).inspect_err(|error| tracing::warn!(%error, "cannot keep a download"));
            downloads.finish(&guid, Some(placed.unwrap_or(path)));
        });
    }

    /// Gives the file a free name in the folder. That name never shows a part of it.
    fn place(&self, file: &Path, name: &str) -> io::Result<PathBuf> {
        fs::create_dir_all(&self.folder)?;
        self.link(file, name).or_else(|_| {
            let copy = self.folder.join(format!(".{}.part", file.file_name().unwrap_or_default().display()));
            let placed = fs::copy(file, &copy).and_then(|_| self.link(&copy, name));
            let _ = fs::remove_file(&copy);
            placed
        })
    }

    fn link(&self, file: &Path, name: &str) -> io::Result<PathBuf> {
        let name = Path::new(Path::new(name).file_name().unwrap_or("download".as_ref()));
        let stem = name.file_stem().unwrap_or_default().display();
        let extension = name.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        let numbered = (1..MAX_DUPLICATE_NAMES).map(|number| format!("{stem} ({number}){extension}").into());
        for candidate in std::iter::once(name.to_owned()).chain(numbered) {
            let candidate = self.folder.join(candidate);
            match fs::hard_link(file, &candidate) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => return linked.map(|()| candidate),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    fn finish(&self, guid: &str, path: Option<PathBuf>) {
        self.list.send_modify(|list| {
            if let Some(download) = list.iter_mut().find(|download| download.guid == guid) {
                download.state = if path.is_some() { Transfer::Completed } else { Transfer::Failed };
                download.path = path;
            }
        });
    }

    /// For a new connection, which will not hear how the earlier browser's downloads ended.
    pub fn fail_unfinished(&self) {
        self.list.send_modify(|list| {
            for download in list.iter_mut().filter(|download| download.state == Transfer::InProgress) {
                download.state = Transfer::Failed;
            }
        });
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Download> {
        self.list.borrow().clone().into()
    }

    pub fn begin_action(&self) {
        self.list.send_modify(|list| list.iter_mut().for_each(|download| download.is_news = false));
    }

    /// Waits for the end of a download that began since the last action. Each is returned once.
    pub async fn next(&self) -> Download {
        let mut changes = self.list.subscribe();
        loop {
            let mut found = None;
            self.list.send_if_modified(|list| {
                if let Some(download) = list.iter_mut().find(|one| one.is_news && one.state != Transfer::InProgress) {
                    download.is_news = false;
                    found = Some(download.clone());
                }
                false
            });
            if let Some(download) = found {
                return download;
            }
            let _ = changes.changed().await;
        }
    }
}
