//! A client that speaks Postgres's protocol frame by frame, to do what drivers do only now and then.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Wire {
    pub socket: TcpStream,
    port: u16,
    cancel_key: Vec<u8>,
    /// Every byte that has come back since the session began.
    pub received: Vec<u8>,
}

pub fn frame(tag: u8, body: &str) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body.as_bytes()].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    frame(b'Q', &format!("{sql}\0"))
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    frame(b'P', &format!("{name}\0{sql}\0\0\0"))
}

/// Binds a statement, and asks for this many of its rows, or for all with 0.
pub fn run(name: &str, rows: u8) -> Vec<u8> {
    [frame(b'B', &format!("\0{name}\0\0\0\0\0\0\0")), resume(rows)].concat()
}

pub fn resume(rows: u8) -> Vec<u8> {
    frame(b'E', &format!("\0\0\0\0{}", char::from(rows)))
}

pub fn sync() -> Vec<u8> {
    frame(b'S', "")
}

/// Connects, and sends a message of the kind that has no tag.
pub async fn open(port: u16, code: u32, body: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let message = [&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat();
    socket.write_all(&message).await.unwrap();
    socket
}

impl Wire {
    pub async fn connect(port: u16, options: &str) -> Self {
        let startup = format!("user\0wire\0database\0postgres\0options\0{options}\0\0");
        let socket = open(port, 3 << 16, startup.as_bytes()).await;
        let mut wire = Self { socket, port, cancel_key: Vec::new(), received: Vec::new() };
        wire.until(b'Z').await;
        wire.received.clear();
        wire
    }

    pub async fn send(&mut self, frames: &[Vec<u8>]) {
        self.socket.write_all(&frames.concat()).await.unwrap();
    }

    /// The tags of the frames up to the first with this one.
    pub async fn until(&mut self, last: u8) -> String {
        let mut tags = String::new();
        while !tags.ends_with(char::from(last)) {
            let tag = self.socket.read_u8().await.unwrap();
            let mut body = vec![0; self.socket.read_u32().await.unwrap() as usize - 4];
            self.socket.read_exact(&mut body).await.unwrap();
            self.received.extend([&[tag], &body[..]].concat());
            if tag == b'K' {
                self.cancel_key = body;
            }
            tags.push(tag.into());
        }
        tags
    }

    pub async fn ask(&mut self, frames: &[Vec<u8>]) -> String {
        self.send(frames).await;
        self.until(b'Z').await
    }

    pub async fn cancel(&self) {
        let mut socket = open(self.port, 80_877_102, &self.cancel_key).await;
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
}
