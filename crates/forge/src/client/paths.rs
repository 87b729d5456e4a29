//! Which files a commit may hold.

use std::collections::HashSet;

use super::{Error, Result};
use crate::File;

/// Refuses files outside `folders`, and those that steer CI, reviews or Squelch even if they lie inside.
pub(super) fn check(files: &[File], folders: &[String]) -> Result<()> {
    let steering = regex!(
        r"(?ix) (^|/) ( \. | ci/ | ( jenkinsfile | makefile | codeowners | squelch\.toml
            | ( [^/]*gitlab-ci | azure-pipelines | bitbucket-pipelines | cloudbuild | buildspec ) \.ya?ml ) $ )"
    );
    let mut seen = HashSet::new();
    for file in files {
        let reason = if !file.has_plain_path() {
            "it is not a plain path from the repository's root".to_owned()
        } else if steering.is_match(&file.path) {
            "hidden files and the settings of CI, reviews and Squelch are off limits".to_owned()
        } else if !folders.iter().any(|folder| is_under(&file.path, folder)) {
            format!("it is outside {folders:?}")
        } else if !seen.insert(&file.path) {
            "it is given twice".to_owned()
        } else {
            continue;
        };
        return Err(Error::Refused(format!("will not commit {:?}: {reason}", file.path)));
    }
    Ok(())
}

fn is_under(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
}
