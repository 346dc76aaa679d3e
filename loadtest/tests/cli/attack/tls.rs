//! HTTPS, and Redis over TLS, with a private certificate authority.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::attack;
use super::shop::*;
use crate::program::spawn_with;
use crate::servers::{PASSWORD, Postgres, block_on};

/// Makes `ca.pem`, and under it `server.pem` for the name localhost only.
fn certify(folder: &Path) {
    let script = "
        key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req $key -subj /CN=server -keyout server.key -out server.csr
        echo subjectAltName=DNS:localhost >names
        openssl x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out server.pem";
    let made = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
}

/// Puts TLS before a port, and returns the new one. Postgres's clients ask for it first, in eight plain bytes.
fn terminate(folder: &Path, inner: u16, is_postgres: bool) -> u16 {
    let certificate = CertificateDer::from_pem_file(folder.join("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate], key).unwrap()));
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let acceptor = acceptor.clone();
                tokio::spawn(async move {
                    if is_postgres {
                        socket.read_u64().await?;
                        socket.write_all(b"S").await?;
                    }
                    let mut outer = acceptor.accept(socket).await?;
                    let mut inner = TcpStream::connect(("127.0.0.1", inner)).await?;
                    tokio::io::copy_bidirectional(&mut outer, &mut inner).await
                });
            }
        });
        port
    })
}

#[test]
fn a_private_authority_is_trusted_only_when_named_and_only_for_the_certified_name() {
    let folder = tempfile::tempdir().unwrap();
    certify(folder.path());
    let backend = Backend::plain();
    let shop = Shop::start(&backend, LOCKED);
    let [web, redis] =
        [shop.web.port, backend.redis.port()].map(|port| terminate(folder.path(), port, false));
    let expire = format!("--redis-url rediss://:{PASSWORD}@localhost:{redis} --expire top");
    // As an editor on Windows would save it.
    let authority = folder.path().join("ca.pem");
    let saved = format!("\u{feff}{}", std::fs::read_to_string(&authority).unwrap().replace('\n', "\r\n"));
    std::fs::write(&authority, saved).unwrap();
    let trust = format!("--ca-cert {}", authority.display());

    attack(&format!("https://localhost:{web}/top")).exits(3).says("--ca-cert");
    attack(&format!("{} {expire}", shop.top)).exits(3).says("--ca-cert");
    attack(&format!("https://127.0.0.1:{web}/top {trust}")).exits(3).says("not valid for name");
    assert_eq!(shop.requests(), 0);

    let named = format!(
        "https://127.0.0.1:{web}/healthz {trust} --header 'Host: localhost:8443' --require herd.ok==100"
    );
    attack(&named).exits(0);

    let metric = format!("--origin-metric https://localhost:{web}/metrics query_seconds_count");
    let ended = attack(&format!("https://localhost:{web}/top {trust} {expire} {metric}")).is("protected");
    assert_eq!((ended.number("herd.ok"), ended.number("origin.queries")), (100, 1));
}

#[test]
fn postgres_is_checked_against_the_authorities_of_the_system() {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    certify(folder.path());
    let (port, ours) = (terminate(folder.path(), postgres.port(), true), folder.path().join("ca.pem"));
    let seed = |host: &str, option: &str, authorities: &Path| {
        let url = format!("postgres://postgres:{PASSWORD}@{host}:{port}/postgres?{option}");
        let line = format!("seed --database-url {url} --query-time 1ms --product-time 1ms");
        spawn_with(&line, |command| _ = command.env("SSL_CERT_FILE", authorities)).end()
    };
    seed("localhost", "sslmode=verify-full", &ours).exits(0);
    seed("localhost", "sslrootcert=system", &ours).exits(0);
    seed("localhost", "sslrootcert=system", Path::new("/dev/null")).exits(3).says("certificate");
    seed("127.0.0.1", "sslrootcert=system", &ours).exits(3).says("not valid for name");
}
