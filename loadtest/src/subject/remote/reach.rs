//! Which servers an attack may reach, at which address, and whose certificates it trusts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::HOST;
use http::uri::Authority;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use url::Url;

use super::{AttackPlan, Count, Eviction};
use crate::load::{Endpoint, Tls};
use crate::model::error::bad_input;
use crate::model::secrets;
use crate::rig::foreign;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A problem and its remedy.
pub const ONLY_HTTP2: (&str, &str) = (
    "speaks only HTTP/2",
    "the load is HTTP/1.1, so enable that, or test through the proxy before the service",
);

/// Refuses a plan that names any server beyond loopback, before one of them is contacted.
pub async fn guard(plan: &AttackPlan) -> Result<()> {
    if plan.allow_remote {
        return Ok(());
    }
    let mut urls: Vec<&Url> = plan.urls.iter().chain(&plan.bystander_url).collect();
    if let Some(Eviction::Expire { redis, .. }) = &plan.miss {
        urls.extend(&redis.named);
    }
    if let Count::Metrics(counters) = &plan.count {
        urls.extend(counters.iter().map(|(url, _)| url));
    }
    let mut hosts: Vec<String> = urls.into_iter().filter_map(host).collect();
    if let Some(url) = &plan.database_url {
        hosts.extend(foreign::hosts(url)?);
    }
    for host in hosts {
        guard_host(&host).await?;
    }
    Ok(())
}

pub(super) async fn guard_host(host: &str) -> Result<()> {
    if resolve(host, 0).await?.iter().all(|address| address.ip().to_canonical().is_loopback()) {
        return Ok(());
    }
    Err(bad_input(format!("{host} is beyond loopback: add --allow-remote if it is yours to put under load")))
}

fn host(url: &Url) -> Option<String> {
    url.host_str().filter(|host| !host.is_empty()).map(|host| host.trim_matches(['[', ']']).to_owned())
}

async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    Ok(lookup_host((host, port)).await.with_context(|| format!("cannot resolve {host}"))?.collect())
}

/// The first of the URL's addresses that accepts a connection: `localhost` has two, and many servers one.
/// A `Host` among the headers names the server for TLS too, as it would if DNS led here.
pub async fn endpoint(url: &Url, plan: &AttackPlan, trust: &Trust) -> Result<Endpoint> {
    let host = host(url).context("the URL has no host")?;
    let named = plan.exchange.headers.get(HOST).and_then(|named| Authority::try_from(named.as_bytes()).ok());
    let name = named.map_or(host.clone(), |named| named.host().trim_matches(['[', ']']).to_owned());
    let tls = match url.scheme() {
        "https" => Some(Tls { connector: trust.connector(url)?, name: ServerName::try_from(name)? }),
        _ => None,
    };
    let mut failure = anyhow!("it has no address");
    for address in resolve(&host, url.port_or_known_default().unwrap_or(80)).await? {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(probe)) => {
                drop(probe);
                let endpoint = Endpoint::new(address, tls);
                let greeted = tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await;
                let greeted = greeted.unwrap_or_else(|late| Err(late.into()));
                if greeted.is_err() && answers_http2(&endpoint).await {
                    bail!("{} {}: {}", secrets::url(url), ONLY_HTTP2.0, ONLY_HTTP2.1);
                }
                greeted.with_context(|| {
                    format!("no TLS session with {} (a private CA needs --ca-cert)", secrets::url(url))
                })?;
                return Ok(endpoint);
            }
            Ok(Err(error)) => failure = error.into(),
            Err(late) => failure = late.into(),
        }
    }
    Err(failure.context(format!("cannot connect to {} (is the service up?)", secrets::url(url))))
}

/// Whether it answers the opening of HTTP/2 with a frame of settings, as only such a server does.
pub async fn answers_http2(endpoint: &Endpoint) -> bool {
    async fn greet(mut socket: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<bool> {
        socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await?;
        let mut frame = [0; 9];
        socket.read_exact(&mut frame).await.map(|_| frame[3] == 4)
    }
    let ask = async {
        let socket = TcpStream::connect(endpoint.address()).await?;
        let Some(Tls { connector, name }) = &endpoint.tls else { return greet(socket).await };
        greet(connector.with_alpn(vec![b"h2".into()]).connect(name.clone(), socket).await?).await
    };
    matches!(tokio::time::timeout(Duration::from_secs(1), ask).await, Ok(Ok(true)))
}

pub struct Trust {
    /// The user's own certificate authorities, which are trusted beside the system's.
    authorities: Vec<CertificateDer<'static>>,
    pub allow_remote: bool,
}

impl Trust {
    pub fn read(&AttackPlan { ref ca_cert, allow_remote, .. }: &AttackPlan) -> Result<Self> {
        let Some(path) = ca_cert else { return Ok(Self { authorities: Vec::new(), allow_remote }) };
        let unusable = |why: String| bad_input(format!("--ca-cert {}: {why}", path.display()));
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        let certificates = certificates.map_err(|error| unusable(error.to_string()))?;
        match RootCertStore::empty().add_parsable_certificates(certificates.clone()) {
            (1.., 0) => Ok(Self { authorities: certificates, allow_remote }),
            _ => Err(unusable("it must hold certificates in PEM form".into())),
        }
    }

    /// The system's authorities are read only for a URL that has TLS.
    fn config(&self, url: &Url) -> Result<ClientConfig> {
        let mut store = RootCertStore::empty();
        if ["https", "rediss"].contains(&url.scheme()) {
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            store.add_parsable_certificates(self.authorities.clone());
        }
        Ok(ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth())
    }

    fn connector(&self, url: &Url) -> Result<TlsConnector> {
        let mut config = self.config(url)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }

    /// A TLS session for a protocol other than HTTP.
    pub async fn session(&self, url: &Url, default_port: u16) -> Result<TlsStream<TcpStream>> {
        let host = host(url).context("the URL has no host")?;
        let socket = TcpStream::connect((host.as_str(), url.port().unwrap_or(default_port))).await?;
        let connector = TlsConnector::from(Arc::new(self.config(url)?));
        let session = connector.connect(ServerName::try_from(host)?, socket).await;
        session.context("no TLS session (a private CA needs --ca-cert)")
    }

    /// A client for `url`. It follows no redirect or proxy, either of which could leave loopback.
    /// It keeps no connection, which would lead to the same one of a service's processes each time.
    pub fn client(&self, url: &Url) -> Result<reqwest::Client> {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        Ok(builder.pool_max_idle_per_host(0).tls_backend_preconfigured(self.config(url)?).build()?)
    }
}
