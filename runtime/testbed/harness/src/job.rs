//! The command line and environment of one `mpirun`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::running::{DEFAULT_LIMIT, Outcome, Running};
use crate::testbed::{LEAST_LIMIT_ON_GUESTS, Testbed, scratch, softroce_command};

/// Variables rather than flags: each MPI ignores the others' variables, but refuses their flags.
const LOCAL_SETTINGS: &[(&str, &str)] = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    // More ranks than cores, and several jobs at once that must not all bind to core 0.
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    // Shared memory and loopback only.
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("PRTE_MCA_prte_if_include", "lo"),
    ("HYDRA_IFACE", "lo"),
    ("UCX_TLS", "self,sm"),
    ("FI_PROVIDER", "tcp"),
    ("FI_TCP_IFACE", "lo"),
    // Containers refuse process_vm_readv, and Open MPI then warns on stderr.
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    // Looking for displays, GPUs and PCI devices only slows the start.
    ("HWLOC_COMPONENTS", "-gl,-opencl,-pci"),
];

/// Open MPI's own files go into a folder per job: jobs that share one race to remove it, and
/// tests look for leftovers in /dev/shm.
const FOLDER_SETTINGS: &[&str] =
    &["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base", "OMPI_MCA_btl_vader_backing_directory"];

/// The guests' default host lists, which would limit an explicit one.
const DEFAULT_HOST_LISTS: &[&str] =
    &["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE"];

/// A setting left in the developer's shell must not change what a test tests.
const NOT_INHERITED: &[&str] = &[
    "SPMD_EXCHANGE_HOPS",
    "SPMD_CONNECT",
    "SPMD_DEVICE",
    "SPMD_GID_INDEX",
    "SPMD_PROFILE",
    "SPMD_RESULTS",
    "SPMD_TIMEOUT",
    "SPMD_TRANSPORT",
];

/// One time-limited run of a program under Open MPI's or MPICH's launcher.
///
/// The launcher is `mpirun`, or the program that `SPMD_MPIRUN` names.
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until run() or spawn()"]
pub struct Job {
    wrapper: Vec<OsString>,
    launcher: OsString,
    program: PathBuf,
    args: Vec<OsString>,
    assignments: Vec<OsString>,
    dir: Option<PathBuf>,
    ranks: usize,
    testbed: Testbed,
    limit: Duration,
}

impl Job {
    /// A job of two ranks on this host, limited to 120 s.
    pub fn new(program: impl AsRef<Path>) -> Job {
        let program = program.as_ref();
        // A bare name is looked up in PATH. A relative path must survive dir().
        let program = match program.components().count() {
            1 => program.into(),
            _ => path::absolute(program).expect("cannot make the program's path absolute"),
        };
        Job {
            wrapper: Vec::new(),
            launcher: env::var_os("SPMD_MPIRUN").unwrap_or_else(|| "mpirun".into()),
            program,
            args: Vec::new(),
            assignments: Vec::new(),
            dir: None,
            ranks: 2,
            testbed: Testbed::Local,
            limit: DEFAULT_LIMIT,
        }
    }

    /// The variables that keep a launcher on this host, for a test that starts one through a script.
    pub fn local_settings() -> impl Iterator<Item = (&'static str, &'static str)> {
        LOCAL_SETTINGS.iter().copied()
    }

    /// Sets the number of ranks, which may exceed the number of cores.
    pub fn ranks(mut self, ranks: usize) -> Job {
        self.ranks = ranks;
        self
    }

    /// Adds arguments for the program.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Job {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable in every rank, but not in the launcher, so `LD_PRELOAD` is safe.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Job {
        self.assignments.push([name.as_ref(), value.as_ref()].join(OsStr::new("=")));
        self
    }

    /// Gives every rank the strict model of a NIC, which keeps its sockets in `folder`.
    pub fn on_strict_nic(self, folder: &Path) -> Job {
        let test = env::current_exe().expect("cannot find the test's own program");
        self.env("LD_PRELOAD", test.with_file_name("libspmd_strict_verbs.so")).env("STRICT_VERBS_DIR", folder)
    }

    /// Sets the ranks' working folder.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Job {
        self.dir = Some(dir.as_ref().into());
        self
    }

    /// Sets how long the job may take. On the guests it has at least ten minutes.
    pub fn limit(mut self, limit: Duration) -> Job {
        self.limit = limit;
        self
    }

    /// Sets where the job runs.
    pub fn on(mut self, testbed: Testbed) -> Job {
        self.testbed = testbed;
        self
    }

    /// Sets another launcher than the one that the program was built for.
    pub fn launcher(mut self, launcher: impl AsRef<OsStr>) -> Job {
        self.launcher = launcher.as_ref().into();
        self
    }

    /// Adds words before the launcher, for a command that runs it, such as `unshare`.
    pub fn under(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Job {
        self.wrapper.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Spares a job that fails the second for which Open MPI lets its other ranks live on.
    pub fn ending_at_once(self) -> Job {
        self.under(["env", "OMPI_MCA_odls_base_sigkill_timeout=0"])
    }

    /// Runs the job to its end. At the time limit it ends the job and panics.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Starts the job.
    pub fn spawn(self) -> Running {
        let folder = scratch();
        let launcher = [self.wrapper, vec![self.launcher]].concat();
        let (mut command, limit) = match self.testbed {
            Testbed::Local => (launch_locally(&launcher, folder.path()), self.limit),
            Testbed::SoftRoce => {
                (launch_on_guests(&launcher, self.ranks), self.limit.max(LEAST_LIMIT_ON_GUESTS))
            }
        };
        command.args(["-n", &self.ranks.to_string()]);
        // env(1) does the same under every launcher, and execs, so the ranks keep their parent.
        command.arg("env").args(self.assignments);
        if self.program.as_os_str().as_encoded_bytes().contains(&b'=') {
            // env would take it for one more variable. Other programs are spared a preloaded shell.
            command.args(["/bin/sh", "-c", r#"exec "$0" "$@""#]);
        }
        command.arg(self.program).args(self.args);
        for name in NOT_INHERITED {
            command.env_remove(name);
        }
        if let Some(dir) = self.dir {
            command.current_dir(dir);
        }
        Running::start(command, folder, limit)
    }
}

fn launch_locally(launcher: &[OsString], folder: &Path) -> Command {
    let mut command = Command::new(&launcher[0]);
    command.args(&launcher[1..]);
    command.envs(LOCAL_SETTINGS.iter().copied());
    command.envs(FOLDER_SETTINGS.iter().map(|name| (name, folder)));
    command
}

fn launch_on_guests(launcher: &[OsString], ranks: usize) -> Command {
    let mut command = softroce_command();
    command.arg("env");
    command.args(DEFAULT_HOST_LISTS.iter().flat_map(|name| ["-u", name]));
    command.args(launcher).args(["-host", &host_list(ranks)]);
    command
}

fn host_list(ranks: usize) -> String {
    match ranks / 2 {
        0 => format!("node0:{ranks}"),
        second => format!("node0:{},node1:{second}", ranks - second),
    }
}
