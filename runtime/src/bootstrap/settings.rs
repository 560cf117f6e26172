//! Every setting: where it comes from and what it may be.

use std::str::FromStr;
use std::time::Duration;

use crate::transport::{RdmaSurvey, Transport, verbs};

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Transport,
    Device,
    GidIndex,
    Timeout,
    Connect,
    TrafficClass,
    ServiceLevel,
    Partition,
}

/// The variable behind each [`Key`] and the values it takes.
const SETTINGS: [(&str, &str); 8] = [
    ("SPMD_TRANSPORT", "auto, shm, verbs or mpi"),
    ("SPMD_DEVICE", "NAME or NAME:PORT, such as mlx5_0:1"),
    ("SPMD_GID_INDEX", "a number from 0 to 255"),
    ("SPMD_TIMEOUT", "a number of seconds, or 0 for none"),
    ("SPMD_CONNECT", "auto, eager or lazy"),
    ("SPMD_TRAFFIC_CLASS", "a number from 0 to 255"),
    ("SPMD_SERVICE_LEVEL", "a number from 0 to 15"),
    ("SPMD_PKEY", "a partition key in hexadecimal, such as 0x8001"),
];

/// `SPMD_CONNECT=auto` connects jobs of up to this many ranks at start-up.
const EAGER_CONNECT_RANKS: usize = 64;

/// Settings for [`run_with`](crate::run_with).
///
/// What is not set here comes from the environment: `SPMD_TRANSPORT`, `SPMD_DEVICE`,
/// `SPMD_GID_INDEX` and `SPMD_TIMEOUT`. Rank 0's settings hold for the job, except that a rank may
/// have its own device and GID index.
#[derive(Clone, Debug, Default)]
pub struct Config {
    values: [String; SETTINGS.len()],
    default_timeout: Duration,
}

impl Config {
    /// Takes everything from the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this transport between every two ranks, or fails. `None` picks the best for each pair.
    #[must_use]
    pub fn transport(self, transport: impl Into<Option<Transport>>) -> Self {
        let name = transport.into().map_or("auto".into(), |t| t.to_string());
        self.with(Key::Transport, name)
    }

    /// Uses this RDMA device, given as `NAME` or `NAME:PORT`.
    #[must_use]
    pub fn device(self, name_and_port: &str) -> Self {
        self.with(Key::Device, name_and_port)
    }

    /// Uses this entry of the port's GID table.
    #[must_use]
    pub fn gid_index(self, index: u8) -> Self {
        self.with(Key::GidIndex, index)
    }

