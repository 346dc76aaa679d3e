//! The names of keys and channels in Redis.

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

    pub fn restored(&self) -> String {
        format!("{}:restored", self.prefix)
    }

    pub fn servers(&self) -> String {
        format!("{}:servers", self.prefix)
    }

    pub fn unheard(&self) -> String {
        format!("{}:unheard", self.prefix)
    }

    pub fn probe(&self) -> String {
        format!("{}:probe", self.prefix)
    }

    pub fn channel(&self) -> String {
        format!("{}:events", self.prefix)
    }
}
