//! How much memory this process may still have.

use std::fmt;
use std::fs::read_to_string;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::{Error, ErrorKind, Result};

/// The bytes of memory that this process could still use: the least of what the host has free,
/// what its control groups allow (a batch job's limit), and what `ulimit -v` leaves.
///
/// The ranks of a host share the first two.
///
/// ```no_run
/// # fn example() -> spmd::Result<()> {
/// let fits = spmd::diagnostics::available_memory() > 1 << 30;
/// # Ok(()) }
/// ```
pub fn available_memory() -> u64 {
    let host = kib("/proc/meminfo", "MemAvailable:");
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = cgroup_room(Path::new("/sys/fs/cgroup"), &membership);
    [host, groups].into_iter().flatten().fold(address_space(), u64::min)
}

fn address_space() -> u64 {
    resource_limit(Resource::As).saturating_sub(kib("/proc/self/status", "VmSize:").unwrap_or(0))
}

fn kib(file: &str, key: &str) -> Option<u64> {
    field(&read_to_string(file).ok()?, key).map(|n| n * 1024)
}

/// Refuses `bytes` for each of `sharers` ranks of this host if they would not fit.
pub fn check_room(bytes: usize, sharers: usize) -> Result<()> {
    // Asking takes longer than a small allocation does.
    let available = if bytes < 1 << 20 { u64::MAX } else { available_memory() };
    if (bytes as u128) * (sharers as u128) <= available.into() {
        return Ok(());
    }
    let wanted = (bytes as u64).saturating_mul(sharers as u64);
    let limited = resource_limit(Resource::As) < u64::MAX && wanted > address_space();
    let remedy = if limited { "raise `ulimit -v`" } else { "ask for more memory" };
    let message = format!(
        "cannot allocate {} on {sharers} rank(s) of this host: the limit is the {} of memory \
         available. Use a smaller size, or {remedy}.",
        ByteCount(bytes as u64),
        ByteCount(available)
    );
    Err(Error::new(ErrorKind::Memory, message))
}

fn field(text: &str, key: &str) -> Option<u64> {
    let mut words = text.split_whitespace().skip_while(|word| *word != key);
    words.nth(1)?.parse().ok()
}

/// The tightest limit on the way up from each of the process's groups, less what can't be reclaimed.
fn cgroup_room(root: &Path, membership: &str) -> Option<u64> {
    let room_on_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limit_file, used_keys) = match controllers {
            "" => ("", "memory.max", ["anon", "shmem"]),
            "memory" => ("memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            _ => return None,
        };
        let room_in = |group: &Path| {
            let read = |file| read_to_string(root.join(mount).join(group).join(file)).ok();
            let limit: u64 = read(limit_file)?.trim().parse().ok()?;
            let stat = read("memory.stat").unwrap_or_default();
            Some(limit.saturating_sub(used_keys.iter().filter_map(|key| field(&stat, key)).sum()))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room_in).min()
    };
    membership.lines().filter_map(room_on_line).min()
}

/// The limit in force, or `u64::MAX` if there is none.
pub fn resource_limit(resource: Resource) -> u64 {
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

/// Why a call gave no new file descriptor.
pub fn explain_descriptor(cause: Errno) -> String {
    match cause {
        Errno::MFILE | Errno::TOOMANYREFS => {
            format!("only {} files may be open. Raise `ulimit -n`", resource_limit(Resource::Nofile))
        }
        _ => cause.to_string(),
    }
}

/// Shows a size the way people say it.
pub struct ByteCount(pub u64);

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == u64::MAX {
            return f.write_str("unlimited");
        }
        let step = self.0.max(1).ilog2() / 10;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step as usize];
        let tenths = (self.0 as f64 / (1u64 << (10 * step)) as f64 * 10.0).round();
        write!(f, "{} {unit}", tenths / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_groups_limit_binds_its_children() {
        let root = std::env::temp_dir().join(format!("spmd-cgroup-{}", std::process::id()));
        std::fs::create_dir_all(root.join("job/step")).unwrap();
        std::fs::write(root.join("job/step/memory.max"), "max\n").unwrap();
        std::fs::write(root.join("job/memory.max"), "1000\n").unwrap();
        std::fs::write(root.join("job/memory.stat"), "anon 100\nfile 500\nshmem 30\n").unwrap();
        let rooms = [cgroup_room(&root, "0::/job/step\n"), cgroup_room(&root, "0::/\n")];
        std::fs::remove_dir_all(&root).unwrap();
        assert_eq!(rooms, [Some(870), None]);
    }

    #[test]
    fn sizes_read_naturally() {
        let shown = [0, 1023, 8 << 20, 1536].map(|n| ByteCount(n).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "8 MiB", "1.5 KiB"]);
    }
}
