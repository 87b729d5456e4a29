//! The `[forge]` table of `squelch.toml`.

use std::path::PathBuf;

use serde::Deserialize;
use squelch_connect::SecretSource;

/// Which API a forge speaks.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// GitLab.com or self-managed.
    GitLab,
    /// GitHub.com or Enterprise Server.
    GitHub,
    /// Gitea.
    Gitea,
}

/// Where merge requests go.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeSettings {
    /// Which API the forge speaks.
    pub kind: Kind,
    /// The forge's address as a browser shows it, without the project.
    pub url: String,
    /// `OWNER/NAME`; on GitLab, the full path or the numeric id.
    pub project: String,
    /// The branch that requests target; by default the project's default branch.
    pub base_branch: Option<String>,
    /// Where the token is; by default in `SQUELCH_FORGE_TOKEN`.
    #[serde(default = "default_token")]
    pub token: SecretSource,
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// How many of Squelch's requests may be open at once; by default 5.
    #[serde(default = "default_max_open")]
    pub max_open: usize,
}

fn default_token() -> SecretSource {
    SecretSource::Env("SQUELCH_FORGE_TOKEN".into())
}

fn default_max_open() -> usize {
    5
}
