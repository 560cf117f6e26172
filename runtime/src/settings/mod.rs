//! Where the settings come from. They stay as a user types them until all ranks have compared theirs.

mod table;
mod transport;

use std::collections::BTreeMap;
use std::time::Duration;

pub use table::Settings;
use table::{OF_EACH_RANK, VARIABLES};
pub use transport::Transport;

/// Settings for [`run_with`](crate::run_with).
///
/// What is not set here comes from the environment, such as `SPMD_TRANSPORT` and
/// `SPMD_TIMEOUT`. Rank 0's settings hold for the job, except that a rank may
/// have its own device and GID index.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// By variable. An empty text is not set.
    texts: BTreeMap<&'static str, String>,
    default_timeout: Option<Duration>,
}

impl Config {
    /// Takes everything from the environment.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let config = spmd::Config::new();
    /// # Ok(()) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// The timeout when neither [`timeout`](Self::timeout) nor `SPMD_TIMEOUT` gives one.
    ///
    /// ```no_run
    /// # fn example() -> spmd::Result<()> {
    /// let config = spmd::Config::new().default_timeout(std::time::Duration::from_secs(120));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn default_timeout(self, timeout: Duration) -> Self {
        Self { default_timeout: Some(timeout).filter(|timeout| !timeout.is_zero()), ..self }
    }

    pub(crate) fn with_environment(mut self) -> Self {
        for variable in VARIABLES {
            let text = self.texts.entry(variable).or_default();
            if text.is_empty() {
                *text = std::env::var_os(variable).unwrap_or_default().to_string_lossy().trim().into();
            }
        }
        self
    }

    pub(crate) fn encode(&self) -> String {
        Vec::from_iter(self.texts.values().cloned()).join("\0")
    }

    /// Takes over rank 0's encoded settings, and tells which of this rank's own were overruled.
    pub(crate) fn follow(&mut self, leader: &str) -> Vec<String> {
        let mut overruled = Vec::new();
        for ((variable, own), theirs) in self.texts.iter_mut().zip(leader.split('\0')) {
            if !own.is_empty() && own != theirs {
                if OF_EACH_RANK.contains(variable) {
                    continue;
                }
                let shown = if theirs.is_empty() { "unset" } else { theirs };
                overruled.push(format!("{variable} is {own} here but {shown} on rank 0"));
            }
            *own = theirs.into();
        }
        overruled
    }

    pub(crate) fn parse(&self) -> Result<Settings, String> {
        self.parse_over(Settings { timeout: self.default_timeout, ..Settings::default() })
    }

    fn read<T>(
        &self,
        variable: &str,
        takes: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let text = self.texts.get(variable).filter(|text| !text.is_empty());
        text.map(|text| parse(text).ok_or_else(|| format!("{variable} cannot be '{text}'. Give {takes}.")))
            .transpose()
    }
}

impl Settings {
    /// Whether a job of so many ranks makes its RDMA connections on first use.
    pub fn connects_lazily(&self, ranks: usize) -> bool {
        self.lazy_connect.unwrap_or(ranks > 64)
    }

    /// Whether the items of an exchange among so many ranks go straight to theirs.
    pub fn exchanges_in_one_hop(&self, ranks: usize) -> bool {
        self.exchange_hops.map_or(ranks <= 64, |hops| hops == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn junk_is_refused_by_name() {
        for (variable, junk) in [
            ("SPMD_TRANSPORT", "tcp"),
            ("SPMD_DEVICE", "mlx5_0:x"),
            ("SPMD_DEVICE", "mlx5_0,,mlx5_1"),
            ("SPMD_RETRY_TIME", "0"),
            ("SPMD_GID_INDEX", "256"),
            ("SPMD_TIMEOUT", "-1"),
            ("SPMD_TIMEOUT", "nan"),
            ("SPMD_CONNECT", "yes"),
            ("SPMD_SERVICE_LEVEL", "16"),
            ("SPMD_PKEY", "0x10000"),
            ("SPMD_RELAXED_ORDERING", "2"),
            ("SPMD_EXCHANGE_HOPS", "3"),
        ] {
            let error =
                Config { texts: [(variable, junk.into())].into(), ..Config::new() }.parse().unwrap_err();
            assert!(error.contains(variable) && error.contains(junk), "{error}");
        }
    }

    #[test]
    fn the_manual_has_every_variable() {
        let manual = include_str!("../../../docs/settings.md");
        for variable in VARIABLES {
            assert!(manual.contains(&format!("| `{variable}` |")), "{variable}");
        }
    }

    #[test]
    fn rank_zero_rules_all_but_the_device() {
        let leader = Config::new().transport(Transport::Verbs).device("a:2").gid_index(3).with_environment();
        let mut own = Config::new().transport(Transport::Mpi).device("b, c:2").with_environment();
        let overruled = own.follow(&leader.encode());
        assert_eq!(overruled, ["SPMD_TRANSPORT is mpi here but verbs on rank 0"]);
        let settings = own.parse().unwrap();
        assert_eq!(settings.transport, Some(Transport::Verbs));
        assert_eq!(settings.device, [("b".into(), None), ("c".into(), Some(2))]);
        assert_eq!(settings.gid_index, Some(3));
    }

    #[test]
    fn each_setter_reaches_its_own_setting() {
        let config = Config::new().lazy_connect(true).traffic_class(7).service_level(5).partition_key(0x8001);
        let settings = config.relaxed_ordering(true).exchange_hops(2).parse().unwrap();
        assert!(
            settings.connects_lazily(2)
                && !settings.exchanges_in_one_hop(2)
                && settings.relaxed_ordering == Some(true)
        );
        assert_eq!(
            (settings.traffic_class, settings.service_level, settings.partition_key),
            (7, 5, Some(0x8001))
        );
    }

    #[test]
    fn a_timeout_of_zero_beats_the_default() {
        let config = Config::new().default_timeout(Duration::from_secs(9));
        assert_eq!(config.parse().unwrap().timeout, Some(Duration::from_secs(9)));
        assert_eq!(config.timeout(Duration::ZERO).parse().unwrap().timeout, None);
    }
}
