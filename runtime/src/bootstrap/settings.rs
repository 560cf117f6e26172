//! Every setting: where it comes from and what it may be.

use std::str::FromStr;
use std::time::Duration;

use crate::transport::{self, NicSettings, RdmaSurvey, Transport};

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
    RelaxedOrdering,
    ExchangeHops,
}

/// The variable behind each [`Key`] and the values it takes.
const SETTINGS: [(&str, &str); 10] = [
    ("SPMD_TRANSPORT", "auto, shm, verbs or mpi"),
    ("SPMD_DEVICE", "NAME or NAME:PORT, such as mlx5_0:1"),
    ("SPMD_GID_INDEX", "a number from 0 to 255"),
    ("SPMD_TIMEOUT", "a number of seconds, or 0 for none"),
    ("SPMD_CONNECT", "auto, eager or lazy"),
    ("SPMD_TRAFFIC_CLASS", "a number from 0 to 255"),
    ("SPMD_SERVICE_LEVEL", "a number from 0 to 15"),
    ("SPMD_PKEY", "a partition key in hexadecimal, such as 0x8001"),
    ("SPMD_RELAXED_ORDERING", "on or off"),
    ("SPMD_EXCHANGE_HOPS", "auto, 1 or 2"),
];

/// `SPMD_CONNECT=auto` connects jobs of up to this many ranks at start-up.
const EAGER_CONNECT_RANKS: usize = 64;
/// `SPMD_EXCHANGE_HOPS=auto` sends items straight to their rank in teams of up to this many.
const ONE_HOP_RANKS: usize = 64;

/// Settings for [`run_with`](crate::run_with).
///
/// What is not set here comes from the environment, such as `SPMD_TRANSPORT` and
/// `SPMD_TIMEOUT`. Rank 0's settings hold for the job, except that a rank may
/// have its own device and GID index.
#[derive(Clone, Debug, Default)]
pub struct Config {
    transport: Option<Option<Transport>>,
    device: Option<String>,
    gid_index: Option<u8>,
    timeout: Option<Duration>,
    lazy_connect: Option<Option<bool>>,
    traffic_class: Option<u8>,
    service_level: Option<u8>,
    partition_key: Option<u16>,
    relaxed_ordering: Option<bool>,
    exchange_hops: Option<Option<u8>>,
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
        Self { transport: Some(transport.into()), ..self }
    }

    /// Uses this RDMA device, given as `NAME` or `NAME:PORT`.
    #[must_use]
    pub fn device(self, name_and_port: &str) -> Self {
        Self { device: Some(name_and_port.into()), ..self }
    }

    /// Uses this entry of the port's GID table.
    #[must_use]
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Ends the job when a peer is waited on for this long and shows no sign of work. Zero, the
    /// default, waits for ever. Communication and [`World::progress`](crate::World::progress)
    /// count as work.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Makes each RDMA connection on first use, or all at start-up. `None` goes by the job's size.
    #[must_use]
    pub fn lazy_connect(self, lazy: impl Into<Option<bool>>) -> Self {
        Self { lazy_connect: Some(lazy.into()), ..self }
    }

    /// Uses this traffic class on RoCE.
    #[must_use]
    pub fn traffic_class(self, class: u8) -> Self {
        Self { traffic_class: Some(class), ..self }
    }

    /// Uses this service level, from 0 to 15.
    #[must_use]
    pub fn service_level(self, level: u8) -> Self {
        Self { service_level: Some(level), ..self }
    }

    /// Uses this InfiniBand partition.
    #[must_use]
    pub fn partition_key(self, key: u16) -> Self {
        Self { partition_key: Some(key), ..self }
    }

    /// Lets the NIC reorder its PCIe accesses to all memory but regions, which raises the bandwidth
    /// of some hosts. Every promise about order still holds.
    #[must_use]
    pub fn relaxed_ordering(self, relaxed: bool) -> Self {
        Self { relaxed_ordering: Some(relaxed), ..self }
    }

    /// Sends the items of an [`exchange`](crate::World::exchange) in 1 hop or 2. `None` goes by the
    /// number of ranks.
    #[must_use]
    pub fn exchange_hops(self, hops: impl Into<Option<u8>>) -> Self {
        Self { exchange_hops: Some(hops.into()), ..self }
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
        match self.with_environment().parse() {
            Ok(settings) => transport::survey(&settings.nic),
            Err(reason) => RdmaSurvey { chosen: Err(reason), ..transport::survey(&NicSettings::default()) },
        }
    }

    pub(super) fn with_environment(&self) -> Values {
        let number = |number: Option<u8>| number.map(|number| number.to_string());
        let connect = |lazy: Option<bool>| lazy.map_or("auto", |lazy| if lazy { "lazy" } else { "eager" });
        let switch = |is_on: bool| if is_on { "on" } else { "off" }.into();
        let mut given = [
            self.transport.map(|transport| transport.map_or("auto".into(), |named| named.to_string())),
            self.device.clone().filter(|device| !device.is_empty()),
            number(self.gid_index),
            self.timeout.map(|timeout| timeout.as_secs_f64().to_string()),
            self.lazy_connect.map(|lazy| connect(lazy).into()),
            number(self.traffic_class),
            number(self.service_level),
            self.partition_key.map(|key| format!("{key:#x}")),
            self.relaxed_ordering.map(switch),
            self.exchange_hops.map(|hops| number(hops).unwrap_or("auto".into())),
        ];
        let variable = |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().into();
        let values =
            std::array::from_fn(|key| given[key].take().unwrap_or_else(|| variable(SETTINGS[key].0)));
        Values { values, default_timeout: self.default_timeout }
    }
}

