//! Sockets, cores and caches, as sysfs describes them.

use std::collections::BTreeSet;

use crate::platform::{cpu_list, read_file};
use crate::sizes;

/// The processors of a host, seen from one CPU. A count that the system does not tell is `None`.
#[derive(Clone, Debug, PartialEq)]
pub struct Processor {
    /// Sockets with a CPU online.
    pub sockets: Option<usize>,
    /// Physical cores, over all sockets.
    pub cores: Option<usize>,
    /// Hardware threads of that CPU's core.
    pub threads_per_core: Option<usize>,
    /// That CPU's data caches, innermost first.
    pub caches: Vec<Cache>,
}

/// A cache that holds data.
#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    pub level: usize,
    /// The size of one instance.
    pub bytes: usize,
    pub line_bytes: Option<usize>,
    /// The CPUs that share this instance.
    pub cpus: Vec<usize>,
}

impl Processor {
    /// This host's, seen from `cpu`.
    pub fn of(cpu: usize) -> Self {
        Self::from_sysfs(cpu, |file| read_file(&format!("/sys/devices/system/cpu/{file}")))
    }

    fn from_sysfs(cpu: usize, read: impl Fn(&str) -> Option<String>) -> Self {
        let topology = |cpu: usize, file: &str| read(&format!("cpu{cpu}/topology/{file}"));
        let distinct = |file: &str| {
            let values = cpu_list(&read("online")?)?.into_iter().map(|cpu| topology(cpu, file));
            Some(values.collect::<Option<BTreeSet<_>>>()?.len())
        };
        let about = |index: usize, file: &str| read(&format!("cpu{cpu}/cache/index{index}/{file}"));
        let cache = |index| {
            Some(Cache {
                level: about(index, "level")?.parse().ok()?,
                bytes: sizes::size(&about(index, "size")?).ok().filter(|&bytes| bytes > 0)?,
                line_bytes: about(index, "coherency_line_size").and_then(|text| text.parse().ok()),
                cpus: cpu_list(&about(index, "shared_cpu_list")?)?,
            })
        };
        let kinds = (0..).map_while(|index| Some((index, about(index, "type")?)));
        let for_data = kinds.filter(|(_, kind)| kind != "Instruction");
        let mut caches: Vec<_> = for_data.filter_map(|(index, _)| cache(index)).collect();
        caches.sort_by_key(|cache| cache.level);
        let threads = topology(cpu, "thread_siblings_list").and_then(|list| cpu_list(&list));
        Self {
            sockets: distinct("physical_package_id"),
            cores: distinct("thread_siblings_list"),
            threads_per_core: threads.map(|threads| threads.len()),
            caches,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores, whose threads are CPUs 0 and 4, 1 and 5, and so on.
    fn two_sockets(file: &str) -> Option<String> {
        let caches = [
            ["Data", "1", "48K", "64", "1,5"],
            ["Instruction", "1", "32K", "64", "1,5"],
            ["Unified", "3", "30720K", "128", "0-1,4-5"],
        ];
        let files = ["type", "level", "size", "coherency_line_size", "shared_cpu_list"];
        let number = |name: &str| name[name.len() - 1..].parse::<usize>().unwrap();
        Some(match file.split('/').collect::<Vec<_>>()[..] {
            ["online"] => "0-7".into(),
            [cpu, _, "physical_package_id"] => (number(cpu) % 4 / 2).to_string(),
            [cpu, _, "thread_siblings_list"] => format!("{},{}", number(cpu) % 4, number(cpu) % 4 + 4),
            ["cpu1", _, index, file] => {
                caches.get(number(index))?[files.iter().position(|&f| f == file)?].into()
            }
            _ => return None,
        })
    }

    #[test]
    fn threads_are_not_cores_and_instruction_caches_are_left_out() {
        let caches = vec![
            Cache { level: 1, bytes: 48 << 10, line_bytes: Some(64), cpus: vec![1, 5] },
            Cache { level: 3, bytes: 30 << 20, line_bytes: Some(128), cpus: vec![0, 1, 4, 5] },
        ];
        let expected = Processor { sockets: Some(2), cores: Some(4), threads_per_core: Some(2), caches };
        assert_eq!(Processor::from_sysfs(1, two_sockets), expected);
    }

    #[test]
    fn nothing_is_made_up_without_sysfs() {
        let unknown = Processor { sockets: None, cores: None, threads_per_core: None, caches: vec![] };
        assert_eq!(Processor::from_sysfs(0, |_| None), unknown);
    }
}
