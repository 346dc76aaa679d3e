//! `rediss://`, against a Redis that speaks only TLS. The certificates are made by `openssl`.

use std::env;
use std::path::Path;
use std::process::Command;

use stampede_cache::{BuildError, Cache, Source};

use crate::support::*;

fn make_certificates(folder: &Path) {
    let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for certificate in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=redis -keyout redis.key -out redis.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let words = request.split(' ').chain(certificate.split_whitespace());
        let made =
            Command::new("openssl").args(words).current_dir(folder).output().expect("openssl is needed");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
}

/// Authorities are named by an environment variable, so the half that trusts ours runs as a child process.
#[tokio::test]
async fn a_server_is_used_only_if_its_certificate_is_trusted() {
    if let Ok(url) = env::var("TRUSTED_REDIS_URL") {
        let origin = Origin::default();
        let a = Instance::new(&preset("shield"), url.clone(), &origin).await;
        let b = Instance::new(&preset("shield"), url, &origin).await;
        assert_eq!((a.served("k").await, b.served("k").await), ((1, Source::Loaded), (1, Source::Redis)));
        a.put("k", 2).await.unwrap();
        return b.comes_to_serve("k", (2, Source::Memory)).await;
    }
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let files = ["redis.pem", "redis.key"].map(|name| folder.path().join(name));
    let [certificate, key] = files.each_ref().map(|file| file.display());
    let options = format!(
        "--port 0 --tls-port {{port}} --tls-auth-clients no --tls-cert-file {certificate} --tls-key-file {key}"
    );
    let redis = Server::configured(&options, &files).await;
    let url = format!("rediss://127.0.0.1:{}", redis.port);

    let error = Cache::<u64>::builder().strategy(preset("shield")).redis_url(&url).build().await.unwrap_err();
    assert!(
        matches!(&error, BuildError::Unreachable { source, .. } if source.to_string().contains("UnknownIssuer")),
        "{error:?}"
    );

    let child = Command::new(env::current_exe().unwrap())
        .arg("a_server_is_used_only_if_its_certificate_is_trusted")
        .env("TRUSTED_REDIS_URL", url)
        .env("SSL_CERT_FILE", folder.path().join("ca.pem"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && said.contains(" 1 passed"), "{said}");
}

#[test]
fn topologies_work_over_tls_too() {
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let child = Command::new(env::current_exe().unwrap())
        .arg("topologies::")
        .env(CERTIFICATES, folder.path())
        .env("SSL_CERT_FILE", folder.path().join("ca.pem"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && said.contains(" 6 passed"), "{said}");
}
