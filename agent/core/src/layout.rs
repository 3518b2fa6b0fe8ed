//! Who the sandbox's user is, and where its folders are. This is fixed for the life of a container.

use std::path::{Path, PathBuf};

use crate::{User, users};

#[derive(Clone, Debug)]
pub struct Layout {
    /// The account that calls act as unless they name another.
    pub user: User,
    /// The image's `WORKDIR`. Without one, work starts in the home.
    pub working_dir: Option<PathBuf>,
    /// Where the workspace is mounted.
    pub workspace_volume: Option<PathBuf>,
    /// Whether the home is a folder of the image's, which a link to the workspace replaces.
    pub links_home: bool,
    /// Whether processes get the image's variables untouched, as Docker gives them.
    pub keeps_image_env: bool,
}

impl Layout {
    /// That of an agent which runs as its user, and works in its home.
    pub fn current() -> Self {
        Self {
            user: users::current(),
            working_dir: None,
            workspace_volume: None,
            links_home: false,
            keeps_image_env: false,
        }
    }

    /// The workspace, if the home is another folder that has to be linked to it.
    pub fn volume_to_link(&self) -> Option<&Path> {
        self.workspace_volume.as_deref().filter(|_| self.links_home)
    }
}
