//! One HTTP/1 connection, driven by whoever polls it. It holds no buffer between two answers.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::unconstrained;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use super::coding::{self, Miscoded};
use super::wire::{Decoder, Malformed};
use super::{Answer, HttpRequest, LONGEST_BODY};
use crate::host::limits;

#[derive(Clone)]
pub struct Tls {
    pub connector: TlsConnector,
    pub name: ServerName<'static>,
}

type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The socket is dropped as soon as it can carry no more: a server with one worker would wait for that.
pub struct Connection(Option<Socket>);

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("the connection closed before the request was sent")]
    Unsent,
    #[error("the connection closed before any answer")]
    Unanswered(#[source] io::Error),
    #[error("the connection broke during the answer")]
    MidAnswer(#[source] io::Error),
    #[error("the answer cannot be read, since {0}")]
    Malformed(Malformed),
    #[error("the answer's encoding is {0}, and stampede reads only gzip, deflate, br and zstd")]
    UnknownCoding(String),
}

impl Connection {
    pub async fn open(address: SocketAddr, tls: Option<&Tls>) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        limits::use_any_port(&socket);
        let socket = socket.connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(Tls { connector, name }) = tls else { return Ok(Self(Some(Either::Left(socket)))) };
        // Boxed, or every waiting user would carry room for a TLS handshake.
        let session = Box::pin(connector.connect(name.clone(), socket)).await?;
        Ok(Self(Some(Either::Right(Box::new(session)))))
    }

    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// Has the system acknowledge the next answer as it comes. After a TLS handshake Linux would put that off, and then
    /// acknowledge a herd's answers in bursts that hold up its sends.
    pub(super) fn acknowledge_at_once(&self) {
        #[cfg(target_os = "linux")]
        if let Some(socket) = self.tcp() {
            let _ = socket.set_quickack(true);
        }
    }

    fn tcp(&self) -> Option<&TcpStream> {
        Some(match self.0.as_ref()? {
            Either::Left(socket) => socket,
            Either::Right(session) => session.get_ref().0,
        })
    }

    /// Whether the server has closed it or said something, by the system's word. The runtime hears of that later.
    pub fn is_stale(&self) -> bool {
        let Some(socket) = self.tcp() else { return true };
        let unread = SockRef::from(socket).peek(&mut [MaybeUninit::uninit()]);
        !unread.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Sends a request, and returns its answer with the body decoded.
    pub async fn exchange(&mut self, request: HttpRequest) -> Result<Answer, Broken> {
        let mut answer = self.exchange_keeping(request, LONGEST_BODY).await?;
        coding::decode(&mut answer).await;
        match Miscoded::of(&answer) {
            Some(Miscoded::Unknown(name)) => Err(Broken::UnknownCoding(name.clone())),
            _ => Ok(answer),
        }
    }

    /// Sends a request and reads its answer to the last byte, keeping up to `limit` bytes of the body as they came.
    pub(super) async fn exchange_keeping(
        &mut self,
        request: HttpRequest,
        limit: usize,
    ) -> Result<Answer, Broken> {
        let mut socket = self.0.take().ok_or(Broken::Unsent)?;
        // What a server says unasked, such as a 408 before it hangs up, answers no request.
        if unconstrained(socket.read(&mut [0])).now_or_never().is_some() {
            return Err(Broken::Unsent);
        }
        // A server may refuse a long request before it has read it all, so its answer is read in any case.
        let was_sent = socket.write_all(&request.bytes).await.is_ok() && socket.flush().await.is_ok();
        let mut decoder = Decoder::new(&request, limit);
        poll_fn(|context| poll_answer(&mut socket, &mut decoder, context)).await?;
        self.0 = (was_sent && decoder.allows_another()).then_some(socket);
        Ok(decoder.into_answer())
    }
}

fn poll_answer(
    socket: &mut Socket,
    decoder: &mut Decoder,
    context: &mut Context<'_>,
) -> Poll<Result<(), Broken>> {
    let mut room = [MaybeUninit::uninit(); 16 << 10];
    let error = loop {
        let mut read = ReadBuf::uninit(&mut room);
        if let Err(error) = ready!(Pin::new(&mut *socket).poll_read(context, &mut read)) {
            break error;
        }
        match decoder.feed(read.filled()) {
            Ok(false) => {}
            Ok(true) => return Poll::Ready(Ok(())),
            Err(Malformed::CLOSED) => break io::Error::other(Malformed::CLOSED),
            Err(malformed) => return Poll::Ready(Err(Broken::Malformed(malformed))),
        }
    };
    Poll::Ready(Err(if decoder.has_head() { Broken::MidAnswer(error) } else { Broken::Unanswered(error) }))
}
