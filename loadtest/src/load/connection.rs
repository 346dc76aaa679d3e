//! One HTTP/1 connection, driven by the task that uses it: a send needs no hop to another task.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::{Answer, HttpRequest, LONGEST_BODY};

#[derive(Clone)]
pub struct Tls {
    pub connector: TlsConnector,
    pub name: ServerName<'static>,
}

type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Owns the socket, and is dropped as soon as either side has closed it.
    driver: Option<Driver>,
}

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("the connection closed before any answer")]
    Unanswered(#[source] hyper::Error),
    #[error("the connection broke during the answer")]
    MidAnswer(#[source] hyper::Error),
}

impl Connection {
    pub async fn open(address: SocketAddr, tls: Option<&Tls>) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        match tls {
            None => Self::over(socket).await,
            // Boxed, or every waiting user would carry room for a TLS handshake.
            Some(tls) => {
                Box::pin(async { Self::over(tls.connector.connect(tls.name.clone(), socket).await?).await })
                    .await
            }
        }
    }

    async fn over(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Some(Box::pin(driver)) })
    }

    pub fn is_open(&self) -> bool {
        self.driver.is_some()
    }

    pub async fn exchange(&mut self, request: HttpRequest) -> Result<Answer, Broken> {
        self.exchange_keeping(request, LONGEST_BODY).await
    }

    /// Sends a request and reads its answer to the last byte, keeping up to `limit` bytes of the body.
    pub async fn exchange_keeping(&mut self, request: HttpRequest, limit: usize) -> Result<Answer, Broken> {
        let Self { sender, driver } = self;
        let mut answer = pin!(async {
            sender.ready().await.map_err(Broken::Unanswered)?;
            let (head, mut body) =
                sender.send_request(request).await.map_err(Broken::Unanswered)?.into_parts();
            let mut kept = Vec::new();
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(Broken::MidAnswer)?.into_data().unwrap_or_default();
                kept.extend_from_slice(&data[..data.len().min(limit - kept.len())]);
            }
            Ok(Answer::from_parts(head, kept.into()))
        });
        poll_fn(|context| {
            drive(driver, context);
            let polled = answer.as_mut().poll(context);
            // Writes the request that was just queued, or closes the socket after a last answer.
            drive(driver, context);
            if polled.is_ready() { polled } else { answer.as_mut().poll(context) }
        })
        .await
    }
}

fn drive(driver: &mut Option<Driver>, context: &mut Context<'_>) {
    // Its errors reach the request through the sender or the body.
    if let Some(Poll::Ready(_)) = driver.as_mut().map(|driver| driver.as_mut().poll(context)) {
        *driver = None;
    }
}
