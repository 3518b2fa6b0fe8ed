//! The calls that stream bytes in and out. An upload that fails or is cut off changes no file.

use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt};
use tokio::sync::mpsc;

use super::Files;
use crate::access::Access;
use crate::archive::{self, Imported};
use crate::directories::NewDirectories;
use crate::download::{CHUNK_BYTES, Download};
use crate::error::{Failure, Operation, Result};
use crate::in_place::{self, InPlace};
use crate::staging::StagedFile;

/// Chunks that wait between the connection and the disk.
const QUEUED_CHUNKS: usize = 4;

/// An upload that is complete, and not yet in its place.
pub struct Received {
    staged: Option<StagedFile>,
    access: Access,
    pub size: u64,
}

impl Drop for Received {
    /// Removing the file takes the rights that made it.
    fn drop(&mut self) {
        if let Some(staged) = self.staged.take() {
            self.access.enter(|| drop(staged));
        }
    }
}

impl Files {
    pub async fn download(&self, path: &str) -> Result<Download, Failure> {
        self.run(Operation::DOWNLOAD, path, Download::open).await
    }

    /// A directory's absolute path, and its content as tar.
    pub(crate) async fn export(
        &self,
        path: &str,
    ) -> Result<(PathBuf, impl Stream<Item = io::Result<Vec<u8>>> + use<>), Failure> {
        let check =
            |access: &Access, path: &Path| archive::ensure_exportable(path).map(|()| (access.clone(), path.to_owned()));
        let (access, directory) = self.run(Operation::EXPORT, path, check).await?;
        let ((sender, mut chunks), source) = (mpsc::channel(2), directory.clone());
        tokio::task::spawn_blocking(move || {
            let output = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender.clone()));
            if let Err(error) = access.enter(|| archive::export(&source, output)) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Ok((directory, futures::stream::poll_fn(move |task| chunks.poll_recv(task))))
    }

    /// Unpacks a tar archive of at least `min_size` bytes.
    pub(crate) async fn import<E>(
        &self,
        path: &str,
        min_size: u64,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Result<Imported, Failure>, E> {
        self.run_with_input(Operation::IMPORT, path, chunks, move |access, path, input| {
            if min_size > archive::MAX_ARCHIVE_BYTES {
                return Err(archive::too_large());
            }
            archive::import(access, path, input)
        })
        .await
    }

    /// Takes an upload's bytes, beside their destination if that is known by now.
    pub(crate) async fn receive<E>(
        &self,
        destination: Option<&str>,
        creates_parents: bool,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Result<Received, Failure>, E> {
        let is_known = destination.is_some();
        self.run_with_input(Operation::UPLOAD, destination.unwrap_or("/tmp"), chunks, move |access, path, mut input| {
            let staged = match (is_known, creates_parents) {
                (true, true) => StagedFile::with_parents(access, path),
                (true, false) => StagedFile::beside(path),
                (false, _) => StagedFile::anywhere(),
            }?;
            let mut file = BufWriter::with_capacity(CHUNK_BYTES, staged.writer()?);
            let size = io::copy(&mut input, &mut file)?;
            file.flush()?;
            Ok(Received { staged: Some(staged), access: access.clone(), size })
        })
        .await
    }

    /// Puts an upload in its place in one step, and gives that place's absolute path.
    pub(crate) async fn commit(
        &self,
        mut upload: Received,
        path: &str,
        creates_parents: bool,
    ) -> Result<PathBuf, Failure> {
        self.run(Operation::UPLOAD, path, move |access, path| {
            let parents = if creates_parents { access.create_parents(path)? } else { NewDirectories::default() };
            upload.staged.take().map(|staged| staged.commit(access, path)).transpose()?;
            parents.keep();
            Ok(path.to_owned())
        })
        .await
    }

    /// Fills the file itself, so that a watcher sees a write to it and no other name. Gives its absolute path.
    pub async fn upload_in_place<E>(
        &self,
        path: &str,
        options: InPlace,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Result<PathBuf, Failure>, E> {
        self.run_with_input(Operation::UPLOAD, path, chunks, move |access, path, input| {
            in_place::write(access, path, &options, input).map(|()| path.to_owned())
        })
        .await
    }

    /// Like [`Self::run`], for work that reads `chunks`. The outer error is theirs.
    async fn run_with_input<T: Send + 'static, E>(
        &self,
        operation: Operation,
        path: &str,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        work: impl FnOnce(&Access, &Path, ChunkReader) -> Result<T> + Send + 'static,
    ) -> Result<Result<T, Failure>, E> {
        let (sender, queue) = mpsc::channel(QUEUED_CHUNKS);
        let input = ChunkReader { queue, current: Some(Bytes::new()) };
        let feeding = async move {
            let mut chunks = std::pin::pin!(chunks);
            loop {
                let chunk = chunks.next().await.transpose()?;
                let is_end = chunk.is_none();
                if sender.send(chunk).await.is_err() || is_end {
                    return Ok::<(), E>(());
                }
            }
        };
        let mut running = std::pin::pin!(self.run(operation, path, |access, path| work(access, path, input)));
        let fed = tokio::select! {
            biased;
            done = &mut running => return Ok(done),
            fed = feeding => fed,
        };
        let done = running.await;
        fed.map(|()| done)
    }
}

/// `None` marks the end, so that a sender which is dropped halfway never passes for a whole upload.
struct ChunkReader {
    queue: mpsc::Receiver<Option<Bytes>>,
    current: Option<Bytes>,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.queue.blocking_recv().ok_or_else(|| io::Error::other("the upload was cut off"))?;
        }
        self.current.as_mut().map_or(Ok(0), |chunk| chunk.reader().read(buffer))
    }
}

struct ChunkWriter(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
