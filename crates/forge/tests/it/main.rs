mod confinement;
mod fixtures;
mod git;
mod gitea;
mod markdown;
mod mock;
mod publish;
#[cfg(unix)]
mod validator;
