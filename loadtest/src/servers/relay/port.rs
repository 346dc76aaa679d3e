//! A port on loopback that hands each connection to a relay, and that can be cut as if its server had died.

use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

const BACKLOG: u32 = 4096;

type Serve = Arc<dyn Fn(TcpStream) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

pub struct Port {
    pub number: u16,
    serve: Serve,
    state: Mutex<State>,
}

enum State {
    Open(DropGuard, JoinHandle<()>),
    /// With a socket that keeps other programs off the number, where one can.
    Cut(Option<TcpSocket>),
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
        let listener = bind(number)?.listen(BACKLOG)?;
        let serve: Serve = Arc::new(move |client| Box::pin(serve(client)));
        let number = listener.local_addr()?.port();
        Ok(Self { number, state: Mutex::new(spawn(listener, serve.clone())), serve })
    }

    /// Closes every connection, and refuses new ones. Nothing passes once this has returned.
    pub async fn cut(&self) {
        let mut state = self.state.lock().await;
        if let State::Open(stop, accepting) = std::mem::replace(&mut *state, State::Cut(None)) {
            drop(stop);
            let _ = accepting.await;
        }
        // Elsewhere a socket that does not listen is silent, and a cut port must refuse.
        if cfg!(target_os = "linux") {
            *state = State::Cut(bind(self.number).ok().filter(|socket| socket.set_reuseaddr(false).is_ok()));
        }
    }

    pub async fn reopen(&self) -> io::Result<()> {
        let mut state = self.state.lock().await;
        if let State::Cut(reserved) = &mut *state {
            drop(reserved.take());
            *state = spawn(bind(self.number)?.listen(BACKLOG)?, self.serve.clone());
        }
        Ok(())
    }
}

fn bind(number: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, number).into())?;
    Ok(socket)
}

fn spawn(listener: TcpListener, serve: Serve) -> State {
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
    State::Open(guard, accepting)
}

pub(super) async fn connect(port: u16) -> io::Result<TcpStream> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    server.set_nodelay(true)?;
    Ok(server)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cut_port_refuses_and_no_other_program_can_take_it() {
        let port = Port::open(crate::servers::free_port().unwrap(), async |_| {}).unwrap();
        port.cut().await;
        assert_eq!(connect(port.number).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        assert_eq!(bind(port.number).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        port.reopen().await.unwrap();
        connect(port.number).await.unwrap();
    }
}
