//! A port on loopback that hands each connection to a relay, and that can be cut as if its server had died.

use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

const BACKLOG: u32 = 4096;

type Serve = Arc<dyn Fn(TcpStream) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

pub struct Port {
    pub number: u16,
    serve: Serve,
    /// Each connection holds a reference to it.
    open: Weak<()>,
    accepting: Mutex<Option<(DropGuard, tokio::task::JoinHandle<()>)>>,
}

impl Port {
    /// A port that is to be cut needs a number that no outgoing connection can take meanwhile. Else 0 will do.
    pub(super) fn open<F>(
        number: u16,
        serve: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = listen(number)?;
        let counter = Arc::new(());
        let open = Arc::downgrade(&counter);
        let serve: Serve = Arc::new(move |client| {
            let counted = counter.clone();
            Box::pin(serve(client).map(move |()| drop(counted)))
        });
        let number = listener.local_addr()?.port();
        Ok(Self { number, accepting: Mutex::new(Some(spawn(listener, serve.clone()))), serve, open })
    }

    /// How many it is relaying.
    pub fn connections(&self) -> usize {
        // `serve` has the other reference.
        self.open.strong_count() - 1
    }

    /// Closes every connection, and refuses new ones. Nothing passes once this has returned.
    pub async fn cut(&self) {
        if let Some((stop, accepting)) = self.accepting.lock().await.take() {
            drop(stop);
            let _ = accepting.await;
        }
    }

    pub async fn reopen(&self) -> io::Result<()> {
        let mut accepting = self.accepting.lock().await;
        if accepting.is_none() {
            *accepting = Some(spawn(listen(self.number)?, self.serve.clone()));
        }
        Ok(())
    }
}

fn listen(number: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, number).into())?;
    socket.listen(BACKLOG)
}

fn spawn(listener: TcpListener, serve: Serve) -> (DropGuard, tokio::task::JoinHandle<()>) {
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let accepting = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((client, _)) => {
                    let _ = client.set_nodelay(true);
                    connections.spawn(serve(client));
                }
                // Out of descriptors: the connection waits in the backlog.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        connections.shutdown().await;
    });
    (guard, accepting)
}

pub(super) async fn connect(port: u16) -> io::Result<TcpStream> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    server.set_nodelay(true)?;
    Ok(server)
}
