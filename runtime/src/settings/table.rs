//! Every setting: its variable, what it may be, its default, and the setter that overrides it.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::{Config, Transport};

/// An entry has the setter and the text that it gives the variable, and then the variable, its type
/// and default, the values that it takes, and their parser.
macro_rules! settings {
    ($(
        $(#[$doc:meta])* fn $name:ident($argument:ident: $given:ty) => $text:expr;
        $variable:ident: $type:ty = $default:expr, $takes:literal, $parse:expr;
    )*) => {
        pub const VARIABLES: &[&str] = &[$(stringify!($variable)),*];

        #[derive(Clone, Debug)]
        pub struct Settings {
            $(pub $name: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Config {
            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(mut self, $argument: $given) -> Self {
                    self.texts.insert(stringify!($variable), $text.to_string());
                    self
                }
            )*

            pub(super) fn parse_over(&self, defaults: Settings) -> Result<Settings, String> {
                Ok(Settings {
                    $($name: self.read(stringify!($variable), $takes, $parse)?.unwrap_or(defaults.$name),)*
                })
            }
        }
    };
}

settings! {
    /// Uses this transport between every two ranks, or fails. `None` picks the best for each pair.
    ///
    /// ```
    /// let config = spmd::Config::new().transport(spmd::Transport::Verbs);
    /// ```
    fn transport(transport: impl Into<Option<Transport>>) => or_auto(transport.into());
    SPMD_TRANSPORT: Option<Transport> = None, "auto, shm, verbs or mpi", |text| auto_or(text, plain);

    /// Uses this RDMA device, given as `NAME` or `NAME:PORT`. Several, with commas between them, are
    /// shared among a host's ranks.
    ///
    /// ```
    /// let config = spmd::Config::new().device("mlx5_0:1");
    /// ```
    fn device(names_and_ports: &str) => names_and_ports;
    SPMD_DEVICE: Vec<(String, Option<u8>)> = Vec::new(), "NAME or NAME:PORT, or a list such as mlx5_0:1,mlx5_1",
        |text| text.split(',').map(device).collect();

    /// Uses this entry of the port's GID table.
    ///
    /// ```
    /// let config = spmd::Config::new().gid_index(3);
    /// ```
    fn gid_index(index: u8) => index;
    SPMD_GID_INDEX: Option<u8> = None, "a number from 0 to 255", |text| plain(text).map(Some);

    /// Ends the job when a peer is waited on for this long and shows no sign of work. Zero, the
    /// default, waits for ever. Communication and [`Team::progress`](crate::Team::progress)
    /// count as work.
    ///
    /// ```
    /// let config = spmd::Config::new().timeout(std::time::Duration::from_secs(60));
    /// ```
    fn timeout(timeout: Duration) => timeout.as_secs_f64();
    SPMD_TIMEOUT: Option<Duration> = None, "a number of seconds, or 0 for none", seconds;

    /// Makes each RDMA connection on first use, or all at start-up. `None` goes by the job's size.
    ///
    /// ```
    /// let config = spmd::Config::new().lazy_connect(true);
    /// ```
    fn lazy_connect(lazy: impl Into<Option<bool>>) => or_auto(lazy.into().map(|lazy| word(lazy, CONNECT)));
    SPMD_CONNECT: Option<bool> = None, "auto, eager or lazy", |text| auto_or(text, |text| switch(text, CONNECT));

    /// Uses this traffic class on RoCE.
    ///
    /// ```
    /// let config = spmd::Config::new().traffic_class(106);
    /// ```
    fn traffic_class(class: u8) => class;
    SPMD_TRAFFIC_CLASS: u8 = 0, "a number from 0 to 255", plain;

    /// Uses this service level, from 0 to 15.
    ///
    /// ```
    /// let config = spmd::Config::new().service_level(1);
    /// ```
    fn service_level(level: u8) => level;
    SPMD_SERVICE_LEVEL: u8 = 0, "a number from 0 to 15", |text| plain(text).filter(|&level| level < 16);

    /// Uses this InfiniBand partition.
    ///
    /// ```
    /// let config = spmd::Config::new().partition_key(0x8001);
    /// ```
    fn partition_key(key: u16) => format!("{key:#x}");
    SPMD_PKEY: Option<u16> = None, "a partition key in hexadecimal, such as 0x8001",
        |text| u16::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(Some);

    /// Lets the NIC reorder its PCIe accesses to all memory but regions, which raises the bandwidth
    /// of some hosts. Every promise about order still holds. `None` goes by the CPU.
    ///
    /// ```
    /// let config = spmd::Config::new().relaxed_ordering(true);
    /// ```
    fn relaxed_ordering(relaxed: impl Into<Option<bool>>) => or_auto(relaxed.into().map(|on| word(on, OFF_ON)));
    SPMD_RELAXED_ORDERING: Option<bool> = None, "auto, on or off", |text| auto_or(text, |text| switch(text, OFF_ON));

    /// Has a NIC resend a packet for at least this long before it gives up, which ends the job.
    ///
    /// ```
    /// let config = spmd::Config::new().retry_time(std::time::Duration::from_secs(30));
    /// ```
    fn retry_time(time: Duration) => time.as_secs_f64();
    SPMD_RETRY_TIME: Duration = Duration::from_secs(7), "a number of seconds, above 0 and at most 3600",
        |text| seconds(text)?.filter(|&time| time <= Duration::from_secs(3600));

    /// Has a waiting rank give up its CPU at once, or spin first. `None` yields where a host has more ranks than CPUs.
    ///
    /// ```
    /// let config = spmd::Config::new().yield_when_idle(false);
    /// ```
    fn yield_when_idle(yields: impl Into<Option<bool>>) => or_auto(yields.into().map(|on| word(on, OFF_ON)));
    SPMD_YIELD: Option<bool> = None, "auto, on or off", |text| auto_or(text, |text| switch(text, OFF_ON));

    /// Sends the items of an [`exchange`](crate::Team::exchange) in 1 hop or 2. `None` goes by the
    /// number of ranks.
    ///
    /// ```
    /// let config = spmd::Config::new().exchange_hops(2);
    /// ```
    fn exchange_hops(hops: impl Into<Option<u8>>) => or_auto(hops.into());
    SPMD_EXCHANGE_HOPS: Option<u8> = None, "auto, 1 or 2",
        |text| auto_or(text, |text| plain(text).filter(|hops| (1..=2).contains(hops)));

    /// Has rank 0 write the time that the job spends at each call site to this CSV file.
    ///
    /// ```
    /// let config = spmd::Config::new().profile("profile.csv");
    /// ```
    fn profile(file: impl AsRef<Path>) => file.as_ref().display();
    SPMD_PROFILE: Option<PathBuf> = None, "the name of a file, in UTF-8",
        |text| (!text.contains([char::REPLACEMENT_CHARACTER, '\0'])).then(|| Some(text.into()));
}

/// The variables in which a rank may differ from rank 0.
pub const OF_EACH_RANK: [&str; 2] = ["SPMD_DEVICE", "SPMD_GID_INDEX"];

/// The words for false and true.
const CONNECT: [&str; 2] = ["eager", "lazy"];
const OFF_ON: [&str; 2] = ["off", "on"];

fn word(is_on: bool, words: [&str; 2]) -> &str {
    words[usize::from(is_on)]
}

fn switch(text: &str, words: [&str; 2]) -> Option<bool> {
    words.contains(&text).then_some(text == words[1])
}

fn or_auto(value: Option<impl ToString>) -> String {
    value.map_or("auto".into(), |value| value.to_string())
}

fn auto_or<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text == "auto" { Some(None) } else { parse(text).map(Some) }
}

fn plain<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn seconds(text: &str) -> Option<Option<Duration>> {
    let time = Duration::try_from_secs_f64(plain(text)?).ok()?;
    Some(Some(time).filter(|time| !time.is_zero()))
}

fn device(text: &str) -> Option<(String, Option<u8>)> {
    let (name, port) = match text.trim().split_once(':') {
        Some((name, port)) => (name, Some(plain(port)?)),
        None => (text.trim(), None),
    };
    (!name.is_empty()).then(|| (name.to_owned(), port))
}
