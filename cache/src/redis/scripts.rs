//! The Lua scripts, and how one is called.

use std::sync::LazyLock;

use redis::{Arg, Cmd, FromRedisValue, RedisResult, ToRedisArgs, cmd};

use super::topology::Connection;

const LARGE: usize = 64 * 1024;

pub struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

#[derive(Clone)]
pub struct Invocation {
    source: &'static str,
    command: Cmd,
}

macro_rules! scripts {
    ($($name:ident $file:literal,)*) => {$(
        pub static $name: Script = {
            const SOURCE: &str = concat!(include_str!("lua/shared.lua"), include_str!(concat!("lua/", $file)));
            Script { source: SOURCE, hash: LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned()) }
        };
    )*};
}

scripts! {
    BEGIN "begin.lua",
    CLAIM "claim.lua",
    STORE "store.lua",
    INVALIDATE "invalidate.lua",
    REPLAY "replay.lua",
    INTEND "intend.lua",
    RAN_FOR "ran_for.lua",
    SLIDE "slide.lua",
    RESTORE "restore.lua",
    NAMESPACE "namespace.lua",
    RENEW "renew.lua",
    RELEASE "release.lua",
    ENQUEUE "enqueue.lua",
    REVIEW "review.lua",
    REQUEUE "requeue.lua",
    OLDEST "oldest.lua",
    DEQUEUE "dequeue.lua",
    RIGHTS "rights.lua",
}

impl Script {
    pub fn on(&self, keys: &[impl AsRef<str>]) -> Invocation {
        let mut command = cmd("EVALSHA");
        command.arg(&*self.hash).arg(keys.len());
        for key in keys {
            command.arg(key.as_ref());
        }
        Invocation { source: self.source, command }
    }
}

impl Invocation {
    pub fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn is_large(&self) -> bool {
        self.command.args_iter().any(|argument| matches!(argument, Arg::Simple(bytes) if bytes.len() > LARGE))
    }

    pub async fn run<T: FromRedisValue>(&self, mut connection: Connection) -> RedisResult<T> {
        match self.command.query_async(&mut connection).await {
            Err(error) if error.code() == Some("NOSCRIPT") => Box::pin(self.load_and_run(connection)).await,
            reply => reply,
        }
    }

    async fn load_and_run<T: FromRedisValue>(&self, mut connection: Connection) -> RedisResult<T> {
        if let Connection::Server(_) = connection {
            cmd("SCRIPT").arg("LOAD").arg(self.source).exec_async(&mut connection).await?;
            return self.command.query_async(&mut connection).await;
        }
        self.as_eval().query_async(&mut connection).await
    }

    pub fn run_blocking(&self, connection: &mut redis::Connection, is_cluster: bool) -> RedisResult<()> {
        match self.command.exec(connection) {
            Err(error) if error.code() != Some("NOSCRIPT") => Err(error),
            Err(_) if is_cluster => self.as_eval().exec(connection),
            Err(_) => {
                cmd("SCRIPT").arg("LOAD").arg(self.source).exec(connection)?;
                self.command.exec(connection)
            }
            Ok(()) => Ok(()),
        }
    }

    /// For a Cluster, where `SCRIPT LOAD` goes to every node, and fails with any dead replica.
    fn as_eval(&self) -> Cmd {
        let mut eval = cmd("EVAL");
        eval.arg(self.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(argument) = argument {
                eval.arg(argument);
            }
        }
        eval
    }
}
