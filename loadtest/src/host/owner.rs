//! Names this process on what it leaves outside itself, so that a later one can tell whether it has ended.
//! Where that cannot be told, as of another user, machine or container, it has not.

use std::fs;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, Uid, gethostname};
use serde::{Deserialize, Serialize};

use super::members;

#[derive(Clone, Serialize, Deserialize)]
struct Owner {
    host: String,
    user: u32,
    boot: Option<String>,
    /// A process's number means something only within this.
    namespace: Option<String>,
    process: i32,
    /// Tells it from a later process with its number.
    began: Option<u64>,
}

static THIS: LazyLock<Owner> = LazyLock::new(|| Owner {
    host: gethostname().unwrap_or_default().display().to_string(),
    user: Uid::effective().as_raw(),
    boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into()),
    namespace: fs::read_link("/proc/self/ns/pid").ok().map(|link| link.display().to_string()),
    process: Pid::this().as_raw(),
    began: members::began(Pid::this()),
});

/// This process, as text.
pub fn this() -> String {
    serde_json::to_string(&*THIS).unwrap_or_default()
}

pub fn has_ended(name: &str) -> bool {
    let Ok(owner) = serde_json::from_str::<Owner>(name) else { return false };
    let process = Pid::from_raw(owner.process);
    match () {
        () if owner.host != THIS.host || owner.user != THIS.user || owner.process <= 0 => false,
        () if owner.boot != THIS.boot => owner.boot.is_some() && THIS.boot.is_some(),
        () if owner.namespace != THIS.namespace => false,
        () if kill(process, None) == Err(Errno::ESRCH) => true,
        () => owner.began.is_some() && members::began(process) != owner.began,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_is_known_to_be_gone_has_ended() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let gone = Owner { process: child.id().cast_signed(), ..THIS.clone() };
        let ended = |owner: &Owner| has_ended(&serde_json::to_string(owner).unwrap());
        assert!(ended(&gone));
        assert!(!has_ended(&this()) && !has_ended("") && !has_ended("123"));
        assert!(!ended(&Owner { host: "another".into(), ..gone.clone() }));
        assert!(!ended(&Owner { user: gone.user + 1, ..gone.clone() }));
        assert!(!ended(&Owner { namespace: Some("pid:[1]".into()), ..gone }));
        assert_eq!(ended(&Owner { began: Some(0), ..THIS.clone() }), cfg!(target_os = "linux"));
    }
}
