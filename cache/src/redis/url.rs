//! The URLs of one server, of Sentinels and of a Cluster. No error repeats any part of one.

use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionAddr, IntoConnectionInfo, RedisError, RedisResult};

use crate::BuildError;

pub enum Url {
    Server(Client),
    Sentinel { sentinels: Vec<Client>, name: String, login: Login },
    Cluster { seeds: Vec<Client>, login: Login },
}

/// How to log in to a node whose address is learned later.
pub struct Login(Client);

impl Login {
    pub fn at(&self, host: &str, port: u16) -> RedisResult<Client> {
        let info = self.0.get_connection_info().clone();
        let mut address = info.addr().clone();
        if let ConnectionAddr::Tcp(old_host, old_port)
        | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } = &mut address
        {
            (*old_host, *old_port) = (host.into(), port);
        }
        Client::open(info.set_addr(address))
    }
}

fn invalid(why: impl std::fmt::Display) -> BuildError {
    BuildError::Invalid(format!("the Redis URL cannot be used: {why}"))
}

pub fn parse(url: &str) -> Result<Url, BuildError> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let Some((scheme @ ("redis" | "rediss"), kind @ ("sentinel" | "cluster"))) = scheme.split_once('+')
    else {
        return client(url).map(Url::Server);
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
    if hosts.split(',').any(|host| host.is_empty() || host.contains('#')) {
        return Err(invalid("give one or more HOST:PORT, with commas between them"));
    }
    let (mut sentinel_user, mut sentinel_password, mut protocol) = ("", "", "");
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match (pair.split_once('='), kind) {
            (Some(("sentinel_username", value)), "sentinel") => sentinel_user = value,
            (Some(("sentinel_password", value)), "sentinel") => sentinel_password = value,
            (Some(("protocol", _)), _) => protocol = pair,
            _ => return Err(invalid("its options are protocol, sentinel_password and sentinel_username")),
        }
    }
    // Each node gets a plain URL, so that the client library decodes and checks its parts.
    let node = |user: &str, host: &str, database: &str| {
        let user = user.replace('/', "%2F").replace('#', "%23").replace('?', "%3F");
        client(&format!("{scheme}://{user}@{host}/{database}?{protocol}"))
    };
    let path = path.trim_end_matches('/');
    if kind == "cluster" {
        if !matches!(path, "" | "0") {
            return Err(invalid("a Cluster has no database numbers"));
        }
        let seeds = hosts.split(',').map(|host| node(user, host, "")).collect::<Result<_, _>>()?;
        return Ok(Url::Cluster { seeds, login: Login(node(user, "node", "")?) });
    }
    let (name, database) = path.split_once('/').unwrap_or((path, ""));
    if name.is_empty() {
        return Err(invalid("after the Sentinels, give the name under which they watch the primary: /NAME"));
    }
    let sentinel = |host: &str| {
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let host = if has_port { host.to_owned() } else { format!("{host}:26379") };
        node(&format!("{sentinel_user}:{sentinel_password}"), &host, "")
    };
    Ok(Url::Sentinel {
        sentinels: hosts.split(',').map(sentinel).collect::<Result<_, _>>()?,
        name: name.into(),
        login: Login(node(user, "node", database)?),
    })
}

fn client(url: &str) -> Result<Client, BuildError> {
    let info = url.into_connection_info().map_err(|error: RedisError| invalid(error))?;
    #[cfg(feature = "tls")]
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // rustls panics if two providers are linked and none was chosen. The application's own choice stands.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    Client::open(info.set_tcp_settings(tcp_settings())).map_err(invalid)
}

pub fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// Host and port, with no password.
pub fn address(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(client: &Client) -> String {
        let login = client.get_connection_info().redis_settings();
        let [user, password] = [login.username(), login.password()].map(|part| part.unwrap_or("-"));
        format!("{user} {password} {} {}", address(client), login.db())
    }

    #[test]
    fn sentinels_and_their_primary_have_logins_of_their_own() {
        let url = "redis+sentinel://app:p%40ss@a:1,[::1]:2,c/main/3?sentinel_password=s%26/t";
        let Ok(Url::Sentinel { sentinels, name, login }) = parse(url) else { panic!() };
        let sentinels = Vec::from_iter(sentinels.iter().map(describe));
        assert_eq!(sentinels, ["- s&/t a:1 0", "- s&/t ::1:2 0", "- s&/t c:26379 0"]);
        assert_eq!((&*name, &*describe(&login.at("d", 4).unwrap())), ("main", "app p@ss d:4 3"));
    }

    #[test]
    fn a_mistake_is_refused_without_its_password() {
        for url in [
            "redis+sentinel://:s3cret@a:1",
            "redis+sentinel://:s3cret@a:1,/main",
            "redis+sentinel://:s3cret@a:1/main/x",
            "redis+sentinel://a:1/main?password=s3cret",
            "redis+sentinel://:s3cret?@a:1/main",
            "redis+cluster://:s3cret@a:99999",
            "redis+cluster://:s3cret@a:1/2",
            "redis+cluster://a:1?sentinel_password=s3cret",
            "redis+cluster://",
            "redis+ring://:s3cret@a:1",
        ] {
            let Err(error) = parse(url) else { panic!("{url} was taken") };
            assert!(!format!("{error:?}").contains("s3cret"), "{error}");
        }
    }
}
