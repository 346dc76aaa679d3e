//! The names of keys and channels in Redis, and the scripts. `docs/protocol.md` describes both.

/// The braces are a Cluster hash tag, and `k:` keeps it from being empty.
#[derive(Clone)]
pub struct Names {
    pub prefix: String,
}

impl Names {
    pub fn entry(&self, key: &str) -> String {
        format!("{}:{{k:{key}}}", self.prefix)
    }

    pub fn lock(&self, key: &str) -> String {
        self.entry(key) + ":lock"
    }

    pub fn warming(&self, key: &str) -> String {
        self.entry(key) + ":warming"
    }

    pub fn warmed(&self, key: &str) -> String {
        self.entry(key) + ":warmed"
    }

    pub fn queue(&self, part: &str) -> String {
        format!("{}:{{queue}}:{part}", self.prefix)
    }

    pub fn namespace(&self) -> String {
        format!("{}:namespace", self.prefix)
    }

    pub fn probe(&self) -> String {
        format!("{}:probe", self.prefix)
    }

    pub fn channel(&self) -> String {
        format!("{}:events", self.prefix)
    }
}

pub mod scripts {
    use std::sync::LazyLock;

    use redis::Script;

    macro_rules! scripts {
        ($($name:ident $file:literal,)*) => {$(
            pub static $name: LazyLock<Script> = LazyLock::new(|| {
                Script::new(concat!(include_str!("lua/shared.lua"), include_str!(concat!("lua/", $file))))
            });
        )*};
    }

    scripts! {
        BEGIN "begin.lua",
        STORE "store.lua",
        INVALIDATE "invalidate.lua",
        SLIDE "slide.lua",
        NAMESPACE "namespace.lua",
        RENEW "renew.lua",
        RELEASE "release.lua",
        ENQUEUE "enqueue.lua",
        OLDEST "oldest.lua",
        DEQUEUE "dequeue.lua",
    }
}
