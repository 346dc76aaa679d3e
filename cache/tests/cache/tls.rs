//! `rediss://`, against a Redis that speaks only TLS. The certificates are made by `openssl`.

use std::env;
use std::path::Path;
use std::process::Command;

use stampede_cache::{BuildError, Source};

use crate::support::*;

fn make_certificates(folder: &Path, name: &str) {
    let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for certificate in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        &format!(
            "-subj /CN=redis -keyout redis.key -out redis.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"
        ),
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
    make_certificates(folder.path(), "IP:127.0.0.1");
    let files = ["redis.pem", "redis.key"].map(|name| folder.path().join(name));
    let [certificate, key] = files.each_ref().map(|file| file.display());
    let options = format!(
        "--port 0 --tls-port {{port}} --tls-auth-clients no --tls-cert-file {certificate} --tls-key-file {key}"
    );
    let redis = Server::configured(&options, &files).await;
    let url = format!("rediss://127.0.0.1:{}", redis.port);

    let error = prefixed::<u64>().strategy(preset("shield")).redis_url(&url).build().await.unwrap_err();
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

/// Runs some tests of the topologies with certificates for `name`, and returns what they printed.
fn over_tls(tests: &str, name: &str, host: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path(), name);
    let child = Command::new(env::current_exe().unwrap())
        .arg(tests)
        .env(CERTIFICATES, folder.path())
        .env(CLUSTER_HOST, host)
        .env("SSL_CERT_FILE", folder.path().join("ca.pem"))
        .output()
        .unwrap();
    String::from_utf8_lossy(&child.stdout).into()
}

#[test]
fn topologies_work_over_tls_too() {
    let said = over_tls("topologies::", "IP:127.0.0.1", "127.0.0.1");
    assert!(said.contains("ok. 7 passed"), "{said}");
}

#[test]
fn a_cluster_may_announce_addresses_under_a_certificate_for_its_name() {
    let said = over_tls("reads_go_on_when_a_primary_is_killed_that", "DNS:localhost", "localhost");
    assert!(said.contains("ok. 1 passed"), "{said}");
}