    /// Ends the job when a peer is waited on for this long and shows no sign of work. Zero, the
    /// default, waits for ever. Communication and [`World::progress`](crate::World::progress)
    /// count as work.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(Key::Timeout, timeout.as_secs_f64())
    }

    /// The timeout when neither [`timeout`](Self::timeout) nor `SPMD_TIMEOUT` gives one.
    #[must_use]
    pub fn default_timeout(mut self, timeout: Duration) -> Self {
        self.default_timeout = timeout;
        self
    }

    /// This host's RDMA ports, and the one that a job with these settings would use. It needs no
    /// job, and works where the transport does not.
    pub fn rdma_ports(&self) -> RdmaSurvey {
        let mut config = self.clone();
        config.fill_from_environment();
        match config.parse() {
            Ok(settings) => verbs::survey(&settings),
            Err(reason) => RdmaSurvey { chosen: Err(reason), ..verbs::survey(&Settings::default()) },
        }
    }

    fn with(mut self, key: Key, value: impl ToString) -> Self {
        self.values[key as usize] = value.to_string();
        self
    }

    pub(crate) fn fill_from_environment(&mut self) {
        for (value, (name, _)) in self.values.iter_mut().zip(SETTINGS) {
            if let (true, Some(set)) = (value.is_empty(), std::env::var_os(name)) {
                *value = set.to_string_lossy().trim().into();
            }
        }
    }

    pub(crate) fn encode(&self) -> String {
        self.values.join("\0")
    }

    /// Takes over rank 0's encoded settings, and tells which of this rank's own were overruled.
    pub(crate) fn follow(&mut self, leader: &str) -> Vec<String> {
        let mut overruled = Vec::new();
        for (index, (own, theirs)) in self.values.iter_mut().zip(leader.split('\0')).enumerate() {
            if !own.is_empty() && own != theirs {
                if index == Key::Device as usize || index == Key::GidIndex as usize {
                    continue;
                }
                let shown = if theirs.is_empty() { "unset" } else { theirs };
                overruled.push(format!("{} is {own} here but {shown} on rank 0", SETTINGS[index].0));
            }
            *own = theirs.into();
        }
        overruled
    }

    fn read<T>(&self, key: Key, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let (value, (name, expected)) = (&self.values[key as usize], SETTINGS[key as usize]);
        if value.is_empty() {
            return Ok(None);
        }
        let parsed = parse(value).map(Some);
        parsed.ok_or_else(|| format!("{name} cannot be '{value}'. Give {expected}."))
    }

    pub(crate) fn parse(&self) -> Result<Settings, String> {
        fn plain<T: FromStr>(text: &str) -> Option<T> {
            text.parse().ok()
        }
        let transport = |text: &str| if text == "auto" { Some(None) } else { plain(text).map(Some) };
        let device = |text: &str| match text.split_once(':') {
            Some((name, port)) => Some((name.to_owned(), Some(plain(port)?))),
            None => Some((text.to_owned(), None)),
        };
        let seconds = |text: &str| Duration::try_from_secs_f64(plain(text)?).ok();
        let eager_up_to = |text: &str| match text {
            "auto" => Some(EAGER_CONNECT_RANKS),
            "eager" => Some(usize::MAX),
            "lazy" => Some(0),
            _ => None,
        };
        let level = |text: &str| plain(text).filter(|&level: &u8| level < 16);
        let key = |text: &str| u16::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let timeout = self.read(Key::Timeout, seconds)?.unwrap_or(self.default_timeout);
        Ok(Settings {
            transport: self.read(Key::Transport, transport)?.flatten(),
            device: self.read(Key::Device, device)?,
            gid_index: self.read(Key::GidIndex, plain)?,
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            eager_up_to: self.read(Key::Connect, eager_up_to)?.unwrap_or(EAGER_CONNECT_RANKS),
            traffic_class: self.read(Key::TrafficClass, plain)?.unwrap_or(0),
            service_level: self.read(Key::ServiceLevel, level)?.unwrap_or(0),
            partition_key: self.read(Key::Partition, key)?,
        })
    }
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "verbs"), allow(dead_code))]
pub(crate) struct Settings {
    pub transport: Option<Transport>,
    pub device: Option<(String, Option<u8>)>,
    pub gid_index: Option<u8>,
    pub timeout: Option<Duration>,
    pub eager_up_to: usize,
    pub traffic_class: u8,
    pub service_level: u8,
    pub partition_key: Option<u16>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn junk_is_refused_by_name() {
        for (key, junk) in [
            (Key::Transport, "tcp"),
            (Key::Device, "mlx5_0:x"),
            (Key::GidIndex, "256"),
            (Key::Timeout, "-1"),
            (Key::Timeout, "nan"),
            (Key::Connect, "yes"),
            (Key::ServiceLevel, "16"),
            (Key::Partition, "0x10000"),
        ] {
            let error = Config::new().with(key, junk).parse().unwrap_err();
            assert!(error.contains(SETTINGS[key as usize].0) && error.contains(junk), "{error}");
        }
    }

    #[test]
    fn rank_zero_rules_all_but_the_device() {
        let leader = Config::new().transport(Transport::Verbs).device("a:2").gid_index(3);
        let mut own = Config::new().transport(Transport::Mpi).device("b");
        let overruled = own.follow(&leader.encode());
        assert_eq!(overruled, ["SPMD_TRANSPORT is mpi here but verbs on rank 0"]);
        let settings = own.parse().unwrap();
        assert_eq!(settings.transport, Some(Transport::Verbs));
        assert_eq!(settings.device, Some(("b".into(), None)));
        assert_eq!(settings.gid_index, Some(3));
    }

    #[test]
    fn a_timeout_of_zero_beats_the_default() {
        let config = Config::new().default_timeout(Duration::from_secs(9));
        assert_eq!(config.parse().unwrap().timeout, Some(Duration::from_secs(9)));
        assert_eq!(config.timeout(Duration::ZERO).parse().unwrap().timeout, None);
    }
}
