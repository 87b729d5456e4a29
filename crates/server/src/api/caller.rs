//! Who is asking, and what they may do.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::{Method, StatusCode, header, request::Parts};
use serde::Deserialize;
use squelch_records::{LabelledBy, digest};
use squelch_store::Scope;

use super::{Api, Problem};
use crate::settings::ServerSettings;

/// The holder of a valid token.
pub struct Caller {
    scopes: Vec<Scope>,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct InUrl {
            token: String,
        }

        let refuse = |why: &str| Problem::new(StatusCode::UNAUTHORIZED, why);
        let header = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        // Splunk's webhook can set no header.
        let in_url = || Query::<InUrl>::try_from_uri(&request.uri).ok().filter(|_| request.method == Method::POST);
        let secret = bearer.map(str::to_owned).or_else(|| Some(in_url()?.0.token));
        let secret = secret.ok_or_else(|| refuse("send a token, as `Authorization: Bearer TOKEN`"))?;
        // Hashes are compared, so the time that it takes says nothing about the token.
        if api.ingest_token_hash == Some(digest([&secret])) {
            return Ok(Caller { scopes: vec![Scope::Ingest] });
        }
        let token = api.tokens.ask(vec![secret]).await?.pop().flatten();
        let scopes = token.ok_or_else(|| refuse("the token is not known, or was revoked"))?.scopes;
        if bearer.is_none() && scopes != [Scope::Ingest] {
            return Err(refuse("proxies log URLs, so a token in one may have no scope but ingest"));
        }
        Ok(Caller { scopes })
    }
}

impl Caller {
    pub fn may(&self, scope: Scope) -> bool {
        self.scopes.iter().any(|&own| own == scope || own == Scope::Admin)
    }

    pub fn require(&self, scope: Scope) -> Result<(), Problem> {
        let refusal = || Problem::new(StatusCode::FORBIDDEN, format!("this needs a token with the {scope} scope"));
        self.may(scope).then_some(()).ok_or_else(refusal)
    }

    /// Whose label this caller's is, given whose it is `claimed` to be.
    pub fn closer(
        &self,
        claimed: Option<LabelledBy>,
        analyst: Option<&str>,
        settings: &ServerSettings,
    ) -> Result<LabelledBy, Problem> {
        let analyst = analyst.filter(|name| !name.trim().is_empty());
        match claimed {
            None => Ok(analyst
                .filter(|_| self.may(Scope::Label))
                .map_or(LabelledBy::Automation, |name| settings.closer(name))),
            Some(LabelledBy::Person) => {
                self.require(Scope::Label).map_err(|problem| problem.within("`labelled_by` is person".into()))?;
                let unnamed = || Problem::bad_request("`analyst` is missing, and a person's label needs their name");
                Ok(settings.closer(analyst.ok_or_else(unnamed)?))
            }
            Some(other) => Ok(other),
        }
    }
}