/// The settings as a user types them, which is how ranks compare them and errors quote them.
pub(super) struct Values {
    values: [String; SETTINGS.len()],
    default_timeout: Duration,
}

impl Values {
    pub fn encode(&self) -> String {
        self.values.join("\0")
    }

    /// Takes over rank 0's encoded settings, and tells which of this rank's own were overruled.
    pub fn follow(&mut self, leader: &str) -> Vec<String> {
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

    pub fn parse(&self) -> Result<Settings, String> {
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
        let one_hop_up_to = |text: &str| match text {
            "auto" => Some(ONE_HOP_RANKS),
            "1" => Some(usize::MAX),
            "2" => Some(0),
            _ => None,
        };
        let level = |text: &str| plain(text).filter(|&level: &u8| level < 16);
        let key = |text: &str| u16::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let switch = |text: &str| matches!(text, "on" | "off").then_some(text == "on");
        let eager_up_to = self.read(Key::Connect, eager_up_to)?.unwrap_or(EAGER_CONNECT_RANKS);
        let timeout = self.read(Key::Timeout, seconds)?.unwrap_or(self.default_timeout);
        Ok(Settings {
            transport: self.read(Key::Transport, transport)?.flatten(),
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            eager_up_to,
            one_hop_up_to: self.read(Key::ExchangeHops, one_hop_up_to)?.unwrap_or(ONE_HOP_RANKS),
            nic: NicSettings {
                device: self.read(Key::Device, device)?,
                gid_index: self.read(Key::GidIndex, plain)?,
                traffic_class: self.read(Key::TrafficClass, plain)?.unwrap_or(0),
                service_level: self.read(Key::ServiceLevel, level)?.unwrap_or(0),
                partition_key: self.read(Key::Partition, key)?,
                relaxed_ordering: self.read(Key::RelaxedOrdering, switch)?.unwrap_or(false),
                eager_up_to,
            },
        })
    }
}

#[derive(Debug)]
pub(super) struct Settings {
    pub transport: Option<Transport>,
    pub timeout: Option<Duration>,
    pub eager_up_to: usize,
    pub one_hop_up_to: usize,
    pub nic: NicSettings,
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
            (Key::RelaxedOrdering, "2"),
        ] {
            let mut values = Config::new().with_environment();
            values.values[key as usize] = junk.into();
            let error = values.parse().unwrap_err();
            assert!(error.contains(SETTINGS[key as usize].0) && error.contains(junk), "{error}");
        }
    }

    #[test]
    fn rank_zero_rules_all_but_the_device() {
        let leader = Config::new().transport(Transport::Verbs).device("a:2").gid_index(3).with_environment();
        let mut own = Config::new().transport(Transport::Mpi).device("b").with_environment();
        let overruled = own.follow(&leader.encode());
        assert_eq!(overruled, ["SPMD_TRANSPORT is mpi here but verbs on rank 0"]);
        let settings = own.parse().unwrap();
        assert_eq!(settings.transport, Some(Transport::Verbs));
        assert_eq!(settings.nic.device, Some(("b".into(), None)));
        assert_eq!(settings.nic.gid_index, Some(3));
    }

    #[test]
    fn each_setter_reaches_its_own_setting() {
        let config = Config::new().lazy_connect(true).traffic_class(7).service_level(5).partition_key(0x8001);
        let Settings { eager_up_to, nic, .. } =
            config.relaxed_ordering(true).with_environment().parse().unwrap();
        assert_eq!((eager_up_to, nic.traffic_class, nic.service_level), (0, 7, 5));
        assert_eq!((nic.partition_key, nic.relaxed_ordering), (Some(0x8001), true));
    }

    #[test]
    fn a_timeout_of_zero_beats_the_default() {
        let config = Config::new().default_timeout(Duration::from_secs(9));
        assert_eq!(config.with_environment().parse().unwrap().timeout, Some(Duration::from_secs(9)));
        assert_eq!(config.timeout(Duration::ZERO).with_environment().parse().unwrap().timeout, None);
    }
}
