//! One stopwatch for every generator: the kernel's stamp on each request as it reaches the socket.
//!
//! Generators disagree on when a request counts as sent, and a server's own clock would add its delays.

use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use anyhow::Result;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Microseconds since 1970, as `GET /arrivals` returns them.
#[derive(Default, Serialize)]
struct Arrivals {
    warm: Vec<i64>,
    hit: Vec<i64>,
}

/// With the PEM file of a certificate and its key, it speaks HTTPS.
pub async fn serve(identity: Option<PathBuf>) -> Result<()> {
    let tls = identity.as_deref().map(acceptor).transpose()?;
    let socket = TcpSocket::new_v4()?;
    ask_for_stamps(&socket)?;
    let listener = crate::listen(socket)?;
    let arrivals = Arc::new(Mutex::default());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(connection(stream, tls.clone(), arrivals.clone()))),
            // An overloaded generator can use up our descriptors. That fails its trial, not the sink.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
        }
    }
}

fn acceptor(identity: &Path) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_file(identity)?];
    let key = PrivateKeyDer::from_pem_file(identity)?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain, key)?).into())
}

async fn connection(
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    arrivals: Arc<Mutex<Arrivals>>,
) -> io::Result<()> {
    let stamp = AtomicI64::new(0);
    let (reading, writing) = stream.split();
    let stream = tokio::io::join(Stamping { stream: reading.as_ref(), stamp: &stamp }, writing);
    match tls {
        None => answer(stream, &stamp, &arrivals).await,
        Some(tls) => Box::pin(async { answer(tls.accept(stream).await?, &stamp, &arrivals).await }).await,
    }
}

/// Every generator writes a request in one piece and waits for its answer, so a read is a request.
async fn answer(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    stamp: &AtomicI64,
    arrivals: &Mutex<Arrivals>,
) -> io::Result<()> {
    let mut buffer = [0; 512];
    loop {
        let length = stream.read(&mut buffer).await?;
        let at = Some(stamp.swap(0, Ordering::Relaxed)).filter(|at| *at > 0);
        let body = {
            let mut arrivals = arrivals.lock().unwrap_or_else(PoisonError::into_inner);
            match buffer[..length].split(|byte| *byte == b' ').nth(1) {
                Some(b"/warm") => arrivals.warm.extend(at),
                Some(b"/hit") => arrivals.hit.extend(at),
                Some(b"/arrivals") => {}
                _ => return Ok(()),
            }
            buffer.starts_with(b"GET /arrivals").then(|| serde_json::to_string(&*arrivals)).transpose()?
        };
        match body {
            None => stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await?,
            Some(body) => {
                let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
                stream.write_all((head + &body).as_bytes()).await?;
            }
        }
        stream.flush().await?;
    }
}

/// Reads a socket, and notes when the latest bytes reached it.
struct Stamping<'a> {
    stream: &'a TcpStream,
    stamp: &'a AtomicI64,
}

impl AsyncRead for Stamping<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            let room = into.initialize_unfilled();
            let mut received = None;
            let tried = self.stream.try_io(Interest::READABLE, || {
                let (length, _) = *received.insert(receive(self.stream, room)?);
                // A short read has emptied the socket. Saying so saves the call that would find that out.
                if (1..room.len()).contains(&length) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (received, tried) {
                (Some((length, at)), _) => {
                    self.stamp.store(at.unwrap_or(0), Ordering::Relaxed);
                    into.advance(length);
                    return Poll::Ready(Ok(()));
                }
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }
}

fn ask_for_stamps(socket: &TcpSocket) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: `value` points to `size` bytes that outlive the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_TIMESTAMP, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn receive(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut control = [0_u64; 8];
    // SAFETY: zeros are a valid `msghdr`, and its buffers outlive the call. A control message is read
    // only if the kernel wrote one of the type that holds a `timeval`.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        let length = libc::recvmsg(stream.as_raw_fd(), &raw mut message, 0);
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let header = libc::CMSG_FIRSTHDR(&raw const message);
        let stamp = (!header.is_null() && (*header).cmsg_type == libc::SCM_TIMESTAMP)
            .then(|| libc::CMSG_DATA(header).cast::<libc::timeval>().read_unaligned());
        Ok((length, stamp.map(|time| time.tv_sec * 1_000_000 + time.tv_usec)))
    }
}
