//! A goose user's client, set up for one instance: no proxy, no redirects, and a connection for each request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use goose::goose::GooseUser;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, COOKIE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use url::Url;

use super::jar::{self, SiteJar};
use crate::load::{Answer, LONGEST_BODY};
use crate::subject::app::request::Request;

const USER_AGENT: &str = concat!("stampede/", env!("CARGO_PKG_VERSION"));

/// An instance, and the user's headers for every request to it.
#[derive(Clone)]
pub struct Destination {
    pub address: SocketAddr,
    pub headers: HeaderMap,
}

impl Destination {
    pub fn new(address: SocketAddr, headers: &HeaderMap) -> Self {
        Self { address, headers: headers.clone() }
    }

    /// The path is set apart from the host, so that no path can name another.
    pub fn url(&self, path: &PathAndQuery) -> Url {
        let mut url = Url::parse("http://127.0.0.1").expect("a valid URL");
        // These fail only for a URL that can have no host.
        let _ = url.set_ip_host(self.address.ip());
        let _ = url.set_port(Some(self.address.port()));
        url.set_path(path.path());
        url.set_query(path.query());
        url
    }
}

pub struct Browser {
    client: Client,
    destination: Destination,
    jar: Arc<SiteJar>,
}

impl Browser {
    pub async fn open(
        user: &mut GooseUser,
        destination: &Destination,
        jar: Arc<SiteJar>,
    ) -> Result<Self, String> {
        let client = Client::builder()
            .cookie_provider(jar.clone())
            .user_agent(USER_AGENT)
            .no_proxy()
            .redirect(Policy::none())
            // It speaks no TLS, and a small image has no CA store to load.
            .tls_certs_only([])
            // An idle connection would hold one of a small server's few workers.
            .pool_max_idle_per_host(0);
        user.set_client_builder(client).await.map_err(|error| format!("goose has no client: {error}"))?;
        Ok(Self { client: user.client.clone(), destination: destination.clone(), jar })
    }

    /// Returns with the answer's head. `patience` covers its body too.
    pub async fn send(&self, request: Request, patience: Duration) -> reqwest::Result<Response> {
        let headers = self.headers(&request);
        // `GooseUser::request` would log the URL of a failure, whose query may hold a token.
        let builder = self.client.request(request.method, self.destination.url(&request.path));
        builder.headers(headers).body(request.body).timeout(patience).send().await
    }

    fn headers(&self, request: &Request) -> HeaderMap {
        let given = &self.destination.headers;
        let mut headers = given.clone();
        headers.extend(request.headers.clone());
        // The client asks for a coding that it can decode.
        headers.remove(ACCEPT_ENCODING);
        // It would add none of its cookies to a request that has some.
        if headers.contains_key(COOKIE) {
            let own = self.jar.header(request.path.path());
            let all = given.get_all(COOKIE).iter().chain(request.headers.get_all(COOKIE)).chain(&own);
            jar::set_header(&mut headers, all);
        }
        // Some servers refuse an empty POST that does not give its length.
        if !request.method.is_safe() {
            headers.insert(CONTENT_LENGTH, HeaderValue::from(request.body.len()));
        }
        headers
    }
}

/// Stops reading once the body is longer than `LONGEST_BODY`.
pub async fn read(mut response: Response) -> reqwest::Result<Answer> {
    let mut body = Vec::new();
    while body.len() <= LONGEST_BODY
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(head(&response).map(|_| body.into()))
}

/// The answer without its body.
pub fn head(response: &Response) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = response.status();
    *answer.headers_mut() = response.headers().clone();
    answer
}

/// Without the URL, which may hold a token.
pub fn failure(error: reqwest::Error, patience: Duration) -> String {
    if error.is_timeout() {
        return format!("no answer came within {patience:?}");
    }
    let error = anyhow::Error::new(error.without_url());
    format!("{}, as when it has crashed or speaks only HTTPS or HTTP/2", error.root_cause())
}
