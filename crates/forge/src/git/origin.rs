//! Which project on which forge a clone came from.

use super::{Repo, Result, process};

/// Holds none of the credentials that a remote's address may.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The forge's address as a browser shows it.
    pub url: String,
    /// The project's path on it.
    pub project: String,
}

impl Repo {
    /// `None` if there is no origin, or it is not a project on a server.
    pub fn origin(&self) -> Result<Option<Origin>> {
        let address = process::ask(self.git().args(["config", "--get", "remote.origin.url"]))?;
        Ok(address.and_then(|address| parse(address.trim())))
    }
}

fn parse(address: &str) -> Option<Origin> {
    let (scheme, rest) = match address.split_once("://") {
        Some((scheme, rest)) => (scheme, rest.to_owned()),
        None => {
            ("ssh", address.split_once(':').map(|(host, path)| format!("{host}/{}", path.trim_start_matches('/')))?)
        }
    };
    let parts = regex!(r"^(?:.*@)?(?-u)([\w.-]+)((?::\d+)?)/([\w.-]+(?:/[\w.-]+?)+)(?:\.git)?/?$");
    let (_, [host, port, project]) = parts.captures(&rest)?.extract();
    // The port of ssh is not that of the web pages.
    let url = if scheme.starts_with("http") { format!("{scheme}://{host}{port}") } else { format!("https://{host}") };
    Some(Origin { url, project: project.to_owned() })
}
